"""Carries news from the journal to Temporal, so that whoever decides needs only the journal."""

import asyncio
import contextlib
import logging

from rienda.errors import RiendaError
from rienda.journal import RunInfo
from rienda.temporal.link import LIVE, Link

SWEEP_SECONDS = 3
_UNCLAIMED_SECONDS = 10
"""A new run's submitter starts its workflow. After this long, it may have failed to."""
_AGAIN_SECONDS = 600


class Relay:
    """It acts on each notice at once, and sweeps for the runs whose notice or signal was lost."""

    def __init__(self, link: Link) -> None:
        self._link, self._journal = link, link.journal
        self._told: dict[RunInfo, float] = {}

    async def run(self) -> None:
        loop, woken = asyncio.get_running_loop(), asyncio.Queue[str]()

        def hear(run: str, seq: int) -> None:
            loop.call_soon_threadsafe(woken.put_nowait, run)

        stop = self._journal.wakeups.add(None, hear)
        try:
            self._journal.listen()
            sweep_at, trouble = 0.0, ""
            while True:
                try:
                    if loop.time() >= sweep_at:
                        sweep_at = loop.time() + SWEEP_SECONDS
                        await self._sweep()
                        trouble = ""
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout_at(sweep_at):
                            run = await woken.get()
                        await self._pass_on(run)
                except RiendaError as error:
                    if str(error) != trouble:
                        logging.getLogger("rienda").warning("%s", error)
                    trouble = str(error)
        finally:
            stop()

    async def _pass_on(self, run: str) -> None:
        info = await self._journal.run_blocking(self._journal.info, run)
        if info.agent == self._link.agent:
            await (self._tell(info, wake=True) if info.status in LIVE else self._link.dismiss(run))

    async def _sweep(self) -> None:
        """A running run is most likely queued or driven, and signals would only swell a backlog."""
        due = await self._journal.run_blocking(self._journal.due, self._link.agent)
        self._told = {info: self._told[info] for info in due if info in self._told}
        now = self._journal.now()
        for info in due:
            if info in self._told:
                if now - self._told[info] > _AGAIN_SECONDS:
                    await self._tell(info, wake=True)
            elif info.status == "waiting" or now - info.updated > _UNCLAIMED_SECONDS:
                await self._tell(info, wake=info.status == "waiting")

    async def _tell(self, info: RunInfo, wake: bool) -> None:
        await self._link.start(info.id, wake=wake)
        self._told[info] = self._journal.now()
