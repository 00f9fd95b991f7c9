"""The journal in a SQLite file, shared by the processes of one machine."""

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType

import apsw

from rienda.errors import JournalError
from rienda.journal import schema
from rienda.journal.file_locks import FileLocks
from rienda.journal.leases import Leases
from rienda.journal.sql import Sql
from rienda.journal.store import Change, Journal, Taken
from rienda.journal.watch import Watchers

_APPLICATION_ID = int.from_bytes(b"rien")
_BUSY_SECONDS = 60
_POLL_SECONDS = 0.1
_DIALECT = schema.Dialect(
    "INTEGER PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB", "WITHOUT ROWID"
)
_journals: weakref.WeakSet[SqliteJournal] = weakref.WeakSet()


class _Connection(apsw.Connection):
    """Its locks go first, so that the last connection to close empties the log into the file."""

    locks: FileLocks | None = None

    def close(self, force: bool = False) -> None:
        if self.locks:
            self.locks.close()
        super().close(force)


class _Use:
    """Holds the connection for a query or a transaction, and words its errors."""

    __slots__ = ("begin", "journal", "sync")

    def __init__(self, journal: SqliteJournal, sync: str | None, begin: bool = False) -> None:
        """`sync` is None for reading. Without `begin`, each statement commits by itself."""
        self.journal, self.sync, self.begin = journal, sync, begin

    def __enter__(self) -> _Connection:
        journal = self.journal
        journal.lock.acquire()
        try:
            connection = journal.connection or journal.connect()
            if self.sync:
                if self.sync != journal.sync:
                    connection.execute(f"PRAGMA synchronous = {self.sync}")
                    journal.sync = self.sync
                if locks := connection.locks:
                    locks.begin_writing(_BUSY_SECONDS)
                    if self.sync == "FULL":
                        locks.check()
            if self.begin:
                connection.execute("BEGIN IMMEDIATE")
            return connection
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        connection = self.journal.connection
        try:
            if self.begin and connection and not error:
                try:
                    connection.execute("COMMIT")
                except apsw.Error as failure:
                    error = failure
            if error and connection and connection.in_transaction:
                with contextlib.suppress(apsw.Error):
                    connection.execute("ROLLBACK")
        finally:
            if self.sync and connection and connection.locks:
                connection.locks.end_writing()
            self.journal.lock.release()
        if isinstance(error, apsw.ConstraintError) and "UNIQUE" in str(error):
            raise Taken from None
        if isinstance(error, apsw.Error | OSError):
            raise self.journal.failure(error) from None


class SqliteJournal(Journal):
    def __init__(self, path: Path | None, key: str = "") -> None:
        super().__init__(str(path or ":memory:"), key)
        self.path = path
        self.connection: _Connection | None = None
        self.sync = ""
        self.reset()
        _journals.add(self)
        with self.reading():
            pass

    def reset(self) -> None:
        """Start with no driver, watcher or lock, as a forked child must."""
        self.lock = threading.RLock()
        self.watchers = Watchers()
        self._leases = Leases(self.path and self.path.with_name(f"{self.path.name}-drivers"))
        self._polling = False

    def failure(self, error: Exception) -> JournalError:
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            return JournalError(
                f"{self.name} is corrupt or not a journal ({error}); left untouched"
            )
        return JournalError(f"cannot use the journal {self.name}: {error}")

    def connect(self) -> _Connection:
        if self.path:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        connection = _Connection(self.name)
        try:
            connection.set_busy_timeout(_BUSY_SECONDS * 1000)
            if self._is_new(connection):
                self._create(connection)
            connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone is not durable.
            if schema.checked_format(connection, self.name, self.key) < schema.FORMAT:
                from rienda.journal.migration import migrate

                connection.execute("BEGIN IMMEDIATE")
                migrate(self, connection, _DIALECT)
                connection.execute("COMMIT")
            connection.locks = FileLocks(self.path) if self.path else None
        except BaseException:
            connection.close()
            raise
        self.connection, self.sync = connection, ""
        self._closing = weakref.finalize(self, connection.close)
        self._closing.atexit = False  # It would not wait for a thread that is writing.
        return connection

    def _is_new(self, connection: apsw.Connection) -> bool:
        tables, application = connection.execute(
            "SELECT (SELECT count(*) FROM sqlite_master), application_id FROM pragma_application_id"
        ).fetchall()[0]
        if tables and application != _APPLICATION_ID:
            raise JournalError(f"{self.name} is another program's database; left untouched")
        return not tables

    def _create(self, connection: apsw.Connection) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:  # SQLite does not wait for this lock by itself.
            try:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                break
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute("BEGIN IMMEDIATE")
        if self._is_new(connection):
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            schema.create(connection, _DIALECT, self.key)
        connection.execute("COMMIT")

    def transaction(self, durable: bool = False) -> _Use:
        return _Use(self, "FULL" if durable else "NORMAL", begin=True)

    def commit(self, change: Change) -> int:
        if not change.is_one_statement:
            return super().commit(change)
        with _Use(self, "FULL" if change.durable else "NORMAL") as connection:
            return self.apply(connection, change)

    def reading(self) -> _Use:
        return _Use(self, None)

    def micros(self) -> int:
        return time.time_ns() // 1000

    def acquire_lease(self) -> str:
        try:
            return self._leases.acquire_lease()
        except (OSError, apsw.Error) as error:
            raise self.failure(error) from None

    def release_lease(self, driver: str, released: bool) -> None:
        self._leases.release_lease(driver, released)

    def alive(self, driver: str) -> bool:
        return self._leases.alive(driver)

    @property
    def group_commits(self) -> bool:
        return self._leases.drivers > 1

    def lock_accounts(self, sql: Sql, accounts: Iterable[str]) -> None:
        """SQLite has one writer at a time."""

    def listen(self) -> None:
        with self.lock:
            if not self._polling:
                seen = self.select("SELECT coalesce(max(rowid), 0) FROM events")[0][0]
                threading.Thread(None, self._poll, "rienda-journal", (seen,), daemon=True).start()
                self._polling = True

    def _poll(self, seen: int) -> None:
        news = (
            "SELECT (SELECT id FROM runs WHERE number = run), max(seq), max(rowid) "
            "FROM events NOT INDEXED WHERE rowid > ? GROUP BY run"
        )
        while True:
            time.sleep(_POLL_SECONDS)
            with self.lock:
                if not self.watchers:
                    self._polling = False
                    return
            with contextlib.suppress(JournalError):  # The drivers meet it too, and report it.
                for run, seq, position in self.select(news, seen):
                    seen = max(seen, position)
                    self.watchers.tell(run, seq)

    def forget_deleted(self) -> None:
        """Deleted rows stay in free pages and in the log: rebuild the one, and empty the other."""
        with _Use(self, "FULL") as connection:
            connection.execute("VACUUM")
            [(blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if blocked:
            raise JournalError(
                f"the runs are deleted, but another program is reading {self.name}, so their text "
                "is still in its files: prune again when it has finished"
            )

    def close(self) -> None:
        with self.lock:
            if self.path and self.connection:
                self._closing.detach()
                self.connection.close()
                self.connection = None


@atexit.register
def _close_all() -> None:
    """Leaves each journal whole in its one file. A result that comes even later opens it again."""
    for journal in list(_journals):
        journal.close()


def _before_fork() -> None:
    """A SQLite connection must not cross a fork."""
    _forking.extend(_journals)
    for journal in _forking:
        journal.lock.acquire()
        journal.close()


def _after_fork(child: bool) -> None:
    while _forking:
        journal = _forking.pop()
        journal.reset() if child else journal.lock.release()


_forking: list[SqliteJournal] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
