"""Evaluated prefixes on disk: each is llama.cpp's saved state, beside the tokens that it holds."""

import contextlib
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from rienda.models.local.weights import digest

LIMIT = 2_000_000_000
_ABANDONED_SECONDS = 600


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items two sequences have in common at their start."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(a), len(b)))


class Prefixes:
    """The saved prefixes of one model, in a folder that other models and processes share."""

    def __init__(self, folder: Path, model: str, limit: int = LIMIT) -> None:
        self.folder, self._model, self._limit = folder, model, limit

    def path(self, tokens: Sequence[int]) -> Path:
        return self.folder / f"{self._model}-{digest(list(tokens))}.state"

    def nearest(self, tokens: Sequence[int]) -> list[int]:
        """The saved prefix that shares most with these tokens."""
        saved: list[list[int]] = [[]]
        for index in self.folder.glob(f"{self._model}-*.tokens"):
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                saved.append(msgspec.json.decode(index.read_bytes(), type=list[int]))
        return max(saved, key=lambda each: (shared_length(each, tokens), -len(each)))

    def scratch(self) -> Path:
        """A new name to save under, so that no reader ever sees half a file."""
        return self.folder / f"{secrets.token_hex(8)}.partial"

    def add(self, scratch: Path, tokens: Sequence[int]) -> None:
        """Keep a saved state, and drop those used longest ago until the folder fits its limit."""
        scratch.chmod(0o600)
        state = scratch.replace(self.path(tokens))
        state.with_suffix(".tokens").write_bytes(msgspec.json.encode(tokens))
        stats = {}
        for each in (*self.folder.glob("*.state"), *self.folder.glob("*.partial")):
            with contextlib.suppress(FileNotFoundError):
                stats[each] = each.stat()
        total = 0
        for each in sorted(stats, key=lambda path: -stats[path].st_mtime_ns):
            if each.suffix == ".state":
                total += stats[each].st_size
                if total > self._limit:
                    self.remove(each)
            elif stats[each].st_mtime < time.time() - _ABANDONED_SECONDS:
                self.remove(each)

    def used(self, state: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(state)

    def remove(self, state: Path) -> None:
        with contextlib.suppress(PermissionError):  # Windows, while another process reads it.
            state.with_suffix(".tokens").unlink(missing_ok=True)
            state.unlink(missing_ok=True)
