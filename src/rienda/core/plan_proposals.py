"""Checking a plan against the tools, and saying what it would grant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from rienda.core.answer_text import json_within
from rienda.core.arguments import MAX_DEPTH, too_deep
from rienda.core.events import PlanFaulted, PlanProposed
from rienda.core.messages import Json, Usage
from rienda.core.plan import Plan, Step, is_bound
from rienda.core.secrets import masked, redacted, secret_texts
from rienda.core.state import State
from rienda.core.subject import secrets_in_plan
from rienda.core.validation import GatedTool, parsed
from rienda.errors import ConfigError, InvalidArguments, nearest
from rienda.text import storable

MIN_STEPS, MAX_STEPS, MAX_WRITTEN_STEPS = 2, 8, 1000


def plan_schema(tools: Sequence[str] = ()) -> Json:
    text = {"type": "string"}
    name = {**text, "enum": list(tools)} if tools else text
    step = {
        "type": "object",
        "properties": {
            "description": text,
            "tool": {"anyOf": [name, {"type": "null"}]},
            "arguments": {"type": "object", "additionalProperties": True},
            "done_when": text,
            "times": {"type": "integer", "minimum": 1},
        },
        "required": ["description", "tool", "arguments", "done_when"],
        "additionalProperties": False,
    }
    steps = {"type": "array", "items": step, "minItems": MIN_STEPS, "maxItems": MAX_STEPS}
    return {
        "type": "object",
        "properties": {"goal": text, "steps": steps, "questions": {"type": "array", "items": text}},
        "required": ["goal", "steps"],
        "additionalProperties": False,
    }


def proposal(
    plan: Plan,
    tools: Mapping[str, GatedTool],
    state: State,
    author: Literal["caller", "planner", "model"],
) -> PlanProposed:
    """The event that proposes a plan. A `ConfigError` lists all that is wrong with it."""
    try:
        plan = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the plan is not well formed: {error}") from None
    if any(too_deep(step.arguments) for step in plan.steps):
        raise ConfigError(f"a step's arguments are nested more than {MAX_DEPTH} levels deep")
    least, most = (1, MAX_WRITTEN_STEPS) if author == "caller" else (MIN_STEPS, MAX_STEPS)
    if not least <= len(plan.steps) <= most:
        raise ConfigError(f"a plan has {least} to {most} steps, not {len(plan.steps)}")
    faults, grants, spelled_out, used = [], [], [], {}
    secrets: list[str] = []
    for number, step in enumerate(plan.steps, 1):
        if not step.tool:
            grants.append("grants no call")
        elif tool := tools.get(step.tool):
            used[tool.name] = tool
            found = _faults(step, number, plan, tool, for_model=author != "caller")
            faults += [f"step {number}: {fault}" for fault in found]
            secrets += secret_texts(step.arguments, tool.policy.secret)
            missing = [
                n for n in tool.spec.parameters.get("required", ()) if n not in step.arguments
            ]
            spelled_out += [] if missing else [number]
            grants.append(_grant(step, tool, missing))
        else:
            hint = nearest(step.tool, tools)
            faults.append(f"step {number}: there is no tool {step.tool!r}. {hint}")
    if faults:
        raise ConfigError(redacted("; ".join(faults), secrets))
    # A sub-agent's task is a model's words, and its plan may not outrank its parent's.
    saw_it = author == "model" or bool(state.started.parent)
    return PlanProposed(
        plan,
        author,
        {name: tool.definition for name, tool in used.items()},
        tuple(spelled_out),
        tuple(grants),
        changes=any(tool.policy.effect != "read" for tool in used.values()),
        tainted=saw_it and bool(state.gate.untrusted or state.gate.confined),
        secret={name: tuple(tool.policy.secret) for name, tool in used.items()},
        secret_texts=tuple(secrets),
    )


def faulted(
    text: str, error: Exception, usage: Usage, tools: Mapping[str, GatedTool]
) -> PlanFaulted:
    """The event for a planner's reply that cannot be used. It may still name secrets."""
    try:
        secrets = secrets_in_plan(msgspec.json.decode(json_within(text)), tools)
    except msgspec.DecodeError, RecursionError:
        secrets = ()
    return PlanFaulted(text, storable(str(error)), usage, secrets)


def _faults(step: Step, number: int, plan: Plan, tool: GatedTool, for_model: bool) -> Iterator[str]:
    if step.times < 1:
        yield "times must be at least 1"
    fixed = {name: value for name, value in step.arguments.items() if not is_bound(value)}
    known = tool.argument_names
    for name in step.arguments.keys() - fixed.keys():
        source, path = step.arguments[name]["$from"], step.arguments[name].get("path", "")
        earlier = type(source) is int and 1 <= source < number and plan.steps[source - 1].tool
        if not earlier or not isinstance(path, str):
            yield f"{name} must be bound to an earlier step that has a tool, by a dotted path"
        if name not in known:
            yield f"{tool.name} has no argument {name!r}"
    try:
        parsed(tool, fixed)
    except InvalidArguments as error:
        # A user's own validator may quote an outsider, whose words no planner may see.
        withheld = "the tool's own check refuses it" if for_model and error.from_user_code else ""
        for path, why in error.faults or [("", str(error))]:
            if path.partition(".")[0] in fixed or not (path or "required" in why):
                yield f"{path or 'arguments'}: {withheld or why[:300]}"


def _grant(step: Step, tool: GatedTool, missing: list[str]) -> str:
    if tool.policy.effect == "read" and tool.policy.level == "auto":
        return f"{tool.name} only reads"
    if missing:
        return f"grants nothing: {', '.join(missing)} not known yet, so {tool.name} meets the gate"
    shown = masked(step.arguments, tool.policy.secret)
    parts = [
        f"{name}=<{value.get('path') or 'the result'} of step {value['$from']}, if trusted>"
        if is_bound(value)
        else f"{name}={msgspec.json.encode(value).decode()}"
        for name, value in shown.items()
    ]
    calls = "1 call" if step.times == 1 else f"{step.times} calls"
    bound = any(map(is_bound, step.arguments.values()))
    return (
        f"{'lifts the trust rule for' if bound else 'approves'} {calls} of "
        f"{tool.name}({', '.join(parts)}), effect {tool.policy.effect or 'undeclared'}"
    )
