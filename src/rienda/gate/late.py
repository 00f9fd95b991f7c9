"""Effects that outlive their timeout or their run. They are followed, so their result is kept."""

import asyncio
import atexit
import logging
import time
from collections.abc import Callable
from typing import Any

GRACE_SECONDS = 600
EXIT_SECONDS = 10
_running: dict[Straggler, asyncio.Task[Any]] = {}


class Straggler:
    def __init__(self, record: Callable[[Any], None]) -> None:
        self._record = record

    def follow(self, task: asyncio.Task[Any], in_thread: bool) -> None:
        def ended(task: asyncio.Task[Any]) -> None:
            limit.cancel()
            if not task.cancelled():
                self.report(task.result())
            elif not in_thread:  # A thread goes on, and reports by itself.
                self._forget()

        _running[self] = task
        limit = task.get_loop().call_later(GRACE_SECONDS, task.cancel)
        task.add_done_callback(ended)
        atexit.unregister(_wait_at_exit)  # Registered last, it runs before servers are stopped.
        atexit.register(_wait_at_exit)

    def report(self, outcome: Any) -> None:
        try:
            self._record(outcome)
        except Exception:
            logging.getLogger("rienda").exception("a late result could not be recorded")
        self._forget()

    def _forget(self) -> None:
        _running.pop(self, None)


def _wait_at_exit() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    while _running and time.monotonic() < deadline:
        time.sleep(0.01)
