"""Tells a live driver from a dead one, however slow its tool is.

A process holds an exclusive lock on an empty file, which the system frees when the process dies.
Others test it through SQLite, which is portable and already loaded. It is SQLite's own lock only
where the system has none that belongs to a descriptor.
"""

import contextlib
import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

import apsw

from rienda.journal import file_locks


def _let_go(release: Callable[[], None], path: Path, owner: int) -> None:
    release()
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            path.unlink()


class _Lease:
    def __init__(self, folder: Path | None) -> None:
        self.name = os.urandom(6).hex()
        if folder:
            path = folder / self.name
            weakref.finalize(self, _let_go, _hold(path), path, os.getpid())


def _hold(path: Path) -> Callable[[], None]:
    """Lock a new file, and return how to release it."""
    if (descriptor := file_locks.hold_whole(path)) is not None:
        return functools.partial(os.close, descriptor)
    held = apsw.Connection(str(path))
    held.pragma("journal_mode", "OFF")
    held.execute("BEGIN EXCLUSIVE")
    return held.close


class Leases:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._lock = threading.RLock()  # The garbage collector may release a lease at any point.
        self._count = itertools.count(1)
        self._current: _Lease | None = None
        self._held: dict[str, _Lease] = {}

    @property
    def drivers(self) -> int:
        return len(self._held)

    def acquire_lease(self) -> str:
        with self._lock:
            if self._current is None:
                self._sweep()
                self._current = _Lease(self._folder)
            driver = f"{self._current.name}:{next(self._count)}"
            self._held[driver] = self._current
            return driver

    def release_lease(self, driver: str, released: bool) -> None:
        with self._lock:
            lease = self._held.pop(driver, None)
            if not released and lease is self._current:
                self._current = None  # Its lock goes when the last driver that shares it is done.

    def alive(self, driver: str) -> bool:
        name = driver.partition(":")[0]
        with self._lock:
            if any(lease and lease.name == name for lease in {*self._held.values()}):
                return driver in self._held
        current = self._current
        if self._folder is None or not name.isalnum() or (current and current.name == name):
            return driver in self._held
        return _locked(self._folder / name)

    def _sweep(self) -> None:
        """Remove what killed processes left. A new file may be about to be locked."""
        if self._folder:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for path in self._folder.iterdir():
                with contextlib.suppress(OSError):
                    if path.stat().st_mtime < time.time() - 60 and not _locked(path):
                        path.unlink()


def _locked(path: Path) -> bool:
    try:
        with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as probe:
            probe.pragma("schema_version")
    except apsw.Error:
        return path.exists()  # Any doubt counts as alive.
    return False
