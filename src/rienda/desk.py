"""What a person can do about runs with the journal alone: look, decide, steer and cancel."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from rienda.core import events as e
from rienda.core import fold
from rienda.core.messages import Json
from rienda.core.pending import CHOICES, Decision, Pending, run_of
from rienda.core.secrets import MASK
from rienda.core.state import State
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.journal import Journal, Target, open_journal
from rienda.journal.log import RunLog
from rienda.run import Run
from rienda.text import storable

_VERBS = {"happened": "settle", "not_happened": "settle"}


def cancel_family(journal: Journal, run: str, by: str, *, itself: bool = True) -> None:
    """Cancel a run and its sub-agents. A live driver ends its own run; the rest end here."""

    def cancellation(state: State) -> Iterator[e.Event]:
        if not state.ended:
            yield e.CancelAsked(by)
            if not (state.driver and journal.alive(state.driver)):
                yield fold.cancelled(by)

    log = RunLog.load(journal, run)
    if itself:
        log.update(cancellation)
    for info in journal.find("root = ? AND status IN ('running', 'waiting')", log.state.root):
        if info.id.startswith(f"{run}~"):
            RunLog.load(journal, info.id).update(cancellation)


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
        return Run(self.store, RunLog.load(self.store, run_id).state, self.parse_output)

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
        drivers = [RunLog.load(store, run.id).state.driver for run in running]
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

    def decide(self, pending_id: str, decision: Decision) -> None:
        """Record a decision, once. It takes effect when the run is resumed."""
        if not decision.by.strip():
            raise ConfigError("a decision needs the name of whoever takes it, in `by`")
        try:
            log = RunLog.load(self.store, run_of(pending_id))
        except NotFound:
            raise NotFound(f"nothing is pending as {pending_id!r} in {self.store.name}") from None
        log.update(lambda state: [self._decided(state, pending_id, decision)])

    def _decided(self, state: State, pending_id: str, decision: Decision) -> e.Decided:
        pending, value = state.pending.get(pending_id), decision.value
        if pending is None:
            raise self._gone(state, pending_id)
        if decision.choice not in CHOICES[pending.kind] or decision.choice == "expire":
            verbs = {_VERBS.get(c, c): None for c in CHOICES[pending.kind] if c != "expire"}
            raise ConfigError(f"{pending_id} is of kind {pending.kind!r}: use {' or '.join(verbs)}")
        if pending.expires_at and self.store.now() > pending.expires_at:
            when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(pending.expires_at))
            raise Conflict(f"{pending_id} expired at {when}, which means no")
        if value is not None:
            try:
                value = msgspec.json.decode(json.dumps(msgspec.to_builtins(value), allow_nan=False))
            except (TypeError, ValueError) as error:
                raise ConfigError(f"that value cannot be stored as JSON: {error}") from None
        if decision.choice == "approve" and value is not None:
            if pending.kind != "call" or not isinstance(value, dict):
                raise ConfigError("only a call can be edited, with an object of arguments")
            changes = {name: each for name, each in value.items() if each != MASK}
            value = (pending.arguments or {}) | changes
            self._check_edit(pending, value)
        elif decision.choice == "answer":
            value = _checked_answer(pending, value)
        by, note = storable(decision.by), storable(decision.note)
        return e.Decided(pending_id, decision.choice, by, note, value)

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

        def steering(state: State) -> list[e.Event]:
            if state.ended:
                raise Conflict(f"run {run_id} is {state.status}: start another in its conversation")
            return [e.Steered(storable(message), by)]

        if not message.strip():
            raise ConfigError("the message is empty")
        RunLog.load(self.store, run_id).update(steering)

    def cancel(self, run_id: str, *, by: str = "") -> None:
        """Stop a run, if it has not ended. Its conversation can go on."""
        cancel_family(self.store, run_id, by)


def _checked_answer(pending: Pending, value: Any) -> Any:
    if value is None or value == "":
        raise ConfigError("the answer is empty: reject the question to decline it")
    if pending.schema:
        from rienda.tools.arguments import decode_arguments
        from rienda.tools.schema import schema_parser

        if isinstance(value, str):
            fields = [*pending.schema.get("properties", ())]
            single = len(fields) == 1 and not value.lstrip().startswith("{")
            value = {fields[0]: value} if single else decode_arguments(value)
        return schema_parser(pending.schema)(value)[1]
    return value
