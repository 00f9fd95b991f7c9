"""Judge, wait, start, record: the four things that any caller of the gate does with a call."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from rienda.catalogue.builtins import BuiltinResult, BuiltinTool
from rienda.catalogue.offer import Offers
from rienda.catalogue.sub_agents import undo_of
from rienda.catalogue.toolbox import Toolbox, ToolOwner
from rienda.core import decisions, gate, outcomes, prompts
from rienda.core import events as e
from rienda.core.calls import CallState
from rienda.core.case import Authority, Case, Ledger
from rienda.core.state import State
from rienda.core.validation import requested
from rienda.errors import OutcomeUnknown
from rienda.gate.ownership import RunOwner
from rienda.journal import family
from rienda.journal.log import RunLog
from rienda.run import Run
from rienda.tools import Tool
from rienda.tools.results import as_returned

type Outcome = outcomes.Returned | BaseException


class StartedCall(Struct):
    """A call whose start is stored. Its tool may now be run, once, with these values."""

    call: CallState
    tool: Tool
    values: dict[str, Any]


class RunGate:
    """The gate for one run. `parent` is that of the run above, whose agent also has a say.

    `view` makes the run as rules see it. `offers` has the built-in tools of its model.
    """

    def __init__(
        self,
        owner: RunOwner,
        agent: ToolOwner,
        toolbox: Toolbox,
        *,
        parent: RunGate | None = None,
        view: Callable[[State], Run] | None = None,
        offers: Offers | None = None,
        result_chars: int = outcomes.RESULT_CHARS,
    ) -> None:
        self.owner, self.agent, self.toolbox = owner, agent, toolbox
        self.journal, self.result_chars = owner.journal, result_chars
        self.view = view or (lambda state: Run(owner.journal, state))
        self._offers = offers
        self._above: list[RunGate] = [parent, *parent._above] if parent else []
        self._allowed: dict[str, tuple[int, StartedCall]] = {}
        """Each call that may run as it was judged, with the number of its verdict's event."""

    @property
    def state(self) -> State:
        return self.owner.log.state

    async def judge(self, call: CallState) -> e.Judged:
        """Stage the verdict on a call that has been proposed or edited."""
        case, tool = await self.case(call)
        if tool is None or (tool.policy.effect == "read" and not (tool.policy.cap or self._above)):
            judgement = gate.judge(case)  # It does not ask the journal.
        else:
            judgement = await self.journal.run_blocking(self._judge_in_family, case)
        event, values = judgement.event, judgement.values
        self.owner.log.stage(event)
        self._allowed.pop(event.call, None)
        if tool and values is not None:
            self._allowed[event.call] = self.state.seq, StartedCall(call, tool, values)
        return event

    async def wait(self) -> None:
        """Refuse what has expired. If nothing has, let go of the run until a person decides."""
        expired: Sequence[e.Event] = decisions.by_clock(self.state, self.journal.now())
        await self.owner.write(*(expired or [e.Released()]))

    async def start(self, calls: Sequence[CallState]) -> list[StartedCall]:
        """Judge one effect or several reads again, and store that they start: all, or none.

        If none does, the run has changed, by a new verdict or by another writer.
        """
        starting: list[StartedCall] = []
        events: list[e.CallStarted] = []
        charges: list[e.Charge] = []
        for call in calls:
            cleared = await self._clear(call, charges)
            if isinstance(cleared, e.Event):
                await self.owner.write(cleared)
                return []
            events.append(event := cleared[0])
            starting.append(cleared[1])
            if call.started_at is None:
                charges += call.verdict.charges if event.charges is None else event.charges
        if not self.owner.log.number and (charges or calls[0].indexed):
            await self.owner.write()  # If it is overtaken, there must be a run to go back to.
        try:
            return starting if await self.owner.write(*events) else []
        except asyncio.CancelledError:
            self._record_unmade(calls[0].call.id)
            raise

    async def record(self, started: StartedCall, outcome: Any, *, defer: bool = False) -> None:
        """Store what the tool returned, or the exception that it raised.

        With `defer`, a read's result shares the next commit.
        """
        also = [outcome.event] if isinstance(outcome, BuiltinResult) and outcome.event else []
        outcome = _converted(started, outcome)
        events = [self._event_for(self.state, started, outcome), *also]
        try:
            await self.record_events(started, events, defer=defer)
        finally:  # The takeover that refused the write may also have interrupted it.
            if not self.owner.holds and not started.call.is_read:
                await self.journal.run_blocking(self.record_late, started, outcome)

    async def record_events(
        self, started: StartedCall, events: Sequence[e.Event], *, defer: bool = False
    ) -> None:
        """The same for an outcome that the core has already put into events."""
        call = self.state.history.calls[started.call.call.id]
        if call.phase != "running" or not self.owner.holds:
            return
        if defer and call.is_read:
            for event in events:
                self.owner.log.stage(event)
        else:
            await self.owner.write(*events)

    def record_late(self, started: StartedCall, outcome: Any) -> None:
        """Store an effect's outcome after its timeout or its run's end. It blocks."""
        outcome = _converted(started, outcome)

        def events(state: State) -> list[e.Event]:
            event = self._event_for(state, started, outcome)
            owed = state.history.calls[started.call.call.id].awaits_result
            return [event] if owed and isinstance(event, e.CallFinished) else []

        RunLog.load(self.journal, self.state.id).update(events)

    async def case(
        self, call: CallState, ledger: Ledger | None = None, now: float | None = None
    ) -> tuple[Case, Tool | None]:
        """All that the core needs for a verdict. A replay gives its own ledger and time."""
        request, catalogue = requested(call), self.toolbox.tools
        holders = [(each.agent, each.toolbox, each) for each in (self, *self._above)]
        if call.undoing:
            # It answers to the agent that made the effect, and to each agent between.
            tool, below = await undo_of(self.agent, call.undoing)
            holders[:0] = [(agent, toolbox, self) for agent, toolbox in below]
        else:
            tool = catalogue.get(request.tool)
            if tool is None and call.origin == "model" and self._offers:
                builtins = self._offers.current(self.toolbox, self.state).builtins
                tool = builtins.get(request.tool)
                catalogue = catalogue if tool else {**catalogue, **builtins}
        authorities: list[Authority] = []
        for agent, toolbox, holder in holders if tool else ():
            theirs = toolbox.named_like(request.tool) if authorities else tool
            rules = () if isinstance(tool, BuiltinTool) else agent.rules
            view = holder.view(holder.state) if rules else None
            authorities.append(
                Authority(agent.name, theirs.policy if theirs else None, rules, view)
            )
        now = self.journal.now() if now is None else now
        ledger = ledger or self.journal
        return Case(self.state, call, request, tool, catalogue, authorities, ledger, now), tool

    def _judge_in_family(self, case: Case) -> gate.Judgement:
        if self._above or case.state.delegated:
            case.refused_elsewhere = family.refusals_elsewhere(self.journal, case.state)
        return gate.judge(case)

    async def _clear(
        self, call: CallState, alongside: Sequence[e.Charge]
    ) -> tuple[e.CallStarted, StartedCall] | e.Judged | e.CallLost:
        seq, allowed = self._allowed.pop(call.call.id, (0, None))
        if allowed and allowed.call is call and seq > self.owner.log.stored_seq:
            return e.CallStarted(call.call.id), allowed  # Its verdict shares this transaction.
        case, tool = await self.case(call)
        kept = allowed.values if allowed else None
        found = await self.journal.run_blocking(gate.check_start, case, kept, alongside)
        if not isinstance(found, gate.Clearance):
            return found
        assert tool is not None
        return found.event, StartedCall(call, tool, found.values)

    def _record_unmade(self, name: str) -> None:
        """Cancelled while its start was being stored, an effect is known not to have happened."""
        call = self.state.history.calls.get(name)
        if call is None:  # Its proposal shared the commit, which another writer came before.
            return
        first_attempt = not (call.losses or call.answers)
        if self.owner.holds and call.phase == "running" and not call.is_read and first_attempt:
            self.owner.log.stage(e.CallFinished(name, prompts.CANCELLED, "refused", trusted=True))

    def _event_for(self, state: State, started: StartedCall, outcome: Outcome) -> e.Event:
        call, secrets = state.history.calls[started.call.call.id], state.gate.secrets
        return outcomes.event_for(call, started.tool.policy, outcome, secrets, self.result_chars)


def _converted(started: StartedCall, outcome: Any) -> Outcome:
    if isinstance(outcome, BuiltinResult):
        return outcome.returned
    if isinstance(outcome, BaseException):
        return outcome
    try:
        return as_returned(outcome, for_undo=started.tool.undo is not None)
    except OutcomeUnknown as error:
        return error
