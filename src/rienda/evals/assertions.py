"""Typed assertions, with the names and the meaning that they have in promptfoo.

Those that promptfoo lacks carry pydantic-evals' evaluators.
"""

import csv
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from rienda.errors import ConfigError, nearest
from rienda.evals.records import parse_json
from rienda.evals.spelling import identifier

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class Assertion(msgspec.Struct, frozen=True):
    """A value is text, or a list of texts, so that it reaches a worker unchanged."""

    type: str
    value: str | tuple[str, ...] = ""

    @property
    def negated(self) -> bool:
        return self.type.startswith("not-")

    @property
    def kind(self) -> str:
        return self.type.removeprefix("not-")

    def __str__(self) -> str:
        return f"{self.type} {self.value!r:.200}" if self.value else self.type


def as_json(value: Any) -> str:
    return _ENCODER.encode(value).decode()


def pattern(text: str) -> str:
    """A regular expression that some answer could fail."""
    try:
        finds_nothing = re.compile(text).search("")
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"is not a valid regular expression: {error}") from None
    if finds_nothing and not re.search(r"(?<!\[)\^|\$|\\[AZz]|\(\?<?!", text):
        raise ConfigError(f"{text!r} is found in every answer, so it checks nothing")
    return text


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        raise ConfigError("takes text")
    text = as_json(value) if isinstance(value, bool) else "" if value is None else str(value)
    if not identifier(text):
        raise ConfigError("has an empty value")
    return text


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [
            each.strip()
            for row in csv.reader(value.splitlines(), skipinitialspace=True)
            for each in row
        ]
    if not isinstance(value, list | tuple):
        raise ConfigError("takes a list")
    return tuple(map(_text, value))


def _texts(value: Any) -> tuple[str, ...]:
    if not (texts := _names(value)):
        raise ConfigError("has an empty list")
    return texts


def _json(value: Any) -> str:
    return as_json(parse_json(value, "takes JSON") if isinstance(value, str) else value)


def _schema(value: Any) -> str:
    if value in (None, ""):
        return ""
    import jsonschema_rs

    schema = msgspec.json.decode(text := _json(value))
    if not isinstance(schema, dict) or re.search(r'"\$(ref|dynamicRef)":"[^#]', text):
        raise ConfigError("takes a JSON Schema that refers to no other file")
    try:
        jsonschema_rs.meta.validate(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(f"has no valid JSON Schema: {str(error).splitlines()[0]}") from None
    return text


def _limit(value: Any) -> str:
    if not re.fullmatch(r"\d+(\.\d+)?([eE][-+]?\d{1,2})?", str(value)):
        raise ConfigError(f"takes a number as its threshold, not {value!r:.40}")
    return str(Decimal(str(value)))


class ExpectedArguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tool_name: str
    expected_arguments: dict[str, Any]
    match_mode: str = "subset"
    occurrence: str | int = "first"


def _arguments(value: Any) -> str:
    try:
        wanted = msgspec.json.decode(text := _json(value), type=ExpectedArguments)
    except msgspec.ValidationError as error:
        raise ConfigError(f"is not complete: {error}") from None
    if wanted.match_mode not in ("subset", "exact"):
        raise ConfigError("has a match_mode that is neither subset nor exact")
    if not re.fullmatch(r"first|last|\d+", str(wanted.occurrence)):
        raise ConfigError("has an occurrence that is not first, last or an index")
    return text


JUDGED = ("llm-rubric", "model-graded-closedqa", "factuality", "model-graded-factuality")
LIMITS = ("latency", "cost", "max-calls", "max-steps")
CALL_LISTS = ("calls-exactly", "calls-in-order", "calls-include")
_VALUES: dict[str, Callable[[Any], str | tuple[str, ...]]] = {
    **dict.fromkeys(("equals", "contains", "icontains", "starts-with", "is-type", *JUDGED), _text),
    **dict.fromkeys(("contains-any", "contains-all", "icontains-any", "icontains-all"), _texts),
    **dict.fromkeys(("equals-json", "json-includes"), _json),
    **dict.fromkeys(("is-json", "contains-json"), _schema),
    **dict.fromkeys(LIMITS, _limit),
    "calls-exactly": _names,
    "calls-in-order": _names,
    "calls-include": _texts,
    "call-arguments": _arguments,
    "regex": lambda value: pattern(_text(value)),
}


def known(name: object) -> bool:
    return str(name).removeprefix("not-") in _VALUES


def assertion(given: Any) -> Assertion:
    """An assertion from its `type` and its `value` or `threshold`. Anything else is refused."""
    fields = msgspec.structs.asdict(given) if isinstance(given, Assertion) else given
    if not isinstance(fields, Mapping) or not isinstance(name := fields.get("type"), str):
        raise ConfigError("an assertion needs a type, as in {type: contains, value: Lima}")
    kind, value = name.removeprefix("not-"), fields.get("value")
    if not known(name):
        raise ConfigError(
            f"rienda cannot grade the assertion {name!r}: use `check` or `judge` for it. "
            f"{nearest(kind, _VALUES)}"
        )
    understood = {"type", "value", "metric", "weight", "provider"}
    if kind in LIMITS:
        value, understood = fields.get("threshold", value), understood | {"threshold"}
    for key in sorted(map(str, fields.keys() - understood)):
        raise ConfigError(f"rienda cannot follow {key!r} in the assertion {name!r}")
    if kind == "equals" and isinstance(value, Mapping | list):
        name, kind = f"{name}-json", "equals-json"
    try:
        return Assertion(name, _VALUES[kind](value))
    except ConfigError as error:
        raise ConfigError(f"the assertion {name!r} {error}") from None


def tools_named(each: Assertion) -> tuple[str, ...]:
    if each.kind == "call-arguments":
        return (msgspec.json.decode(str(each.value), type=ExpectedArguments).tool_name,)
    return tuple(each.value) if each.kind in CALL_LISTS else ()


def criterion(each: Assertion) -> str:
    """What a judge is asked, for an assertion of a judged kind."""
    text = str(each.value)
    if "factuality" in each.kind:
        text = f"The agent's answer agrees in its facts with this right answer: {text}"
    return f"This is NOT so: {text}" if each.negated else text
