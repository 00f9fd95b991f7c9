"""The fold's transitions for calls.

new ─→ ready ─→ running ─→ closed        running ─→ unknown ─→ closed
 └→ asking ─→ ready, new or closed       running ─→ question or parked ─→ ready
"""

from collections.abc import Sequence

from msgspec.structs import replace

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.calls import MAX_LOSSES, CallState, Outcome, Phase
from rienda.core.messages import Assistant, Call
from rienda.core.state import State
from rienda.errors import IllegalEvent

_REFUSALS: dict[e.Verdict, tuple[Outcome, str]] = {
    "deny": ("denied", prompts.DENIED),
    "invalid": ("invalid", prompts.INVALID),
    "suggest": ("suggested", prompts.SUGGESTED),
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
        opened = CallState(call, key, origin, state.at, cut_off)
        state.history.calls[call.id] = opened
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
    if call.phase == "new" and call.judged and call.judged.fingerprint == event.fingerprint:
        call.edit = None  # The edit changed nothing, or was invalid.
    call.judged = event
    state.history.secrets.update(event.secret_texts)
    if event.verdict in _REFUSALS:
        outcome, notice = _REFUSALS[event.verdict]
        _close(state, call, outcome, notice.format(reason=event.reason))
        return
    if state.contract and event.step:
        state.contract.progress[event.step - 1].calls.append(event.call)
    if event.verdict == "allow":
        call.phase = "ready"
        return
    call.phase, call.decided = "asking", None
    expires_at = event.expires_in and state.at + event.expires_in
    state.ask("call", event.reason, call, charges=event.charges, expires_at=expires_at)


def _give_back_grant(state: State, call: CallState) -> None:
    for progress in state.contract.progress if state.contract else ():
        if call.call.id in progress.calls:
            progress.calls.remove(call.call.id)


def started(state: State, event: e.CallStarted) -> None:
    call = _call(state, event.call, "ready")
    if state.ending:
        raise IllegalEvent("the run is ending")
    call.phase = "running"
    if not call.is_read:
        state.ticket = state.started.ticket
    if call.started_at is None:
        call.started_at = state.at
        if call.verdict.charges:
            call.reserved = True
            state.ledger_changes.append((call.key, call.verdict.charges))


def finished(state: State, event: e.CallFinished) -> None:
    call = state.history.calls.get(event.call)
    if call is None or not call.awaits_result:
        raise IllegalEvent(f"call {event.call} has not started, or already has its result")
    history, judged = state.history, call.verdict
    if event.error == "refused" and call.phase != "running" and call.losses == 1:
        call.losses = 0  # The one attempt that was lost has now spoken for itself.
    call.finished = event
    history.offloaded |= bool(event.shown)
    if not event.trusted:
        history.untrusted = history.untrusted or f"the result of {judged.tool}"
    if event.spend:
        state.delegated[event.call] = event.spend
        history.secrets.update(event.secret_texts)
        history.standing.update(event.standing)
    if state.contract and judged.step and not event.error:
        for progress in state.contract.progress:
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


def asked(state: State, event: e.CallAsked) -> None:
    call = _call(state, event.call, "running")
    call.phase, call.asked = "question", event
    state.ask("question", event.text, call, schema=event.schema)


def parked(state: State, event: e.CallParked) -> None:
    _call(state, event.call, "running").phase = "parked"
    state.delegated[event.call] = event.spend
    state.history.secrets.update(event.secret_texts)


def recover(state: State) -> None:
    """A new driver has the run: sub-agents go on, and what was running is lost."""
    for call in list(state.turn):
        if call.phase == "running":
            _lose(state, call, "the process that made this call stopped before its result came")
        elif call.phase == "parked":
            call.phase = "ready"


def abandon(state: State) -> None:
    """The run has ended: every open call gets a result, so that the conversation can go on."""
    for call in [call for call in state.turn if call.phase != "closed"]:
        if not call.may_have_acted:
            _close(state, call, "cancelled", prompts.CANCELLED)
            continue
        state.history.standing.add(call.verdict.fingerprint)
        state.withdraw(call)
        reason = "the run ended during this call, so it may or may not have taken effect"
        state.ask("unknown", reason, call)
        _close(state, call, "unknown", prompts.CANCELLED_MIDWAY)


def decided(state: State, call: CallState, event: e.Decided) -> None:
    words = {"by": event.by, "note": f": {event.note}" * bool(event.note)}
    if event.choice == "happened" or event.choice == "not_happened":
        call.settled = event
        notice = prompts.HAPPENED if event.choice == "happened" else prompts.NOT_HAPPENED
        _close(state, call, event.choice, notice.format(**words))
    elif call.phase == "question" and call.asked:
        call.answers += ((event.value, call.asked.memo),)
        call.phase = "ready"
    elif event.choice == "approve":
        call.decided, call.decided_at = event, state.at
        if event.value is None:
            call.phase = "ready"
        else:
            call.phase, call.edit = "new", event
    else:
        call.decided, call.decided_at = event, state.at
        expired = event.choice == "expire"
        state.refused[call.verdict.fingerprint] = (
            "nobody approved this same call in time"
            if expired
            else "{by} has already refused this same call{note}".format(**words)
        )
        state.refusals[call.tool] = state.refusals.get(call.tool, 0) + 1
        notice = prompts.EXPIRED if expired else prompts.REJECTED.format(**words)
        _close(state, call, "expired" if expired else "rejected", notice)


def _close(state: State, call: CallState, outcome: Outcome, notice: str = "") -> None:
    told = call.phase == "closed" and not any(call is each for each in state.turn)
    call.phase, call.outcome, call.notice, call.finished_at = "closed", outcome, notice, state.at
    if call.judged and call.judged.charges:
        _balance(state, call)
    if state.contract and not call.may_have_acted and outcome != "done":
        _give_back_grant(state, call)
    if told:
        update = {"call": call.call.id, "tool": call.tool, "result": call.result().text}
        state.history.inbox.append(prompts.LATE.format(**update))
    elif all(each.phase == "closed" for each in state.turn):
        _close_turn(state)


def _balance(state: State, call: CallState) -> None:
    """Free a reservation once nothing is known to have happened; retake it if that proves wrong."""
    free = call.outcome == "not_happened" or (call.outcome == "refused" and not call.losses)
    if call.reserved and free:
        state.ledger_changes.append((call.key, ()))
    elif not call.reserved and not free and call.started_at is not None:
        spent = (replace(each, limit=None) for each in call.verdict.charges if each.kind != "once")
        state.ledger_changes.append((call.key, tuple(spent)))
    call.reserved = not free and call.started_at is not None


def _close_turn(state: State) -> None:
    turn, state.turn = state.turn, []
    results = [call.result() for call in turn]
    for result in results:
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
    contract = state.contract
    assert contract is not None
    number = contract.open_steps[0]
    succeeded = call.outcome in ("done", "happened")
    contract.progress[number - 1].mark = "done" if succeeded else "failed"
    state.stretch += 1
    if state.started.modelless:
        if not succeeded and not state.ending:
            cause = call.finished.text[:500] if call.finished else call.notice
            state.ending = e.RunEnded("stopped", f"step {number} ({call.tool}) failed. {cause}")
    elif not succeeded:
        contract.automatic = False
        state.history.inbox.append(prompts.PLAN_STATE.format(checklist=contract.checklist()))
