"""Holding a run: claiming it, writing to it, hearing that it was cancelled or taken, letting go."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from rienda.core import events as e
from rienda.core import fold
from rienda.core.inheritance import secrets_handed_up
from rienda.core.state import State
from rienda.errors import Conflict, JournalError, RiendaError, described
from rienda.gate import event_loops
from rienda.journal import family, group_commit
from rienda.journal.log import RunLog
from rienda.text import storable

Watcher = Callable[[e.Entry], object]


def show(entry: e.Entry, watchers: Sequence[Watcher]) -> None:
    for watcher in watchers:
        try:
            watcher(entry)
        except Exception:
            logging.getLogger("rienda").exception("a watcher of run %s failed", entry.run)


class RunOwner:
    """A run has one owner at a time, and only it may judge and start the run's calls.

    `parent` owns the run that handed this one its task. With `hands_over`, a cancelled task leaves
    the run for another owner and does not end it.
    """

    def __init__(
        self,
        log: RunLog,
        watchers: Sequence[Watcher] = (),
        parent: RunOwner | None = None,
        hands_over: bool = False,
    ) -> None:
        self.log, self.journal = log, log.journal
        self._watchers, self._parent, self._hands_over = watchers, parent, hands_over
        self._name: str | None = None
        self._task: asyncio.Task[Any] | None = None
        self._claimed_at = 0
        self._interrupted = False
        self._unshown: list[e.Entry] = []
        log.on_entry = self._unshown.append if watchers else None

    @property
    def state(self) -> State:
        return self.log.state

    @property
    def holds(self) -> bool:
        """False once the run has ended, been let go, or been taken over."""
        return self.log.state.driver == self._name

    @contextlib.asynccontextmanager
    async def holding(
        self, *, takeover: bool = False, store_at_once: bool = False
    ) -> AsyncIterator[None]:
        """Own the run within the block, which must end it or let it go.

        If someone cancels the run or takes it over meanwhile, the block's task is cancelled. Code
        that wants to go on from there catches that, and asks `was_interrupted`.
        """
        journal, loop = self.journal, asyncio.get_running_loop()
        name = self._name = await journal.run_blocking(journal.acquire_lease)
        stop = journal.watch(self.state.id, lambda _, seq: self._grew(seq, loop))
        hold = event_loops.Hold(
            journal, self.state.id, name, self._hands_over, asyncio.current_task()
        )
        unregister, released = event_loops.register(hold, loop), False
        try:
            try:
                if self.log.number or store_at_once or self._parent:
                    await self._update(partial(self._claim, name=name, takeover=takeover))
                else:  # Nobody can compete for a new run, so its claim shares its first commit.
                    self.log.stage(e.Claimed(name))
                if self._parent:
                    await self._heed_steer_above(self._parent.state)
                self._task, self._claimed_at = asyncio.current_task(), self.state.seq
                yield
            except JournalError, GeneratorExit:
                raise
            except BaseException as error:
                ours = isinstance(error, asyncio.CancelledError) and self.was_interrupted()
                self._task = None
                try:
                    if not (isinstance(error, Exception) or self._hands_over):
                        await self._cancel_sub_agents_first()
                    await self._update(partial(self._abort, error=error))
                except asyncio.CancelledError:  # Under anyio, every further wait is cancelled too.
                    event_loops.abandon({hold})
                    raise
                released = True
                if not ours:
                    raise
            released = True
        finally:
            self._task = None
            stop()
            unregister()
            journal.release_lease(name, released)
            if released and self.state.ended and self.state.status != "done":
                await self._end_sub_agents()
        if self.state.driver and not self.holds:
            raise Conflict(f"another driver has taken over run {self.state.id}")

    async def write(self, *events: e.Event) -> bool:
        """Store what is staged, and these events. See `RunLog.write` for what False means."""
        name = self._name or ""
        try:
            if self._parent:
                await self._parent._learn_secrets(self.state, events)
            if not events and not self.log.has_staged:
                return True
            if self.journal.group_commits:
                stored = await group_commit.write(self.log, name, events)
            else:
                stored = await self.journal.run_blocking(self.log.write_as, name, events)
        finally:
            while self._unshown:
                show(self._unshown.pop(0), self._watchers)
        if not stored and self.state.ending and asyncio.current_task() is not self._task:
            self._interrupt()  # One of several parallel calls was first to hear of a cancellation.
        return stored

    async def end(self, event: e.RunEnded) -> None:
        """End the run after its sub-agents, so that a crash in between leaves none of them open."""
        await self._end_sub_agents()
        await self.write(event)

    async def catch_up(self) -> None:
        await self.write()
        await self.journal.run_blocking(self.log.catch_up)

    def was_interrupted(self) -> bool:
        """Whether the cancellation just caught came only from a change to the run."""
        ours, self._interrupted = self._interrupted, False
        return ours and self._task is not None and self._task.uncancel() == 0

    async def _learn_secrets(self, child: State, coming: Sequence[e.Event]) -> None:
        """At once, since a sub-agent that is cancelled or crashes hands nothing back."""
        if named := secrets_handed_up(child.gate, coming, self.state.gate):
            await self.write(named)

    async def _heed_steer_above(self, parent: State) -> None:
        """A steer finds the runs below it that are stored. This one may have been stored later."""
        held = self.state.gate.steered_above
        if not held and await self.journal.run_blocking(family.was_steered, self.journal, parent):
            await self._update(lambda state: iter([e.SteeredAbove()]))

    async def _update(self, events_for: Callable[[State], Iterator[e.Event]]) -> None:
        await self.journal.run_blocking(self.log.update, events_for)
        await self.write()

    def _claim(self, state: State, name: str, takeover: bool) -> Iterator[e.Event]:
        if state.ended and state.ended.final:
            return
        if state.driver and not takeover and self.journal.alive(state.driver):
            raise Conflict(f"run {state.id} is being driven by another live process or task")
        yield e.Claimed(name)

    def _abort(self, state: State, error: BaseException) -> Iterator[e.Event]:
        if state.driver != self._name:
            return
        if isinstance(error, Exception) and not state.turn:
            cause = storable(str(error)) if isinstance(error, RiendaError) else described(error)
            yield e.RunEnded("failed", cause, final=False)
        elif isinstance(error, Exception) or self._hands_over:
            yield e.Released(waiting=False)
        else:
            yield state.ending if state.ending and state.ending.final else fold.cancelled()

    @property
    def _may_have_sub_agents_open(self) -> bool:
        calls = self.state.calls
        return any(call.judged and call.judged.delegate and not call.finished for call in calls)

    async def _cancel_sub_agents_first(self) -> None:
        """The write shows whether the run is still this owner's, and so its sub-agents too."""
        if self._may_have_sub_agents_open:
            await self._update(self._ask_to_cancel)
            if self.holds:
                await self._end_sub_agents()

    def _ask_to_cancel(self, state: State) -> Iterator[e.Event]:
        if state.driver == self._name and not state.ending:
            yield e.CancelAsked()

    async def _end_sub_agents(self) -> None:
        if self._may_have_sub_agents_open:
            await self.journal.run_blocking(
                partial(family.cancel, self.journal, self.state.id, "", itself=False)
            )

    def _grew(self, seq: int, loop: asyncio.AbstractEventLoop) -> None:
        """Called from the journal's thread: stop slow work if the run was cancelled or taken."""
        if seq > (known := self.state.seq):
            for entry in self.journal.entries(self.state.id, known):
                event = entry.event
                taken = isinstance(event, e.Claimed) and event.driver != self._name
                if (taken or isinstance(event, e.CancelAsked)) and not loop.is_closed():
                    loop.call_soon_threadsafe(self._heard, entry.seq)
                    if not taken and entry.seq > self._claimed_at:
                        event_loops.abandon_stopped(loop, self.state.id)

    def _heard(self, seq: int) -> None:
        if seq > self._claimed_at:  # A slow report may be of what preceded this owner's claim.
            self._interrupt()

    def _interrupt(self) -> None:
        if self._task and not self._interrupted:
            self._interrupted = True
            self._task.cancel()
