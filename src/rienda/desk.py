"""What a person can do about runs with the journal alone: look, decide, steer and cancel."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from rienda.core import decisions
from rienda.core import events as e
from rienda.core.arguments import decode_arguments
from rienda.core.messages import Json
from rienda.core.pending import Decision, Pending, run_of
from rienda.core.state import State
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.journal import Journal, Target, family, open_journal
from rienda.journal.folding import load_state
from rienda.journal.log import RunLog
from rienda.run import Run
from rienda.text import storable


class Desk:
    """Works on any agent's runs, from any process. An `Agent` is also a desk, for its own."""

    def __init__(self, journal: Target = None) -> None:
        self._store = open_journal(journal)

    @property
    def store(self) -> Journal:
        return self._store

    @property
    def _only(self) -> str | None:
        """The agent whose runs are listed, if not all."""
        return None

    @property
    def parse_output(self) -> Callable[[str], Any] | None:
        """Makes a typed answer an instance. Without the agent, it stays plain JSON."""
        return None

    def get(self, run_id: str) -> Run:
        return Run(self.store, load_state(self.store, run_id), self.parse_output)

    def runs(self, *, status: e.Status | None = None, limit: int | None = None) -> list[Run]:
        """Top-level runs, newest first."""
        store = self.store
        found = store.runs(agent=self._only, status=status, limit=limit)
        return [Run(store, info, self.parse_output) for info in found]

    def pending(self, *, limit: int | None = None) -> list[Pending]:
        """Everything that waits for a person, oldest first."""
        return self.store.pending(agent=self._only, limit=limit)

    def orphans(self, *, limit: int | None = None) -> list[Run]:
        """The runs whose process died. Only resuming one shows what it left for a person."""
        store, running = self.store, self.runs(status="running", limit=limit)
        drivers = [load_state(store, run.id).driver for run in running]
        pairs = zip(running, drivers, strict=True)
        return [run for run, driver in pairs if driver and not store.alive(driver)]

    def approve(
        self, pending_id: str, *, by: str, arguments: Json | None = None, note: str = ""
    ) -> None:
        """Approve a call, a plan or a stretch. `arguments` edits the ones that it names."""
        self.decide(pending_id, Decision("approve", by, note, arguments))

    def reject(self, pending_id: str, *, by: str, reason: str = "") -> None:
        """Refuse a call, stop at a plan, send a stretch back, or decline a question."""
        self.decide(pending_id, Decision("reject", by, reason))

    def revise(self, pending_id: str, note: str, *, by: str) -> None:
        """Send a plan or a stretch back, to be done again with this note."""
        self.decide(pending_id, Decision("revise", by, note))

    def answer(self, pending_id: str, answer: Any, *, by: str) -> None:
        """Answer the agent's question, or a plan's open questions."""
        self.decide(pending_id, Decision("answer", by, value=answer))

    def settle(self, pending_id: str, *, happened: bool, by: str, note: str = "") -> None:
        """Say whether a call whose outcome is unknown took effect."""
        if not isinstance(happened, bool):
            raise ConfigError(f"happened must be True or False, not {happened!r}")
        self.decide(pending_id, Decision("happened" if happened else "not_happened", by, note))

    def decide(self, pending_id: str, decision: Decision, *, separate: bool = False) -> None:
        """Record a decision, once. It takes effect when the run is resumed.

        With `separate`, whoever started or steered the conversation may not approve or settle.
        """
        try:
            log = RunLog.load(self.store, run_of(pending_id))
        except NotFound:
            raise NotFound(f"nothing is pending as {pending_id!r} in {self.store.name}") from None
        log.update(lambda state: [self._decided(state, pending_id, decision, separate)])
        log.keep()

    def _decided(
        self, state: State, pending_id: str, decision: Decision, separate: bool
    ) -> e.Decided:
        if (pending := state.pending.get(pending_id)) is None:
            raise self._gone(state, pending_id)
        event = decisions.by_person(pending, decision, self.store.now())
        if separate:
            above = family.lineage(self.store, state.started.parent) if state.started.parent else []
            decisions.check_separation(decision, [each.gate for each in (state, *above)])
        if event.choice == "approve" and event.value is not None:
            self._check_edit(pending, event.value)
        elif event.choice == "answer" and pending.schema:
            event = replace(event, value=_fitted_answer(pending.schema, event.value))
        return event

    def _check_edit(self, pending: Pending, arguments: Json) -> None:
        """The gate validates an edit on resume. An agent, which has the tool, does so now too."""

    def _gone(self, state: State, pending_id: str) -> Exception:
        for entry in self.store.entries(state.id):
            if isinstance(was := entry.event, e.Decided) and was.pending == pending_id:
                return Conflict(f"{pending_id} was already decided: {was.choice}, by {was.by}")
            if isinstance(was, e.CallLost) and f"{state.id}.{entry.seq}" == pending_id:
                call = state.history.calls[was.call]
                if call.finished and not call.settled:
                    return Conflict(
                        f"{pending_id} needs no settling: the result of {call.tool} came late "
                        f"({call.outcome}), and run {state.root} can go on with it"
                    )
        number = pending_id.rpartition(".")[2]
        kind = Conflict if number.isdecimal() and int(number) <= state.seq else NotFound
        return kind(f"nothing is pending as {pending_id}; run {state.id} is {state.status}")

    def steer(self, run_id: str, message: str, *, by: str = "") -> None:
        """Add a message to a run that has not ended. The model reads it before its next step."""
        if not isinstance(message, str) or not message.strip():
            raise ConfigError("the message must be text, and not empty")
        family.steer(self.store, run_id, storable(message), by)

    def cancel(self, run_id: str, *, by: str = "") -> None:
        """Stop a run, if it has not ended. Its conversation can go on."""
        family.cancel(self.store, run_id, by)


def _fitted_answer(schema: Json, value: Any) -> Any:
    """An answer as the question's schema wants it. Plain text fills a form of one field."""
    from rienda.tools.schema import schema_parser

    if isinstance(value, str):
        fields = [*schema.get("properties", ())]
        single = len(fields) == 1 and not value.lstrip().startswith("{")
        value = {fields[0]: value} if single else decode_arguments(value)
    return schema_parser(schema)(value)[1]
