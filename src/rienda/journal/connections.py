"""Connections to PostgreSQL: its address, its clock, and statements sent in batches."""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rienda.errors import ConfigError

Connection = psycopg.Connection[Any]
_CLOCK = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_DEFAULTS: dict[str, Any] = {
    "application_name": "rienda",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 11_000,
}
_SESSION = """
    SET search_path = rienda;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 11000;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
"""A frozen or vanished client soon loses its locks. Every commit is synced, since a driver would
outlive the server's crash and append after events that the server had forgotten."""
_MOST_CONNECTIONS = 10
_FRESH_SECONDS = 5
_READS = re.compile(r"^\s*(SELECT|WITH)\b|\bRETURNING\b", re.IGNORECASE)


class Address:
    """A URL's settings, and a name for it that holds no password."""

    def __init__(self, url: str) -> None:
        try:
            given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        except psycopg.Error:  # Its message would quote the password.
            given = {"host": "@"}
        user, host, port, name = (given.get(key, "") for key in ("user", "host", "port", "dbname"))
        if "@" in host + name or port.strip("0123456789,"):
            raise ConfigError(
                "the journal's URL is malformed: write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "and percent-encode any @ / or % in the password"
            )
        self.name = f"postgresql://{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}/{name}"
        self._settings: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}

    def connect(self) -> Connection:
        connection = psycopg.connect(
            autocommit=True, cursor_factory=psycopg.ClientCursor, **self._settings
        )
        try:
            connection.execute(_SESSION)
        except BaseException:
            connection.close()
            raise
        return connection


class Clock:
    """The server's time, carried forward between readings by this machine's monotonic clock."""

    def __init__(self) -> None:
        self._offset = 0
        self._read_at: int | None = None

    @property
    def known(self) -> bool:
        return self._read_at is not None

    @property
    def stale(self) -> bool:
        return self._read_at is None or _ticks() - self._read_at > _FRESH_SECONDS * 1_000_000

    def micros(self) -> int:
        return _ticks() + self._offset

    def read(self, connection: Connection) -> None:
        """Move the clock only as far as the reading proves it wrong, so a slow reply does not."""
        before = _ticks()
        [(server,)] = connection.execute(_CLOCK).fetchall()
        earliest, latest = server - _ticks(), server - before
        self._offset = min(max(self._offset, earliest), latest) if self.known else earliest
        self._read_at = before


def _ticks() -> int:
    return time.monotonic_ns() // 1000


class Batch:
    """Holds statements back until one's rows are needed, and sends them in one message.

    An append then costs one round trip, and a client that freezes cannot leave it half done.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._cursor = psycopg.ClientCursor(connection)
        self._held: list[str] = []
        self._afterwards: list[str] = []

    def hold(self, sql: str, parameters: Sequence[Any] = (), *, afterwards: bool = False) -> None:
        """`afterwards` puts the statement after the commit."""
        values = [cleaned(value) for value in parameters]
        bound = self._cursor.mogrify(_placeholders(sql), values) if values else sql
        (self._afterwards if afterwards else self._held).append(bound)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        self.hold(sql, parameters)
        return self._send() if _gives_rows(sql) else None

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> None:
        for each in parameters:
            self.hold(sql, each)

    def commit(self) -> None:
        self._held += ["COMMIT", *self._afterwards]
        self._send()

    def _send(self) -> psycopg.ClientCursor[Any]:
        """Run what is held. The cursor has the last statement's rows."""
        held, self._held = self._held, []
        return self._cursor.execute(";".join(held).encode()).set_result(-1)


def cleaned(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL. Only indexes are text: events are bytes, and keep it."""
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


@functools.lru_cache(256)
def _placeholders(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


@functools.lru_cache(256)
def _gives_rows(sql: str) -> bool:
    return bool(_READS.search(sql))


class Pool:
    """The borrower connects, and so learns why that failed and never waits out a backoff."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.clock = Clock()
        self._idle: list[Connection] = []
        self._room = threading.Semaphore(_MOST_CONNECTIONS)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Connection]:
        with self._room:
            connection = self._take()
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    self._recover(connection)

    def _take(self) -> Connection:
        while True:
            try:
                connection, new = self._idle.pop(), False
            except IndexError:
                connection, new = self.address.connect(), True
            try:
                if self.clock.stale:
                    self.clock.read(connection)
                return connection
            except psycopg.OperationalError:
                connection.close()
                if new:
                    raise

    def _recover(self, connection: Connection) -> None:
        try:
            connection.rollback()
            self._idle.append(connection)
        except psycopg.Error:  # Whatever ended this one has most likely ended them all.
            connection.close()
            self.close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def disown(self) -> None:
        """In a forked child: leave the parent's connections to it."""
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        while self._idle:
            disown(self._idle.pop())


def disown(connection: Connection) -> None:
    """Close a forked child's copy of a connection, without its goodbye reaching the server."""
    with contextlib.suppress(psycopg.Error), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), connection.fileno())
    connection.close()
