"""Following a run as it grows: stored events from any process, and streamed text from this one."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from rienda.core import events as e
from rienda.core.state import State
from rienda.journal import Journal
from rienda.journal.folding import advance, load_state
from rienda.run import Run

_RECHECK_SECONDS = 2
_GATHER_SECONDS = 0.02
Allowed = Callable[[], Awaitable[object]]
"""Asked now and then whether the follower may still look."""


def is_passing(entry: e.Entry) -> bool:
    return isinstance(entry.event, e.TextDelta | e.Progress)


def _covers(run: str, other: str) -> bool:
    return other == run or other.startswith(f"{run}~")


class Listener:
    """Hears of a run and its sub-agents."""

    def __init__(self, run: str) -> None:
        self.run, self.loop = run, asyncio.get_running_loop()
        self.stirred = asyncio.Event()
        self.grown = True
        self.passing: list[e.Entry] = []

    def hear(self, entry: e.Entry | None = None) -> None:
        if entry and is_passing(entry):
            self.passing.append(entry)
        else:
            self.grown = True
        self.stirred.set()

    async def news(self, allowed: Allowed) -> AsyncIterator[tuple[bool, list[e.Entry]]]:
        """Whether anything was stored, and what has streamed by, since the last time."""
        checked = time.monotonic()
        while True:
            news, self.grown, self.passing = (self.grown, self.passing), False, []
            self.stirred.clear()
            yield news
            await asyncio.sleep(_GATHER_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.stirred.wait(), _RECHECK_SECONDS)
            if time.monotonic() - checked >= _RECHECK_SECONDS:
                checked = time.monotonic()
                if not await allowed():
                    return


class Feed:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._listeners: set[Listener] = set()
        self._drafts: dict[str, list[e.Entry]] = {}

    def publish(self, entry: e.Entry) -> None:
        """The `on_event` of the runs that this process drives."""
        if isinstance(entry.event, e.TextDelta):
            self._drafts.setdefault(entry.run, []).append(entry)
        else:
            self._drafts.pop(entry.run, None)
        for listener in self._covering(entry.run):
            listener.hear(entry)

    def forget(self, run: str) -> None:
        """Nothing more will stream from this run or its sub-agents."""
        self._drafts = {key: each for key, each in self._drafts.items() if not _covers(run, key)}

    def watch(self) -> Callable[[], None]:
        """Start hearing what other processes store. It blocks, and returns how to stop."""
        return self._journal.watch(None, self._grew)

    def _grew(self, run: str, seq: int) -> None:
        for listener in self._covering(run):
            listener.loop.call_soon_threadsafe(listener.hear)

    def _covering(self, run: str) -> list[Listener]:
        return [each for each in tuple(self._listeners) if _covers(each.run, run)]

    @contextlib.contextmanager
    def listen(self, run: str) -> Iterator[Listener]:
        """One who comes in the middle of a reply first gets its text so far."""
        listener = Listener(run)
        for key, draft in self._drafts.items():
            listener.passing += draft if _covers(run, key) else ()
        self._listeners.add(listener)
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    async def entries(self, run: str, after: int, allowed: Allowed) -> AsyncIterator[e.Entry]:
        """A run's events after that number, with its streamed text in place, until it ends."""
        journal, replied = self._journal, 0
        with self.listen(run) as listener:
            state = await journal.run_blocking(load_state, journal, run)
            async for grown, passing in listener.news(allowed):
                stored = (
                    await journal.run_blocking(_advance, journal, state, after) if grown else []
                )
                own = [each for each in passing if each.run == run]
                for entry in sorted((*stored, *own), key=lambda each: each.seq):
                    if not is_passing(entry):
                        after = entry.seq
                        replied = after if isinstance(entry.event, e.Replied) else replied
                    if entry.seq >= replied:
                        yield entry
                if state.ended:
                    return


def _advance(journal: Journal, state: State, after: int) -> list[e.Entry]:
    """Folds only what is new, so following a run costs the same at its last step as its first."""
    advance(state, journal.entries(state.id, state.seq))
    return Run(journal, state).events(after) if after < state.seq else []
