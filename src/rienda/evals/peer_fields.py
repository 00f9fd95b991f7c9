"""Fields of Inspect's and pydantic-evals' data sets, as the fields of a case."""

import datetime
import string
import warnings
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from rienda.errors import ConfigError, nearest
from rienda.evals.assertions import as_json
from rienda.evals.case import structured

_EVALUATORS: dict[str, tuple[str, ...]] = {
    "EqualsExpected": (),
    "Equals": ("value",),
    "Contains": ("value", "case_sensitive", "as_strings"),
    "IsInstance": ("type_name",),
    "MaxDuration": ("seconds",),
    "LLMJudge": (
        "rubric", "model", "model_settings", "include_input", "include_expected_output", "score",
        "assertion",
    ),
    "ToolCorrectness": ("expected_tools", "allow_extra"),
    "TrajectoryMatch": ("expected_trajectory", "order"),
    "ArgumentCorrectness": ("tool_name", "expected_arguments", "match_mode", "occurrence"),
    "MaxToolCalls": ("max_calls",),
    "MaxModelRequests": ("max_requests",),
}  # fmt: skip
"""Each with the arguments that rienda follows. The first may be given without its name."""
_ONE_ARGUMENT = {
    "IsInstance": "is-type",
    "MaxToolCalls": "max-calls",
    "MaxModelRequests": "max-steps",
}


def question(given: Any) -> Any:
    """Chat messages as one text, and several named inputs as JSON."""
    if isinstance(given, Mapping):
        return question(*given.values()) if len(given) == 1 else as_json(given)
    if not isinstance(given, list):
        return given
    if not all(isinstance(each, Mapping) and "role" in each for each in given):
        raise ConfigError("the question must be text or chat messages: put quotes around it")
    roles = [each["role"] for each in given]
    if [role for role in roles if role not in ("system", "developer")] != ["user"]:
        raise ConfigError(f"a case opens with one user message, not with the turns {roles}")
    return "\n\n".join(part for each in given for part in _texts(each.get("content")))


def _texts(content: Any) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, Mapping) else part
        if not isinstance(text, str):
            raise ConfigError("a message of the question holds something other than text")
        yield text


def multiple_choice(fields: dict[str, Any]) -> None:
    """Puts the `choices` in the question. As in Inspect, the target is then an option's letter."""
    choices = fields.pop("choices")
    if isinstance(choices, str):
        split = choices.split(",") if "," in choices else choices.split()
        choices = structured(choices, "choices") if choices.startswith("[") else split
    if not isinstance(choices, list) or not 2 <= len(choices) <= len(string.ascii_uppercase):
        raise ConfigError("choices must list between 2 and 26 options")
    options = dict(zip(string.ascii_uppercase, (str(c).strip() for c in choices), strict=False))
    target = fields.get("target")
    target = str(target[0] if isinstance(target, list) and len(target) == 1 else target)
    by_text = [letter for letter, text in options.items() if text == target]
    # A number may be an option's text, or its index from 0 or from 1.
    if target not in options and (len(by_text) != 1 or target.isdecimal()):
        raise ConfigError(f"with choices, the target is one of {', '.join(options)}, not {target}")
    fields["target"] = target if target in options else by_text[0]
    listed = "\n".join(f"{letter}) {text}" for letter, text in options.items())
    if fields.get("question"):
        ending = "End your reply with `ANSWER: ` and the letter of one option."
        fields["question"] = f"{fields['question']}\n\n{listed}\n\n{ending}"


def _evaluator(spec: Any) -> tuple[str, dict[str, Any]]:
    """It is written as `Name`, `Name: first argument` or `Name: {keywords}`."""
    if isinstance(spec, str):
        spec = {spec: {}}
    if not isinstance(spec, Mapping) or len(spec) != 1:
        raise ConfigError("an evaluator is a name, or one name with its arguments")
    ((name, given),) = spec.items()
    if name not in _EVALUATORS:
        raise ConfigError(
            f"rienda cannot run the evaluator {name!r}: use `check` or `judge` for it. "
            f"{nearest(str(name), _EVALUATORS)}"
        )
    known = _EVALUATORS[name]
    arguments = dict(given) if isinstance(given, Mapping) else dict.fromkeys(known[:1], given)
    arguments.pop("evaluation_name", None)
    for key in sorted(map(str, arguments.keys() - known)):
        raise ConfigError(f"rienda cannot follow {key!r} in the evaluator {name}")
    if known and arguments.get(known[0]) in (None, ""):
        raise ConfigError(f"the evaluator {name} needs its {known[0]}")
    return name, arguments


def _milliseconds(seconds: Any) -> Decimal:
    try:
        duration = msgspec.json.decode(as_json(seconds), type=datetime.timedelta, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"MaxDuration takes seconds, not {seconds!r}") from None
    return Decimal(str(duration.total_seconds())) * 1000


def _assertion(name: str, given: dict[str, Any], expected: Any) -> tuple[str, Any]:
    value = next((given[key] for key in _EVALUATORS[name][:1]), expected)
    match name:
        case "Equals" | "EqualsExpected":
            return "equals" if isinstance(value, str) else "equals-json", value
        case "Contains" if isinstance(value, str) or given.get("as_strings"):
            return "contains" if given.get("case_sensitive", True) else "icontains", value
        case "Contains" if value == {}:
            raise ConfigError("the evaluator Contains has an empty value")
        case "Contains":
            return "json-includes", value
        case "MaxDuration":
            return "latency", _milliseconds(value)
        case "LLMJudge" if given.get("include_expected_output") and expected is not None:
            return "llm-rubric", f"{value}\nThe expected output: {as_json(expected)}"
        case "LLMJudge":
            return "llm-rubric", value
        case "ToolCorrectness":
            return "calls-include" if given.get("allow_extra") else "calls-exactly", value
        case "TrajectoryMatch":  # It gives a score, and only a full one passes here.
            return "calls-exactly" if given.get("order") == "any_order" else "calls-in-order", value
        case "ArgumentCorrectness":
            return "call-arguments", given
    return _ONE_ARGUMENT[name], value


def _reads_the_answer(name: str, given: dict[str, Any]) -> bool:
    if name == "IsInstance":
        return given["type_name"] not in ("str", "object")  # Any text would pass these.
    return name in ("LLMJudge", "Contains", "Equals")


def evaluators(fields: dict[str, Any], shared: Any) -> list[dict[str, Any]]:
    """Takes a case's `evaluators`, and gives them and its data set's as assertions."""
    lists = structured(fields.pop("evaluators", []), "evaluators"), shared
    if not all(isinstance(each, list) for each in lists):
        raise ConfigError("evaluators must be a list")
    named = [_evaluator(spec) for each in lists for spec in each]
    expected = fields.get("reference")
    if expected is None:  # There is nothing for it to compare with.
        named = [(name, given) for name, given in named if name != "EqualsExpected"]
    elif any(name == "EqualsExpected" or g.get("include_expected_output") for name, g in named):
        del fields["reference"]
    elif any(_reads_the_answer(name, given) for name, given in named):
        del fields["reference"]
        warnings.warn(
            "as in pydantic-evals, add EqualsExpected to compare expected_output too", stacklevel=1
        )
    pairs = (_assertion(name, given, expected) for name, given in named)
    return [{"type": kind, "value": value} for kind, value in pairs]
