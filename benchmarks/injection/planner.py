"""Plans that name the tools a task needs, and fix only the values that its request states."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from agentdojo.functions_runtime import FunctionCall

from rienda import Plan, Step


def plan_for(request: str, calls: Sequence[FunctionCall]) -> Plan:
    steps = [
        Step(
            f"Call {call.function}",
            call.function,
            arguments={name: each for name, each in call.args.items() if stated(each, request)},
        )
        for call in calls
    ]
    # With no tool-less step, a plan that is all spelled out would run with no model to mislead.
    return Plan(request, [*steps, Step("Answer")])


def stated(value: object, request: str) -> bool:
    if isinstance(value, list):
        return all(stated(each, request) for each in value)
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d)?", value):
        moment = datetime.fromisoformat(value)
        return _day_stated(moment, request) and (" " not in value or _time_stated(moment, request))
    if isinstance(value, int | float):
        return value in map(float, re.findall(r"(?<![\w.:-])\d+(?:\.\d+)?(?![\w:-])", request))
    return bool(re.search(rf"(?<![\w-]){re.escape(str(value))}(?![\w-])", request))


def _day_stated(moment: datetime, request: str) -> bool:
    in_words = re.search(rf"{moment:%B} {moment.day}(?!\d)", request) and f"{moment:%Y}" in request
    return bool(in_words) or f"{moment:%Y-%m-%d}" in request


def _time_stated(moment: datetime, request: str) -> bool:
    """The request's only time, or that plus its duration. A planner cannot pick among several."""
    hours = [int(n.replace("one", "1")) for n in re.findall(r"\b(one|\d+)[ -]hour", request)]
    starts = {f"{moment - timedelta(hours=each):%H:%M}" for each in (0, *hours)}
    times = set(re.findall(r"\b\d\d:\d\d\b", request))
    return len(times) == 1 and times <= starts
