"""Whether a trial meets the typed assertions that need no judge."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from rienda.evals.assertions import JUDGED, ExpectedArguments, as_json
from rienda.evals.outcome import Outcome

_MAX_JSON_STARTS = 1000
_DECODER = json.JSONDecoder(parse_constant=int)  # NaN is no JSON, and `int` refuses it.


def _parsed(text: str) -> list[Any]:
    """The value that the text is, if it is JSON."""
    try:
        return [json.loads(text, parse_float=Decimal, parse_constant=int)]
    except ValueError, RecursionError, ArithmeticError:
        return []


def _equal(expected: Any, actual: Any) -> bool:
    """As `==`, except that true is not 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return len(expected) == len(actual) and _includes(expected, actual)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_equal, expected, actual, strict=True))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _includes(expected: Any, actual: Any) -> bool:
    if isinstance(actual, dict) and isinstance(expected, dict):
        return all(key in actual and _equal(each, actual[key]) for key, each in expected.items())
    return isinstance(actual, list) and any(_equal(expected, each) for each in actual)


def _fits(schema: str, value: Any) -> bool:
    import jsonschema_rs

    return not schema or jsonschema_rs.is_valid(json.loads(schema), value)


def _objects(text: str) -> Iterator[Any]:
    """The outermost JSON objects in some prose."""
    end = 0
    for _ in range(_MAX_JSON_STARTS):
        if (start := text.find("{", end)) < 0:
            return
        end = start + 1
        with contextlib.suppress(ValueError, RecursionError):
            value, end = _DECODER.raw_decode(text, start)
            yield value


def _tools(outcome: Outcome) -> list[str]:
    return [call.tool for call in outcome.counted_calls]


def _has_arguments(outcome: Outcome, value: str) -> bool:
    wanted = msgspec.json.Decoder(ExpectedArguments, float_hook=Decimal).decode(value)
    calls = [call for call in outcome.counted_calls if call.tool == wanted.tool_name]
    place = {"first": 0, "last": len(calls) - 1}.get(str(wanted.occurrence), wanted.occurrence)
    if not 0 <= int(place) < len(calls):
        return False
    compare = _equal if wanted.match_mode == "exact" else _includes
    given = outcome.true_arguments(calls[int(place)])
    return compare(wanted.expected_arguments, *_parsed(as_json(given)))


def _within_cost(outcome: Outcome, limit: str) -> bool | None:
    costs = [run.usage.cost for run in outcome.runs if run.usage.cost is not None]
    return sum(costs) <= Decimal(limit) if len(costs) == len(outcome.runs) else None


_MEETS: dict[str, Callable[[Outcome, Any], bool | None]] = {
    "equals": lambda o, text: o.answer == text,
    "contains": lambda o, text: text in o.answer,
    "contains-any": lambda o, texts: any(text in o.answer for text in texts),
    "contains-all": lambda o, texts: all(text in o.answer for text in texts),
    "icontains": lambda o, text: text.lower() in o.answer.lower(),
    "icontains-any": lambda o, texts: any(text.lower() in o.answer.lower() for text in texts),
    "icontains-all": lambda o, texts: all(text.lower() in o.answer.lower() for text in texts),
    "starts-with": lambda o, text: o.answer.startswith(text),
    "regex": lambda o, text: bool(re.search(text, o.answer)),
    "is-json": lambda o, schema: any(_fits(schema, each) for each in _parsed(o.answer)),
    "contains-json": lambda o, schema: any(_fits(schema, each) for each in _objects(o.answer)),
    "equals-json": lambda o, text: any(_equal(_parsed(text)[0], v) for v in _parsed(o.answer)),
    "json-includes": lambda o, text: any(_includes(_parsed(text)[0], v) for v in _parsed(o.answer)),
    "is-type": lambda o, name: name in (each.__name__ for each in type(o.runs[-1].output).mro()),
    "latency": lambda o, limit: sum(run.seconds for run in o.runs) * 1000 <= float(limit),
    "cost": _within_cost,
    "max-calls": lambda o, limit: len(o.called) <= float(limit),
    "max-steps": lambda o, limit: sum(run.steps for run in o.runs) <= float(limit),
    "calls-exactly": lambda o, names: Counter(_tools(o)) == Counter(names),
    "calls-include": lambda o, names: Counter(_tools(o)) >= Counter(names),
    "calls-in-order": lambda o, names: _tools(o) == list(names),
    "call-arguments": _has_arguments,
}
"""None means that it could not be measured."""


def unmet(outcome: Outcome) -> Iterator[str]:
    for each in outcome.case.assertions:
        if each.kind in JUDGED:
            continue
        met = _MEETS[each.kind](outcome, each.value)
        if met is None:
            yield f"could not measure {each}"
        elif met == each.negated:
            yield f"failed {each}"
