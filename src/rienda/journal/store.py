"""The journal's tables and queries, written once for every database.

`events` is the truth. `runs`, `pending` and `ledger` are indexes of it, kept in the same
transaction, so that lists and cap checks never fold a run.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from rienda.core.events import Charge, Entry, Status
from rienda.core.pending import Pending
from rienda.errors import JournalError, NotFound
from rienda.journal import chain, ledger
from rienda.journal.ledger import Sql
from rienda.journal.watch import Watchers

T = TypeVar("T")
FORMAT = 1
SCHEMA = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE runs (
        number {serial}, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, conversation TEXT NOT NULL,
        turn BIGINT, root TEXT, follows TEXT, started DOUBLE PRECISION NOT NULL, task TEXT NOT NULL,
        status TEXT NOT NULL, due DOUBLE PRECISION, untrusted TEXT, ticket TEXT,
        updated DOUBLE PRECISION NOT NULL)""",
    "CREATE UNIQUE INDEX runs_turn ON runs (conversation, turn)",
    "CREATE INDEX runs_agent ON runs (agent, number)",
    "CREATE INDEX runs_status ON runs (status, number)",
    "CREATE INDEX runs_root ON runs (root) WHERE root IS NOT NULL",
    "CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL",
    "CREATE INDEX runs_untrusted ON runs (conversation) WHERE untrusted IS NOT NULL",
    "CREATE INDEX runs_ticket ON runs (ticket) WHERE ticket IS NOT NULL",
    """CREATE TABLE events (
        run BIGINT NOT NULL, seq BIGINT NOT NULL, at BIGINT NOT NULL, hash {bytes} NOT NULL,
        body {bytes} NOT NULL, PRIMARY KEY (run, seq))""",
    """CREATE TABLE pending (
        number {serial}, id TEXT NOT NULL UNIQUE, root TEXT NOT NULL, body {bytes} NOT NULL)""",
    "CREATE INDEX pending_root ON pending (root)",
    """CREATE TABLE ledger (
        account TEXT NOT NULL, at BIGINT NOT NULL, run BIGINT NOT NULL, call TEXT NOT NULL,
        amount TEXT NOT NULL, total TEXT NOT NULL, PRIMARY KEY (account, at))""",
    "CREATE INDEX ledger_call ON ledger (run, call)",
)


class RunInfo(msgspec.Struct, frozen=True):
    """A run's line in a list. `root` is set for a sub-agent's run, and `task` may be cut short."""

    number: int
    id: str
    agent: str
    conversation: str
    turn: int | None
    root: str | None
    follows: str | None
    started: float
    task: str
    status: Status
    due: float | None
    """From when a driver would have work: at once, at an expiry, or never."""
    untrusted: str | None
    ticket: str | None
    updated: float


class Change(msgspec.Struct):
    """One transaction on one run. `number` is 0 for a new run."""

    number: int
    rows: list[chain.Row]
    durable: bool = False
    info: RunInfo | None = None
    opened: Sequence[Pending] = ()
    closed: Sequence[str] = ()
    ledger_changes: Sequence[tuple[str, tuple[Charge, ...]]] = ()
    wakes_run: bool = False
    """It changes what a run with no driver needs, as a decision or a cancellation does."""


class Taken(Exception):
    """Another writer took that sequence number, run id or turn."""


_FIELDS = RunInfo.__struct_fields__
_MUTABLE = _FIELDS[_FIELDS.index("task") :]
_SELECT_RUNS = f"SELECT {', '.join(_FIELDS)} FROM runs"
_INSERT_RUN = (
    f"INSERT INTO runs ({', '.join(_FIELDS[1:])}) VALUES ({', '.join('?' for _ in _FIELDS[1:])}) "
    "RETURNING number"
)
_UPDATE_RUN = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _MUTABLE)} WHERE number = ?"
_decode_pending = msgspec.json.Decoder(Pending).decode


class Journal(ABC):
    """Every method blocks and is safe in any thread. Async code goes through `run_blocking`."""

    def __init__(self, name: str, key: str) -> None:
        self.name = name
        self.key = key.encode()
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
        """A name for a new driver, which is alive until it is discharged or its process dies."""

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

    def announce(self, sql: Sql, number: int, change: Change) -> None:  # noqa: B027
        """Tell listeners of this change if it commits, unless they poll."""

    @abstractmethod
    def close(self) -> None:
        """Release connections. The next use opens them again."""

    async def run_blocking(self, function: Callable[..., T], *args: Any) -> T:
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

    def create_tables(self, sql: Sql, serial: str, binary: str) -> None:
        for statement in SCHEMA:
            sql.execute(statement.format(serial=serial, bytes=binary))
        facts = [("format", str(FORMAT)), ("key", self._key_check())]
        sql.executemany("INSERT INTO meta (name, value) VALUES (?, ?)", facts)

    def check_tables(self, sql: Sql) -> None:
        facts = dict(sql.execute("SELECT name, value FROM meta").fetchall())
        if facts.get("format") != str(FORMAT):
            raise JournalError(
                f"{self.name} has format {facts.get('format')}, and this rienda reads format "
                f"{FORMAT}: upgrade rienda. The journal was left untouched"
            )
        if facts.get("key") != self._key_check():
            fix = "set RIENDA_AUDIT_KEY to the key that it was created with"
            if not facts.get("key"):
                fix = "it has no key, so unset RIENDA_AUDIT_KEY or name a new journal"
            raise JournalError(f"cannot open {self.name}: {fix}")

    def _key_check(self) -> str:
        return hashlib.sha256(b"rienda key check" + self.key).hexdigest() if self.key else ""

    def commit(self, change: Change) -> int:
        """Store a change and return the run's number. Raises `Taken` or `CapExceeded`."""
        with self.transaction(change.durable) as sql:
            return self.apply(sql, change)

    def apply(self, sql: Sql, change: Change) -> int:
        """Make a change inside a transaction."""
        number, info = change.number, change.info
        if info and not number:
            [(number,)] = sql.execute(_INSERT_RUN, msgspec.structs.astuple(info)[1:]).fetchall()
        sql.executemany(
            "INSERT INTO events (run, seq, at, hash, body) VALUES (?, ?, ?, ?, ?)",
            [(number, *row) for row in change.rows],
        )
        if info and change.number:
            sql.execute(_UPDATE_RUN, (*(getattr(info, name) for name in _MUTABLE), number))
        for name in change.closed:
            sql.execute("DELETE FROM pending WHERE id = ?", (name,))
        for each in change.opened:
            row = (each.id, (info and info.root) or each.run, chain.encode(each))
            sql.execute("INSERT INTO pending (id, root, body) VALUES (?, ?, ?)", row)
        for call, charges in change.ledger_changes:
            if charges:
                self.lock_accounts(sql, (each.account for each in charges))
                ledger.reserve(sql, number, call, charges, self.micros())
            else:
                self.lock_accounts(sql, (r[0] for r in ledger.accounts_of(sql, number, call)))
                ledger.refund(sql, number, call)
        self.announce(sql, number, change)
        return number

    def select(self, query: str, *parameters: Any) -> list[Any]:
        with self.reading() as sql:
            return list(sql.execute(query, parameters).fetchall())

    def rows(self, number: int, first: int = 1) -> list[chain.Row]:
        query = "SELECT seq, at, hash, body FROM events WHERE run = ? AND seq >= ? ORDER BY seq"
        return self.select(query, number, first)

    def entries(self, run: str, after: int = 0) -> list[Entry]:
        """A run's events after that number, verified, with their secrets still in them."""
        rows = self.rows(self.info(run).number, after)
        previous = rows.pop(0)[2] if after and rows else b""
        return list(chain.verified(self.key, run, rows, previous))

    def spent(self, charge: Charge) -> Decimal:
        """How much counts against that charge's cap now."""
        now = self.micros()
        with self.reading() as sql:
            return ledger.spent(sql, charge, now)

    def find(self, condition: str, *parameters: Any) -> list[RunInfo]:
        return [
            RunInfo(*row) for row in self.select(f"{_SELECT_RUNS} WHERE {condition}", *parameters)
        ]

    def info(self, run: str) -> RunInfo:
        found = self.find("id = ?", run) if run.isprintable() else []
        if not found:
            raise NotFound(f"no run {run!r} in {self.name}")
        return found[0]

    def last_turn(self, conversation: str) -> RunInfo | None:
        latest = "conversation = ? AND turn IS NOT NULL ORDER BY turn DESC LIMIT 1"
        return next(iter(self.find(latest, conversation)), None)

    def runs(
        self,
        *,
        agent: str | None = None,
        status: str | None = None,
        search: str | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """Top-level runs, newest first. `before` is the `number` that the last page ended on."""
        like = search and "%" + "".join(f"!{c}" if c in "%_!" else c for c in search.lower()) + "%"
        tests = {
            "agent = ?": agent,
            "status = ?": status,
            "lower(id || ' ' || task) LIKE ? ESCAPE '!'": like,
            "number < ?": before,
        }
        given = {test: value for test, value in tests.items() if value}
        where = " AND ".join(["root IS NULL", *given])
        cut = "" if limit is None else f" LIMIT {max(0, int(limit))}"
        return self.find(f"{where} ORDER BY number DESC{cut}", *given.values())

    def due(self, agent: str | None = None) -> list[RunInfo]:
        """Top-level runs that need a driver now, or have one: unfinished, decided or expired."""
        due = "id IN (SELECT coalesce(root, id) FROM runs WHERE due <= ?)"
        live = "status IN ('running', 'waiting') AND agent = coalesce(?, agent)"
        return self.find(f"{due} AND {live} ORDER BY number", self.now(), agent)

    def due_at(self, run: str) -> float | None:
        """From when a driver would have work in an unfinished run or in its sub-agents' runs."""
        query = "SELECT min(due) FROM runs WHERE id = ? OR root = ?"
        at: float | None = self.select(query, run, run)[0][0]
        return at

    def pending(
        self, *, root: str | None = None, agent: str | None = None, limit: int | None = None
    ) -> list[Pending]:
        """What waits, oldest first: everywhere, or under one top-level run or agent."""
        query, parameters = "SELECT body FROM pending", []
        if root:
            query, parameters = f"{query} WHERE root = ?", [root]
        elif agent:
            owner = "(SELECT agent FROM runs WHERE runs.id = pending.root)"
            query, parameters = f"{query} WHERE {owner} = ?", [agent]
        cut = "" if limit is None else f" LIMIT {max(0, int(limit))}"
        rows = self.select(f"{query} ORDER BY number{cut}", *parameters)
        return [_decode_pending(row[0]) for row in rows]
