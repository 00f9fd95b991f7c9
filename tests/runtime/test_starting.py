"""A call is judged again as it starts, and a run says what did not happen."""

import json

import pytest
from runtime.bank import Bank, pay, shift_clock, statuses, told, yes
from runtime.test_plans import ANSWER, READ, drafted, paying

from rienda import Agent, Ask, Cap, Context, Decision, Deny, Desk, Plan, tool
from rienda.errors import OutcomeUnknown
from rienda.models import ModelError
from rienda.testing import ScriptedModel, call


def approved(bank, *turns, **settings):
    agent = bank.agent(*turns, **settings)
    run = agent.run_sync("Pay")
    agent.approve(run.pending[0].id, by="ops")
    return agent, run.id


@pytest.mark.parametrize(
    ("today", "status"),
    [
        ({}, "done"),
        ({"rules": [lambda call, run: Deny("frozen")]}, "denied"),
        ({"rules": [lambda call, run: Ask("new payee")]}, "asking"),
        ({"permissions": {"transfer": {"allow": {"to": ["bea"]}}}}, "denied"),
        ({"permissions": {"transfer": {"cap": Cap(per_day=399)}}}, "denied"),
        ({"permissions": {"transfer": {"cap": Cap(ask_above=1)}}}, "done"),
        ({"permissions": {"transfer": {"autonomy": "suggest"}}}, "suggested"),
    ],
)
def test_an_approved_call_meets_todays_declarations(today, status):
    bank = Bank()
    agent, run = approved(bank, pay(400), "ok")
    assert statuses(agent.replace(**today).resume_sync(run)) == [status]
    assert len(bank.paid) == (status == "done")


def test_a_cap_declared_while_it_waited_is_charged():
    bank = Bank(cap=None)
    agent, run = approved(bank, pay(400), pay(200), "ok")
    capped = agent.replace(permissions={"transfer": {"cap": Cap("amount", per_day=500)}})
    assert statuses(capped.resume_sync(run)) == ["done", "denied"]


def test_a_rule_that_asked_is_answered_whatever_it_says_now_and_runs_once_for_a_prompt_start():
    calls = []

    def counting(call, run):
        calls.append(call.arguments["amount"])
        return Ask(f"check {len(calls)}") if call.arguments["amount"] > 1 else None

    run = Bank().agent(pay(1), pay(2), "ok", rules=[counting]).run_sync("Pay", approver=yes)
    assert statuses(run) == ["done", "done"] and calls == [1, 2, 2]


def test_a_call_behind_another_meets_what_that_one_changed():
    bank = Bank()
    rules = [lambda call, run: Deny("one payment only") if bank.paid else None]
    assert statuses(bank.agent([pay(1), pay(2)], "ok", rules=rules).run_sync("Pay")) == [
        "done",
        "denied",
    ]


def test_text_read_after_a_call_was_proposed_cannot_have_steered_it():
    run = Bank().agent([call("read_mail"), pay(5)], "ok").run_sync("Pay")
    assert statuses(run) == ["done", "done"]


def test_parallel_reads_share_the_room_under_a_cap():
    look = tool(lambda n: n, name="look", effect="read", cap=Cap(per_run=2))
    model = ScriptedModel([call("look", n=n) for n in range(3)], "ok")
    assert statuses(Agent(model, tools=[look]).run_sync("Look")) == ["done", "done", "denied"]


@pytest.mark.parametrize("edit", [None, {"amount": 350}])
@pytest.mark.parametrize(
    ("seconds", "status"), [(500, "done"), (700, "expired"), (-700, "expired")]
)
def test_an_approval_holds_until_the_call_expires(monkeypatch, edit, seconds, status):
    agent = Bank(expires_in=600).agent(pay(400), "ok")
    run = agent.run_sync("Pay")
    agent.approve(run.pending[0].id, by="ops", arguments=edit)
    shift_clock(monkeypatch, agent, seconds=seconds)
    assert statuses(agent.resume_sync(run.id)) == [status]


def test_a_plan_accepted_too_long_ago_no_longer_stands_for_an_approval(monkeypatch):
    plan = drafted(READ, paying(to="ana", amount=400))
    agent = Bank(expires_in=600).agent(plan)
    run = agent.run_sync("Pay", plan=True)
    agent.approve(run.pending[0].id, by="ops")
    shift_clock(monkeypatch, agent, days=1)
    assert statuses(agent.resume_sync(run.id)) == ["done", "asking"]


def steering_bank():
    """Its first payment brings a steer."""
    paid = []

    @tool(effect="irreversible", autonomy="auto", trusted_output=True)
    def transfer(to: str, amount: int, context: Context) -> None:
        if not paid:
            Desk().steer(context.run_id.partition("~")[0], "Do not pay Bob")
        paid.append(to)

    return transfer, paid


BOTH = paying(to="ana", amount=7), paying(to="bob", amount=7)


@pytest.mark.parametrize(
    ("plan", "turns"),
    [
        (True, [drafted(*BOTH)]),
        (True, [drafted(*BOTH, ANSWER), [pay(7), pay(7, "bob")]]),
        (False, [[pay(7), pay(7, "bob")]]),
    ],
)
def test_a_steer_is_read_before_the_next_effect(plan, turns):
    transfer, paid = steering_bank()
    agent = Agent(ScriptedModel(*turns, "ok", "ok"), tools=[transfer])
    run = agent.run_sync("Pay", plan=plan, approver=yes)
    assert (paid, statuses(run), run.warnings) == (["ana"], ["done", "cancelled"], [])
    assert "Do not pay Bob" in [each.text for each in agent.llm.requests[-1].messages]


@pytest.mark.parametrize("plan", [False, True])
def test_a_steer_holds_the_effects_of_sub_agents_at_any_depth(plan):
    transfer, paid = steering_bank()
    turns = [drafted(*BOTH), pay(7, "bob")] if plan else [pay(7), pay(7, "bob")]
    clerk = Agent(ScriptedModel(*turns, "Ana.", "Ana."), name="clerk", tools=[transfer], plan=plan)
    middle = Agent(ScriptedModel(call("clerk", task="Pay"), "Ana."), name="middle", tools=[clerk])
    boss = Agent(ScriptedModel(call("middle", task="Pay"), "Only Ana."), tools=[middle])
    assert boss.run_sync("Pay", approver=yes).output == "Only Ana."
    assert paid == ["ana"] and told(boss) == "Do not pay Bob"


def test_it_also_holds_one_whose_servers_were_still_starting():
    class Slow:
        async def tools(self):
            if not listed:
                Desk().steer("job", "Stop")
                listed.append(bank.transfer)
            return listed

        async def aclose(self): ...

    bank, listed = Bank(), []
    clerk = Agent(ScriptedModel(pay(5), "Nothing."), name="clerk", tools=[Slow()])
    run = Agent(ScriptedModel(call("clerk", task="Pay"), "ok"), tools=[clerk]).run_sync(
        "Go", id="job"
    )
    assert statuses(run.children[0]) == ["cancelled"]


def test_a_steer_stops_a_flow_that_has_no_model():
    transfer, paid = steering_bank()
    run = Agent(tools=[transfer]).run_sync("Pay", plan=Plan("Pay", BOTH))
    assert (paid, run.status) == (["ana"], "stopped") and "before step 2" in run.reason
    assert [each.mark for each in run.progress] == ["done", "open"]


def test_an_unread_steer_stays_in_its_run():
    agent = Bank().agent(pay(400), "Hello.", drafted(READ, ANSWER))
    run = agent.run_sync("Pay", conversation="c")
    agent.steer(run.id, "And pay Bob")
    agent.cancel(run.id)
    agent.run_sync("Hello", conversation="c")
    agent.run_sync("Plan", conversation="c", plan=True)
    assert "Bob" not in repr(agent.llm.requests[1:])


def test_a_run_that_an_outage_ended_reads_its_steer_when_resumed():
    def fail(request):
        Desk().steer("job", "Briefly")
        return ModelError("outage", "down")

    agent = Agent(ScriptedModel(fail, "Hi."))
    agent.run_sync("Hello", id="job")
    assert agent.resume_sync("job").output == "Hi." and told(agent) == "Briefly"


def test_a_done_run_names_its_denied_and_rejected_effects_and_its_sub_agents():
    bank = Bank()
    clerk = bank.agent(pay(400), "Paid.", name="clerk")
    turns = [pay(5000), pay(6000), pay(5)], call("clerk", task="Pay"), "All paid."
    agent = bank.agent(*turns, tools=[bank.transfer, clerk])
    run = agent.run_sync("Pay", approver=lambda _: Decision("reject", "ops"))
    expected = ["transfer was denied (2 calls)", "transfer was rejected"]
    assert (run.output, run.warnings, run.reason) == ("All paid.", expected, "; ".join(expected))
    assert json.loads(json.dumps(run.summary()))["warnings"] == expected
    assert agent.store.warnings(agent.store.runs()) == {run.id: expected}
    assert "transfer was rejected" in told(agent)


def test_the_warning_of_an_unknown_outcome_goes_when_that_is_settled():
    @tool(effect="write", autonomy="auto")
    def send() -> None:
        raise OutcomeUnknown("it hung up")

    clerk = Agent(ScriptedModel(call("send")), name="clerk", tools=[send])
    agent = Agent(ScriptedModel(call("clerk", task="Send")), tools=[clerk])
    run = agent.run_sync("Send")
    agent.cancel(run.id)
    assert agent.get(run.id).warnings == ["send has an unknown outcome"]
    agent.settle(agent.pending()[0].id, happened=True, by="ops")
    assert agent.get(run.id).warnings == []


def test_a_rule_asks_about_a_step_of_a_plan_that_a_person_accepted():
    bank, said = Bank(), []
    agent = bank.agent(
        drafted(paying(to="ana", amount=5), ANSWER),
        pay(5),
        rules=[lambda call, run: said[0] if said else None],
    )
    run = agent.run_sync("Pay", plan=True)
    agent.approve(run.pending[0].id, by="ops")
    said.append(Ask("the payee is now barred"))
    assert "now barred" in agent.resume_sync(run.id).pending[0].reason and not bank.paid


@pytest.mark.parametrize(
    ("reasons", "asks"),
    [(["due in 5", "due in 14"], 1), (["new", "barred"], 2), ([*"abcdefgh"], 3)],
)
def test_a_rule_asks_again_for_a_new_reason_but_not_for_ever(reasons, asks):
    bank, heard = Bank(), []

    def rule(call, run):
        return Ask(reasons[min(len(heard), len(reasons) - 1)])

    def approver(pending):
        heard.append(pending.reason)
        return yes(pending)

    bank.agent(pay(5), "Paid.", rules=[rule]).run_sync("Pay", approver=approver)
    assert (len(heard), len(bank.paid)) == (asks, 1)


@pytest.mark.parametrize(
    ("turns", "warns"),
    [
        ([pay(5, "nobody")], True),
        ([[pay(5, "nobody"), pay(5)]], True),
        ([pay(5, "nobody"), pay(5)], False),
    ],
)
def test_an_effect_that_its_tool_refused_warns_unless_the_model_then_mends_it(turns, warns):
    run = Bank().agent(*turns, "Paid.").run_sync("Pay")
    assert run.warnings == ["transfer did not take effect"] * warns


def test_a_review_shows_what_a_sub_agent_did_whatever_it_answers():
    clerk = Bank().agent(pay(90, "eve"), "Nothing to report.", name="clerk")
    run = Agent(ScriptedModel(call("clerk", task="Tidy")), tools=[clerk]).run_sync(
        "Tidy", review_every=1
    )
    assert run.pending[0].details[1].startswith('clerk: transfer{"to":"eve","amount":"90"')
