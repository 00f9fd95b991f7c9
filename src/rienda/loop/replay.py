"""Puts a run's recorded replies and results through today's agent. No tool or model is called."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from rienda.catalogue.sub_agents import SubAgentTool
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import fold, steps
from rienda.core.calls import spelled
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.journal import Journal
from rienda.journal.inheritance import inherited, opening
from rienda.journal.log import RunLog
from rienda.loop import asking, judging, starting
from rienda.loop.driver import Driver, Options


@dataclass(frozen=True)
class Divergence:
    run: str
    seq: int
    step: int
    recorded: str
    today: str


@dataclass
class Replay:
    calls: int = 0
    """How many verdicts agreed."""
    divergence: Divergence | None = None
    changes: list[str] = field(default_factory=list)
    """What differs in the prompt. Only a real model could say what that would change."""


async def replay(journal: Journal, config: AgentConfig, run: str, deps: object = None) -> Replay:
    report = Replay()
    await _replay(journal, config, run, Options(deps, parse=config.parse_output), None, report)
    return report


async def _replay(
    journal: Journal,
    config: AgentConfig,
    run: str,
    options: Options,
    parent: Driver | None,
    report: Replay,
) -> None:
    entries = journal.entries(run)
    started = opening(entries)
    log, toolbox = (
        RunLog(journal, State(run, inherited(journal, started.after))),
        await config.toolbox(),
    )
    driver = parent.child(config, toolbox, log) if parent else Driver(config, toolbox, log, options)
    state = log.state
    charges: dict[str, tuple[e.Charge, ...]] = {}
    spent = defaultdict[str, Decimal](Decimal)
    if started.instructions != starting.digest(config.instructions):
        report.changes.append(f"the instructions of {config.name} have changed")
    for entry in entries:
        event = entry.event
        if pair := await _compare(driver, event, entries, spent, charges, report):
            recorded, today = redacted(pair, RunLog.load(journal, run).state.history.secrets)
            report.divergence = Divergence(run, entry.seq, state.steps, recorded, today)
            return
        if isinstance(event, e.CallStarted):
            call = state.history.calls[event.call]
            tool = toolbox.tools.get(call.tool)
            for charge in charges.pop(event.call, ()):
                spent[charge.account] += charge.amount
            child = state.child_id(call)
            if (
                isinstance(tool, SubAgentTool)
                and not call.started_at
                and journal.find("id = ?", child)
            ):
                await _replay(journal, tool.agent, child, options, driver, report)
                if report.divergence:
                    return
        fold.apply(state, event, entry.at)


async def _compare(
    driver: Driver,
    event: e.Event,
    entries: list[e.Entry],
    spent: dict[str, Decimal],
    charges: dict[str, tuple[e.Charge, ...]],
    report: Replay,
) -> tuple[str, str] | None:
    """What happened then and what would happen today, if they differ."""
    state, config = driver.state, driver.config
    match event:
        case e.RunStarted(modelless=False, fork=False, planning="never" | "auto"):
            second = entries[1].event if len(entries) > 1 else None
            then = second.calls[0] if isinstance(second, e.Proposed) else None
            now = (
                None if isinstance(second, e.PlanProposed) else starting.routed(config, event.task)
            )
            routes = [f"a route to {c.name}{c.arguments}" if c else "no route" for c in (then, now)]
            return (routes[0], routes[1]) if routes[0] != routes[1] else None
        case e.Replied():
            why = steps.stuck(state, config.limits) or steps.exhausted(state.spend(), config.limits)
            return ("the model was asked", f"the run stops: {why}") if why else None
        case e.Judged():
            # Other runs shared the caps, so what the gate saw of them is taken from the record.
            seen = spent | {charge.account: charge.before for charge in event.charges}
            call = state.history.calls[event.call]
            today = await judging.verdict_on(
                driver, call, lambda c: seen.get(c.account, Decimal(0))
            )
            change = f"the definition of {event.tool} has changed"
            if today.definition != event.definition and change not in report.changes:
                report.changes.append(change)
            if (today.verdict, today.arguments) != (event.verdict, event.arguments):
                return _worded(event), _worded(today)
            report.calls += 1
            charges[event.call] = today.charges
        case e.RunEnded(status="done") if config.output_type and not state.started.modelless:
            if not isinstance(ending := asking.check_answer(driver), e.RunEnded):
                return "the answer was accepted", getattr(ending, "text", "")
    return None


def _worded(judged: e.Judged) -> str:
    judged = redacted(judged, judged.secret_texts)
    return f"{spelled(judged.tool, judged.arguments)}: {judged.verdict}, because {judged.reason}"
