"""The journal in PostgreSQL, shared by many machines. Its tables are in the schema `rienda`."""

import asyncio
import contextlib
import functools
import hashlib
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, TypeVar, cast

import msgspec
import psycopg
from msgspec.structs import replace

from rienda.background import in_thread
from rienda.core import events as e
from rienda.errors import JournalError, JournalUnavailable
from rienda.journal import chain
from rienda.journal.connections import Address, Batch, Pool, cleaned
from rienda.journal.ledger import Sql
from rienda.journal.presence import CHANNEL, Presence, lease_of, lock_key
from rienda.journal.store import Change, Journal, Taken
from rienda.journal.watch import Watchers

T = TypeVar("T")
PATIENCE_SECONDS = 20
"""How long an operation waits for a server that had been answering."""
CALL_PATIENCE_SECONDS = 300
"""The same for the start or the result of a call, where giving up makes its outcome unknown."""
_RETRY_SECONDS = 0.2
_GRACE_SECONDS = 1
"""A live process retakes its lock within this time of the server's return."""
_SLOW_SECONDS = 2
_RECENT_RUNS = 1000
_PASSING = ("08", "25006", "25P03", "40", "53300", "57P")
"""Beginnings of the error codes for a lost connection, a standby, a deadlock or a shutdown."""
_ANNOUNCE = f"""SELECT pg_notify('{CHANNEL}', concat_ws(' ', id, ?, CASE WHEN ? THEN
    coalesce(root, id) END)) FROM runs WHERE number = ?"""
_decode = msgspec.json.Decoder(e.Stored).decode
_journals: "weakref.WeakSet[PostgresJournal]" = weakref.WeakSet()


class _Watchers(Watchers):
    def runs(self) -> list[str | None]:
        return list(self._by_run)


class PostgresJournal(Journal):
    """It connects on first use."""

    def __init__(self, url: str, key: str = "") -> None:
        self._pool = Pool(Address(url))
        super().__init__(self._pool.address.name, key)
        self._identity = ""
        self._missing_since: dict[str, float] = {}
        self.watchers: _Watchers = _Watchers()
        self.wakeups = Watchers()
        """Who wants to hear of each top-level run that changed while it had no driver."""
        self._appear()
        weakref.finalize(self, self._pool.close).atexit = False  # A late result may yet come.
        _journals.add(self)

    def _appear(self) -> None:
        heard = weakref.WeakMethod(self._hear)

        def hear(notice: str | None) -> None:
            if method := heard():
                method(notice)

        self._presence = Presence(self._pool.address, hear)
        weakref.finalize(self, self._presence.end).atexit = False

    @property
    def identity(self) -> str:
        """A random name given at creation, which is the same under any URL."""
        self._connect()
        return self._identity

    def _connect(self) -> None:
        if not self._identity:
            with self.reading():
                pass

    @contextlib.contextmanager
    def reading(self) -> Iterator[Batch]:
        try:
            with self._pool.borrow() as connection:
                sql = Batch(connection)
                if not self._identity:
                    self._open(sql)
                yield sql
        except psycopg.errors.UniqueViolation:
            raise Taken from None
        except psycopg.Error as error:
            raise self._failure(error) from None

    @contextlib.contextmanager
    def transaction(self, durable: bool = False) -> Iterator[Batch]:
        with self.reading() as sql:
            sql.hold("BEGIN")
            yield sql
            sql.commit()

    def _failure(self, error: psycopg.Error) -> JournalError:
        said = error.diag.message_primary or str(error).partition("\n")[0]
        code = error.sqlstate
        lost = isinstance(error, psycopg.OperationalError) and not code
        if lost or (code and code.startswith(_PASSING)):
            cause = " ".join(said.rpartition("failed: ")[2].split())
            return JournalUnavailable(f"PostgreSQL is unavailable at {self.name}: {cause}")
        return JournalError(f"cannot use the journal {self.name}: {said}")

    def _open(self, sql: Batch) -> None:
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'rienda'"
        if not (found := sql.execute(tables).fetchall()):
            sql.hold("BEGIN")
            self.lock_accounts(sql, ["the tables"])
            if not (found := sql.execute(tables).fetchall()):
                self._create(sql)
            sql.commit()
        if found and not {("meta",), ("events",), ("ledger",)} <= {*found}:
            raise JournalError(
                f"the schema rienda of {self.name} holds another program's tables; left untouched"
            )
        self.check_tables(sql)
        [(self._identity,)] = sql.execute("SELECT value FROM meta WHERE name = 'id'").fetchall()

    def _create(self, sql: Batch) -> None:
        encoding = sql.connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise JournalError(f"{self.name} is encoded in {encoding}: name a database in UTF8")
        if not sql.execute("SELECT FROM pg_namespace WHERE nspname = 'rienda'").rowcount:
            sql.hold("CREATE SCHEMA rienda")  # IF NOT EXISTS would need the right to create one.
        self.create_tables(sql, "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY", "BYTEA")
        sql.hold("INSERT INTO meta (name, value) VALUES ('id', ?)", [os.urandom(4).hex()])

    def _patiently(self, attempt: Callable[[], T], seconds: Callable[[], float] | None = None) -> T:
        began = time.monotonic()
        while True:
            try:
                return attempt()
            except JournalUnavailable:
                waited = time.monotonic() - began
                if not self._identity or waited > (seconds() if seconds else PATIENCE_SECONDS):
                    raise
            time.sleep(_RETRY_SECONDS)

    def select(self, query: str, *parameters: Any) -> list[Any]:
        return self._patiently(functools.partial(super().select, query, *parameters))

    def spent(self, charge: e.Charge) -> Decimal:
        return self._patiently(functools.partial(super().spent, _indexable(charge)))

    def commit(self, change: Change) -> int:
        """A commit whose answer was lost is sent again, and then recognised by its hash."""
        ledger_changes = [
            (call, tuple(map(_indexable, charges))) for call, charges in change.ledger_changes
        ]
        change = replace(change, ledger_changes=ledger_changes)
        store, began, attempts = super().commit, time.monotonic(), 0

        def attempt() -> int:
            nonlocal attempts
            attempts += 1
            try:
                return store(change)
            except Taken:
                if attempts > 1 and (number := self._holder_of(change)):
                    return number
                raise

        def patience() -> float:
            vital = _any(change.rows, e.CallStarted, e.CallFinished)
            return CALL_PATIENCE_SECONDS if vital else PATIENCE_SECONDS

        number = self._patiently(attempt, patience)
        # After an outage or a freeze, the run may have gone to another since this was stored.
        late = attempts > 1 or time.monotonic() - began > _SLOW_SECONDS
        starting = late and _any(change.rows, e.CallStarted)
        if starting and _any(self.rows(number, change.rows[-1][0] + 1), e.Claimed, e.RunEnded):
            raise Taken
        return number

    def _holder_of(self, change: Change) -> int:
        """The number of the run that holds this very change, or 0."""
        query = """SELECT run FROM events WHERE seq = ? AND hash = ?
            AND run = coalesce((SELECT number FROM runs WHERE id = ?), ?)"""
        seq, _, digest, _ = change.rows[-1]
        with self.reading() as sql:
            found = sql.execute(query, (seq, digest, change.info and change.info.id, change.number))
            return int(next(iter(found), [0])[0])

    def announce(self, sql: Sql, number: int, change: Change) -> None:
        """After the commit: inside it, NOTIFY's global lock would be held while the disk syncs."""
        notice = (change.rows[-1][0], change.wakes_run, number)
        cast(Batch, sql).hold(_ANNOUNCE, notice, afterwards=True)

    def lock_accounts(self, sql: Sql, accounts: Iterable[str]) -> None:
        for key in sorted({lock_key(account) for account in accounts}):
            cast(Batch, sql).hold("SELECT pg_advisory_xact_lock(?)", [key])

    async def run_blocking(self, function: Callable[..., T], *args: Any) -> T:
        """A cancellation waits for the function, so what follows never overlaps it."""
        outcome = in_thread(functools.partial(function, *args))
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            await asyncio.wait([outcome])
            outcome.exception()
            raise

    def micros(self) -> int:
        self._connect()
        return self._pool.clock.micros()

    def acquire_lease(self) -> str:
        self._connect()
        try:
            return self._presence.acquire_lease(PATIENCE_SECONDS)
        except psycopg.Error as error:
            raise self._failure(error) from None

    def release_lease(self, driver: str, released: bool) -> None:
        self._presence.release_lease(driver, released)

    def alive(self, driver: str) -> bool:
        if (known := self._presence.knows(driver)) is not None:
            return known
        lease = lease_of(driver)
        while self.select("SELECT pg_try_advisory_xact_lock_shared(?)", lock_key(lease))[0][0]:
            now = time.monotonic()
            if now - self._missing_since.setdefault(lease, now) > _GRACE_SECONDS:
                return False
            time.sleep(_RETRY_SECONDS)
        self._missing_since.pop(lease, None)
        return True

    def listen(self) -> None:
        self._presence.start()

    def _hear(self, notice: str | None) -> None:
        if notice is None:
            self._missing_since.clear()
            with contextlib.suppress(JournalError):  # The drivers meet it too, and report it.
                self._catch_up()
            return
        with contextlib.suppress(ValueError):  # Any role may notify on any channel.
            run, seq, *woken = notice.split(" ")
            self.watchers.tell(run, int(seq))
            for root in woken:
                self.wakeups.tell(root, int(seq))

    def _catch_up(self) -> None:
        """Report where the watched runs stand: notices are not kept for an absent listener."""
        watched = self.watchers.runs()
        latest = "SELECT id, (SELECT max(seq) FROM events WHERE run = number) FROM runs"
        named = [run for run in watched if run]
        heads = self.select(f"{latest} WHERE id = ANY(?)", named) if named else []
        if None in watched:
            heads += self.select(f"{latest} ORDER BY number DESC LIMIT {_RECENT_RUNS}")
        for run, seq in heads:
            self.watchers.tell(run, seq)

    def close(self) -> None:
        self._pool.close()
        if not self.watchers and not self.wakeups:  # Every driver watches its run.
            self._presence.end()
            self._appear()

    def _forked(self) -> None:
        self._pool.disown()
        self._presence.disown()
        self.watchers, self.wakeups = _Watchers(), Watchers()
        self._appear()


def account_name(account: str) -> str:
    """A cap's key comes from a call's arguments, so it may be too long for an index."""
    text: str = cleaned(account)
    return text if len(text) <= 600 else hashlib.sha256(text.encode()).hexdigest()


def _indexable(charge: e.Charge) -> e.Charge:
    return replace(charge, account=account_name(charge.account))


def _any(rows: Iterable[chain.Row], *kinds: type[e.Event]) -> bool:
    return any(isinstance(_decode(row[3]), kinds) for row in rows)


def _after_fork() -> None:
    for journal in _journals:
        journal._forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
