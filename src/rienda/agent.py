"""The agent: a frozen configuration, and the ways to run it."""

import asyncio
import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, Protocol, Self, TypedDict, Unpack

from rienda.background import block_on, in_thread
from rienda.catalogue.sub_agents import SubAgentTool
from rienda.config import AgentConfig, Planning
from rienda.core import events as e
from rienda.core.messages import Json, Media
from rienda.core.pending import Decision, Pending
from rienda.core.plan import Plan
from rienda.core.validation import validated
from rienda.desk import Desk
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.gate.event_loops import finish_cancelling
from rienda.gate.ownership import Watcher
from rienda.journal import Journal, locate, open_journal
from rienda.journal.folding import load_state
from rienda.journal.log import RunLog
from rienda.loop.driver import Driver, Options
from rienda.run import Run
from rienda.runs import start
from rienda.runs.direct import direct_call
from rienda.runs.replay import Replay, replay
from rienda.runs.undo import Undo, undo_run
from rienda.stream import Stream
from rienda.tools import Tool

Approver = Callable[[Pending], Decision | Awaitable[Decision | None] | None]


class Driving(TypedDict, total=False):
    """Keywords of every method that drives a run. None is stored: give them again on resume."""

    deps: Any
    """Reaches tools as `Context.deps`, and rules as `run.deps`."""
    on_event: Watcher | None
    """Gets each event as it happens, with streamed text and those of sub-agents."""
    approver: Approver | None
    """Stands for a person who is at hand. What it leaves undecided waits."""
    output: Any
    """The answer's type, in place of the agent's."""


class Starting(TypedDict, total=False):
    """Keywords for a new run."""

    conversation: str | None
    media: Sequence[Media]
    plan: Plan | Planning
    review_every: int
    by: str
    id: str | None
    """The run's id. Starting the same task under it again starts nothing new."""


class Running(Starting, Driving, total=False):
    pass


class _Dispatcher(Protocol):
    """Has workers drive one run."""

    async def submit(self) -> None: ...
    async def drive(self) -> None: ...


def _blocking[**P, T](
    method: Callable[Concatenate[Agent, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Agent, P], T]:
    @functools.wraps(method)
    def blocking(agent: Agent, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method(agent, *args, **kwargs))

    return blocking


def _known(given: Any, kind: type) -> None:
    for key in given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword {key!r}; valid: {', '.join(kind.__annotations__)}")


class Agent(AgentConfig, Desk):
    """An agent holds no state: its runs are in the journal. `AgentConfig` has its fields.

    Each async method has a blocking twin, such as `run_sync`, which also works in a notebook.
    """

    @property
    def store(self) -> Journal:
        if isinstance(self.journal, Journal):
            return self.journal
        place, opened = locate(self.journal), vars(self).get("_opened")
        if not opened or opened[0] != place:
            opened = vars(self)["_opened"] = (place, open_journal(place))
        journal: Journal = opened[1]
        return journal

    @property
    def _only(self) -> str:
        return self.name

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. It shares this agent's journal, even in memory."""
        if self.journal == ":memory:":
            changes.setdefault("journal", self.store)
        return dataclasses.replace(self, **changes)

    async def run(self, task: str, **options: Unpack[Running]) -> Run:
        """Work on a task until it is done, stops, fails or waits for a person."""
        _known(options, Running)
        if not (self._started or isinstance(options.get("plan"), Plan) or self.workers_address):
            self.llm.warm_up()  # While its MCP servers start.
        log = await self._begin(task, options)
        return await self._drive(log, options)

    def stream(self, task: str, **options: Unpack[Running]) -> Stream:
        """The same as `run`, as an async iterator of its events."""

        async def begin(feed: Watcher) -> Run:
            own = options.get("on_event")
            options["on_event"] = (lambda entry: (feed(entry), own(entry))) if own else feed
            return await self.run(task, **options)

        return Stream(begin)

    async def submit(self, task: str, **options: Unpack[Running]) -> Run:
        """Store a new run and return. Workers drive it, or else `resume` does, in any process."""
        _known(options, Running)
        log = await self._begin(task, options)
        dispatcher = self._dispatcher(log, Options(options.get("deps")))
        await (dispatcher.submit() if dispatcher else self.store.run_blocking(log.write))
        return Run(self.store, log.state)

    async def resume(
        self,
        run_id: str,
        *,
        handover: asyncio.Event | None = None,
        takeover: bool = False,
        **options: Unpack[Driving],
    ) -> Run:
        """Go on with a run after a decision, a crash, an outage or a raised limit.

        With `handover`, setting that event or cancelling leaves the run for another driver.
        `takeover` fences out a driver that only seems alive, such as a frozen one.
        """
        _known(options, Driving)
        log = await self.store.run_blocking(self._load, run_id)
        return await self._drive(log, options, handover, takeover)

    async def fork(
        self, run_id: str, step: int, message: str = "", **options: Unpack[Driving]
    ) -> Run:
        """Start a new run from a run's history after `step` replies. No effect repeats unasked."""
        _known(options, Driving)
        store = self.store
        if await store.run_blocking(self._root_of, run_id) != run_id:
            raise ConfigError(f"{run_id} is a sub-agent's run: fork the run at the top")
        origin = await store.run_blocking(load_state, store, run_id)
        typed = self._typed(options)
        log = await store.run_blocking(start.fork, store, typed, origin, step, message)
        return await self._drive(log, options)

    async def undo(self, run_id: str, *, by: str = "", **options: Unpack[Driving]) -> Undo:
        """Run the declared undos of a run and its sub-agents, latest first, each at most once."""
        _known(options, Driving)
        await self.store.run_blocking(self._root_of, run_id)
        log, cannot = await undo_run(self.store, self, run_id, by)
        if log is None:
            return Undo(None, cannot(None))
        log = await self._advance(log, options)
        return Undo(self._leave(log, options), cannot(log.state))

    async def replay(self, run_id: str, *, deps: Any = None) -> Replay:
        """Find where a recorded run would first go another way today. Nothing is called."""
        root = await self.store.run_blocking(self._root_of, run_id)
        return await replay(self.store, self, root, deps)

    async def call(
        self,
        tool: str,
        arguments: Json,
        *,
        session: str = "",
        by: str = "",
        **options: Unpack[Driving],
    ) -> Run:
        """Make one call through the gate, with no model. Its record is `run.calls[0]`.

        Calls in one `session` share the trust state, per-run caps and the rule on repeats. If a
        call waited or was cut short, repeating it in the session goes on with that same run.
        """
        _known(options, Driving)
        store, deps = self.store, options.get("deps") is not None
        log = await store.run_blocking(direct_call, store, self, tool, arguments, session, by, deps)
        log = await self._advance(log, options)
        if log.state.direct_call_key and log.state.ended:
            await store.run_blocking(_collect, log)
        return self._leave(log, options)

    async def aclose(self) -> None:
        """Stop its MCP servers and close its connections. They also end with the process."""
        for each in self.sources:
            if isinstance(each, SubAgentTool) and isinstance(each.agent, Agent):
                await each.agent.aclose()
            elif not isinstance(each, Tool):
                await each.aclose()
        await self.llm.aclose()

    run_sync = _blocking(run)
    submit_sync = _blocking(submit)
    resume_sync = _blocking(resume)
    fork_sync = _blocking(fork)
    undo_sync = _blocking(undo)
    replay_sync = _blocking(replay)
    call_sync = _blocking(call)
    close = _blocking(aclose)

    def _typed(self, options: Driving) -> AgentConfig:
        output = options.get("output")
        if output is None:
            return self
        typed: AgentConfig
        known, typed = vars(self).get("_last_typed", (None, self))
        if known != output:
            typed = dataclasses.replace(self, output=output, model=self.llm, tools=self.sources)
            vars(self)["_last_typed"] = (output, typed)
        return typed

    async def _begin(self, task: str, options: Running) -> RunLog:
        store, toolbox, run = self.store, await self.toolbox(), start.new_id(options.get("id"))
        if options.get("id"):
            with contextlib.suppress(NotFound):
                log = await store.run_blocking(self._load, run)
                if log.state.started.task != task:
                    raise Conflict(f"run {run} already exists, with another task")
                return log
        if not isinstance(every := options.get("review_every", self.review_every), int):
            raise ConfigError(f"review_every must be of type int, not {every!r}")
        plan = options.get("plan", self.plan)
        if not isinstance(plan, Plan) and plan not in (True, False, "auto", None):
            raise ConfigError(f"plan must be a Plan, True, False or 'auto', not {plan!r}")
        started = start.opening(
            self._typed(options),
            task,
            options.get("conversation") or run,
            turn=0,
            media=tuple(options.get("media", ())),
            by=options.get("by", ""),
            deps=options.get("deps") is not None,
            review_every=max(0, every),
        )
        begin = functools.partial(start.task, store, self, toolbox, run, started, plan)
        try:
            return await store.run_blocking(begin)
        except Conflict:
            await finish_cancelling(store, started.conversation)
        return await store.run_blocking(begin)

    def _root_of(self, run_id: str) -> str:
        """The top-level run that an id belongs to, which must be this agent's."""
        info = self.store.info(run_id)
        info = self.store.info(info.root) if info.root else info
        if info.agent != self.name:
            raise Conflict(f"run {info.id} belongs to the agent {info.agent!r}, not {self.name!r}")
        return info.id

    def _load(self, run_id: str) -> RunLog:
        return RunLog.load(self.store, self._root_of(run_id))

    async def _drive(
        self,
        log: RunLog,
        given: Driving,
        handover: asyncio.Event | None = None,
        takeover: bool = False,
    ) -> Run:
        return self._leave(await self._advance(log, given, handover, takeover), given)

    def _leave(self, log: RunLog, given: Driving) -> Run:
        run = Run(log.journal, log.state, self._typed(given).parse_output)
        log.keep()
        return run

    async def _advance(
        self,
        log: RunLog,
        given: Driving,
        handover: asyncio.Event | None = None,
        takeover: bool = False,
    ) -> RunLog:
        """Drive the run, and put what waits to the approver, until neither can go further."""
        store, approver, run = log.journal, given.get("approver"), log.state.id
        parse = self._typed(given).parse_output
        options = Options(given.get("deps"), given.get("on_event"), parse, handover)
        while True:
            if not log.state.ended or await store.run_blocking(_may_reopen, log):
                await self._drive_once(log, options, takeover)
            if not approver or log.state.status != "waiting":
                return log
            log.keep()
            pending = await store.run_blocking(functools.partial(store.pending, root=run))
            decided = [each for each in pending if await self._put(approver, each)]
            log, takeover = await store.run_blocking(RunLog.load, store, run), False
            if not decided:
                return log

    async def _drive_once(self, log: RunLog, options: Options, takeover: bool) -> None:
        started, dispatcher = log.state.started, self._dispatcher(log, options)
        if started.deps and options.deps is None and not dispatcher:
            run = started.undoes or (
                started.after[0] if started.fork and started.after else log.state.id
            )
            raise ConfigError(f"run {run} was started with deps: give them again, in Python")
        if not started.modelless:
            self.check_priced()
        if dispatcher:
            await dispatcher.drive()
        else:
            await Driver(self, await self.toolbox(), log, options).drive(takeover)

    def _dispatcher(self, log: RunLog, options: Options) -> _Dispatcher | None:
        """A direct call stays in this process, as does a run that no other could read."""
        address = self.workers_address
        if not address or log.state.started.direct_call_key or log.journal.name == ":memory:":
            return None
        above = importlib.import_module("rienda.temporal.dispatch")
        dispatcher: _Dispatcher = above.Dispatcher(address, self, log, options)
        return dispatcher

    async def _put(self, approver: Approver, pending: Pending) -> bool:
        """Put a decision to the approver, and say whether it has been taken."""
        said: Any = await in_thread(lambda: approver(pending))
        decision = await said if inspect.isawaitable(said) else said
        if decision is None:
            return False
        if not isinstance(decision, Decision):
            raise ConfigError(f"an approver returns a Decision or None, not {decision!r}")
        decision = dataclasses.replace(decision, by=decision.by or "approver")
        with contextlib.suppress(Conflict):  # Someone else decided meanwhile, or it expired.
            await self.store.run_blocking(self.decide, pending.id, decision)
        return True

    def _check_edit(self, pending: Pending, arguments: Json) -> None:
        for tool in self.sources if pending.agent == self.name else ():
            if isinstance(tool, Tool) and tool.name == pending.tool:
                validated(tool, arguments)


def _may_reopen(log: RunLog) -> bool:
    """A run that a limit or an outage ended can go on, until its conversation has moved past it."""
    state = log.state
    if state.ended and state.ended.final:
        return False
    if state.started.undoes:  # Undoing again makes a new attempt.
        return False
    last = log.journal.last_turn(state.started.conversation)
    return last is None or last.id == state.id


def _collect(log: RunLog) -> None:
    """The caller is about to get a direct call's outcome, unless that is still to be settled."""
    if not log.journal.pending(root=log.state.id):
        log.update(lambda state: [e.Collected()] if state.direct_call_key else [])
