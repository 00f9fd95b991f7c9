"""The gate's check for a call that may make an effect a second time."""

from rienda.core.calls import CallState
from rienda.core.case import Objection
from rienda.core.subject import Subject

GROUNDS = frozenset(("repeat", "repeat in run", "overtaken", "cut off", "failure"))
"""No plan answers these: only a person who has been told of the other call."""
_IN_CONVERSATION = "it would repeat an identical irreversible call in this conversation"


def check(subject: Subject, starting: bool) -> tuple[int, list[Objection]]:
    """The journal's number for the latest identical call, and the reasons to ask."""
    if subject.effect == "read":
        return 0, []
    case, fingerprint = subject.case, subject.valid.fingerprint
    call, gate = case.call, case.state.gate
    objections: list[Objection] = []
    if fingerprint in gate.standing:
        reason = "it would repeat an earlier call whose effect may still stand"
        objections.append(Objection("repeat in run", reason))
    irreversible = subject.effect == "irreversible"
    if not irreversible and (subject.effect != "write" or subject.repeatable):
        return 0, objections
    earlier = case.ledger.earlier_calls(
        run=case.state.id,
        call=call.key,
        tool=subject.tool.name,
        fingerprint=fingerprint,
        scope=gate.repeat_scope,
        seen=call.verdict.effects_seen if starting else 0,
    )
    if earlier.tool_failed and irreversible:
        reason = (
            f"the last call of {subject.tool.name} failed and may have acted, so this may repeat it"
        )
        objections.append(Objection("failure", reason))
    if subject.repeatable:
        return 0, objections
    # The journal may not yet hold the other calls of this turn.
    twin = irreversible and any(
        _is_twin(call, each, fingerprint, starting) for each in case.state.turn
    )
    if twin:
        objections.append(Objection("repeat in run", _IN_CONVERSATION))
    elif earlier.in_conversation and irreversible:
        objections.append(Objection("repeat", _IN_CONVERSATION))
    if earlier.open_in and not twin:
        reason = (
            f"it would repeat an identical call, in run {earlier.open_in}, that is waiting, "
            "under way or of unknown outcome"
        )
        objections.append(Objection("repeat", reason))
    if earlier.cut_off_in:
        reason = f"it would repeat an identical call, in run {earlier.cut_off_in}, that was cut off"
        objections.append(Objection("cut off", reason))
    if starting and earlier.started_since_in:
        reason = (
            f"it would repeat an identical call that run {earlier.started_since_in} has since made"
        )
        objections.append(Objection("overtaken", reason))
    return earlier.latest, objections


def _is_twin(call: CallState, other: CallState, fingerprint: str, starting: bool) -> bool:
    if other.judged is None or other.judged.fingerprint != fingerprint or other is call:
        return False
    return other.started_at is not None or (other.phase != "closed" and not starting)
