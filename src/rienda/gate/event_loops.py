"""Which runs each event loop is driving, so that none is left open when its loop is closed."""

import asyncio
import functools
import logging
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from rienda.errors import NotFound, RiendaError
from rienda.journal import Journal, family
from rienda.journal.folding import load_state

_A_YEAR = 365 * 24 * 3600
_PAUSE_SECONDS = 0.01
_PATIENCE_SECONDS = 10


class Hold(NamedTuple):
    """A driver's hold on a run. With `hands_over`, the run is another driver's to finish."""

    journal: Journal
    run: str
    driver: str
    hands_over: bool
    task: asyncio.Task[Any] | None


_holds: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, set[Hold]] = (
    weakref.WeakKeyDictionary()
)


def register(hold: Hold, loop: asyncio.AbstractEventLoop) -> Callable[[], None]:
    """Returns what to call when the driver lets go."""
    if (holds := _holds.get(loop)) is None:
        holds = _holds[loop] = set()

        def tripwire() -> None:
            """A loop has no hook for its closing, but it drops its timers then."""

        loop.call_later(100 * _A_YEAR, tripwire)
        weakref.finalize(tripwire, abandon, holds).atexit = False
    holds.add(hold)
    return functools.partial(holds.discard, hold)


def abandon_stopped(loop: asyncio.AbstractEventLoop, run: str) -> None:
    """A run was cancelled, and a loop that nobody runs would never hear of it."""
    if not loop.is_running():
        holds = list(_holds.get(loop, ()))
        abandon({each for each in holds if each.run.partition("~")[0] == run})


def abandon(holds: set[Hold]) -> None:
    """Cancel the runs of drivers that can do no more, as `asyncio.run` would have. It blocks."""
    left = sorted(holds, key=lambda each: each.run)  # Each run comes before its sub-agents.
    for hold in left:
        hold.journal.release_lease(hold.driver, released=False)
    for hold in left:
        try:
            if not hold.hands_over and load_state(hold.journal, hold.run).driver == hold.driver:
                family.cancel(hold.journal, hold.run, "")
        except NotFound:  # Nothing of it was stored.
            pass
        except RiendaError:
            logging.getLogger("rienda").exception("run %s could not be cancelled", hold.run)
    holds.clear()


async def finish_cancelling(journal: Journal, conversation: str) -> None:
    """If the conversation's last run is being cancelled, wait until it has ended."""
    last = await journal.run_blocking(journal.last_turn, conversation)
    if last is None or last.status != "running":
        return
    for _ in range(int(_PATIENCE_SECONDS / _PAUSE_SECONDS)):
        await asyncio.sleep(_PAUSE_SECONDS)  # A dropped stream is closed only as its loop turns.
        holds = [each for holds in list(_holds.values()) for each in list(holds)]
        if any(each.run == last.id and each.task and each.task.cancelling() for each in holds):
            continue
        state = await journal.run_blocking(load_state, journal, last.id)
        if state.ended or not (state.ending and state.ending.final):
            return
        if not state.driver or not await journal.run_blocking(journal.alive, state.driver):
            await journal.run_blocking(family.cancel, journal, last.id, "")
