"""The fold's transitions for calls.

new ─→ ready ─→ running ─→ closed        running ─→ unknown ─→ closed
 └→ asking ─→ ready, new or closed       running ─→ question or parked ─→ ready
"""

from collections.abc import Sequence

from msgspec.structs import replace

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.calls import MAX_LOSSES, CallState, Outcome, Phase
from rienda.core.effect_status import NO_EFFECT, IndexChange, index_line, warning_about
from rienda.core.messages import Assistant, Call
from rienda.core.secrets import redacted, secret_texts
from rienda.core.state import State
from rienda.errors import IllegalEvent

_REFUSALS: dict[e.Verdict, tuple[Outcome, str]] = {
    "deny": ("denied", prompts.DENIED),
    "invalid": ("invalid", prompts.INVALID),
    "suggest": ("suggested", prompts.SUGGESTED),
}
_OUTCOME_BY_GROUNDS: dict[tuple[str, ...], Outcome] = {
    ("expiry",): "expired",
    ("steer",): "cancelled",
}


def _call(state: State, name: str, *phases: Phase) -> CallState:
    call = state.history.calls.get(name)
    if call is None or call.phase not in phases:
        now = call.phase if call else "not in this conversation"
        raise IllegalEvent(f"call {name} is {now}, not {' or '.join(phases)}")
    return call


def expect_new(state: State, calls: Sequence[Call]) -> None:
    if state.turn:
        raise IllegalEvent("earlier calls have no result yet")
    for offset, call in enumerate(calls):
        if call.id != state.next_call_id(offset):
            raise IllegalEvent(f"the next call is {state.next_call_id(offset)}, not {call.id!r}")


def open_turn(state: State, calls: Sequence[Call], origin: e.Origin, cut_off: bool = False) -> None:
    for call in calls:
        # The time keeps keys apart where a user gives runs in two journals the same id.
        key = f"{state.id}-{call.id}-{round(state.started_at * 1e6):x}"
        opened = CallState(call, key, origin, state.at, cut_off, state.gate.untrusted)
        state.history.calls[call.id] = state.open_calls[call.id] = opened
        state.unjudged[call.id] = opened
        state.calls.append(opened)
        state.turn.append(opened)


def proposed(state: State, event: e.Proposed) -> None:
    if state.ended or not event.calls:
        raise IllegalEvent("it needs a live run and at least one call")
    expect_new(state, event.calls)
    state.history.add(Assistant(calls=event.calls))
    open_turn(state, event.calls, event.origin)
    for call, undoing in zip(state.turn, event.undoing, strict=False):
        call.undoing = undoing
    state.undos_proposed = event.origin == "undo"


def judged(state: State, event: e.Judged) -> None:
    call = _call(state, event.call, "new", "ready")
    if call.started_at is not None:
        raise IllegalEvent(f"call {event.call} has already started")
    _give_back_grant(state, call)
    after_edit = call.phase == "new" and call.judged is not None
    call.approved = after_edit and event.verdict == "allow"
    if after_edit and call.verdict.fingerprint == event.fingerprint:
        call.edit = call.judged_edit  # This edit changed nothing, or was invalid.
    call.judged, call.judged_edit = event, call.edit
    state.unjudged.pop(event.call, None)
    if event.secret_texts:
        _add_secrets(state, call, event)
    if event.untrusted:
        state.gate.saw_untrusted(f"the check of the arguments of {event.tool}")
    if event.verdict in _REFUSALS:
        outcome, notice = _REFUSALS[event.verdict]
        outcome = _OUTCOME_BY_GROUNDS.get(event.grounds, outcome)
        _close(state, call, outcome, notice.format(reason=event.told or event.reason))
        return
    if state.gate.plan and event.step:
        state.gate.plan.progress[event.step - 1].calls.append(event.call)
    if event.verdict == "allow":
        call.phase = "ready"
    else:
        call.phase, call.decided, call.asked_at = "asking", None, state.at
        call.times_asked += 1
        expires_at = event.expires_in and state.at + event.expires_in
        state.ask("call", event.reason, call, charges=event.charges, expires_at=expires_at)
    _publish(state, call)


def _add_secrets(state: State, call: CallState, event: e.Judged) -> None:
    """The call's whole text may be among them, which is masked only where the model wrote it."""
    values = [text for text in event.secret_texts if text != call.call.arguments]
    state.gate.add_secrets(event.secret_texts, ())
    state.gate.add_secrets_named_by_model(values, valid=event.verdict != "invalid")


def _give_back_grant(state: State, call: CallState) -> None:
    for progress in state.gate.plan.progress if state.gate.plan and call.judged else ():
        if call.call.id in progress.calls:
            progress.calls.remove(call.call.id)


def started(state: State, event: e.CallStarted) -> None:
    call = _call(state, event.call, "ready")
    if state.ending:
        raise IllegalEvent("the run is ending")
    call.phase = "running"
    if not call.only_reads:
        state.direct_call_key = state.started.direct_call_key
        state.history.runs_that_acted.add(state.id)
    if call.started_at is None:
        call.started_at = state.at
        charges = call.verdict.charges if event.charges is None else event.charges
        call.charges = tuple(each for each in charges if each.kind != "once")
        if call.charges:
            call.reserved = True
            state.ledger_changes.append((call.key, call.charges))
        _publish(state, call, starting=True)


def finished(state: State, event: e.CallFinished) -> None:
    call = state.history.calls.get(event.call)
    if call is None or not call.awaits_result:
        raise IllegalEvent(f"call {event.call} has not started, or already has its result")
    gate, judged = state.gate, call.verdict
    if event.error == "refused" and call.phase != "running" and call.losses == 1:
        call.losses = 0  # A late result settles the unknown outcome.
    call.finished = event
    state.history.offloaded |= bool(event.shown)
    if not event.trusted:
        gate.saw_untrusted(f"the result of {judged.tool}")
    if event.secret_texts:
        gate.add_secrets(event.secret_texts, None)
    if event.spend:
        state.delegated[event.call] = event.spend
        gate.standing.update(event.standing)
        gate.refused.update(event.refused)
    if gate.plan and judged.step and not event.error:
        for progress in gate.plan.progress:
            if event.call in progress.calls:
                progress.results.append((event.text, judged.source))
    if call.phase != "running":
        state.withdraw(call)
        state.due = not state.ended
    _close(state, call, event.error or "done")


def lost(state: State, event: e.CallLost) -> None:
    call = _call(state, event.call, "running", "ready")
    if call.started_at is None:
        raise IllegalEvent(f"call {event.call} never started")
    _lose(state, call, event.reason, event.retry)


def _lose(state: State, call: CallState, reason: str, retry: bool = True) -> None:
    call.losses += not call.verdict.delegate
    if retry and (call.is_read or call.verdict.idempotent) and call.losses < MAX_LOSSES:
        call.phase = "ready"
    elif call.is_read:
        _close(state, call, "failed", f"Failed: {reason}.")
    else:
        call.phase = "unknown"
        state.ask("unknown", f"{reason}, so it may or may not have taken effect", call)
        _publish(state, call)


def asked(state: State, event: e.CallAsked) -> None:
    call = _call(state, event.call, "running")
    call.phase, call.asked = "question", event
    state.ask("question", event.text, call, schema=event.schema)


def parked(state: State, event: e.CallParked) -> None:
    _call(state, event.call, "running").phase = "parked"
    state.delegated[event.call] = event.spend
    state.gate.add_secrets(event.secret_texts, None)


def recover(state: State) -> None:
    """A new driver has the run: sub-agents go on, and what was running is lost."""
    for call in [each for each in state.open_calls.values() if each.started_at is not None]:
        if call.phase == "running":
            _lose(state, call, "the process that made this call stopped before its result came")
        elif call.phase == "parked":
            call.phase = "ready"


def abandon(state: State) -> None:
    """The run has ended: every open call gets a result, so that the conversation can go on."""
    for call in list(state.open_calls.values()):
        if not call.may_have_acted:
            handed_over = call.started_at is not None and not call.only_reads
            notice = prompts.CANCELLED_MIDWAY if handed_over else prompts.CANCELLED
            _close(state, call, "cancelled", notice)
            continue
        state.gate.standing.add(call.verdict.fingerprint)
        state.withdraw(call)
        reason = "the run ended during this call, so it may or may not have taken effect"
        state.ask("unknown", reason, call)
        _close(state, call, "unknown", prompts.CANCELLED_MIDWAY)


def decided(state: State, call: CallState, event: e.Decided) -> None:
    words = {"by": event.by, "note": f": {event.note}" if event.note else ""}
    gate = state.gate
    if event.choice == "happened" or event.choice == "not_happened":
        call.settled = event
        notice = prompts.HAPPENED if event.choice == "happened" else prompts.NOT_HAPPENED
        _close(state, call, event.choice, notice.format(**words))
    elif call.phase == "question" and call.asked:
        call.answers += ((event.value, call.asked.memo),)
        call.phase = "ready"
    elif event.choice == "approve":
        call.decided, call.decided_at, call.approved = event, state.at, True
        if event.value is None:
            call.phase = "ready"
        else:
            call.phase, call.edit = "new", event
            state.unjudged[call.call.id] = state.edits[event.pending] = call
            gate.add_secrets([*secret_texts(event.value, call.verdict.secret)], None)
    else:
        call.decided, call.decided_at = event, state.at
        expired = event.choice == "expire"
        gate.refused[call.verdict.fingerprint] = (
            "nobody approved this same call in time"
            if expired
            else "{by} has already refused this same call{note}".format(**words)
        )
        gate.refusals[call.tool] = gate.refusals.get(call.tool, 0) + 1
        notice = prompts.EXPIRED if expired else prompts.REJECTED.format(**words)
        _close(state, call, "expired" if expired else "rejected", notice)


def _close(state: State, call: CallState, outcome: Outcome, notice: str = "") -> None:
    already_told = call.phase == "closed" and not any(call is each for each in state.turn)
    call.phase, call.outcome, call.notice, call.finished_at = "closed", outcome, notice, state.at
    state.open_calls.pop(call.call.id, None)
    state.unjudged.pop(call.call.id, None)
    if call.charges:
        _balance(state, call)
    _publish(state, call)
    if not call.may_have_acted and outcome != "done":
        _give_back_grant(state, call)
    if already_told:
        update = {"call": call.call.id, "tool": call.tool, "result": call.result().text}
        state.history.news.append(prompts.LATE.format(**update))
    elif not state.open_calls:
        _close_turn(state)


def _publish(state: State, call: CallState, starting: bool = False) -> None:
    """Bring the index of effects and the run's warnings up to date with the call."""
    if call.only_reads:
        return
    line, judged = index_line(call), call.verdict
    answers_failure = starting and "failure" in judged.grounds
    if line != call.indexed or answers_failure:
        seen = judged.effects_seen if starting and line else None
        change = IndexChange(
            call.key, call.tool, call.indexed, line, seen, answers_failure, state.driver
        )
        state.index_changes.append(change)
        call.indexed = line
    _warn(state, call, warning_about(call))
    if call.warning.endswith(NO_EFFECT):
        state.without_effect.setdefault(call.tool, []).append(call)
    elif call.took_effect and state.turn:
        # A call in the same reply was made before the model knew, and so mends nothing.
        earlier = state.without_effect.get(call.tool, [])
        while earlier and earlier[0].call.id < state.turn[0].call.id:
            if (mended := earlier.pop(0)).warning.endswith(NO_EFFECT):
                _warn(state, mended, "")


def _warn(state: State, call: CallState, warning: str) -> None:
    if warning != call.warning:
        for text, change_by in ((call.warning, -1), (warning, 1)):
            if text:
                state.warning_counts[text] = state.warning_counts.get(text, 0) + change_by
        call.warning = warning


def _balance(state: State, call: CallState) -> None:
    """Free a reservation once nothing is known to have happened; retake it if that proves wrong."""
    free = call.outcome == "not_happened" or (call.outcome == "refused" and not call.losses)
    if call.reserved and free:
        state.ledger_changes.append((call.key, ()))
    elif not call.reserved and not free:
        spent = tuple(replace(each, limit=None) for each in call.charges)
        state.ledger_changes.append((call.key, spent))
    call.reserved = not free


def _close_turn(state: State) -> None:
    turn, state.turn = state.turn, []
    for result in [call.result() for call in turn]:
        state.history.add(result)
    first = turn[0]
    if first.origin == "plan":
        _flow_advances(state, first)
    if first.origin != "model":
        return
    state.stretch += 1
    state.errors = state.errors + 1 if all(call.outcome == "invalid" for call in turn) else 0
    known = len(state.seen)
    for call in turn:
        text = call.finished.text if call.finished else call.notice
        state.seen.add(hash((call.call.name, call.call.arguments, text)))
    fresh = len(state.seen) > known or any(call.decided or call.answers for call in turn)
    state.stale_steps = 0 if fresh else state.stale_steps + 1


def _flow_advances(state: State, call: CallState) -> None:
    plan = state.gate.plan
    assert plan is not None
    number = plan.open_steps[0]
    steered = call.judged is not None and call.judged.grounds == ("steer",)
    if not steered:
        plan.progress[number - 1].mark = "done" if call.took_effect else "failed"
    state.stretch += 1
    if call.took_effect:
        return
    if not state.started.modelless:
        plan.automatic = False
        state.history.inbox.append(prompts.PLAN_STATE.format(checklist=plan.checklist()))
    elif steered and not state.ending:
        reason = (
            f"a message came before step {number} ({call.tool}), and no model is there to read it"
        )
        state.ending = e.RunEnded("stopped", reason)
    elif not state.ending:
        cause = call.finished.text if call.finished else call.notice
        cause = redacted(cause, state.gate.secrets)[:500]
        state.ending = e.RunEnded("stopped", f"step {number} ({call.tool}) failed. {cause}")
