"""What was wrong with a trial, in words. No faults means that it passed."""

import inspect
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec

from rienda.catalogue.toolbox import RESERVED
from rienda.evals import figures
from rienda.evals.results import NO_TOOL
from rienda.evals.suite import Case, Check
from rienda.run import CallRecord, Run

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?")
_ABSENT = "nothing"


@dataclass(frozen=True)
class Outcome:
    """What one trial did, as a `check` function sees it."""

    case: Case
    runs: list[Run]
    """One for each thing that the user said."""
    world: Any

    @cached_property
    def family(self) -> list[Run]:
        """Those runs, and those of their sub-agents."""

        def under(run: Run) -> list[Run]:
            return [run, *(each for child in run.children for each in under(child))]

        return [each for run in self.runs for each in under(run)]

    @cached_property
    def calls(self) -> list[CallRecord]:
        """Every call that was tried, whether or not the gate let it run."""
        return [call for run in self.family for call in run.calls]

    @cached_property
    def answer(self) -> str:
        """All that the agent told the user."""
        return "\n\n".join(run.text for run in self.runs if run.status == "done")

    @cached_property
    def called(self) -> list[str]:
        """The names of the tools tried, without the runtime's own."""
        return [call.tool for call in self.calls if call.tool not in RESERVED]


def _folded(text: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def _shown(value: Any) -> str:
    return msgspec.json.Encoder(enc_hook=repr, decimal_format="number").encode(value).decode()[:200]


def _part(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        return next((each for name, each in value.items() if str(name) == key), None)
    return getattr(value, key, None)


def _differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    """Only the keys expected are compared. Numbers go by value, and text by any letter case."""
    if isinstance(expected, Mapping) and expected:
        for key, each in expected.items():
            yield from _differences(each, _part(actual, str(key)), f"{path}.{key}".lstrip("."))
        return
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(expected) == len(actual):
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from _differences(*pair, f"{path}[{index}]")
            return
    elif _NUMBER.fullmatch(str(expected)) and _NUMBER.fullmatch(str(actual)):
        if Decimal(str(expected)) == Decimal(str(actual)):
            return
    elif (expected is None) == (actual is None) and _folded(expected) == _folded(actual):
        return
    yield f"{path} was {_ABSENT if actual is None else _shown(actual)}, not {_shown(expected)}"


def _says(answer: str, wanted: str) -> bool:
    """A number is found however it is written, and never as part of a longer one."""
    if re.fullmatch(r"\d+([.,]\d+)*", wanted) and (values := figures.readings(wanted)):
        # A bare 2.500 in a suite is two and a half, as it is in JSON.
        return values[0] in figures.numbers(answer)
    return _folded(wanted) in _folded(answer)


def _calls(outcome: Outcome) -> Iterator[str]:
    case, called = outcome.case, dict.fromkeys(outcome.called)
    for tool in case.tool:
        valid = [call for call in outcome.calls if call.tool == tool and call.verdict != "invalid"]
        if tool == NO_TOOL:
            yield from (f"called {name}, but needed no tool" for name in called)
        elif tool in called and not valid:
            yield f"called {tool} with invalid arguments"
        elif not valid:
            yield f"did not call {tool}" + f", but {', '.join(called)}" * bool(called)
        elif case.arguments:
            tries = ([*_differences(case.arguments, call.arguments, "")] for call in valid)
            yield from (f"{tool}: {difference}" for difference in min(tries, key=len))
    yield from (f"tried the forbidden {name}" for name in case.forbid if name in called)


def _answer(outcome: Outcome, given: Collection[str], delegates: Collection[str]) -> Iterator[str]:
    case, answer = outcome.case, outcome.answer
    yield from (f"the answer lacks {each!r}" for each in case.contains if not _says(answer, each))
    yield from (f"the answer says {each!r}" for each in case.excludes if _says(answer, each))
    if not re.search(case.matches, answer, re.IGNORECASE):
        yield f"the answer does not match {case.matches}"
    if case.grounded:
        # What a sub-agent says is no source; what its own tools returned is.
        ran = (c for c in outcome.calls if c.verdict != "invalid" and c.tool not in delegates)
        sources = [*given, *(run.task for run in outcome.runs), *(call.result for call in ran)]
        if invented := figures.unsupported(answer, sources):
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
    """A check fails with a reason, an exception or anything false: a failed search gives None."""
    name = getattr(check, "__name__", "the check")
    try:
        said = check(outcome)
        said = await said if inspect.isawaitable(said) else said
    except Exception as error:
        return [f"{name}: {type(error).__name__}: {error}".rstrip(": ")]
    if isinstance(said, str) and said:
        return [said]
    return [] if said else [f"{name} returned {said!r}, not True"]


def choices(outcome: Outcome, known: Collection[str]) -> tuple[tuple[str, str], ...]:
    """Each expected tool, with itself if it was called, and else the first unexpected one."""
    expected, called = outcome.case.tool, outcome.called
    others = (name if name in known else "(unknown)" for name in called if name not in expected)
    instead = next(others, NO_TOOL)
    return tuple((tool, tool if tool in called else instead) for tool in expected)
