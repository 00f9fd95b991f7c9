"""Finding tools and skills by what they do: BM25 from SQLite's FTS5, and meaning if asked."""

import functools
import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import apsw

from rienda.catalogue.search_words import alternatives, keywords, words
from rienda.catalogue.skills import Skill
from rienda.core.messages import ToolSpec

Item = ToolSpec | Skill
Scores = dict[int, float]
"""By an item's position."""

_MAX_QUERY_WORDS = 200
_ALTERNATIVE = 0.7
"""What another word for the same thing counts, beside the query's own."""
_MEANING = 65
"""What a cosine of one counts, beside the words' scores."""
_FIELDS = {"name": 0.5, "summary": 0.5, "whole": 1.0}
"""Each has a table of its own, or a long description would count against a match in the name."""


def _fields(item: Item) -> dict[str, str]:
    summary = re.split(r"\.\s|。|\n\s*\n", item.description.strip(), maxsplit=1)[0]
    parameters = _parameter_text(item) if isinstance(item, ToolSpec) else ""
    whole = f"{item.name} {item.name} {item.description} {parameters}"
    return {"name": item.name, "summary": summary, "whole": whole}


def _sentences(fields: dict[str, str]) -> list[str]:
    name = " ".join(words(fields["name"]))
    details = fields["whole"].removeprefix(f"{fields['name']} " * 2)
    return [f"{name}: {fields['summary']}", f"{name}: {details}"]


def _parameter_text(spec: ToolSpec) -> str:
    properties = spec.parameters.get("properties") or {}
    described = [each for each in properties.values() if isinstance(each, dict)]
    notes = (f"{each.get('description', '')} {each.get('enum', '')}" for each in described)
    return " ".join((*properties, *notes))


class Index:
    def __init__(
        self, specs: Sequence[ToolSpec], skills: Iterable[Skill], meaning: bool = False
    ) -> None:
        self._items: list[Item] = [*specs, *skills]
        self._names = [item.name.lower() for item in self._items]
        self._lock = threading.Lock()
        self._sql = apsw.Connection(":memory:")
        texts = [_fields(item) for item in self._items]
        for field in _FIELDS:
            self._sql.execute(
                f"CREATE VIRTUAL TABLE {field} USING fts5(text, content='', tokenize=porter)"
            )
            rows = enumerate(" ".join(words(each[field])) for each in texts)
            self._sql.executemany(f"INSERT INTO {field}(rowid, text) VALUES (?, ?)", rows)
        self._meanings = None
        if meaning:
            from rienda.catalogue.search_meaning import Meanings

            self._meanings = Meanings([_sentences(each) for each in texts])

    def search(self, query: str, limit: int = 5) -> list[Item]:
        """The best matches, after any that the query names.

        A name that is also a plain word, such as `search`, counts only as the whole query.
        """
        totals: Scores = defaultdict(float)
        if self._meanings:
            totals.update(enumerate(_MEANING * each for each in self._meanings.closeness(query)))
        matches = functools.cache(self._matches)
        for word in keywords(query)[:_MAX_QUERY_WORDS]:
            for position, score in self._best_matches(word, matches).items():
                totals[position] += score
        tokens = set(re.findall(r"[\w-]+", query))
        named = {each for each in tokens if len(tokens) == 1 or words(each) != [each.lower()]}
        for position, item in enumerate(self._items):
            if item.name in named:
                totals[position] = math.inf
        ranked = sorted(totals, key=lambda position: (-totals[position], position))
        return [self._items[position] for position in ranked[:limit]]

    def _best_matches(self, word: str, matches: Callable[[str], Scores]) -> Scores:
        """A word counts once for each item, however many of its alternatives that item has."""
        best = self._inside_names(word)
        for term, weight in {**dict.fromkeys(alternatives(word), _ALTERNATIVE), word: 1}.items():
            for position, score in matches(term).items():
                best[position] = max(best.get(position, 0), score * weight)
        return best

    def _matches(self, term: str) -> Scores:
        scores: Scores = defaultdict(float)
        with self._lock:
            for field, weight in _FIELDS.items():
                rows = self._sql.execute(f"SELECT rowid, -rank FROM {field}(?)", (f'"{term}"',))
                for position, score in rows:
                    scores[position] += score * weight
        return scores

    def _inside_names(self, word: str) -> Scores:
        """Names run words together, as `unstar` and `iframe` do. The rarer, the more it counts."""
        found = [at for at, name in enumerate(self._names) if word in name] if len(word) > 3 else []
        return {position: math.log(len(self._names) / len(found)) for position in found}
