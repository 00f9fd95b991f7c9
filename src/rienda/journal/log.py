"""One run in the journal: its folded state, and the only way to add to it."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from rienda.core import events as e
from rienda.core import fold, shown
from rienda.core.encoding import round_trip
from rienda.core.state import State
from rienda.errors import Conflict, IllegalEvent, Overtaken
from rienda.journal import chain
from rienda.journal.folding import advance, folded, past_of
from rienda.journal.queries import RunInfo, opening
from rienda.journal.store import Change, Journal, Taken

_TASK_CHARS = 300
_LONG_RUN = 40
"""From this many events, a waiting run is kept folded, so that a decision costs no new fold."""
_MOST_KEPT = 32


class _Staged(Struct, frozen=True):
    seq: int
    micros: int
    event: e.Event
    body: bytes


class _Listing(Struct, frozen=True):
    """What the run's row in the list depends on."""

    status: e.Status
    due: float | None
    untrusted: str
    direct_call_key: str
    secrets: int
    warnings: str


class _Kept(NamedTuple):
    state: State
    number: int
    digest: bytes


_kept: weakref.WeakKeyDictionary[Journal, dict[str, _Kept]] = weakref.WeakKeyDictionary()


class RunLog:
    """Events are folded as they are staged, so an illegal or unreadable one is never stored."""

    def __init__(self, journal: Journal, state: State) -> None:
        self.journal = journal
        self.state = state
        self.number = 0
        """The run's number in the journal, or 0 until it is stored."""
        self.lock = threading.RLock()
        self.on_entry: Callable[[e.Entry], None] | None = None
        self._staged: list[_Staged] = []
        # How the run stands in the journal, without what is staged:
        self._hash = b""
        self._driver = ""
        self._listing: _Listing | None = None
        self._pending: set[str] = set()

    @classmethod
    def new(cls, journal: Journal, run: str, started: e.RunStarted) -> RunLog:
        log = cls(journal, State(run, past_of(journal, started.after)))
        log.stage(started)
        return log

    @classmethod
    def load(cls, journal: Journal, run: str) -> RunLog:
        """For a writer. A reader needs only `folding.load_state`."""
        number, kept = journal.info(run).number, _kept.get(journal, {}).pop(run, None)
        log = cls(journal, State(run))
        log.number = number
        if kept and kept.number == number:
            log.state, log._hash = kept.state, kept.digest
        log.catch_up()
        return log

    def keep(self) -> None:
        """Leave the state for the next `load` in this process, and write no more with this log."""
        if self.state.seq >= _LONG_RUN and not (self._staged or self.state.ended):
            kept = _kept.setdefault(self.journal, {})
            kept[self.state.id] = _Kept(self.state, self.number, self._hash)
            for oldest in list(kept)[:-_MOST_KEPT]:
                kept.pop(oldest, None)

    def catch_up(self) -> None:
        """Fold what other writers have added. Whatever is staged is dropped."""
        with self.lock:
            journal, run = self.journal, self.state.id
            rows = (
                [] if self._staged or not self._hash else journal.rows(self.number, self.state.seq)
            )
            if rows and rows[0][2] == self._hash:
                advance(self.state, [*chain.verified(journal.key, run, rows[1:], self._hash)])
            else:
                rows = journal.rows(self.number)
                entries = list(chain.verified(journal.key, run, rows))
                self.state = folded(entries, past_of(journal, opening(entries).after))
            self._hash, self._driver, self._staged = rows[-1][2], self.state.driver, []
            self._listing, self._pending = self._current_listing(), set(self.state.pending)

    def stage(self, event: e.Event) -> None:
        event, body = round_trip(event)
        micros = self.journal.micros()
        with self.lock:
            fold.apply(self.state, event, micros / 1e6)
            self._staged.append(_Staged(self.state.seq, micros, event, body))

    @property
    def stored_seq(self) -> int:
        """The number of its last event that is not merely staged."""
        return self.state.seq - len(self._staged)

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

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
                try:
                    change = self._change()
                    self._stored(change, self.journal.commit(change))
                except Overtaken:
                    self._restage_facts()
                    first_try = False
                except Taken:
                    if not self.number:
                        raise Conflict(
                            f"run {self.state.id}, or its turn in the conversation, already exists"
                        ) from None
                    self._restage_facts()
                    first_try = False
            return first_try

    def write_as(self, driver: str, events: Sequence[e.Event]) -> bool:
        """The same for a driver, whose parallel call may just have found the run taken."""
        with self.lock:
            return (not events or self.state.driver == driver) and self.write(*events)

    @staticmethod
    def try_together(logs: Sequence[RunLog]) -> None:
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

    def _restage_facts(self) -> None:
        staged, driver = self._staged, self._driver
        self.catch_up()
        for each in staged:
            if not each.event.is_fact or not driver or self.state.driver != driver:
                break
            with contextlib.suppress(IllegalEvent):
                self.stage(each.event)

    def _current_listing(self) -> _Listing:
        state = self.state
        return _Listing(
            state.status,
            0.0 if state.due else _first_expiry(state),
            state.gate.untrusted,
            state.direct_call_key,
            len(state.gate.secrets) + len(state.gate.evidence_secrets),
            "\n".join(state.warnings) if state.warning_counts else "",
        )

    def _change(self) -> Change:
        state, key, digest = self.state, self.journal.key, self._hash
        change = Change(
            state.id,
            self.number,
            rows=[],
            ledger_changes=state.ledger_changes,
            index_changes=state.index_changes,
            repeat_scope=state.gate.repeat_scope,
        )
        for each in self._staged:
            digest = chain.link(key, digest, state.id, each.seq, each.micros, each.body)
            change.rows.append((each.seq, each.micros, digest, each.body))
            if each.event.synced and fold.must_sync(state, each.event):
                change.durable = True
        listing = self._current_listing()
        if listing != self._listing or state.pending.keys() != self._pending:
            change.info = self._info(listing)
            change.wakes_run = bool(self.number) and not self._driver and not state.driver
            change.opened = [
                shown.pending(state, each)
                for name, each in state.pending.items()
                if name not in self._pending
            ]
            change.closed = [*self._pending.difference(state.pending)]
        return change

    def _stored(self, change: Change, number: int) -> None:
        state = self.state
        staged, self._staged, state.ledger_changes, state.index_changes = self._staged, [], [], []
        self.number, self._hash, self._driver = number, change.rows[-1][2], state.driver
        if change.info:
            self._listing, self._pending = self._current_listing(), set(state.pending)
        if self.on_entry:
            for each in staged:
                event = shown.event(state, each.event)
                self.on_entry(e.Entry(state.id, each.seq, each.micros / 1e6, event))

    def _info(self, listing: _Listing) -> RunInfo:
        state, started = self.state, self.state.started
        return RunInfo(
            number=self.number,
            id=state.id,
            agent=started.agent,
            conversation=started.conversation,
            turn=started.turn,
            root=started.root or None,
            follows=started.after and started.after[0],
            started=state.started_at,
            task=shown.task(state)[:_TASK_CHARS].replace("\0", " "),
            status=listing.status,
            due=listing.due,
            untrusted=listing.untrusted or None,
            direct_call_key=listing.direct_call_key or None,
            updated=state.at,
            warnings=listing.warnings or None,
        )


def _first_expiry(state: State) -> float | None:
    return min(
        (each.expires_at for each in state.pending.values() if each.expires_at), default=None
    )
