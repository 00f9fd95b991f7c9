"""The loop. Starting, resuming and recovering from a crash are all this one path."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rienda.catalogue.offer import Needs, Offer, needs, offer
from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig, Watcher
from rienda.core import events as e
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.core.steps import Do, Judge, NextStep, Perform, next_step
from rienda.desk import cancel_family
from rienda.errors import Conflict, JournalError, RiendaError
from rienda.journal import group_commit
from rienda.journal.log import RunLog
from rienda.loop import asking, calling, judging, reviewing
from rienda.run import Run


@dataclass(frozen=True)
class Options:
    """What a caller brings to one stretch of driving. None of it is stored."""

    deps: Any = None
    on_event: Watcher | None = None
    parse: Callable[[str], Any] | None = None
    handover: asyncio.Event | None = None
    """Once set, or on cancellation, the run is left for another driver and not ended."""


def _show(entry: e.Entry, *watchers: Watcher | None) -> None:
    for watcher in filter(None, watchers):
        try:
            watcher(entry)
        except Exception:
            logging.getLogger("rienda").exception("a watcher of run %s failed", entry.run)


class Driver:
    def __init__(
        self,
        config: AgentConfig,
        toolbox: Toolbox,
        log: RunLog,
        options: Options,
        parent: "Driver | None" = None,
    ) -> None:
        self.config, self.toolbox, self.log, self.options = config, toolbox, log, options
        self.journal = log.journal
        self.above: list[Driver] = [parent, *parent.above] if parent else []
        self.children: dict[str, Driver] = {}
        self.name = ""
        self.in_flight: e.Spend | None = None
        self.parsed: dict[str, dict[str, Any]] = {}
        self.consulted: set[str] = set()
        self.memo: tuple[object, dict[object, Any]] = (None, {})
        self._offer: tuple[Toolbox, Needs, Offer] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._since = 0
        self._interrupted = False
        self._stored: list[e.Entry] = []
        self._watchers = [*dict.fromkeys(w for d in (self, *self.above) for w in d.config.watchers)]
        if options.on_event or self._watchers:
            log.on_entry = self._stored.append

    @property
    def state(self) -> State:
        return self.log.state

    async def drive(self, takeover: bool = False) -> None:
        """Take the run, and work until it ends or waits."""
        async with self._holding(takeover):
            self._brief()
            behind = False
            while self.state.driver == self.name:
                try:
                    if behind:
                        await self.write()
                        await self.journal.run_blocking(self.log.reload)
                        behind = False
                    else:
                        await self._perform(next_step(self.state, self.config.answer_style))
                except asyncio.CancelledError:
                    if not self._was_interrupted():
                        raise
                    behind = True

    async def _perform(self, step: NextStep) -> None:
        handover = self.options.handover
        if handover and handover.is_set() and not isinstance(step, Judge):
            step = e.Released(waiting=False)
        match step:
            case Judge(call):
                self.log.stage(await judging.verdict_on(self, call))
            case Perform(calls):
                await calling.perform(self, calls)
            case Do.ASK_MODEL:
                await asking.ask_model(self)
            case Do.ASK_PLANNER:
                await asking.ask_planner(self)
            case Do.CHECK_ANSWER:
                await self.write(asking.check_answer(self))
            case Do.REWIND:
                await reviewing.rewind(self)
            case Do.WAIT:
                await reviewing.wait(self)
            case e.Event():
                await self.write(step)

    @contextlib.asynccontextmanager
    async def _holding(self, takeover: bool) -> AsyncIterator[None]:
        journal, loop = self.journal, asyncio.get_running_loop()
        self.name = await journal.run_blocking(journal.acquire_lease)
        stop = journal.watch(self.state.id, lambda _, seq: self._grew(seq, loop))
        released = False
        try:
            try:
                if self.log.number or self._watchers:
                    await journal.run_blocking(
                        self.log.update, partial(self._claim, takeover=takeover)
                    )
                    await self.write()
                else:  # Nobody can compete for a new run, so its claim shares its first commit.
                    self.log.stage(e.Claimed(self.name))
                self._task, self._since = asyncio.current_task(), self.state.seq
                yield
            except (JournalError, GeneratorExit):
                raise
            except BaseException as error:
                self._task = None
                await journal.run_blocking(self.log.update, partial(self._abort, error=error))
                await self.write()
                released = True
                raise
            released = True
        finally:
            self._task = None
            stop()
            journal.release_lease(self.name, released)
            if released and self.state.ended and self.state.status != "done":
                await self._end_children()
        if self.state.driver:
            raise Conflict(f"another driver has taken over run {self.state.id}")

    def _claim(self, state: State, takeover: bool) -> Iterator[e.Event]:
        if state.ended and state.ended.final:
            return
        if state.driver and not takeover and self.journal.alive(state.driver):
            raise Conflict(f"run {state.id} is being driven by another live process or task")
        yield e.Claimed(self.name)

    def _abort(self, state: State, error: BaseException) -> Iterator[e.Event]:
        if state.driver != self.name:
            return
        if isinstance(error, Exception) and not state.turn:
            cause = str(error) if isinstance(error, RiendaError) else repr(error)
            yield e.RunEnded("failed", cause, final=False)
        elif isinstance(error, Exception) or self.options.handover:
            yield e.Released(waiting=False)
        else:
            yield e.RunEnded("stopped", "cancelled")

    async def _end_children(self) -> None:
        state = self.state
        if any(call.judged and call.judged.delegate and not call.finished for call in state.calls):
            await self.journal.run_blocking(
                lambda: cancel_family(self.journal, state.id, "", itself=False)
            )

    def _grew(self, seq: int, loop: asyncio.AbstractEventLoop) -> None:
        """Called from the journal's thread: stop slow work if the run was cancelled or taken."""
        if seq > (known := self.state.seq):
            for entry in self.journal.entries(self.state.id, known):
                event = entry.event
                taken = isinstance(event, e.Claimed) and event.driver != self.name
                if (taken or isinstance(event, e.CancelAsked)) and not loop.is_closed():
                    loop.call_soon_threadsafe(self._heard, entry.seq)

    def _heard(self, seq: int) -> None:
        if seq > self._since:  # A slow report may be of what preceded this driver's claim.
            self._interrupt()

    def _interrupt(self) -> None:
        if self._task and not self._interrupted:
            self._interrupted = True
            self._task.cancel()

    def _was_interrupted(self) -> bool:
        ours, self._interrupted = self._interrupted, False
        return ours and self._task is not None and self._task.uncancel() == 0

    async def write(self, *events: e.Event) -> bool:
        """Store what is staged, and these events. See `RunLog.write` for what False means."""
        try:
            if self.journal.group_commits and (events or self.log.has_staged):
                stored = await group_commit.write(self.log, self.name, events)
            else:
                stored = await self.journal.run_blocking(self.log.write_as, self.name, events)
        finally:
            while self._stored:
                entry = self._stored.pop(0)
                _show(entry, self.options.on_event, *self._watchers)
        if not stored and self.state.ending and asyncio.current_task() is not self._task:
            self._interrupt()  # One of several parallel calls was first to hear of a cancellation.
        return stored

    def _brief(self) -> None:
        state, about = self.state, self.state.started
        if self._watchers and state.driver == self.name:
            model = "" if about.modelless else self.config.llm.name
            calls = tuple(call.judged for call in state.turn if call.judged)
            brief = e.Briefing(
                about.agent, about.task, about.conversation, about.parent, model, calls
            )
            entry = e.Entry(state.id, state.seq, state.at, brief)
            _show(redacted(entry, state.history.secrets), *self._watchers)

    def show_now(self, event: e.Event) -> None:
        """Show what is never stored. A secret could straddle two pieces, so then nothing is."""
        if not self.state.history.secrets:
            entry = e.Entry(self.state.id, self.state.seq, self.state.at, event)
            _show(entry, self.options.on_event)

    @property
    def offer(self) -> Offer:
        wanted = needs(self.config, self.toolbox, self.state)
        if not self._offer or self._offer[0] is not self.toolbox or self._offer[1] != wanted:
            self._offer = (
                self.toolbox,
                wanted,
                offer(self.config, self.toolbox, self.state, wanted),
            )
        return self._offer[2]

    def spend(self) -> e.Spend:
        """What this run and those below it have used, or are about to."""
        live = {name: child.spend() for name, child in self.children.items()}
        return self.state.spend(live | {"": self.in_flight} if self.in_flight else live)

    def seconds_left(self) -> float | None:
        left = [
            limit - driver.state.worked - max(0, self.journal.now() - driver.state.clock)
            for driver in (self, *self.above)
            if (limit := driver.config.limits.seconds)
        ]
        return min(left, default=None)

    def child(self, config: AgentConfig, toolbox: Toolbox, log: RunLog) -> "Driver":
        return Driver(config, toolbox, log, replace(self.options, parse=config.parse_output), self)

    def view(self) -> Run:
        return Run(self.journal, self.state, self.options.parse, self.options.deps)
