"""What a worker does for Temporal: drive a run through the ordinary loop, or be the relay."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from rienda.agent import Agent
from rienda.errors import Conflict, JournalUnavailable, NotFound, RiendaError
from rienda.run import Run
from rienda.temporal.link import LIVE, Link
from rienda.temporal.relay import Relay

Deps = Callable[[Run], Any]
BEAT_SECONDS = 3
_LONGEST_PAUSE = 24 * 60 * 60
"""A waiting run is looked at this often, in case it ended with no word to its workflow."""
_BUSY_PAUSE = 5
_log = logging.getLogger("rienda")


class Activities:
    def __init__(self, agent: Agent, link: Link, deps: Deps | None) -> None:
        self._agent, self._link, self._deps = agent, link, deps
        self._journal = link.journal

    @activity.defn(name="relay")
    async def relay(self) -> None:
        work = asyncio.create_task(Relay(self._link).run())
        try:
            await attend(work, work.cancel)
        finally:
            work.cancel()
        if not work.cancelled():
            work.result()

    @activity.defn(name="drive")
    async def drive(self, run: str) -> float | None:
        """How many seconds to leave the run alone, unless it is woken. None once it has ended."""
        attempt, handover = activity.info().attempt, asyncio.Event()
        work = asyncio.create_task(self._drive(run, handover, takeover=attempt > 1))
        try:
            await attend(work, handover.set)
        except asyncio.CancelledError:
            # Temporal may have given up on a live worker. Its step is then worth finishing.
            handover.set()
            if activity.is_worker_shutdown():
                work.cancel()
            await asyncio.wait([work])
        if work.cancelled():
            return 0
        if (error := work.exception()) is None:
            return work.result()
        if isinstance(error, Conflict) and attempt == 1:
            return _BUSY_PAUSE  # Some other process drives it, by its own choice.
        worded = isinstance(error, RiendaError)
        _log.warning("run %s: %s", run, error, exc_info=None if worded else error)
        passing = isinstance(error, Conflict | JournalUnavailable)
        raise ApplicationError(
            "the worker's log has the cause",
            type=type(error).__name__,
            next_retry_delay=None if passing else timedelta(seconds=2 ** min(attempt, 8)),
        )

    async def _drive(self, run: str, handover: asyncio.Event, takeover: bool) -> float | None:
        journal, agent = self._journal, self._agent
        if (pause := await journal.run_blocking(self._pause, run)) != 0:
            return pause
        deps = self._deps(await journal.run_blocking(agent.get, run)) if self._deps else None
        retyped = agent.output_type is not None and await journal.run_blocking(self._retyped, run)
        driven = await agent.resume(
            run,
            handover=handover,
            takeover=takeover,
            deps=await deps if inspect.isawaitable(deps) else deps,
            output=str if retyped else None,
        )
        _log.info("run %s: %s", run, "handed over" if driven.status == "running" else driven.status)
        if driven.status != "waiting":
            return 0 if driven.status == "running" else None
        pause = await journal.run_blocking(self._pause, run)
        return _BUSY_PAUSE if pause == 0 else pause  # A decision just taken signals by itself.

    def _pause(self, run: str) -> float | None:
        try:
            if self._journal.info(run).status not in LIVE:
                return None
        except NotFound:  # It was pruned.
            return None
        due = self._journal.due_at(run)
        left = _LONGEST_PAUSE if due is None else due - self._journal.now()
        return min(max(0, left), _LONGEST_PAUSE)

    def _retyped(self, run: str) -> bool:
        """Whether the submitter chose another type of answer, known here only by its schema."""
        own = self._agent.output_type
        return own is not None and self._journal.first_event(run).output_schema != own.schema


async def attend(work: asyncio.Task[Any], on_shutdown: Callable[[], object]) -> None:
    """Send heartbeats until the work is done."""

    async def watch() -> None:
        await activity.wait_for_worker_shutdown()
        on_shutdown()

    watching = asyncio.create_task(watch())
    try:
        while (await asyncio.wait([work], timeout=BEAT_SECONDS))[1]:
            activity.heartbeat()
    finally:
        watching.cancel()
