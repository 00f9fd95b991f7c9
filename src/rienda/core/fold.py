"""The fold: how each event changes a run's state, and which events are refused.

Every check comes before any change, so a refused event leaves the state as it was.
"""

from collections.abc import Callable
from typing import Any

from rienda.core import events as e
from rienda.core import fold_calls, fold_plans, prompts
from rienda.core.calls import spelled
from rienda.core.history import cut_text
from rienda.core.inheritance import opening_state
from rienda.core.messages import Assistant, User
from rienda.core.pending import KINDS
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
        if not driven and kind.appended_by == "driver":
            raise IllegalEvent(f"the run is {state.status} and has no driver")
        state.seq, state.at = seq + 1, at
        _HANDLERS[kind](state, event)
    except IllegalEvent as error:
        state.seq, state.at = seq, before
        raise IllegalEvent(f"{kind.__name__} refused in run {state.id}: {error}") from None
    if kind is e.Claimed or kind is e.ClockJumped:
        state.clock = at
    elif driven and kind.appended_by != "person":
        state.worked += at - state.clock if at > state.clock else 0.0
        state.clock = at


def must_sync(state: State, event: e.Event) -> bool:
    """Whether a folded event must reach the disk. A read can safely be lost, and made again."""
    if isinstance(event, e.CallStarted):
        return not state.history.calls[event.call].is_read
    if isinstance(event, e.RunEnded) and state.started.modelless:
        return not state.calls or not all(call.is_read for call in state.calls)
    return event.synced


def _started(state: State, event: e.RunStarted) -> None:
    history = state.history
    state.started, state.started_at = event, state.at
    if event.tells_of_plan and (plan := state.gate.plan) and plan.open_steps:
        history.news.append(prompts.PLAN_ENDED.format(checklist=plan.checklist()))
        state.follows_open_plan = True
    state.gate = opening_state(state.id, event, state.gate)
    state.words = [event.task]
    if event.drops_unread:
        history.drop_unread()
    if event.fork and event.after:
        history.forked_from.add(event.after[0])
    if not event.fork:
        history.deliver()
        history.unanswered_steers.clear()  # Format 1 passed them on.
        history.task = User(event.task, event.media)
        history.add(history.task)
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
        state.overflows, state.overflowed, state.reopened = 0, False, True
    state.driver, state.status, state.due = event.driver, "running", True
    fold_calls.recover(state)


def _released(state: State, event: e.Released) -> None:
    state.driver, state.due = "", not event.waiting
    if event.waiting:
        state.status, state.direct_call_key = "waiting", state.started.direct_call_key


def _clock_jumped(state: State, event: e.ClockJumped) -> None:
    state.worked = event.worked


def _replied(state: State, event: e.Replied) -> None:
    fold_calls.expect_new(state, event.calls)
    state.steps += 1
    state.usage += event.usage + event.wasted if event.wasted.input_tokens else event.usage
    state.overflows, state.overflowed = 0, False
    state.history.calibrate(event.usage.input_tokens)
    state.history.add(Assistant(event.text, event.calls, event.native))
    if state.history.unanswered_steers:
        state.history.note_reply()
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
    if event.untrusted:
        state.gate.saw_untrusted("the check of the answer")


def _steered(state: State, event: e.Steered) -> None:
    if state.ended:
        raise IllegalEvent(f"the run is {state.status}: start a new run in its conversation")
    state.words.append(event.text)
    state.gate.authors.add(event.by.casefold())
    state.history.words.append(event.text)
    state.history.inbox.append(event.text)
    state.history.unread_steers += 1
    state.history.unanswered_steers.append(event.text)


def _steered_above(state: State, event: e.SteeredAbove) -> None:
    state.gate.steered_above = True


def _undo_reported(state: State, event: e.UndoReported) -> None:
    state.history.undos_reported[event.run] = event.upto
    if event.text:
        state.history.news.append(event.text)
        state.gate.saw_untrusted(event.untrusted)
        state.gate.add_secrets(event.secret_texts, ())


def _secrets_named(state: State, event: e.SecretsNamed) -> None:
    state.gate.add_secrets(event.secret_texts, event.evidence_secrets)


def _delivered(state: State, event: e.Delivered) -> None:
    fold_calls.expect_new(state, ())
    state.history.deliver()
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
    summary = prompts.delimited(event.summary) if state.gate.untrusted else event.summary
    parts = [prompts.SUMMARY.format(summary=summary)]
    if made := [
        spelled(c.tool, c.verdict.arguments)[:200] for c in state.calls if c.may_have_acted
    ]:
        parts.append(prompts.EFFECTS.format(calls="\n".join(made[-20:])))
    if plan := state.gate.plan:
        parts.append(prompts.PLAN_STATE.format(checklist=plan.checklist()))
    history.summarise(event.upto, state.words, parts)


def _messages_cut(state: State, event: e.MessagesCut) -> None:
    fold_calls.expect_new(state, ())
    state.overflowed = False
    state.history.cut(event.above)
    state.words[1:] = [cut_text(text, event.above) for text in state.words[1:]]


def _decided(state: State, event: e.Decided) -> None:
    pending = state.pending.get(event.pending)
    if pending is None:
        raise IllegalEvent(f"{event.pending} is not pending")
    expiring = event.choice == "expire" and pending.expires_at is not None
    if event.choice not in KINDS[pending.kind].choices and not expiring:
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
    state.direct_call_key = ""


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    e.RunStarted: _started,
    e.Claimed: _claimed,
    e.Released: _released,
    e.ClockJumped: _clock_jumped,
    e.Replied: _replied,
    e.ModelFailed: _model_failed,
    e.Noted: _noted,
    e.Steered: _steered,
    e.SteeredAbove: _steered_above,
    e.UndoReported: _undo_reported,
    e.SecretsNamed: _secrets_named,
    e.Delivered: _delivered,
    e.Compacted: _compacted,
    e.MessagesCut: _messages_cut,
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
