"""A process's one standing connection to PostgreSQL.

It hears of every append, and holds the advisory lock by which others know that the process's
drivers live. The server frees that lock when the process dies.
"""

import hashlib
import itertools
import os
import queue
import threading
from collections.abc import Callable

import psycopg

from rienda.journal.connections import Address, Connection, disown

CHANNEL = "rienda"
_TICK_SECONDS = 0.2


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"rienda {name}".encode()).digest()[:8], signed=True)


def lease_of(driver: str) -> str:
    return driver.partition(":")[0]


class Presence:
    """`hear` gets each notice, and None when some may have been missed. It may block."""

    def __init__(self, address: Address, hear: Callable[[str | None], None]) -> None:
        self._address, self._hear = address, hear
        self._changed = threading.Condition()
        self._count = itertools.count(1)
        self._lease = os.urandom(6).hex()
        self._leases = {self._lease}
        self._locked: set[str] = set()
        self._drivers: set[str] = set()
        self._connection: Connection | None = None
        self._trouble: psycopg.Error = psycopg.OperationalError("it does not answer")
        self._started = False
        self._ended = threading.Event()

    def start(self) -> None:
        with self._changed:
            if not self._started:
                self._started = True
                notices: queue.SimpleQueue[str | None] = queue.SimpleQueue()
                for job in (self._stay, self._report):
                    threading.Thread(None, job, "rienda-journal", (notices,), daemon=True).start()

    def acquire_lease(self, seconds: float) -> str:
        """A new driver's name, once others can see that it lives."""
        self.start()
        with self._changed:
            if not self._changed.wait_for(lambda: self._lease in self._locked, seconds):
                raise self._trouble
            self._drivers.add(driver := f"{self._lease}:{next(self._count)}")
            return driver

    def release_lease(self, driver: str, released: bool) -> None:
        with self._changed:
            self._drivers.discard(driver)
            if not released and lease_of(driver) == self._lease:
                self._lease = os.urandom(6).hex()  # The old lock goes with its last driver.
                self._leases.add(self._lease)

    def knows(self, driver: str) -> bool | None:
        """Whether a driver of this process is alive. None for another process's."""
        with self._changed:
            return driver in self._drivers if lease_of(driver) in self._leases else None

    def end(self) -> None:
        self._ended.set()

    def disown(self) -> None:
        if self._connection:
            disown(self._connection)

    def _stay(self, notices: queue.SimpleQueue[str | None]) -> None:
        while not self._ended.is_set():
            try:
                with self._address.connect() as connection:
                    self._connection = connection
                    connection.execute(f"LISTEN {CHANNEL}")
                    notices.put(None)
                    while not self._ended.is_set():
                        self._hold_leases(connection)
                        for notice in connection.notifies(timeout=_TICK_SECONDS):
                            notices.put(notice.payload)
            except psycopg.Error as error:
                self._trouble = error
            with self._changed:
                self._connection, self._locked = None, set()
            self._ended.wait(_TICK_SECONDS)
        notices.put(None)

    def _hold_leases(self, connection: Connection) -> None:
        with self._changed:
            wanted = {self._lease, *map(lease_of, self._drivers)}
        for lease in wanted ^ self._locked:
            verb = "lock" if lease in wanted else "unlock"
            connection.execute(f"SELECT pg_advisory_{verb}(%s)", [lock_key(lease)])
        with self._changed:
            self._locked = wanted
            self._changed.notify_all()

    def _report(self, notices: queue.SimpleQueue[str | None]) -> None:
        while True:
            notice = notices.get()
            if self._ended.is_set():
                return
            self._hear(notice)
