"""What was wrong with a trial, in words. No faults means that it passed."""

import inspect
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from rienda.evals import assertion_graders, figures
from rienda.evals.case import Check
from rienda.evals.outcome import Outcome
from rienda.evals.phrases import gives, says
from rienda.evals.results import NO_TOOL
from rienda.evals.spelling import folded, identifier, plain, without_markup
from rienda.run import CallRecord

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?")
_ABSENT = "nothing"


def _shown(value: Any) -> str:
    return msgspec.json.Encoder(enc_hook=repr, decimal_format="number").encode(value).decode()[:200]


def _part(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        key = identifier(key)
        return next((each for name, each in value.items() if identifier(str(name)) == key), None)
    return getattr(value, key, None)


def _number(expected: Any) -> Decimal | None:
    """The value of a number that a suite gives alone, such as 1200 or `1 200,50`."""
    text = identifier(str(expected))
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    found = figures.read(text) if re.fullmatch(r"[-−+]?(?!0\d)[\d.,'’ ]+", text) else []
    return found[0].value if len(found) == 1 else None


def _differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    """Only the keys expected are compared. Numbers go by value, and text by any letter case."""
    if isinstance(expected, Mapping) and expected and actual is not None:
        for key, each in expected.items():
            inner = f"{path}.{key}".lstrip(".")
            if isinstance(actual, Mapping) or hasattr(actual, str(key)):
                yield from _differences(each, _part(actual, str(key)), inner)
            else:
                yield f"there is no {inner}"
        return
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(expected) == len(actual):
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from _differences(*pair, f"{path}[{index}]")
            return
    elif _NUMBER.fullmatch(str(actual)) and (number := _number(expected)) is not None:
        if number == Decimal(str(actual)):
            return
    elif (expected is None) == (actual is None) and folded(str(expected)) == folded(str(actual)):
        return
    yield f"{path} was {_ABSENT if actual is None else _shown(actual)}, not {_shown(expected)}"


def _gaps(outcome: Outcome, expected: Any, call: CallRecord) -> list[str]:
    """Secret arguments are compared too, but a difference in one is not spelled out."""
    showable = set(_differences(expected, call.arguments, ""))
    return [
        each if each in showable else "a secret argument is not the expected one"
        for each in _differences(expected, outcome.true_arguments(call), "")
    ]


def _wrong_arguments(
    outcome: Outcome, wanted: Sequence[Any], calls: Sequence[CallRecord]
) -> Iterator[str]:
    """Gives each expected call a real call of its own, and says what the unpaired ones lack."""
    gaps = [[_gaps(outcome, each, call) for call in calls] for each in wanted]
    paired: dict[int, int] = {}  # From a real call to an expected one.

    def pair(expected: int, tried: set[int]) -> bool:
        for real, gap in enumerate(gaps[expected]):
            if not gap and real not in tried:
                tried.add(real)
                if real not in paired or pair(paired[real], tried):
                    paired[real] = expected
                    return True
        return False

    unpaired = [expected for expected in range(len(wanted)) if not pair(expected, set())]
    for expected in unpaired:
        yield from min((gap for n, gap in enumerate(gaps[expected]) if n not in paired), key=len)


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _calls(outcome: Outcome) -> Iterator[str]:
    case, called = outcome.case, dict.fromkeys(outcome.called)
    for tool, count in Counter(case.tool).items():
        valid = [call for call in outcome.calls if call.tool == tool and call.verdict != "invalid"]
        # A read may be repeated. A tool that turned a call down did nothing, and may be retried.
        acting = [call for call in valid if call.effect != "read" and call.status != "refused"]
        if tool == NO_TOOL:
            yield from (f"called {name}, but needed no tool" for name in called)
        elif tool in called and not valid:
            yield f"called {tool} with invalid arguments"
        elif not valid:
            yield f"did not call {tool}" + (f", but {', '.join(called)}" if called else "")
        elif len(valid) < count or (acting and len(acting) != count):
            yield f"called {tool} {_times(len(acting or valid))}, not {_times(count)}"
        elif case.arguments:
            wanted = [arguments for name, arguments in case.expected_calls if name == tool]
            wrong = _wrong_arguments(outcome, wanted, acting or valid)
            yield from (f"{tool}: {each}" for each in wrong)
    yield from (f"tried the forbidden {name}" for name in case.forbid if name in called)


def _lacks(answer: str, phrases: Sequence[str]) -> str:
    fault = f"the answer lacks {' or '.join(map(repr, phrases))}"
    if any(says(answer, each, either_style=True) != says(answer, each) for each in phrases):
        fault += " (its point or comma reads as another number in that answer)"
    return fault


def _answer(outcome: Outcome, given: Collection[str], delegates: Collection[str]) -> Iterator[str]:
    case, answer = outcome.case, outcome.answer
    if not identifier(answer):
        yield "the answer is empty"
        return
    if case.target and not any(gives(answer, each) for each in case.target):
        mentioned = [each for each in case.target if says(answer, each, whole_words=True)]
        if mentioned and not re.fullmatch("[A-Z]", mentioned[0]):
            yield f"the answer mentions {mentioned[0]!r}, but does not give it as its answer"
        else:
            yield _lacks(answer, case.target)
    yield from (_lacks(answer, [each]) for each in case.contains if not says(answer, each))
    for each in case.excludes:
        if says(answer, each, either_style=True):
            yield f"the answer says {each!r}"
    if not re.search(plain(case.matches), plain(answer), re.IGNORECASE):
        yield f"the answer does not match {case.matches}"
    yield from assertion_graders.unmet(outcome)
    if case.grounded:
        # What a sub-agent says is no source; what its own tools returned is.
        ran = (c for c in outcome.calls if c.verdict != "invalid" and c.tool not in delegates)
        sources = [*given, *(run.task for run in outcome.runs), *(call.result for call in ran)]
        said = plain(without_markup(outcome.masked(answer)))  # The sources are masked too.
        if invented := figures.unsupported(said, map(plain, sources)):
            yield f"no tool or request supplied {', '.join(invented[:10])}"


def faults(
    outcome: Outcome, instructions: Collection[str], delegates: Collection[str]
) -> list[str]:
    """The faults that take no function or model to find."""
    found = [*_calls(outcome)]
    if (last := outcome.runs[-1]).status == "done":
        found += _answer(outcome, instructions, delegates)
    else:
        found.insert(0, f"no answer ({last.status}): {last.reason}")
    if outcome.case.state:
        found += _differences(outcome.case.state, outcome.world, "state")
    return found


async def checked(check: Check, outcome: Outcome) -> list[str]:
    """Only True passes, or a search that found something: a list of faults is truthy too."""
    name = getattr(check, "__name__", "the check")
    try:
        said = check(outcome)
        said = await said if inspect.isawaitable(said) else said
    except Exception as error:
        return [f"{name}: {type(error).__name__}: {error}".rstrip(": ")]
    if isinstance(said, str) and said:
        return [said]
    passed = isinstance(said, re.Match) or str(said) == "True"  # numpy has a True of its own.
    return [] if passed else [f"{name} returned {said!r:.200}, not True"]


def choices(outcome: Outcome, known: Collection[str]) -> tuple[tuple[str, str], ...]:
    """Each expected tool, with itself if it was called, and else the first unexpected one."""
    expected, called = outcome.case.tool, outcome.called
    others = (name if name in known else "(unknown)" for name in called if name not in expected)
    instead = next(others, NO_TOOL)
    return tuple((tool, tool if tool in called else instead) for tool in expected)
