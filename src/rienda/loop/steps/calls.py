"""Making the calls that the gate has let through. Intent is stored first, and the outcome after."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from rienda.catalogue.builtins import BuiltinContext, BuiltinTool
from rienda.catalogue.sub_agents import SubAgentTool
from rienda.core import events as e
from rienda.core.calls import CallState
from rienda.gate import RunGate, StartedCall
from rienda.gate.invoking import invoke
from rienda.loop.meter import OUT_OF_TIME, Meter
from rienda.loop.steps.sub_agents import MakeRun, hand_over
from rienda.tools import Answer, Context

RETRY_PAUSE_SECONDS = 0.2
"""Before an idempotent effect's second attempt. The third waits four times as long."""


class CallStep:
    def __init__(
        self,
        gate: RunGate,
        meter: Meter,
        deps: Any,
        show_live: Callable[[e.Event], None] | None,
        make_run: MakeRun,
    ) -> None:
        self._gate, self._meter, self._deps = gate, meter, deps
        self._show_live, self._make_run = show_live, make_run

    async def perform(self, calls: list[CallState]) -> None:
        """One effect, or several reads at once."""
        gate = self._gate
        if (left := self._meter.seconds_left()) is not None and left <= 0:
            final = gate.state.started.modelless
            await gate.owner.write(e.RunEnded("stopped", OUT_OF_TIME, final=final))
            return
        started = await gate.start(calls)
        if len(started) == 1:
            await self._run(started[0], alone=True)
            return
        try:
            async with asyncio.TaskGroup() as group:
                for each in started:
                    group.create_task(self._run(each, alone=False))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _run(self, started: StartedCall, alone: bool) -> None:
        gate, tool = self._gate, started.tool
        if isinstance(tool, SubAgentTool):
            event = await hand_over(gate, self._meter, started, tool.agent, self._make_run)
            await gate.record_events(started, [event], defer=alone)
        else:
            outcome = await invoke(
                gate, started, self._context(started), self._meter.seconds_left()
            )
            await gate.record(started, outcome, defer=alone)
            call = gate.state.history.calls[started.call.call.id]
            if call.losses and call.phase == "ready":
                await asyncio.sleep(RETRY_PAUSE_SECONDS * 4 ** (call.losses - 1))

    def _context(self, started: StartedCall) -> Context[Any]:
        gate, call, deps = self._gate, started.call, self._deps
        if isinstance(started.tool, BuiltinTool):
            deps = BuiltinContext(gate.state, gate.toolbox, gate.result_chars // 3)
        answers = tuple(Answer(*each) for each in call.answers)
        context = Context(deps, gate.state.id, call.call.id, call.key, answers=answers)
        if show_live := self._show_live:
            loop = asyncio.get_running_loop()

            def progress(text: str) -> None:
                with contextlib.suppress(RuntimeError):  # The tool has outlived the loop.
                    loop.call_soon_threadsafe(show_live, e.Progress(call.call.id, str(text)))

            context.progress = progress
        return context
