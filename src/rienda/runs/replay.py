"""Puts a run's recorded replies and results through today's agent. No tool or model is called."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from rienda.catalogue.sub_agents import SubAgentTool
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import fold, gate, steps
from rienda.core.answers import accepted_json
from rienda.core.calls import spelled
from rienda.core.case import EarlierCalls
from rienda.core.secrets import masked, redacted
from rienda.core.state import State
from rienda.errors import InvalidArguments, NotFound
from rienda.gate import RunGate, RunOwner
from rienda.journal import Journal
from rienda.journal.folding import load_state, past_of
from rienda.journal.log import RunLog
from rienda.journal.queries import opening
from rienda.run import Run
from rienda.runs import start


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


@dataclass
class _RecordedLedger:
    """Other runs as the gate saw them when it gave `verdict`, and this family as it is replayed."""

    verdict: e.Judged | None = None
    totals: defaultdict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    started: set[str] = field(default_factory=set)
    allowed: dict[tuple[str, str], e.Judged] = field(default_factory=dict)
    """Today's verdicts, by run and call, until those calls start."""

    def spent(self, charge: e.Charge) -> Decimal:
        seen = {each.account: each.before for each in self.verdict.charges} if self.verdict else {}
        return seen.get(charge.account, self.totals[charge.account])

    def earlier_calls(
        self, *, run: str, call: str, tool: str, fingerprint: str, scope: str, seen: int
    ) -> EarlierCalls:
        grounds = self.verdict.grounds if self.verdict else ()
        return EarlierCalls(
            in_conversation=fingerprint in self.started,
            open_in="(another)" if "repeat" in grounds else "",
            started_since_in="(another)" if "overtaken" in grounds else "",
            tool_failed="failure" in grounds,
        )

    def start(self, run: str, call: str) -> None:
        if today := self.allowed.pop((run, call), None):
            self.started.add(today.fingerprint)
            for charge in today.charges:
                self.totals[charge.account] += charge.amount


async def replay(journal: Journal, config: AgentConfig, run: str, deps: object = None) -> Replay:
    replayer = _Replayer(journal, deps)
    await replayer.run(config, run, parent=None)
    return replayer.report


class _Replayer:
    def __init__(self, journal: Journal, deps: object) -> None:
        self._journal, self._deps = journal, deps
        self._ledger = _RecordedLedger()
        self.report = Replay()

    async def run(self, config: AgentConfig, run: str, parent: RunGate | None) -> None:
        journal, report, toolbox = self._journal, self.report, await config.toolbox()
        entries = journal.entries(run)
        started = opening(entries)
        state = State(run, past_of(journal, started.after))
        run_gate = RunGate(
            RunOwner(RunLog(journal, state)),
            config,
            toolbox,
            parent=parent,
            view=lambda state: Run(journal, state, config.parse_output, self._deps),
            offers=None if started.modelless else config.offers(),
        )
        if started.instructions != start.digest(config.instructions):
            report.changes.append(f"the instructions of {config.name} have changed")
        for entry in entries:
            event = entry.event
            if isinstance(event, e.Judged):
                pair = await self._verdicts(run_gate, event, entry.at)
            else:
                pair = _other_steps(config, state, event, entries)
            if pair:
                recorded, today = redacted(pair, load_state(journal, run).gate.secrets)
                report.divergence = Divergence(run, entry.seq, state.steps, recorded, today)
            elif isinstance(event, e.CallStarted):
                await self._started(run_gate, event.call)
            if report.divergence:
                return
            fold.apply(state, event, entry.at)

    async def _started(self, run_gate: RunGate, name: str) -> None:
        state = run_gate.state
        call = state.history.calls[name]
        self._ledger.start(state.id, name)
        tool = run_gate.toolbox.tools.get(call.tool)
        if isinstance(tool, SubAgentTool) and call.started_at is None:
            try:
                child = self._journal.info(state.child_id(call))
            except NotFound:  # It could not start.
                return
            await self.run(tool.agent, child.id, parent=run_gate)

    async def _verdicts(
        self, run_gate: RunGate, then: e.Judged, at: float
    ) -> tuple[str, str] | None:
        """The recorded verdict and today's, if they differ."""
        self._ledger.verdict, call = then, run_gate.state.history.calls[then.call]
        case, _ = await run_gate.case(call, self._ledger, at)
        today = gate.check_start(case, None) if call.phase == "ready" else gate.judge(case).event
        if not isinstance(today, e.Judged):
            return _worded(then), "the call starts"
        change = f"the definition of {then.tool} has changed"
        if today.definition != then.definition and change not in self.report.changes:
            self.report.changes.append(change)
        if (today.verdict, today.arguments) != (then.verdict, then.arguments):
            return _worded(then), _worded(today)
        self.report.calls += 1
        self._ledger.allowed[run_gate.state.id, then.call] = today
        return None


def _other_steps(
    config: AgentConfig, state: State, event: e.Event, entries: list[e.Entry]
) -> tuple[str, str] | None:
    """What happened then and what would happen today, if they differ."""
    match event:
        case e.RunStarted(modelless=False, fork=False, planning="never" | "auto"):
            second = entries[1].event if len(entries) > 1 else None
            then = second.calls[0] if isinstance(second, e.Proposed) else None
            now = None if isinstance(second, e.PlanProposed) else start.routed(config, event.task)
            routes = [f"a route to {c.name}{c.arguments}" if c else "no route" for c in (then, now)]
            return (routes[0], routes[1]) if routes[0] != routes[1] else None
        case e.Replied():
            why = steps.stuck(state, config.limits) or steps.exhausted(state.spend(), config.limits)
            return ("the model was asked", f"the run stops: {why}") if why else None
        case e.RunEnded(status="done") if config.output_type and state.started.output_schema:
            try:
                accepted_json(
                    state.answer or "", state.started.output_schema, config.output_type.parse
                )
            except InvalidArguments as error:
                return "the answer was accepted", f"it is sent back: {error}"
    return None


def _worded(judged: e.Judged) -> str:
    call = spelled(judged.tool, masked(judged.arguments or {}, judged.secret))
    return f"{call}: {judged.verdict}, because {redacted(judged.reason, judged.secret_texts)}"
