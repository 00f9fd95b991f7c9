"""Running the tool of a call that has started, within its timeout."""

import asyncio
from functools import partial
from typing import Any

from rienda.core.outcomes import Returned
from rienda.errors import OutcomeUnknown
from rienda.gate.late import Straggler
from rienda.gate.sequence import RunGate, StartedCall
from rienda.tools import Context
from rienda.tools.invoke import on_late_outcome


async def invoke(
    gate: RunGate, started: StartedCall, context: Context[Any], seconds_left: float | None = None
) -> Any:
    """The tool's value or its exception, for `RunGate.record`. `seconds_left` binds only a read."""
    timeout = started.tool.policy.timeout
    if started.call.is_read:
        return await _read(started, context, min(timeout, seconds_left or timeout))
    # An effect is never cut off midway. If it outlives its timeout, its result is taken late.
    straggler, loop = Straggler(partial(gate.record_late, started)), asyncio.get_running_loop()
    over = asyncio.Event()

    async def act() -> Any:
        on_late_outcome.set(straggler.report)
        try:
            return await _outcome(started, context)
        finally:
            over.set()

    task, timer = loop.create_task(act()), loop.call_later(timeout, over.set)
    in_thread = getattr(started.tool.invoke, "blocking", False)
    try:
        await over.wait()
    except asyncio.CancelledError:
        straggler.follow(task, in_thread)
        raise
    finally:
        timer.cancel()
    if task.done():
        return OutcomeUnknown("the tool was cancelled") if task.cancelled() else task.result()
    straggler.follow(task, in_thread)
    return OutcomeUnknown(f"no result came within its timeout of {timeout:g} s")


async def _read(started: StartedCall, context: Context[Any], seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await _outcome(started, context)
    except TimeoutError:
        text = f"Failed: no result came within {seconds:.3g} s."
        return Returned(text, error=True, trusted=True)


async def _outcome(started: StartedCall, context: Context[Any]) -> Any:
    try:
        return await started.tool.invoke(started.values, context)
    except (Exception, SystemExit) as error:
        return error
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return OutcomeUnknown("the tool cancelled itself")
