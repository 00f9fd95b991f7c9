"""Many jobs for one model, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rienda.errors import ConfigError
from rienda.models import Model


async def each_of[T](
    jobs: Sequence[T], do: Callable[[T], Awaitable[None]], model: Model, concurrency: int | None
) -> None:
    """Do every job. The first error stops the rest, and is raised as it is."""
    if concurrency is None:
        # The embedded model answers one request at a time: a queue would only pass for latency.
        concurrency = 1 if model.name.partition(":")[0] == "local" else 8
    if concurrency < 1:
        raise ConfigError("concurrency must be at least 1")
    queue = iter(jobs)

    async def work() -> None:
        for job in queue:
            await do(job)
            await asyncio.sleep(0)  # A job that never waits must still be open to Ctrl-C.

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(concurrency, len(jobs))):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
