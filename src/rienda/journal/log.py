"""One run in the journal: its folded state, and the only way to add to it."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from rienda.core import events as e
from rienda.core import fold
from rienda.core.pending import Pending
from rienda.core.secrets import masked, redacted
from rienda.core.state import State
from rienda.errors import CapExceeded, Conflict, IllegalEvent
from rienda.journal import chain
from rienda.journal.inheritance import folded, inherited, opening
from rienda.journal.store import Change, Journal, RunInfo, Taken

_FACTS = (
    e.Replied, e.ModelFailed, e.CallFinished, e.CallLost, e.CallAsked, e.CallParked, e.Judged,
    e.PlanProposed, e.PlanFaulted, e.StepMarked, e.Compacted,
)  # fmt: skip
"""Events that stay true whatever another writer appended meanwhile. The rest are intentions."""
_TASK_CHARS = 300


def shown(state: State) -> Iterator[Pending]:
    """The run's pending decisions, with their secrets masked."""
    for each in state.pending.values():
        if each.call and (secret := state.history.calls[each.call].verdict.secret):
            each = msgspec.structs.replace(each, arguments=masked(each.arguments, secret))
        yield redacted(each, state.history.secrets)


class RunLog:
    """Events are folded as they are staged, so an illegal one is never stored."""

    def __init__(self, journal: Journal, state: State) -> None:
        self.journal = journal
        self.state = state
        self.number = 0
        self.lock = threading.RLock()
        self.on_entry: Callable[[e.Entry], None] | None = None
        self._hash = b""
        self._driver = ""
        self._staged: list[tuple[int, int, e.Event]] = []
        self._indexed: tuple[object, ...] = ()
        self._listed: tuple[str, ...] = ()

    @classmethod
    def new(cls, journal: Journal, run: str, started: e.RunStarted) -> "RunLog":
        log = cls(journal, State(run, inherited(journal, started.after)))
        log.stage(started)
        return log

    @classmethod
    def load(cls, journal: Journal, run: str) -> "RunLog":
        log = cls(journal, State(run))
        log.number = journal.info(run).number
        log.reload()
        return log

    def reload(self) -> None:
        with self.lock:
            rows = self.journal.rows(self.number)
            entries = list(chain.verified(self.journal.key, self.state.id, rows))
            self.state = folded(entries, inherited(self.journal, opening(entries).after))
            self._hash, self._driver, self._staged = rows[-1][2], self.state.driver, []
            self._indexed, self._listed = self._index(), tuple(self.state.pending)

    def stage(self, event: e.Event) -> None:
        micros = self.journal.micros()
        with self.lock:
            fold.apply(self.state, event, micros / 1e6)
            self._staged.append((self.state.seq, micros, event))

    def write(self, *events: e.Event) -> bool:
        """Store what is staged, and these events.

        False means that another writer came first. The state has then caught up, the facts among
        the events are stored, and the intentions are dropped, to be thought out again.
        """
        with self.lock:
            for event in events:
                self.stage(event)
            first_try = True
            while self._staged:
                staged, driver = self._staged, self._driver
                try:
                    change = self._change()
                    self._stored(change, self.journal.commit(change))
                except CapExceeded:
                    self._catch_up(staged, driver)
                    self.write()
                    raise
                except Taken:
                    if not self.number:
                        raise Conflict(
                            f"run {self.state.id}, or its turn in the conversation, already exists"
                        ) from None
                    first_try = False
                    self._catch_up(staged, driver)
            return first_try

    def write_as(self, driver: str, events: Sequence[e.Event]) -> bool:
        """The same for a driver, whose parallel call may just have found the run taken."""
        with self.lock:
            return (not events or self.state.driver == driver) and self.write(*events)

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

    @staticmethod
    def try_together(logs: Sequence["RunLog"]) -> None:
        """Store what these have staged in one transaction, or else leave all of it staged."""
        if len(logs) < 2:
            return
        journal = logs[0].journal
        try:
            changes = [log._change() for log in logs]
            with journal.transaction(any(change.durable for change in changes)) as sql:
                numbers = [journal.apply(sql, change) for change in changes]
        except Exception:  # Whoever caused it meets it again, in `write`.
            return
        for log, change, number in zip(logs, changes, numbers, strict=True):
            log._stored(change, number)

    def update(self, events_for: Callable[[State], Iterable[e.Event]]) -> None:
        """Store the events that a function chooses, asking it again if the run moves meanwhile."""
        while not self.write(*events_for(self.state)):
            pass

    def _catch_up(self, staged: list[tuple[int, int, e.Event]], driver: str) -> None:
        self.reload()
        for _, _, event in staged:
            if not isinstance(event, _FACTS) or not driver or self.state.driver != driver:
                break
            with contextlib.suppress(IllegalEvent):
                self.stage(event)

    def _index(self) -> tuple[str, float | None, str, str, int]:
        state = self.state
        deadlines = (each.expires_at for each in state.pending.values() if each.expires_at)
        due = 0.0 if state.due else min(deadlines, default=None)
        return state.status, due, state.history.untrusted, state.ticket, len(state.history.secrets)

    def _change(self) -> Change:
        state, key, digest = self.state, self.journal.key, self._hash
        change = Change(self.number, [], ledger_changes=state.ledger_changes)
        for seq, micros, event in self._staged:
            body = chain.encode(event)
            digest = chain.link(key, digest, state.id, seq, micros, body)
            change.rows.append((seq, micros, digest, body))
            change.durable = change.durable or self._must_sync(event)
        index, listed = self._index(), tuple(state.pending)
        if index != self._indexed or listed != self._listed:
            change.info = self._info(index[1])
            change.wakes_run = bool(self.number) and not self._driver and not state.driver
            change.opened = [each for each in shown(state) if each.id not in self._listed]
            change.closed = [name for name in self._listed if name not in state.pending]
        return change

    def _stored(self, change: Change, number: int) -> None:
        state = self.state
        staged, self._staged, state.ledger_changes = self._staged, [], []
        self.number, self._hash, self._driver = number, change.rows[-1][2], state.driver
        if change.info:
            self._indexed, self._listed = self._index(), tuple(state.pending)
        if self.on_entry:
            for seq, micros, event in staged:
                entry = e.Entry(state.id, seq, micros / 1e6, event)
                self.on_entry(redacted(entry, state.history.secrets))

    def _must_sync(self, event: e.Event) -> bool:
        if isinstance(event, e.CallStarted):
            return not self.state.history.calls[event.call].is_read
        if isinstance(event, e.RunEnded):
            return not self.state.started.modelless or not all(c.is_read for c in self.state.calls)
        return isinstance(event, e.Decided | e.CancelAsked)

    def _info(self, due: float | None) -> RunInfo:
        state, started = self.state, self.state.started
        task = redacted(started.task, state.history.secrets)[:_TASK_CHARS].replace("\0", " ")
        return RunInfo(
            self.number, state.id, started.agent, started.conversation, started.turn,
            started.root or None, started.after and started.after[0], state.started_at, task,
            state.status, due, state.history.untrusted or None,
            state.ticket or None, state.at,
        )  # fmt: skip
