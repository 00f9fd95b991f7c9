"""The history that a run takes over from the earlier runs of its conversation."""

import weakref

from rienda.core import events as e
from rienda.core import fold
from rienda.core.history import History
from rienda.core.state import State
from rienda.errors import JournalError
from rienda.journal.store import Journal

_LONG = 5
"""From this many turns a folded history is kept, so that the next turn folds only the last."""
_MOST_KEPT = 64
_kept: "weakref.WeakKeyDictionary[Journal, dict[object, History]]" = weakref.WeakKeyDictionary()


def inherited(journal: Journal, after: tuple[str, int] | None) -> History:
    """A history of the caller's own, as it stood after that event of that run."""
    history = History()
    if after is None:
        return history
    kept = _kept.setdefault(journal, {})
    places, unfolded = [], []
    while after:
        entries = journal.entries(after[0])[: after[1]]
        if len(entries) < after[1]:
            raise JournalError(f"the journal is corrupt: run {after[0]} has lost its last events")
        places.append((after, entries[-1].at))  # The time tells apart runs that reuse a pruned id.
        if found := kept.get(places[-1]):
            history = found.copy()
            break
        unfolded.append(entries)
        after = opening(entries).after
    for entries in reversed(unfolded):
        folded(entries, history)
    if unfolded and len(history.words) >= _LONG:
        kept[places[0]] = history.copy()
        for oldest in list(kept)[:-_MOST_KEPT]:
            kept.pop(oldest, None)
    return history


def opening(entries: list[e.Entry]) -> e.RunStarted:
    if not entries or not isinstance(first := entries[0].event, e.RunStarted):
        raise JournalError("the journal is corrupt: a run has lost its first event")
    return first


def folded(entries: list[e.Entry], history: History) -> State:
    state = State(entries[0].run, history)
    for entry in entries:
        fold.apply(state, entry.event, entry.at)
    state.ledger_changes.clear()
    return state
