"""One call's passage from proposal to result."""

from typing import Any, Literal

import msgspec

from rienda.core import prompts
from rienda.core.events import CallAsked, CallFinished, Charge, Decided, Judged, Origin, Undoing
from rienda.core.messages import Call, Json, Result

Phase = Literal["new", "asking", "ready", "running", "question", "parked", "unknown", "closed"]
Outcome = Literal[
    "done", "refused", "failed", "invalid", "denied", "suggested", "rejected", "expired",
    "cancelled", "unknown", "happened", "not_happened",
]  # fmt: skip
MAX_LOSSES = 3


def call_id(number: int) -> str:
    return f"c{number:08}"


def child_id(run: str, call: str) -> str:
    """The run of the sub-agent behind a call. An id that a user chooses cannot hold a `~`."""
    return f"{run}~{int(call[1:])}"


def spelled(tool: str, arguments: Json | None) -> str:
    return tool + msgspec.json.encode(arguments or {}).decode()


class IndexedCall(msgspec.Struct, frozen=True):
    """A call's line in the journal's index of effects, by which other runs notice a repeat."""

    fingerprint: str
    status: Literal["waiting", "running", "writing", "unknown", "failed", "ended"]


class CallState(msgspec.Struct):
    """What the fold knows of a call. `key` names it uniquely in the whole journal."""

    call: Call
    key: str
    origin: Origin
    proposed_at: float
    cut_off: bool = False
    after_untrusted: str = ""
    """The untrusted text that had been read when it was proposed."""
    undoing: Undoing | None = None
    phase: Phase = "new"
    outcome: Outcome | None = None
    judged: Judged | None = None
    decided: Decided | None = None
    edit: Decided | None = None
    """A person's latest edit. Once it is judged, the latest that changed the call."""
    judged_edit: Decided | None = None
    settled: Decided | None = None
    finished: CallFinished | None = None
    asked: CallAsked | None = None
    answers: tuple[tuple[Any, str], ...] = ()
    losses: int = 0
    approved: bool = False
    """Whether a person approved it as its latest verdict describes it."""
    asked_at: float | None = None
    times_asked: int = 0
    charges: tuple[Charge, ...] = ()
    """What it reserved as it started."""
    reserved: bool = False
    indexed: IndexedCall | None = None
    warning: str = ""
    notice: str = ""
    """What the model is told in place of a result."""
    decided_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None

    @property
    def verdict(self) -> Judged:
        assert self.judged is not None
        return self.judged

    @property
    def tool(self) -> str:
        return self.judged.tool if self.judged else self.call.name

    @property
    def is_read(self) -> bool:
        return self.judged is None or self.judged.effect == "read"

    @property
    def only_reads(self) -> bool:
        """A sub-agent's task counts as a read for the gate, but may lead to anything."""
        return self.is_read and not (self.judged and self.judged.delegate)

    @property
    def took_effect(self) -> bool:
        return self.outcome in ("done", "happened")

    @property
    def may_have_acted(self) -> bool:
        nothing = self.outcome == "not_happened" or (self.outcome == "refused" and not self.losses)
        return not self.is_read and self.started_at is not None and not nothing

    @property
    def awaits_result(self) -> bool:
        """Whether a result may still be recorded, on time or late."""
        return self.started_at is not None and self.finished is None

    def result(self) -> Result:
        """What the model reads."""
        done = self.finished
        if done is None:
            text, error = self.notice, self.outcome != "happened"
            if self.outcome == "invalid" and self.verdict.untrusted:
                text = prompts.delimited(text)
        else:
            text, error = done.text[: done.shown or None], bool(done.error)
            if not done.trusted:
                text = prompts.delimited(text)
            if done.shown:
                text += prompts.CLIPPED.format(
                    shown=done.shown, total=len(done.text), call=self.call.id
                )
        if self.edit:
            arguments = msgspec.json.encode(self.verdict.arguments).decode()
            text = prompts.EDITED.format(by=self.edit.by, arguments=arguments) + text
        return Result(self.call, text, error, done.media if done else ())
