"""The loop. Starting, resuming and recovering from a crash are all this one path."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import shown
from rienda.core.outcomes import RESULT_CHARS
from rienda.core.steps import Do, Judge, NextStep, Perform, next_step
from rienda.gate import RunGate, RunOwner
from rienda.gate.ownership import Watcher, show
from rienda.journal.log import RunLog
from rienda.loop.meter import Meter
from rienda.loop.steps.calls import CallStep
from rienda.loop.steps.model import ModelStep
from rienda.loop.steps.review import ReviewStep
from rienda.loop.steps.sub_agents import SubAgentRun
from rienda.run import Run


@dataclass(frozen=True)
class Options:
    """What a caller brings to one stretch of driving. None of it is stored."""

    deps: Any = None
    on_event: Watcher | None = None
    parse: Callable[[str], Any] | None = None
    handover: asyncio.Event | None = None
    """Once set, or on cancellation, the run is left for another driver and not ended."""


class _Parent(NamedTuple):
    """What a sub-agent's driver shares with the run above it."""

    gate: RunGate
    meter: Meter
    watchers: list[Watcher]
    options: Options


class Driver:
    """Asks the core for each next step of a run, and hands it to whatever performs that."""

    def __init__(
        self,
        config: AgentConfig,
        toolbox: Toolbox,
        log: RunLog,
        options: Options,
        parent: _Parent | None = None,
    ) -> None:
        self._config, self._options = config, options
        self._watchers = [*dict.fromkeys((*config.watchers, *(parent.watchers if parent else ())))]
        self._owner = RunOwner(
            log,
            watchers=[options.on_event, *self._watchers] if options.on_event else self._watchers,
            parent=parent.gate.owner if parent else None,
            hands_over=options.handover is not None,
        )
        offers = None if log.state.started.modelless else config.offers()
        self._gate = gate = RunGate(
            self._owner,
            config,
            toolbox,
            parent=parent.gate if parent else None,
            view=lambda state: Run(log.journal, state, options.parse, options.deps),
            offers=offers,
            result_chars=min(RESULT_CHARS, config.budget) if offers else RESULT_CHARS,
        )
        self._meter = meter = Meter(log, config, parent.meter if parent else None)
        live = partial(_show_live, log, options.on_event) if options.on_event else None
        below = partial(_sub_agent, _Parent(gate, meter, self._watchers, options))
        self._calls = CallStep(gate, meter, options.deps, live, below)
        self._review = ReviewStep(gate, config)
        if offers:
            self._model = ModelStep(gate, config, meter, offers, live)

    async def drive(self, takeover: bool = False) -> None:
        """Take the run, and work until it ends or waits."""
        owner, style = self._owner, self._config.answer_style
        async with owner.holding(takeover=takeover, store_at_once=bool(self._watchers)):
            self._meter.start_stopwatch()
            self._brief()
            behind = False
            while owner.holds:
                try:
                    await (owner.catch_up() if behind else self._do(next_step(owner.state, style)))
                    behind = False
                except asyncio.CancelledError:
                    if not owner.was_interrupted():
                        raise
                    behind = True

    async def _do(self, step: NextStep) -> None:
        handover = self._options.handover
        if handover and handover.is_set() and not isinstance(step, Judge):
            step = e.Released(waiting=False)
        if self._config.limits.seconds:
            self._meter.correct_clock()
        match step:
            case Judge(call):
                await self._gate.judge(call)
            case Perform(calls):
                await self._calls.perform(calls)
            case Do.ASK_MODEL:
                await self._model.ask_for_step()
            case Do.ASK_PLANNER:
                await self._model.ask_for_plan()
            case Do.CHECK_ANSWER:
                await self._model.check_answer(self._options.parse)
            case Do.REWIND:
                await self._review.rewind()
            case Do.WAIT:
                await self._review.wait()
            case e.ReviewAsked():
                await self._review.ask()
            case e.RunEnded():
                await self._owner.end(step)
            case e.Event():
                await self._owner.write(step)

    def _brief(self) -> None:
        state, about = self._owner.state, self._owner.state.started
        if self._watchers and self._owner.holds:
            briefing = e.Briefing(
                about.agent,
                shown.task(state),
                about.conversation,
                about.parent,
                model="" if about.modelless else self._config.llm.name,
                calls=tuple(shown.event(state, call.judged) for call in state.turn if call.judged),
            )
            show(e.Entry(state.id, state.seq, state.at, briefing), self._watchers)


def _sub_agent(parent: _Parent, config: AgentConfig, toolbox: Toolbox, log: RunLog) -> SubAgentRun:
    options = replace(parent.options, parse=config.parse_output)
    driver = Driver(config, toolbox, log, options, parent)
    return SubAgentRun(driver._meter, driver.drive)


def _show_live(log: RunLog, on_event: Watcher, event: e.Event) -> None:
    """Show what is never stored. A secret could straddle two pieces, so then nothing is."""
    state = log.state
    if not state.gate.secrets:
        show(e.Entry(state.id, state.seq, state.at, event), [on_event])
