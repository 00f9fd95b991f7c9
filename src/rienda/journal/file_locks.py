"""Locks on the journal's files that the rest of the process cannot drop by accident.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor
of it: after reading or copying the file, say. Another process then believes that it is alone, and
deletes the write-ahead log under this one. A lock that belongs to a descriptor (OFD) stays, and
SQLite respects it. Windows has no such fault, and needs none of this.
"""

import contextlib
import os
import struct
import sys
import time
from pathlib import Path

from rienda.errors import JournalError

if sys.platform == "win32":

    def _set_lock(descriptor: int, kind: str, start: int, length: int) -> None:
        raise NotImplementedError

    AVAILABLE = False
else:
    import fcntl

    _COMMAND = getattr(fcntl, "F_OFD_SETLK", 0)
    _KINDS = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}
    AVAILABLE = bool(_COMMAND)

    def _set_lock(descriptor: int, kind: str, start: int, length: int) -> None:
        if sys.platform == "darwin":
            request = struct.pack("qqihh", start, length, 0, _KINDS[kind], os.SEEK_SET)
        else:
            request = struct.pack("hhqqi0q", _KINDS[kind], os.SEEK_SET, start, length, 0)
        fcntl.fcntl(descriptor, _COMMAND, request)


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
        _set_lock(descriptor, "exclusive", 0, 0)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


class FileLocks:
    """Made while a connection has the files open, and closed just before that connection is."""

    def __init__(self, path: Path) -> None:
        self._path = path = path.resolve()
        memory, log = (path.with_name(path.name + ending) for ending in ("-shm", "-wal"))
        self._opened = {each: each.stat() for each in (path, memory, log) if each.exists()}
        self._descriptors: list[int] = []
        self._database: int | None = None
        if AVAILABLE:
            # Where the file system refuses, `check` still stops this process before an effect.
            with contextlib.suppress(OSError):
                self._database = self._share(path, _DATABASE_IN_USE)
                self._share(memory, _MEMORY_IN_USE)

    def _share(self, path: Path, place: tuple[int, int]) -> int:
        self._descriptors.append(descriptor := os.open(path, os.O_RDWR))
        _set_lock(descriptor, "shared", *place)
        return descriptor

    def begin_writing(self, patience: float) -> None:
        """SQLite's own lock on writing could be dropped by another thread in mid-transaction."""
        pause, waited = 0.001, 0.0
        while self._database is not None:
            try:
                return _set_lock(self._database, "exclusive", *_WRITER)
            except (BlockingIOError, PermissionError):
                if waited > patience:
                    raise JournalError(
                        f"cannot use the journal {self._path}: it is locked"
                    ) from None
            time.sleep(pause)
            pause, waited = min(2 * pause, 0.02), waited + pause
        return None

    def end_writing(self) -> None:
        if self._database is not None:
            _set_lock(self._database, "none", *_WRITER)

    def check(self) -> None:
        """Refuse to go on in files that no other process can see any more."""
        for path, opened in self._opened.items():
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(path.stat(), opened):
                    continue
            raise JournalError(
                f"{path} was deleted or replaced while this process had the journal open, so what "
                "it wrote now would be lost: restart it"
            )

    def close(self) -> None:
        self._database = None
        while self._descriptors:
            os.close(self._descriptors.pop())
