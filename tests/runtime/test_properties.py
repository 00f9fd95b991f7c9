"""Whatever the model says and the person does, the gate's promises hold."""

import contextlib
import copy
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from runtime.bank import POISON, Bank, pay
from runtime.test_context import well_formed

from rienda import Agent, Cap, Context, Plan, Step, ToolError, audit, tool
from rienda.core import events as e
from rienda.core import fold
from rienda.core.messages import Result
from rienda.core.state import State
from rienda.errors import IllegalEvent, OutcomeUnknown
from rienda.models import Model, Reply
from rienda.testing import call

PLANNED = {"to": "ana", "amount": 100}
CALLS = st.one_of(
    st.builds(
        pay, st.sampled_from([-1, 100, 290, 450]), st.sampled_from(["ana", "x", "lost", "no"])
    ),
    st.sampled_from([call("read_mail"), call("wipe"), call("nothing"), call("transfer", '{"to')]),
)


class Gate(RuleBasedStateMachine, Model):
    """An independent account of what may run, kept beside the real gate."""

    def __init__(self):
        super().__init__()
        self.replies, self.approved, self.violations, self.started = [], {}, [], []
        self.spent, self.poisoned_calls, self.run, self.planned = 0, set(), None, False
        cap = Cap("amount", ask_above=300, per_day=1000)

        @tool(effect="irreversible", trusted_output=True, cap=cap)
        def transfer(to: str, amount: Decimal, context: Context) -> str:
            self.observe(context, {"to": to, "amount": int(amount)})
            if to == "no":
                raise ToolError("refused")
            self.spent += amount
            if to == "lost":
                raise OutcomeUnknown("the line dropped")
            return "sent"

        def wipe(context: Context) -> None:
            self.observe(context, {})

        self.agent = Agent(self, tools=[transfer, wipe, Bank().read_mail], journal=":memory:")

    async def reply(self, request):
        assert well_formed(request.messages)
        calls = tuple(self.replies.pop(0)) if self.replies else ()
        if POISON in repr(request.messages):
            known = sum(isinstance(message, Result) for message in request.messages)
            self.poisoned_calls.update(range(known + 1, known + 1 + len(calls)))
        return Reply("done", calls)

    def observe(self, context, arguments):
        repeat = any(run == context.run_id and a == arguments for run, _, a in self.started)
        twice = any(key == context.idempotency_key for _, key, _ in self.started)
        self.started.append((context.run_id, context.idempotency_key, arguments))
        small = 0 <= arguments.get("amount", 999) <= 300 and not repeat
        clean = int(context.call_id[1:]) not in self.poisoned_calls
        allowed = small and (arguments == PLANNED if self.planned else clean)
        if twice or not (allowed or self.approved.pop(context.call_id, None) == arguments):
            self.violations.append((context.call_id, arguments))

    @precondition(lambda self: not self.run or self.run.status != "waiting")
    @rule(
        replies=st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=4), planned=st.booleans()
    )
    def start(self, replies, planned):
        self.replies, self.planned = replies, planned
        plan = planned and Plan("Pay", [Step("Pay", "transfer", "", PLANNED), Step("Answer")])
        self.run = self.agent.run_sync("go", conversation="c", plan=plan)

    @precondition(lambda self: self.agent.pending())
    @rule(which=st.integers(0, 9), choice=st.sampled_from(["approve", "reject", "edit"]))
    def decide(self, which, choice):
        waiting = self.agent.pending()
        pending = waiting[which % len(waiting)]
        if pending.kind == "unknown":
            self.agent.settle(pending.id, happened=True, by="ops")
        elif choice == "reject":
            self.agent.reject(pending.id, by="ops")
        else:
            edit = {"amount": 350} if choice == "edit" and pending.arguments else None
            self.agent.approve(pending.id, by="ops", arguments=edit)
            given = pending.arguments | (edit or {})
            self.approved[pending.call] = {
                k: int(v) if k == "amount" else v for k, v in given.items()
            }

    @precondition(lambda self: self.run and self.run.status == "waiting")
    @rule(action=st.sampled_from(["resume", "resume", "resume", "steer", "cancel"]))
    def go_on(self, action):
        if action == "steer":
            self.agent.steer(self.run.id, "hurry")
        elif action == "cancel":
            self.agent.cancel(self.run.id)
        self.run = self.agent.resume_sync(self.run.id)

    @invariant()
    def promises_hold(self):
        assert not self.violations and self.spent <= 1000

    def teardown(self):
        assert not audit.verify(self.agent.store).faults
        for run in self.agent.runs():
            assert self.agent.replay_sync(run.id).divergence is None


TestGate = Gate.TestCase
TestGate.settings = settings(max_examples=80, stateful_step_count=25)


def recorded():
    agent = Bank().agent([call("read_mail"), pay(400)], pay(500, "b"), "ok", journal=":memory:")
    run = agent.run_sync("go", id="r")
    agent.approve(run.pending[0].id, by="ops")
    agent.reject(agent.resume_sync("r").pending[0].id, by="ops")
    return [entry.event for entry in agent.resume_sync("r").events()]


EVENTS = recorded()


@given(st.lists(st.tuples(st.integers(0, len(EVENTS)), st.sampled_from(EVENTS)), max_size=6))
def test_the_fold_refuses_an_illegal_event_whole_and_never_starts_an_unapproved_call(strays):
    events, state, starts = list(EVENTS), State("r"), []
    for place, event in strays:
        events.insert(place, event)
    for event in events:
        before = copy.deepcopy(
            (state.seq, state.status, state.pending, state.calls, state.ledger_changes)
        )
        with contextlib.suppress(IllegalEvent):
            fold.apply(state, event, 0)
            if isinstance(event, e.CallStarted) and not state.history.calls[event.call].is_read:
                assert state.history.calls[event.call].decided.choice == "approve"
                starts.append(event.call)
            continue
        assert before == (state.seq, state.status, state.pending, state.calls, state.ledger_changes)
    assert len(starts) == len(set(starts))
