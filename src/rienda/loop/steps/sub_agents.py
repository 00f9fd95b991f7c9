"""Handing a task to a sub-agent, whose run is driven inside the call."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import outcomes
from rienda.errors import RiendaError
from rienda.gate import RunGate, StartedCall
from rienda.journal import family
from rienda.journal.log import RunLog
from rienda.loop.meter import Meter
from rienda.runs import start
from rienda.text import storable


class SubAgentRun(NamedTuple):
    meter: Meter
    drive: Callable[[bool], Awaitable[None]]
    """Its argument says whether to take the run over from a driver that seems alive."""


MakeRun = Callable[[AgentConfig, Toolbox, RunLog], SubAgentRun]


async def hand_over(
    gate: RunGate, meter: Meter, started: StartedCall, agent: AgentConfig, make_run: MakeRun
) -> e.Event:
    """Drive the sub-agent until it ends or waits, and return the event for its parent."""
    journal, call, name = gate.journal, started.call, started.call.call.id
    try:
        toolbox = await agent.toolbox()
        agent.check_priced([each.config for each in (meter, *meter.above)])
    except RiendaError as error:
        below = await journal.run_blocking(journal.descendants, gate.state.root)
        if any(info.id == gate.state.child_id(call) for info in below):
            raise  # It has work under way, which a later resume can finish.
        return e.CallFinished(
            name, storable(f"Error: the agent could not start: {error}"), "refused"
        )
    task = started.values["task"]
    log = await journal.run_blocking(
        start.sub_agent, journal, gate.state, call, agent, toolbox, task
    )
    if not log.state.ended:
        run = make_run(agent, toolbox, log)
        meter.children[name] = run.meter
        try:
            await run.drive(True)  # Only its parent's driver may drive it, so any other is stale.
        finally:
            del meter.children[name]

    def report() -> e.Event:
        state = log.state
        unfinished = state.ended and state.status != "done"
        standing = family.past_effects(journal, state).standing if unfinished else []
        warnings = family.warnings(journal, state) if state.ended else []
        return outcomes.sub_agent_event(call, state, standing, warnings, gate.result_chars)

    event = await journal.run_blocking(report)
    log.keep()
    return event
