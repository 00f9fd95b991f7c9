"""A run's events as an async iterator. It is a view of the same loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from rienda.core.events import Entry
from rienda.errors import NotDone
from rienda.run import Run


class Stream:
    """Iterate it for the events, then read `run`. Leaving it early cancels the run."""

    def __init__(
        self, start: Callable[[Callable[[Entry], None]], Coroutine[Any, Any, Run]]
    ) -> None:
        self._start = start
        self._task: asyncio.Task[Run] | None = None

    @property
    def run(self) -> Run:
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise NotDone("the stream has not been read to its end")
        return self._task.result()

    async def __aiter__(self) -> AsyncIterator[Entry]:
        if self._task:
            raise RuntimeError("a stream can be read once")
        queue: asyncio.Queue[Entry | None] = asyncio.Queue()
        task = self._task = asyncio.create_task(self._start(queue.put_nowait))
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while entry := await queue.get():
                yield entry
            task.result()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])  # Cancelling this wait leaves the run's ending alone.
            if not self._task.cancelled():
                self._task.result()

    async def __aenter__(self) -> Stream:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
