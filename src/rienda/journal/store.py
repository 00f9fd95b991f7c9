"""What every journal does: store a change with its indexes, and tell who is alive."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any

import msgspec

from rienda.core.case import EarlierCalls
from rienda.core.effect_status import IndexChange
from rienda.core.encoding import encode
from rienda.core.events import Charge
from rienda.core.pending import Pending
from rienda.journal import chain, effects, ledger
from rienda.journal.queries import Queries, RunInfo
from rienda.journal.sql import Sql
from rienda.journal.watch import Watchers

_ROWS_AT_ONCE = 16


class Change(msgspec.Struct):
    """One transaction on one run. `number` is 0 for a new run."""

    run: str
    number: int
    rows: list[chain.Row]
    durable: bool = False
    info: RunInfo | None = None
    opened: Sequence[Pending] = ()
    closed: Sequence[str] = ()
    ledger_changes: Sequence[tuple[str, tuple[Charge, ...]]] = ()
    index_changes: Sequence[IndexChange] = ()
    repeat_scope: str = ""
    wakes_run: bool = False
    """It changes what a run with no driver needs, as a decision or a cancellation does."""

    @property
    def is_one_statement(self) -> bool:
        """True of most: a few events, and no change to an index."""
        indexed = self.info or self.ledger_changes or self.index_changes
        return not indexed and len(self.rows) <= _ROWS_AT_ONCE


class Taken(Exception):
    """Another writer took that sequence number, run id or turn."""


_FIELDS = RunInfo.__struct_fields__
_MUTABLE = _FIELDS[_FIELDS.index("task") :]
_INSERT_RUN = (
    f"INSERT INTO runs ({', '.join(_FIELDS[1:])}) VALUES ({', '.join('?' for _ in _FIELDS[1:])}) "
    "RETURNING number"
)
_INSERT_EVENTS = [
    f"INSERT INTO events (run, seq, at, hash, body) VALUES {', '.join(['(?, ?, ?, ?, ?)'] * count)}"
    for count in range(_ROWS_AT_ONCE + 1)
]
_UPDATE_RUN = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _MUTABLE)} WHERE number = ?"


class Journal(Queries):
    """Every method blocks and is safe in any thread. Async code goes through `run_blocking`."""

    def __init__(self, name: str, key: str) -> None:
        super().__init__(name, key.encode())
        self.watchers = Watchers()

    @abstractmethod
    def transaction(self, durable: bool = False) -> AbstractContextManager[Sql]:
        """All or nothing, and on disk if `durable`. A broken unique constraint raises `Taken`."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Sql]:
        """A connection for queries."""

    @abstractmethod
    def micros(self) -> int:
        """The time that every writer shares."""

    @abstractmethod
    def acquire_lease(self) -> str:
        """A name for a new driver, alive until its lease is released or its process dies."""

    @abstractmethod
    def release_lease(self, driver: str, released: bool) -> None:
        """The driver is done. If it could not record that, others must see it as dead."""

    @abstractmethod
    def alive(self, driver: str) -> bool: ...

    @abstractmethod
    def listen(self) -> None:
        """Report every append to `watchers`, for as long as there are any."""

    @abstractmethod
    def lock_accounts(self, sql: Sql, accounts: Iterable[str]) -> None:
        """Keep other transactions off those accounts until this one ends."""

    def announce(self, sql: Sql, number: int, change: Change) -> None:
        """Tell listeners of this change if it commits, unless they poll."""

    def forget_deleted(self) -> None:
        """Leave no trace of deleted rows in the journal's files, where those are ours to clear."""

    @abstractmethod
    def close(self) -> None:
        """Release connections. The next use opens them again."""

    async def run_blocking[T](self, function: Callable[..., T], *args: Any) -> T:
        """Run code that uses this journal. A local one is quicker than a hop to a thread."""
        return function(*args)

    @property
    def group_commits(self) -> bool:
        """Whether the drivers of this process do better to share their commits."""
        return False

    def now(self) -> float:
        return self.micros() / 1e6

    def watch(self, run: str | None, callback: Callable[[str, int], None]) -> Callable[[], None]:
        """Have another thread report a run's (or any run's) latest number. Returns how to stop."""
        stop = self.watchers.add(run, callback)
        self.listen()
        return stop

    def commit(self, change: Change) -> int:
        """Store a change and return the run's number. Raises `Taken` or `Overtaken`."""
        with self.transaction(change.durable) as sql:
            return self.apply(sql, change)

    def apply(self, sql: Sql, change: Change) -> int:
        """Make a change inside a transaction."""
        number, info = change.number, change.info
        if info and not number:
            [(number,)] = sql.execute(_INSERT_RUN, msgspec.structs.astuple(info)[1:]).fetchall()
        for start in range(0, len(change.rows), _ROWS_AT_ONCE):
            rows = change.rows[start : start + _ROWS_AT_ONCE]
            sql.execute(_INSERT_EVENTS[len(rows)], [v for row in rows for v in (number, *row)])
        if info and change.number:
            sql.execute(_UPDATE_RUN, (*(getattr(info, name) for name in _MUTABLE), number))
        for name in change.closed:
            sql.execute("DELETE FROM pending WHERE id = ?", (name,))
        for each in change.opened:
            row = (each.id, (info and info.root) or each.run, encode(each))
            sql.execute("INSERT INTO pending (id, root, body) VALUES (?, ?, ?)", row)
        if change.index_changes or change.ledger_changes:
            self.lock_accounts(sql, _accounts(sql, number, change))
        for line in change.index_changes:
            effects.apply(sql, change.run, change.repeat_scope, line)
        for call, charges in change.ledger_changes:
            if charges:
                ledger.reserve(sql, number, call, charges, self.micros())
            else:
                ledger.refund(sql, number, call)
        self.announce(sql, number, change)
        return number

    def select(self, query: str, *parameters: Any) -> list[Any]:
        with self.reading() as sql:
            return list(sql.execute(query, parameters).fetchall())

    def spent(self, charge: Charge) -> Decimal:
        """How much counts against that charge's cap now."""
        while True:
            now = self.micros()
            with self.reading() as sql:
                if (total := ledger.spent(sql, charge, now)) is not None:
                    return total
            with self.transaction() as sql:
                self.lock_accounts(sql, [ledger.stored_name(charge.account)])
                ledger.move_from_future(sql, charge, now)

    def share_effects(self, run: RunInfo, scope: str) -> None:
        """From now on, a call in that scope is a repeat if this run has made or proposed it."""
        with self.transaction(durable=True) as sql:
            effects.share(sql, run.id, run.conversation, scope)

    def earlier_calls(
        self, *, run: str, call: str, tool: str, fingerprint: str, scope: str, seen: int
    ) -> EarlierCalls:
        return effects.earlier_calls(self, self.alive, run, call, tool, fingerprint, scope, seen)

    def due(self, agent: str | None = None) -> list[RunInfo]:
        """Top-level runs that need a driver now, or have one: unfinished, decided or expired."""
        return self.due_by(self.now(), agent)


def _accounts(sql: Sql, number: int, change: Change) -> Iterator[str]:
    """The fingerprints and accounts that a change touches."""
    for line in change.index_changes:
        yield from (
            each.fingerprint
            for each in (line.before, line.after)
            if each and each.status != "writing"
        )
    for call, charges in change.ledger_changes:
        yield from (ledger.stored_name(each.account) for each in charges)
        if not charges:
            yield from (account for account, _, _ in ledger.accounts_of(sql, number, call))
