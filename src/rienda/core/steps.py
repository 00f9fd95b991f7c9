"""What a run does next, given its state."""

from collections.abc import Iterable
from decimal import Decimal
from enum import Enum

import msgspec
from msgspec import Struct

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.calls import CallState
from rienda.core.messages import Call, CarriedOut, Result
from rienda.core.plan import AcceptedPlan, is_bound
from rienda.core.policy import Limits
from rienda.core.state import State


class Judge(Struct):
    call: CallState


class Perform(Struct):
    """Run one effect, or several reads at once."""

    calls: list[CallState]


class Do(Enum):
    ASK_MODEL = "ask the model"
    ASK_PLANNER = "ask for a plan"
    CHECK_ANSWER = "check the answer"
    REWIND = "take back a stretch"
    WAIT = "wait for a person"


NextStep = e.Event | Judge | Perform | Do
"""An event needs only recording. The other steps need the agent or the world."""


def next_step(state: State, answer_style: str = "") -> NextStep:
    for call in state.unjudged.values():  # First, so that a person sees all at once.
        return Judge(call)
    if state.ending:
        return state.ending
    if state.turn:
        return _next_call(state.open_calls.values())
    if state.pending:
        return Do.WAIT
    if state.sent_back is not None:
        return Do.REWIND
    if state.planner is not None:
        return Do.ASK_PLANNER
    accepted, every = state.gate.plan, state.started.review_every
    flowing = accepted and accepted.automatic and accepted.open_steps
    finishing = state.answer is not None or (state.started.modelless and not flowing)
    if every and state.stretch >= (1 if finishing else every):
        return e.ReviewAsked()
    if accepted and flowing:
        return _next_in_flow(state, accepted)
    if state.started.modelless:
        failed = [call.tool for call in state.calls if call.undoing and not call.took_effect]
        if failed:
            return e.RunEnded("stopped", f"some undos did not succeed: {', '.join(failed)}")
        last = state.calls[-1].finished if state.calls else None
        return e.RunEnded("done", output=last.text if last and state.gate.plan else "")
    if state.history.inbox or state.history.news:
        return e.Delivered()
    if state.answer is None:
        return state.fault or Do.ASK_MODEL
    if accepted and accepted.open_steps and "open_steps" not in state.noted:
        return e.Noted("open_steps", prompts.OPEN_STEPS.format(checklist=accepted.checklist()))
    if answer_style and not state.final_only:
        return e.Noted("style", prompts.STYLE.format(style=answer_style))
    return Do.CHECK_ANSWER


def _next_call(open_calls: Iterable[CallState]) -> NextStep:
    """No call overtakes an effect."""
    reads, earlier = [], False
    for call in open_calls:
        if not call.is_read:
            if call.phase == "ready" and not earlier:
                return Perform([call])
            break
        earlier = True
        if call.phase == "ready":
            reads.append(call)
    return Perform(reads) if reads else Do.WAIT


def _next_in_flow(state: State, accepted: AcceptedPlan) -> e.Event:
    number = accepted.open_steps[0]
    step = accepted.plan.steps[number - 1]
    arguments = dict(step.arguments)
    for name, value in step.arguments.items():
        if is_bound(value):
            values = accepted.values(value, trusted_only=False)
            if not values:
                source = f"step {value['$from']} gave no {value.get('path') or 'result'}"
                return e.RunEnded("stopped", f"step {number} needs {name}, but {source}")
            arguments[name] = values[-1]
    call = Call(step.tool or "", msgspec.json.encode(arguments).decode(), state.next_call_id())
    return e.Proposed("plan", (call,), step=number)


def carried_out(state: State) -> CarriedOut | None:
    """The plan that the runtime has just finished, if nobody has spoken since."""
    plan = state.gate.plan
    if not (plan and plan.automatic) or plan.open_steps or state.calls[-1].origin != "plan":
        return None
    if not isinstance(state.history.messages[-1], Result):
        return None
    return CarriedOut("\n".join(state.words), all(call.is_read for call in state.calls))


def stuck(state: State, limits: Limits) -> str:
    """Why the model should not be asked again, if it is getting nowhere."""
    if state.errors >= limits.errors:
        return f"the model gave {state.errors} unusable replies in a row (Limits.errors)"
    if state.stale_steps >= limits.repeats:
        tool = state.calls[-1].tool
        return f"the model keeps repeating {tool} and getting the same result (Limits.repeats)"
    return ""


def exhausted(spend: e.Spend, limits: Limits) -> str:
    """Which limit that spending has reached, if any."""
    if spend.steps >= limits.steps:
        return f"it reached its limit of {limits.steps} steps (Limits.steps)"
    if limits.tokens and spend.usage.tokens >= limits.tokens:
        return f"its next request would pass its limit of {limits.tokens:,} tokens (Limits.tokens)"
    if limits.cost and (spend.usage.cost or 0) >= Decimal(limits.cost):
        return f"its next request would pass its limit of ${limits.cost} (Limits.cost)"
    return ""
