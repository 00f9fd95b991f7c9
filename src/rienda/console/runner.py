"""Drives the runs of the served agents: new ones, decided ones, and those that a crash left."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from rienda.agent import Agent
from rienda.console.feed import Feed
from rienda.core.events import RunStarted
from rienda.errors import ConfigError, Conflict, RiendaError
from rienda.journal import Journal, RunInfo
from rienda.journal.folding import load_state
from rienda.run import Run
from rienda.runs.start import digest
from rienda.runs.undo import Undo

Deps = Callable[[Run], Any]
SWEEP_SECONDS = 1.0
GRACE_SECONDS = 2.0
"""Whoever submits or decides a run elsewhere has this long to resume it there."""
AT_ONCE = 500
SHUTDOWN_SECONDS = 10
_LONGEST_PAUSE = 300
_log = logging.getLogger("rienda")


@dataclass
class _Sighting:
    """What the sweep knows of a run that is due, so that it need not fold it every time."""

    not_before: float = 0
    driver: str = ""
    idle: bool = False
    tries: int = 0
    trouble: str = ""


class Runner:
    def __init__(
        self, journal: Journal, agents: Sequence[Agent], feed: Feed, deps: Deps | None
    ) -> None:
        self.agents = {agent.name: agent for agent in agents}
        self._journal, self._feed, self._deps = journal, feed, deps
        self._driving: dict[str, asyncio.Task[None]] = {}
        self._again: set[str] = set()
        self._seen: dict[str, _Sighting] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self.open()

    def open(self) -> None:
        self._handover, self._room = asyncio.Event(), asyncio.Semaphore(AT_ONCE)

    async def close(self) -> None:
        """Let the steps under way finish, and leave their runs for the next driver."""
        self._handover.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=SHUTDOWN_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def agent_for(self, started: RunStarted) -> Agent | None:
        """The served agent whose run this is. A name is not enough: two programs may share one."""
        agent = self.agents.get(started.agent)
        if agent is None or started.source == agent.source:
            return agent
        from_code = not started.source or not agent.source
        return agent if from_code and started.instructions == digest(agent.instructions) else None

    def named(self, name: str) -> Agent:
        if name not in self.agents:
            raise ConfigError(
                f"this server does not serve the agent {name!r}. "
                f"It serves: {', '.join(self.agents) or 'none'}"
            )
        return self.agents[name]

    def trouble(self, run: str) -> str:
        """Why the last attempt to drive a run came to nothing, if it did."""
        return self._seen[run].trouble if run in self._seen else ""

    def wake(self, agent: Agent, run: str, *, reopen: bool = False) -> None:
        """Drive a top-level run if it has work to do. `reopen` also retries one that ended."""
        if run in self._driving:
            self._again.add(run)
        elif not self._handover.is_set():
            self._driving[run] = self._spawn(self._drive(agent, run, reopen))

    async def settle(self, run: str, seconds: float) -> None:
        """Wait, at most that long, until a top-level run has ended or waits for a person."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self._handover.is_set():
            if run in self._driving:
                await asyncio.wait([self._driving[run]], timeout=left)
            elif self.trouble(run) or not await self._journal.run_blocking(self._has_work, run):
                return
            else:
                await asyncio.sleep(min(left, 0.1))

    def _has_work(self, run: str) -> bool:
        journal = self._journal
        due = journal.due_at(run) if journal.info(run).status in ("running", "waiting") else None
        return due is not None and due <= journal.now()

    async def undo(self, agent: Agent, run: str, by: str) -> Undo:
        """It goes on even if whoever asked for it hangs up."""
        deps = await self._deps_for(agent, run)
        undoing = agent.undo(run, by=by, deps=deps, on_event=self._feed.publish)
        return await asyncio.shield(self._spawn(undoing))

    def _spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _deps_for(self, agent: Agent, run: str) -> Any:
        if self._deps is None:
            return None
        made = self._deps(await self._journal.run_blocking(agent.get, run))
        return await made if inspect.isawaitable(made) else made

    async def _drive(self, agent: Agent, run: str, reopen: bool) -> None:
        try:
            async with self._room:
                self._again.add(run)
                while run in self._again and not self._handover.is_set():
                    self._again.remove(run)
                    if reopen or await self._journal.run_blocking(self._has_work, run):
                        reopen, deps = False, await self._deps_for(agent, run)
                        await agent.resume(
                            run, handover=self._handover, deps=deps, on_event=self._feed.publish
                        )
            self._seen.pop(run, None)
        except Conflict:
            pass  # It has a live driver, which the sweep keeps an eye on.
        except Exception as error:
            worded = isinstance(error, RiendaError)
            _log.error("run %s cannot go on: %s", run, error, exc_info=not worded)
            seen = self._seen.setdefault(run, _Sighting())
            seen.tries += 1
            seen.not_before = time.monotonic() + min(2**seen.tries, _LONGEST_PAUSE)
            seen.trouble = str(error) if worded else "an error that the server's log shows"
        finally:
            del self._driving[run]
            self._again.discard(run)
            self._feed.forget(run)

    async def sweep_forever(self) -> None:
        while self.agents:
            try:
                await self._sweep()
            except RiendaError as error:
                _log.error("cannot look for runs to resume: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        due = [
            i for i in await self._journal.run_blocking(self._journal.due) if i.agent in self.agents
        ]
        self._seen = {info.id: self._seen.get(info.id) or _Sighting() for info in due}
        for info in due:
            seen = self._seen.get(info.id)
            if seen and info.id not in self._driving and seen.not_before <= time.monotonic():
                if agent := await self._journal.run_blocking(self._claimable, info, seen):
                    self.wake(agent, info.id)
                await asyncio.sleep(0)

    def _claimable(self, info: RunInfo, seen: _Sighting) -> Agent | None:
        journal = self._journal
        if seen.driver and journal.alive(seen.driver):
            return None
        try:
            state = load_state(journal, info.id)
        except RiendaError as error:  # One damaged run must not hold up the rest.
            _log.error("run %s cannot be read: %s", info.id, error)
            seen.not_before = time.monotonic() + _LONGEST_PAUSE
            return None
        agent, seen.driver = self.agent_for(state.started), state.driver
        if agent is None:
            seen.not_before = float("inf")
        elif state.driver:
            seen.idle = False
            return None if journal.alive(state.driver) else agent
        elif seen.idle or seen.tries:
            return agent
        else:
            seen.idle, seen.not_before = True, time.monotonic() + GRACE_SECONDS
        return None
