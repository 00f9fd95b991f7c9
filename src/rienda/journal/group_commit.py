"""Group commit: runs that write in one turn of the event loop share a transaction and a sync."""

import asyncio

from msgspec import Struct

from rienda.core.events import Event
from rienda.journal.log import RunLog
from rienda.journal.store import Journal

_Place = tuple[asyncio.AbstractEventLoop, Journal]


class _Write(Struct):
    log: RunLog
    driver: str
    events: tuple[Event, ...]
    outcome: bool | Exception | None = None


_waiting: dict[_Place, list[tuple[_Write, asyncio.Future[None]]]] = {}


async def write(log: RunLog, driver: str, events: tuple[Event, ...]) -> bool:
    """`RunLog.write_as`, with the others of this turn. A cancellation does not stop it."""
    loop, job = asyncio.get_running_loop(), _Write(log, driver, events)
    place, done = (loop, log.journal), loop.create_future()
    if place not in _waiting:
        loop.call_soon(_flush, place)
    _waiting.setdefault(place, []).append((job, done))
    try:
        await done
    except asyncio.CancelledError:
        if job.outcome is None:
            _flush(place)
        raise
    if isinstance(job.outcome, Exception):
        raise job.outcome
    return bool(job.outcome)


def _flush(place: _Place) -> None:
    """If the shared transaction fails, each run writes alone and meets only its own trouble."""
    waiting, logs = _waiting.pop(place, ()), dict[RunLog, None]()
    for job, _ in waiting:
        if job.log not in logs and job.log.state.driver == job.driver:
            logs[job.log] = None
            try:
                for event in job.events:
                    job.log.stage(event)
                job.events = ()
            except Exception as error:
                job.outcome = error
    RunLog.try_together([log for log in logs if log.has_staged])
    for job, done in waiting:
        try:
            job.outcome = job.outcome or job.log.write_as(job.driver, job.events)
        except Exception as error:
            job.outcome = error
        if not done.cancelled():
            done.set_result(None)
