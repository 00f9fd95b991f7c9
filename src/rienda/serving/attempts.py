"""Asking a server in the background, so that whoever waits for it can stop waiting."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any


class Attempt:
    """Work that is waited for only in its first `patience` seconds, and goes on after that."""

    def __init__(self, work: Coroutine[Any, Any, None], patience: float) -> None:
        # It inherits nothing from the host's request that happened to start it.
        self.task = asyncio.create_task(work, context=contextvars.Context())
        self.deadline = time.monotonic() + patience

    @property
    def running(self) -> bool:
        return not self.task.done()


async def wait_for(
    attempts: Iterable[Attempt | None], enough: Callable[[], object] = lambda: False
) -> None:
    """Wait until each has ended or is overdue, or until there is `enough` without the rest."""
    awaited = [each for each in attempts if each]
    while not enough():
        now = time.monotonic()
        if not (awaited := [each for each in awaited if each.running and each.deadline > now]):
            return
        await asyncio.wait(
            [each.task for each in awaited],
            timeout=max(each.deadline for each in awaited) - now,
            return_when=asyncio.FIRST_COMPLETED,
        )


async def cancel(attempts: Iterable[Attempt | None]) -> None:
    if tasks := [each.task for each in attempts if each and each.task.cancel()]:
        await asyncio.wait(tasks)
