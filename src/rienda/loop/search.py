"""Finding tools and skills by what they do: BM25 over stemmed words, from SQLite's FTS5."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence

from rienda.core.messages import ToolSpec
from rienda.loop.skills import Skill

_MAX_QUERY_WORDS = 200


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))


def _parameter_text(spec: ToolSpec) -> str:
    properties = spec.parameters.get("properties") or {}
    described = [each for each in properties.values() if isinstance(each, dict)]
    notes = (f"{each.get('description', '')} {each.get('enum', '')}" for each in described)
    return " ".join((*properties, *notes))


class Index:
    def __init__(self, specs: Sequence[ToolSpec], skills: Iterable[Skill]) -> None:
        self._items: list[ToolSpec | Skill] = [*specs, *skills]
        self._lock = threading.Lock()
        self._sql = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._sql.close)
        self._sql.execute(
            "CREATE VIRTUAL TABLE items USING fts5(name, about, more, tokenize='porter unicode61')"
        )
        for item in self._items:
            more = _parameter_text(item) if isinstance(item, ToolSpec) else ""
            row = [" ".join(_words(text)) for text in (item.name, item.description, more)]
            self._sql.execute("INSERT INTO items VALUES (?, ?, ?)", row)

    def search(self, query: str, limit: int = 5) -> list[ToolSpec | Skill]:
        """The best matches, after any whose exact name is in the query."""
        named = set(re.findall(r"[\w-]+", query))
        found = [item for item in self._items if item.name in named and not item.name.isalpha()]
        if words := _words(query)[:_MAX_QUERY_WORDS]:
            with self._lock:
                rows = self._sql.execute(
                    "SELECT rowid FROM items WHERE items MATCH ? "
                    "ORDER BY bm25(items, 3.0, 2.0, 0.5) LIMIT ?",
                    (" OR ".join(f'"{word}"' for word in words), limit),
                ).fetchall()
            found += [self._items[row - 1] for (row,) in rows if self._items[row - 1] not in found]
        return found[:limit]
