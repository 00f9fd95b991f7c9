"""The threads that let blocking code and the async loop call each other."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any

_IDLE_SECONDS = 10


class _Threads:
    """One shared event loop, and as many workers as there are blocking calls.

    The standard executor does not fit: a call would spend its timeout in the queue behind others,
    and one that hangs would keep the process from exiting.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.idle: list[None] = []

    def take_idle(self) -> bool:
        try:
            self.idle.pop()
        except IndexError:
            return False
        return True

    def work(self) -> None:
        while True:
            try:
                self.jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self.take_idle():
                    return


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.__init__)  # type: ignore[misc]


def shared_loop() -> asyncio.AbstractEventLoop:
    """An event loop that lives as long as the process, so connections outlast one run."""
    with _threads.lock:
        if _threads.loop is None:
            _threads.loop = asyncio.new_event_loop()
            threading.Thread(None, _keep_running, "rienda", (_threads.loop,), daemon=True).start()
        return _threads.loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A task that exits also stops its loop. Whoever waits for the task gets the exception."""
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def block_on[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from blocking code. Ctrl-C cancels it and lets it clean up."""
    loop = shared_loop()
    if asyncio._get_running_loop() is loop:
        coroutine.close()
        raise RuntimeError("a blocking rienda method was called from async code: await its twin")
    tasks: list[asyncio.Task[T]] = []
    ended = threading.Event()

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(lambda _: ended.set())

    loop.call_soon_threadsafe(start)
    try:
        while not ended.wait(0.5):  # Windows delivers Ctrl-C only between waits.
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        ended.wait()
        raise
    return tasks[0].result()


async def on_shared_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine that must run on the shared loop, from any loop."""
    loop = shared_loop()
    if asyncio.get_running_loop() is loop:
        return await coroutine
    future: concurrent.futures.Future[T] = asyncio.run_coroutine_threadsafe(coroutine, loop)
    return await asyncio.wrap_future(future)


def in_thread[T](
    function: Callable[[], T], orphaned: Callable[[T | BaseException], None] | None = None
) -> asyncio.Future[T]:
    """Run blocking code in a daemon thread.

    If nobody waits any more when it ends, `orphaned` gets its value or its exception.
    """
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def deliver(outcome: Any, failed: bool) -> None:
        if future.cancelled():
            if orphaned:
                orphaned(outcome)
        elif not failed:
            future.set_result(outcome)
        elif isinstance(outcome, Exception) and not isinstance(outcome, StopIteration):
            future.set_exception(outcome)
        else:  # A future cannot carry these, and SystemExit would end the loop.
            future.set_exception(RuntimeError(repr(outcome)))

    def job() -> None:
        outcome: Any
        try:
            outcome, failed = context.run(function), False
        except BaseException as error:
            outcome, failed = error, True
        _threads.idle.append(None)
        if not future.cancelled():
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(deliver, outcome, failed)
                return
        if orphaned:
            orphaned(outcome)

    if not _threads.take_idle():
        threading.Thread(target=_threads.work, name="rienda-worker", daemon=True).start()
    _threads.jobs.put(job)
    return future
