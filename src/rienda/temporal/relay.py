"""Carries news from the journal to Temporal, so that whoever decides needs only the journal."""

import asyncio
import contextlib
import logging

from rienda.errors import RiendaError
from rienda.journal import RunInfo
from rienda.temporal.link import LIVE, Link

SWEEP_SECONDS = 3
_UNCLAIMED_SECONDS = 10
"""A new run's submitter wakes it. After this long, it may have failed to."""
_AGAIN_SECONDS = 600


class Relay:
    """It acts on each notice at once, and sweeps for the runs whose notice or signal was lost."""

    def __init__(self, link: Link) -> None:
        self._link, self._journal = link, link.journal
        self._woken: dict[str, tuple[RunInfo, float]] = {}

    async def run(self) -> None:
        loop, stirred = asyncio.get_running_loop(), asyncio.Queue[str]()

        def hear(run: str, seq: int) -> None:
            loop.call_soon_threadsafe(stirred.put_nowait, run)

        stop = self._journal.stirrings.add(None, hear)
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
                            run = await stirred.get()
                        await self._pass_on(run)
                except RiendaError as error:
                    if str(error) != trouble:
                        logging.getLogger("rienda").warning("%s", error)
                    trouble = str(error)
        finally:
            stop()

    async def _pass_on(self, run: str) -> None:
        info = await self._journal.call(self._journal.info, run)
        if info.agent == self._link.agent:
            await (self._wake(info) if info.status in LIVE else self._link.dismiss(run))

    async def _sweep(self) -> None:
        due = await self._journal.call(self._journal.due, self._link.agent)
        now = self._journal.now()
        self._woken = {
            info.id: woken
            for info in due
            if (woken := self._woken.get(info.id))
            and woken[0] == info
            and now - woken[1] < _AGAIN_SECONDS
        }
        for info in due:
            fresh = info.status == "running" and now - info.updated < _UNCLAIMED_SECONDS
            if not fresh and info.id not in self._woken:
                await self._wake(info)

    async def _wake(self, info: RunInfo) -> None:
        await self._link.wake(info.id)
        self._woken[info.id] = (info, self._journal.now())
