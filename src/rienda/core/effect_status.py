"""What an effect's progress means to those outside its run: other runs, and people."""

from msgspec import Struct

from rienda.core.calls import CallState, IndexedCall

NO_EFFECT = "did not take effect"
"""This warning goes once the tool's next call succeeds: the model has most often mended a slip."""
_NOT_RUN = {
    "denied": "was denied",
    "rejected": "was rejected",
    "expired": "expired unapproved",
    "refused": NO_EFFECT,
    "not_happened": NO_EFFECT,
}


class IndexChange(Struct, frozen=True):
    """A change to one call's line in the index of effects."""

    call: str
    tool: str
    before: IndexedCall | None
    after: IndexedCall | None
    unless_started_after: int | None = None
    """As the call starts: it is overtaken if an identical call with a higher number has started."""
    answers_failure: bool = False
    """As the call starts: a person approved it knowing that the tool's last call failed."""
    driver: str = ""


def index_line(call: CallState) -> IndexedCall | None:
    """Every irreversible call has a line, and a write has one from its start to a known end."""
    judged = call.judged
    if judged is None or judged.effect not in ("write", "irreversible"):
        return None
    if judged.effect == "irreversible" and call.outcome == "failed":
        return IndexedCall(judged.fingerprint, "failed")
    if judged.repeatable:
        return None
    if "unknown" in (call.phase, call.outcome):
        return IndexedCall(judged.fingerprint, "unknown")
    if judged.effect == "write":
        under_way = call.started_at is not None and call.phase != "closed"
        return IndexedCall(judged.fingerprint, "writing") if under_way else None
    if call.started_at is None:
        return None if call.phase == "closed" else IndexedCall(judged.fingerprint, "waiting")
    return IndexedCall(judged.fingerprint, "ended" if call.phase == "closed" else "running")


def warning_about(call: CallState) -> str:
    """What whoever reads the run's result must know of this call, whatever the model answers."""
    if call.only_reads:
        return ""
    if "unknown" in (call.phase, call.outcome):
        return f"{call.tool} has an unknown outcome"
    if call.outcome == "failed" and call.verdict.effect in ("write", "irreversible"):
        return f"{call.tool} failed, and may have taken effect"
    return f"{call.tool} {_NOT_RUN[call.outcome]}" if call.outcome in _NOT_RUN else ""
