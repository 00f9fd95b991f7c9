"""Folding stored runs, each on top of the earlier runs of its conversation."""

import weakref
from collections.abc import Sequence

from rienda.core import events as e
from rienda.core import fold
from rienda.core.state import Past, State
from rienda.errors import JournalError
from rienda.journal import chain
from rienda.journal.queries import Queries, RunInfo, opening

_LONG = 5
"""From this many turns a folded history is kept, so that the next turn folds only the last."""
_MOST_KEPT = 64
_MOST_HANDED_ON = 500
_kept: weakref.WeakKeyDictionary[Queries, dict[object, Past]] = weakref.WeakKeyDictionary()


def load_state(journal: Queries, run: str, upto: int | None = None) -> State:
    """A state of the caller's own: as the run stands, or stood after that many events."""
    entries = journal.entries(run)[:upto]
    return folded(entries, past_of(journal, opening(entries).after))


def past_of(journal: Queries, after: tuple[str, int] | None) -> Past | None:
    """A past of the caller's own, as it stood after that event of that run."""
    if after is None:
        return None
    kept, past = _kept.setdefault(journal, {}), None
    places, unfolded = [], []
    while after:
        entries = journal.entries(after[0])[: after[1]]
        if len(entries) < after[1]:
            raise JournalError(f"the journal is corrupt: run {after[0]} has lost its last events")
        places.append((after, entries[-1].at))  # The time tells apart runs that reuse a pruned id.
        if found := kept.get(places[-1]):
            past = _copy(found)
            break
        unfolded.append(entries)
        after = opening(entries).after
    for entries in reversed(unfolded):
        state = folded(entries, past)
        past = Past(state.history, state.gate)
    if past and unfolded and len(past.history.words) >= _LONG:
        kept[places[0]] = _copy(past)
        for oldest in list(kept)[:-_MOST_KEPT]:
            kept.pop(oldest, None)
    return past


def _copy(past: Past) -> Past:
    """A run makes its own gate state from the earlier one, and so leaves that unchanged."""
    return Past(past.history.copy(), past.gate)


def folded(entries: Sequence[e.Entry], past: Past | None) -> State:
    state = State(entries[0].run, past)
    advance(state, entries)
    return state


def advance(state: State, entries: Sequence[e.Entry]) -> None:
    """Fold events that are already stored, and whose changes to the indexes are too."""
    for entry in entries:
        fold.apply(state, entry.event, entry.at)
    state.ledger_changes.clear()
    state.index_changes.clear()


class InOrder:
    """Folds every run in turn, handing each past on so that a long conversation is read once."""

    def __init__(self, journal: Queries) -> None:
        self._journal = journal
        self._pasts: dict[tuple[str, int], Past] = {}

    def fold(self, info: RunInfo, rows: Sequence[chain.Row]) -> tuple[State, list[e.Entry]]:
        """The state is good until the next call."""
        entries = list(chain.verified(self._journal.key, info.id, rows))
        after = opening(entries).after
        past = self._pasts.pop(after, None) if after else None
        state = folded(entries, past or past_of(self._journal, after))
        if info.conversation != info.id or info.follows:
            self._pasts[info.id, state.seq] = Past(state.history, state.gate)
            if len(self._pasts) > _MOST_HANDED_ON:
                del self._pasts[next(iter(self._pasts))]
        return state, entries
