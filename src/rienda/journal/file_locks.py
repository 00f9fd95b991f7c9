"""Locks on the journal's files that the rest of the process cannot drop by accident.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor
of it: after reading or copying the file, say. Another process then believes that it is alone, and
deletes the write-ahead log under this one. A lock that belongs to a descriptor (OFD) stays, and
SQLite respects it. Windows has no such fault, and needs none of this.
"""

import contextlib
import functools
import os
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rienda.errors import JournalError

if sys.platform == "win32":
    AVAILABLE = False

    def _lock(descriptor: int, kind: str, start: int, length: int) -> Callable[[], object]:
        raise NotImplementedError

else:
    import fcntl

    _COMMAND = getattr(fcntl, "F_OFD_SETLK", 0)
    _KINDS = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}
    AVAILABLE = bool(_COMMAND)

    def _lock(descriptor: int, kind: str, start: int, length: int) -> Callable[[], object]:
        """A function that sets that lock, and raises `OSError` if it cannot at once."""
        if sys.platform == "darwin":
            request = struct.pack("qqihh", start, length, 0, _KINDS[kind], os.SEEK_SET)
        else:
            request = struct.pack("hhqqi0q", _KINDS[kind], os.SEEK_SET, start, length, 0)
        return functools.partial(fcntl.fcntl, descriptor, _COMMAND, request)


# The bytes by which SQLite tells that a database, and its shared memory, are in use.
_DATABASE_IN_USE = (0x40000002, 510)
_MEMORY_IN_USE = (128, 1)
_WRITER = (0x40000400, 1)
"""A byte that SQLite does not use."""


def hold_whole(path: Path) -> int | None:
    """Create a file and lock it until the descriptor is closed. None where that cannot be done."""
    if not AVAILABLE:
        return None
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(descriptor, "exclusive", 0, 0)()
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


class FileLocks:
    """Made while a connection has the files open, and closed just before that connection is."""

    def __init__(self, path: Path) -> None:
        self._name = name = str(path.resolve())
        files = (Path(name), Path(f"{name}-wal"))
        self._opened = [(each, each.stat()) for each in files if each.exists()]
        self._descriptors: list[int] = []
        self._take_turn: Callable[[], object] = _nothing
        self.end_writing: Callable[[], object] = _nothing
        if AVAILABLE:
            # Where the file system refuses, `check` still stops this process before an effect.
            with contextlib.suppress(OSError):
                database = self._share(name, _DATABASE_IN_USE)
                self._share(f"{name}-shm", _MEMORY_IN_USE)
                self._take_turn = _lock(database, "exclusive", *_WRITER)
                self.end_writing = _lock(database, "none", *_WRITER)

    def _share(self, name: str, place: tuple[int, int]) -> int:
        self._descriptors.append(descriptor := os.open(name, os.O_RDWR))
        _lock(descriptor, "shared", *place)()
        return descriptor

    def begin_writing(self, patience: float) -> None:
        """SQLite's own lock on writing could be dropped by another thread in mid-transaction."""
        pause, waited = 0.001, 0.0
        while waited <= patience:
            try:
                self._take_turn()
                return
            except BlockingIOError, PermissionError:
                time.sleep(pause)
                pause, waited = min(2 * pause, 0.02), waited + pause
        raise JournalError(f"cannot use the journal {self._name}: another process has it locked")

    def check(self) -> None:
        """Refuse to go on in files that no other process can see any more."""
        for path, opened in self._opened:
            try:
                same = os.path.samestat(path.stat(), opened)
            except FileNotFoundError:
                same = False
            if not same:
                raise JournalError(
                    f"{path} was deleted or replaced while this process had the journal open, so "
                    "what it wrote now would be lost: restart it"
                )

    def close(self) -> None:
        self._take_turn = self.end_writing = _nothing
        while self._descriptors:
            os.close(self._descriptors.pop())


def _nothing() -> None:
    pass
