"""The fold: how each event changes a run's state, and which events are refused.

Every check comes before any change, so a refused event leaves the state as it was.
"""

from collections.abc import Callable
from typing import Any

from rienda.core import events as e
from rienda.core import fold_calls, fold_plans, prompts
from rienda.core.calls import spelled
from rienda.core.messages import Assistant, User
from rienda.core.pending import CHOICES
from rienda.core.state import State
from rienda.errors import IllegalEvent

MAX_OVERFLOWS = 3


def apply(state: State, event: e.Event, at: float) -> None:
    """Fold one event into the state, or raise `IllegalEvent`."""
    kind, seq, before = type(event), state.seq, state.at
    driven = bool(state.driver)
    try:
        if (kind is e.RunStarted) != (seq == 0):
            raise IllegalEvent("a run starts once, with its first event")
        if not driven and kind not in _UNDRIVEN:
            raise IllegalEvent(f"the run is {state.status} and has no driver")
        state.seq, state.at = seq + 1, at
        _HANDLERS[kind](state, event)
    except IllegalEvent as error:
        state.seq, state.at = seq, before
        raise IllegalEvent(f"{kind.__name__} refused in run {state.id}: {error}") from None
    if kind is e.Claimed:
        state.clock = at
    elif driven and kind not in (e.Decided, e.Steered, e.CancelAsked):  # Its driver may be dead.
        state.worked, state.clock = state.worked + max(0.0, at - state.clock), at


def _started(state: State, event: e.RunStarted) -> None:
    history = state.history
    state.started, state.started_at = event, state.at
    history.standing.update(event.standing)
    history.secrets.update(event.secret_texts)
    state.words = [event.task]
    history.untrusted = history.untrusted or event.untrusted or "an attachment" * bool(event.media)
    if not event.fork:
        _deliver(state)
        history.add(User(event.task, event.media))
        history.words.append(event.task)
    if event.planning == "always":
        state.planner = []
    if event.review_every:
        fold_plans.checkpoint(state)


def _claimed(state: State, event: e.Claimed) -> None:
    if state.ended and state.ended.final:
        raise IllegalEvent(f"the run is {state.status}")
    if state.ended:
        state.ended = state.ending = state.failure = None
        state.overflows, state.overflowed = 0, False
    state.driver, state.status, state.due = event.driver, "running", True
    fold_calls.recover(state)


def _released(state: State, event: e.Released) -> None:
    state.driver, state.due = "", not event.waiting
    if event.waiting:
        state.status, state.ticket = "waiting", state.started.ticket


def _replied(state: State, event: e.Replied) -> None:
    fold_calls.expect_new(state, event.calls)
    state.steps += 1
    state.usage += event.usage + event.wasted if event.wasted.input_tokens else event.usage
    state.overflows, state.overflowed = 0, False
    state.history.calibrate(event.usage.input_tokens)
    state.history.add(Assistant(event.text, event.calls, event.native))
    if event.stop == "refusal":
        state.ending = e.RunEnded("failed", f"the model refused: {event.text or 'no reason given'}")
    if event.calls:
        state.answer = None
        fold_calls.open_turn(state, event.calls, "model", cut_off=event.stop != "end")
    elif event.stop == "end" and event.text.strip():
        state.answer = event.text
    elif event.stop in prompts.UNUSABLE:
        state.fault = e.Noted("fault", prompts.UNUSABLE[event.stop])


def _model_failed(state: State, event: e.ModelFailed) -> None:
    state.usage += event.usage
    state.overflowed = event.kind == "overflow"
    state.overflows += state.overflowed
    state.failure = event
    if not state.ending and (event.kind != "overflow" or state.overflows > MAX_OVERFLOWS):
        state.ending = e.RunEnded("failed", event.message, final=False)


def _noted(state: State, event: e.Noted) -> None:
    fold_calls.expect_new(state, ())
    state.errors += event.kind in ("fault", "repair")
    state.noted.add(event.kind)
    state.answer = state.fault = None
    state.history.add(User(event.text))


def _steered(state: State, event: e.Steered) -> None:
    if state.ended:
        raise IllegalEvent(f"the run is {state.status}: start a new run in its conversation")
    state.words.append(event.text)
    state.history.words.append(event.text)
    state.history.inbox.append(event.text)


def _deliver(state: State) -> None:
    for text in state.history.inbox:
        state.history.add(User(text))
    state.history.inbox = []


def _delivered(state: State, event: e.Delivered) -> None:
    fold_calls.expect_new(state, ())
    _deliver(state)
    state.answer = state.fault = None
    state.noted -= {"style", "repair"}
    state.stale_steps = 0


def _compacted(state: State, event: e.Compacted) -> None:
    fold_calls.expect_new(state, ())
    history = state.history
    state.usage += event.usage
    state.overflowed = False
    if event.summary is None:
        history.mask(event.upto)
        return
    summary = prompts.delimited(event.summary) if history.untrusted else event.summary
    parts = [*state.words, prompts.SUMMARY.format(summary=summary)]
    if made := [
        spelled(c.tool, c.verdict.arguments)[:200] for c in state.calls if c.may_have_acted
    ]:
        parts.append(prompts.EFFECTS.format(calls="\n".join(made[-20:])))
    if state.contract:
        parts.append(prompts.PLAN_STATE.format(checklist=state.contract.checklist()))
    history.summarise(event.upto, "\n\n".join(parts))


def _decided(state: State, event: e.Decided) -> None:
    pending = state.pending.get(event.pending)
    if pending is None:
        raise IllegalEvent(f"{event.pending} is not pending")
    if event.choice not in CHOICES[pending.kind]:
        raise IllegalEvent(f"a pending {pending.kind} cannot be met with {event.choice!r}")
    if event.choice == "approve" and pending.expires_at and state.at > pending.expires_at:
        raise IllegalEvent(f"{event.pending} has expired, which means no")
    if pending.kind == "plan":
        fold_plans.plan_decided(state, event)
    elif pending.kind == "review":
        fold_plans.review_decided(state, event)
    else:
        fold_calls.decided(state, state.history.calls[pending.call or ""], event)
    state.pending.pop(event.pending, None)
    state.due = not state.ended


def _cancel_asked(state: State, event: e.CancelAsked) -> None:
    if state.ended:
        raise IllegalEvent(f"the run is already {state.status}")
    state.ending, state.due = cancelled(event.by), True


def cancelled(by: str = "") -> e.RunEnded:
    return e.RunEnded("stopped", f"cancelled by {by}" if by else "cancelled")


def _ended(state: State, event: e.RunEnded) -> None:
    if state.ended:
        raise IllegalEvent(f"the run is already {state.status}")
    if event.status == "done" and state.turn:
        raise IllegalEvent("calls are still open")
    state.ended, state.status, state.driver, state.due = event, event.status, "", False
    state.pending = {key: each for key, each in state.pending.items() if each.kind == "unknown"}
    fold_calls.abandon(state)


def _collected(state: State, event: e.Collected) -> None:
    state.ticket = ""


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    e.RunStarted: _started,
    e.Claimed: _claimed,
    e.Released: _released,
    e.Replied: _replied,
    e.ModelFailed: _model_failed,
    e.Noted: _noted,
    e.Steered: _steered,
    e.Delivered: _delivered,
    e.Compacted: _compacted,
    e.Decided: _decided,
    e.CancelAsked: _cancel_asked,
    e.RunEnded: _ended,
    e.Collected: _collected,
    e.Pruned: lambda state, event: None,
    e.Proposed: fold_calls.proposed,
    e.Judged: fold_calls.judged,
    e.CallStarted: fold_calls.started,
    e.CallFinished: fold_calls.finished,
    e.CallLost: fold_calls.lost,
    e.CallAsked: fold_calls.asked,
    e.CallParked: fold_calls.parked,
    e.PlanProposed: fold_plans.proposed,
    e.PlanFaulted: fold_plans.faulted,
    e.StepMarked: fold_plans.marked,
    e.ReviewAsked: fold_plans.review_asked,
    e.Rewound: fold_plans.rewound,
}
_UNDRIVEN = {
    e.RunStarted, e.Claimed, e.Decided, e.Steered, e.CancelAsked, e.RunEnded, e.CallFinished,
    e.Collected, e.Pruned, e.Proposed, e.PlanProposed,
}  # fmt: skip
