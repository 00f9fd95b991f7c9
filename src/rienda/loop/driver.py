"""The loop. Starting, resuming and recovering from a crash are all this one path."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import shown
from rienda.core.outcomes import RESULT_CHARS
from rienda.core.secrets import redacted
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
from rienda.tools import Tool


@dataclass(frozen=True)
class Options:
    """What a caller brings to one stretch of driving. None of it is stored."""

    deps: Any = None
    on_event: Watcher | None = None
    parse: Callable[[str], Any] | None = None
    handover: asyncio.Event | None = None
    """Once set, or on cancellation, the run is left for another driver and not ended."""


class Driver:
    """Asks the core for each next step of a run, and hands it to whatever performs that."""

    def __init__(
        self,
        config: AgentConfig,
        toolbox: Toolbox,
        log: RunLog,
        options: Options,
        parent: "Driver | None" = None,
    ) -> None:
        self._config, self._options = config, options
        self._watchers: list[Watcher] = [
            *dict.fromkeys((*config.watchers, *(parent._watchers if parent else ())))
        ]
        self._owner: RunOwner = RunOwner(
            log,
            watchers=[*filter(None, [options.on_event]), *self._watchers],
            parent=parent._owner if parent else None,
            hands_over=options.handover is not None,
        )
        modelless = log.state.started.modelless
        self._gate: RunGate = RunGate(
            self._owner,
            config,
            toolbox,
            parent=parent._gate if parent else None,
            view=lambda state: Run(log.journal, state, options.parse, options.deps),
            builtins=self._builtins,
            result_chars=RESULT_CHARS if modelless else min(RESULT_CHARS, config.budget),
        )
        self._meter: Meter = Meter(log, config, parent._meter if parent else None)
        self._live = self._show_live if options.on_event else None
        self._calls = CallStep(self._gate, self._meter, options.deps, self._live, self._sub_agent)
        self._review = ReviewStep(self._gate, config)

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
            case e.Event():
                await self._owner.write(step)

    @cached_property
    def _model(self) -> ModelStep:
        """A run with no model never makes one."""
        return ModelStep(self._gate, self._config, self._meter, self._live)

    def _builtins(self) -> Mapping[str, Tool]:
        return self._model.offer.builtins

    def _sub_agent(self, config: AgentConfig, toolbox: Toolbox, log: RunLog) -> SubAgentRun:
        options = replace(self._options, parse=config.parse_output)
        driver = Driver(config, toolbox, log, options, parent=self)
        return SubAgentRun(driver._meter, driver.drive)

    def _brief(self) -> None:
        state, about = self._owner.state, self._owner.state.started
        if self._watchers and self._owner.holds:
            briefing = e.Briefing(
                about.agent,
                redacted(about.task, state.gate.secrets),
                about.conversation,
                about.parent,
                model="" if about.modelless else self._config.llm.name,
                calls=tuple(shown.event(state, call.judged) for call in state.turn if call.judged),
            )
            show(e.Entry(state.id, state.seq, state.at, briefing), self._watchers)

    def _show_live(self, event: e.Event) -> None:
        """Show what is never stored. A secret could straddle two pieces, so then nothing is."""
        state, on_event = self._owner.state, self._options.on_event
        if on_event and not state.gate.secrets:
            show(e.Entry(state.id, state.seq, state.at, event), [on_event])
