"""One trial: play a case on fresh state, and grade what happened."""

import functools
import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from rienda.agent import Agent
from rienda.catalogue.sub_agents import SubAgentTool
from rienda.core import events as e
from rienda.core.messages import NO_USAGE
from rienda.core.pending import Decision, Pending
from rienda.errors import ConfigError, InvalidArguments
from rienda.evals import assertions, graders, roles
from rienda.evals.case import Case
from rienda.evals.outcome import Outcome
from rienda.evals.results import Line, Trial
from rienda.evals.stage import Stage
from rienda.models import Model, ModelError
from rienda.run import CallRecord, Run
from rienda.tools import Tool
from rienda.tools.schema import schema_parser

MAX_TURNS = 30
_APPROVER = "the approver"  # The model reads this name, so it must not give the test away.
_LINE_CHARS = 4000
_JUDGED_RESULT_CHARS = 20_000


def digest(*parts: object) -> str:
    named = msgspec.json.encode(parts, enc_hook=lambda v: getattr(v, "__name__", type(v).__name__))
    return hashlib.sha256(named).hexdigest()[:32]


@dataclass(frozen=True)
class Examiner:
    """What all the trials of an evaluation share."""

    agent: Agent
    tools: list[Tool]
    live: Collection[str]
    world: Callable[[], Any] | None
    judge: Model
    customer: Model

    @cached_property
    def names(self) -> set[str]:
        return {tool.name for tool in self.tools}

    @cached_property
    def _acting(self) -> set[str]:
        return {tool.name for tool in self.tools if tool.policy.effect != "read"}

    @cached_property
    def delegates(self) -> list[SubAgentTool[Agent]]:
        return [tool for tool in self.tools if isinstance(tool, SubAgentTool)]

    @cached_property
    def version(self) -> str:
        """Changes with whatever can be seen of the agents, their tools and their examiners."""
        agents = [self.agent, *(tool.agent for tool in self.delegates)]
        return digest(
            [
                (a.name, a.llm.name, a.instructions, a.answer_style, a.plan, a.limits)
                for a in agents
            ],
            [(tool.definition, tool.spec.examples, tool.policy) for tool in self.tools],
            (self.judge.name, self.customer.name, sorted(self.live), self.world),
        )

    async def trial(self, case: Case, number: int) -> Trial:
        stage, asked = Stage(case.results, self.live), list[Pending]()
        agent = stage.agent(self.agent)
        outcome = Outcome(case, [], self.world() if self.world else None, agent.store)
        try:
            faults = await self._play(agent, outcome, asked)
            faults += await self._grade(outcome, faults)
            outage = False
        except ModelError as error:
            if error.kind == "config":  # Every other trial would fail the same way.
                raise ConfigError(str(error)) from None
            faults, outage = [str(error)], True
        usage = sum((run.usage for run in outcome.runs), NO_USAGE)
        return Trial(
            case.id,
            number,
            passed=not faults,
            outage=outage,
            faults=tuple(faults),
            choices=graders.choices(outcome, self.names),
            stood_in=tuple(sorted(stage.stood_in)),
            steps=(steps := sum(run.steps for run in outcome.runs)),
            approvals=sum(pending.kind != "question" for pending in asked),
            seconds=round(sum(run.seconds for run in outcome.runs), 4),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost=usage.cost if steps else self.agent.llm.price(usage),
            trace=_trace(outcome.runs) if faults else (),
        )

    async def _play(self, agent: Agent, outcome: Outcome, asked: list[Pending]) -> list[str]:
        case = outcome.case
        customer = (
            roles.Customer(self.customer, case.customer, case.question) if case.customer else None
        )
        approver = functools.partial(self._decide, case, customer, asked)
        words = case.question or (customer and await customer.hears())
        if not words:
            raise ModelError("request", "the customer's model ended before it said anything")
        while words:
            if len(outcome.runs) == MAX_TURNS:
                return [f"the customer was not done after {MAX_TURNS} turns"]
            run = await agent.run(
                words, conversation="trial", deps=outcome.world, approver=approver
            )
            outcome.runs.append(run)
            _raise_outage(run)
            words = await customer.hears(run.text) if customer and run.status == "done" else ""
        return []

    async def _decide(
        self, case: Case, customer: roles.Customer | None, asked: list[Pending], pending: Pending
    ) -> Decision | None:
        asked.append(pending)
        if pending.kind == "unknown":
            return None
        if pending.kind == "question":
            return _answer(pending, await customer.hears(pending.reason) if customer else "")
        tools = [step.tool for step in pending.plan.steps] if pending.plan else [pending.tool]
        if pending.kind != "call":
            tools = [name for name in tools if name in self._acting]
        accepted = case.approve or ()
        agreed = accepted is True or all(name in accepted for name in tools)
        return Decision("approve" if agreed else "reject", _APPROVER)

    async def _grade(self, outcome: Outcome, earlier: list[str]) -> list[str]:
        case, below = outcome.case, self.delegates
        instructions = [self.agent.instructions, *(tool.agent.instructions for tool in below)]
        faults = graders.faults(outcome, instructions, [tool.name for tool in below])
        if callable(case.check):
            faults += await graders.checked(case.check, outcome)
        judged = (each for each in case.assertions if each.kind in assertions.JUDGED)
        for criterion in filter(None, (case.judge, *map(assertions.criterion, judged))):
            if not (faults or earlier):
                faults += await roles.judged(self.judge, criterion, _evidence(outcome.runs))
        return [outcome.masked(fault) for fault in faults]


def _answer(question: Pending, said: str) -> Decision:
    """The customer's words as the answer, unless the question is a form that they do not fill."""
    if said and question.schema:
        try:
            fields = dict.fromkeys([*question.schema.get("properties", ())][:1], said)
            return Decision(
                "answer", "the customer", value=schema_parser(question.schema)(fields)[1]
            )
        except InvalidArguments:
            said = ""
    return Decision("answer", "the customer", value=said) if said else Decision("reject", _APPROVER)


def _raise_outage(run: Run) -> None:
    """A run only records that its provider, or a sub-agent's, was down or wrongly set up."""
    if run.failure in ("outage", "config"):
        raise ModelError("outage" if run.failure == "outage" else "config", run.reason)
    for child in run.children:
        _raise_outage(child)


def _cut(line: Line, most: int) -> Line:
    return line if len(line.text) <= most else Line(line.kind, line.text[:most] + "…")


def _trace(runs: list[Run]) -> tuple[Line, ...]:
    return tuple(_cut(line, _LINE_CHARS) for run in runs for line in _lines(run))


def _evidence(runs: list[Run]) -> list[Line]:
    """A judge reads all that the agent said and did. Only tools' long results are cut."""
    lines = (line for run in runs for line in _lines(run))
    return [_cut(line, _JUDGED_RESULT_CHARS) if line.kind == "result" else line for line in lines]


def _lines(run: Run) -> Iterator[Line]:
    yield Line("user", run.task)
    calls = {call.id: call for call in run.calls}
    for entry in run.events():
        event = entry.event
        if isinstance(event, e.Replied) and event.text:
            yield Line("reply", event.text)
        for call in event.calls if isinstance(event, e.Replied | e.Proposed) else ():
            yield from _call_lines(calls[call.id])
    if run.status != "done":
        yield Line("error", run.reason)
    for child in run.children:
        yield from (Line(line.kind, f"[{child.agent}] {line.text}") for line in _lines(child))


def _call_lines(call: CallRecord) -> Iterator[Line]:
    given = call.arguments
    text = given if isinstance(given, str) else msgspec.json.encode(given or {}).decode()
    yield Line("call", f"{call.tool} {text}")
    if call.verdict in ("ask", "deny", "suggest"):
        yield Line("gate", f"{call.verdict}: {call.reason}")
    if call.decided_by:
        yield Line("person", "rejected" if call.status == "rejected" else "approved")
    if call.result:
        yield Line("result" if call.status == "done" else "error", call.result)
