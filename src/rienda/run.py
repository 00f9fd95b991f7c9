"""A run as its caller sees it: a view of the journal at one moment."""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from rienda.core import shown
from rienda.core.arguments import decode_json
from rienda.core.calls import CallState, Outcome, Phase
from rienda.core.events import Entry, Origin, Status, Verdict
from rienda.core.messages import Json, Media, Usage
from rienda.core.pending import Pending
from rienda.core.plan import Mark, Plan, Step
from rienda.core.policy import Effect
from rienda.core.secrets import Safe, redacted
from rienda.core.state import State
from rienda.errors import NotDone
from rienda.journal import Journal, RunInfo, family
from rienda.journal.folding import load_state

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


class CallRecord(msgspec.Struct, frozen=True):
    """All that the journal knows of one call. Times are Unix times."""

    id: Safe[str]
    run: Safe[str]
    agent: Safe[str]
    origin: Safe[Origin]
    tool: Safe[str]
    arguments: Json | str | None
    """As validated, or the raw text if they were not valid."""
    effect: Safe[Effect | None]
    verdict: Safe[Verdict | None]
    reason: str
    decided_by: Safe[str]
    edited: bool
    settled_by: Safe[str]
    note: str
    step: Safe[int]
    status: Safe[Outcome | Phase]
    result: str
    trusted: bool
    proposed_at: Safe[float]
    decided_at: Safe[float | None]
    started_at: Safe[float | None]
    finished_at: Safe[float | None]
    media: tuple[Media, ...] = ()
    structured: Any = None


class StepRecord(msgspec.Struct, frozen=True):
    """A step of the accepted plan, and the ids of the calls that carried it out."""

    step: Step
    mark: Mark
    note: str
    calls: tuple[str, ...]


def record_of(state: State, call: CallState, beside: CallState | None = None) -> CallRecord:
    """`beside` is a call that it is shown with, whose open arguments are not masked in it."""
    judged, done, decided = call.judged, call.finished, call.decided
    last_word = call.settled or decided
    record = CallRecord(
        id=call.call.id,
        run=state.id,
        agent=state.started.agent,
        origin=call.origin,
        tool=call.tool,
        # Until the gate has seen them, nobody knows which are secret.
        arguments=call.call.arguments if judged else None,
        effect=judged.effect if judged and judged.definition else None,
        verdict=judged.verdict if judged else None,
        reason=judged.reason if judged else "",
        decided_by=decided.by if decided else judged.by if judged else "",
        edited=call.edit is not None,
        settled_by=call.settled.by if call.settled else "",
        note=last_word.note if last_word else "",
        step=judged.step if judged else 0,
        status=call.outcome or call.phase,
        result=done.text if done else call.notice,
        trusted=done.trusted if done else not (judged and judged.untrusted),
        proposed_at=call.proposed_at,
        decided_at=call.decided_at,
        started_at=call.started_at,
        finished_at=call.finished_at,
        media=done.media if done else (),
        structured=done.structured if done else None,
    )
    record = redacted(record, shown.secrets_beside(state, call, beside))
    if judged and judged.arguments is not None:
        record = replace(record, arguments=shown.arguments(state, call))
    return replace(record, reason=shown.reason(state, judged)) if judged else record


class Run:
    """Secrets are masked in all that it shows. Details are read from the journal on first use."""

    def __init__(
        self,
        journal: Journal,
        known: State | RunInfo,
        parse: Callable[[str], Any] | None = None,
        deps: Any = None,
    ) -> None:
        self._journal, self._parse = journal, parse
        self.deps = deps
        self.id = known.id
        self.status: Status = known.status
        self._folded = known if isinstance(known, State) else None
        self._seq = known.seq if isinstance(known, State) else None
        about = known.started if isinstance(known, State) else known
        self.agent: str = about.agent
        self.conversation: str = about.conversation
        self.started_at: float = known.started_at if isinstance(known, State) else known.started
        self.root: str = about.root or known.id
        """The id of the top-level run: its own, unless it is a sub-agent's."""

    @property
    def _state(self) -> State:
        """The state that it was given may since have been taken up and moved on."""
        if self._folded is None or self._folded.seq != self._seq:
            self._folded = load_state(self._journal, self.id, self._seq)
            self._seq = self._folded.seq
        return self._folded

    def _safe(self, text: str) -> str:
        return redacted(text, self._state.gate.secrets)

    @property
    def task(self) -> str:
        return shown.task(self._state)

    @property
    def by(self) -> str:
        """Who asked for the run, if they were named."""
        return self._state.started.by

    @property
    def source(self) -> str:
        """The agent's file, if the run was started from one."""
        return self._state.started.source

    @property
    def _answer(self) -> str:
        ended = self._state.ended
        if ended is None or ended.status != "done":
            raise NotDone(f"run {self.id} is {self.status} and has no output: {self.reason}")
        return ended.output

    @property
    def _typed(self) -> bool:
        return self._state.started.output_schema is not None

    @property
    def text(self) -> str:
        """The answer as the model wrote it, for showing. A typed one stays JSON of its type."""
        secrets = self._state.gate.secrets
        if secrets and self._typed:
            return _encode(redacted(_decode(self._answer), secrets, numbers=False)).decode()
        return self._safe(self._answer)

    @property
    def output(self) -> Any:
        """The answer: text, or an instance of the type given as `output`, which is never masked."""
        return (self._parse or decode_json)(self._answer) if self._typed else self.text

    @property
    def warnings(self) -> list[str]:
        """A line for each effect, here or in a sub-agent, that was denied or is in doubt."""
        return family.warnings(self._journal, self._state)

    @property
    def reason(self) -> str:
        """Why the run waits or ended as it did. Empty only when it is done and all is well."""
        if ended := self._state.ended:
            warnings = self.warnings if ended.status == "done" else []
            return "; ".join(filter(None, (self._safe(ended.reason), *warnings)))
        if self.status == "running":
            return "it has not ended; if its process died, resume it"
        waits = [
            f"{p.kind} {p.id} ({p.tool})" if p.tool else f"{p.kind} {p.id}" for p in self.pending
        ]
        return f"it waits for a person: {', '.join(waits)}" if waits else "it is ready to resume"

    @property
    def failure(self) -> str | None:
        """The kind of `ModelError` that failed the run, if one did."""
        failure = self._state.failure
        return failure.kind if failure and self.status == "failed" else None

    @cached_property
    def pending(self) -> list[Pending]:
        """What waits for a person, here or in a sub-agent."""
        everything = self._journal.pending(root=self.root)
        return [p for p in everything if p.run == self.id or p.run.startswith(f"{self.id}~")]

    @property
    def usage(self) -> Usage:
        """Tokens and cost, with failed attempts and sub-agents."""
        return self._state.spend().usage

    @property
    def steps(self) -> int:
        return self._state.spend().steps

    @property
    def seconds(self) -> float:
        """Working time, without the waits for a person."""
        return self._state.worked

    @property
    def untrusted(self) -> str:
        """Where the conversation first met untrusted text. Empty if it has not."""
        return self._state.gate.untrusted

    @property
    def calls(self) -> list[CallRecord]:
        state = self._state
        return [record_of(state, call) for call in state.calls]

    @property
    def proposals(self) -> list[CallRecord]:
        """The calls that were only suggested."""
        return [call for call in self.calls if call.status == "suggested"]

    @property
    def plan(self) -> Plan | None:
        state = self._state
        return shown.plan(state, state.accepted) if state.accepted else None

    @property
    def progress(self) -> list[StepRecord]:
        plan, accepted = self.plan, self._state.gate.plan
        if not plan or not accepted:
            return []
        return [
            StepRecord(step, now.mark, self._safe(now.note), tuple(now.calls))
            for step, now in zip(plan.steps, accepted.progress, strict=True)
        ]

    @property
    def children(self) -> list[Run]:
        """The runs of the sub-agents that it called."""
        ids = {self._state.child_id(call) for call in self._state.calls}
        below = self._journal.descendants(self.root)
        return [Run(self._journal, info) for info in below if info.id in ids]

    def events(self, after: int = 0) -> list[Entry]:
        """Its events after that sequence number, up to the moment of this view."""
        state = self._state
        entries = self._journal.entries(self.id, after)
        return [shown.entry(state, each) for each in entries if each.seq <= state.seq]

    def summary(self) -> Json:
        """The essentials, as JSON."""
        names = ("id", "agent", "conversation", "status", "reason", "warnings", "steps")
        text = self.text if self.status == "done" else None
        return {name: getattr(self, name) for name in names} | {
            "output": msgspec.json.decode(text) if text and self._typed else text,
            "pending": msgspec.to_builtins(self.pending),
            "usage": msgspec.to_builtins(msgspec.structs.asdict(self.usage)),
        }

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent}: {self.status}>"
