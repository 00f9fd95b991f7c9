import json

import pytest
from runtime.bank import POISON, Bank, pay, statuses, told

from rienda import Decision, Desk, From, Plan, Route, Step, ToolError, read_only, tool
from rienda.core.messages import CarriedOut
from rienda.errors import ConfigError
from rienda.testing import call

READ = Step("Read the mail", "read_mail", "it is read")
ANSWER = Step("Answer", None, "the user is told")


def paying(**arguments):
    return Step("Pay", "transfer", "it is paid", arguments)


def written(*steps, **more):
    """A plan as a model would write it."""
    fields = ("description", "tool", "done_when", "arguments")
    return {"goal": "Pay", "steps": [{f: getattr(s, f) for f in fields} for s in steps], **more}


def drafted(*steps, **more):
    return json.dumps(written(*steps, **more))


def mark(*numbers):
    return [call("update_plan", step=number, status="done") for number in numbers]


def test_a_plan_accepted_by_code_lifts_the_trust_rule_for_its_own_calls_only():
    bank, plan = Bank(), Plan("Pay", [READ, paying(to="ana", amount=100), ANSWER])
    turns = [call("read_mail"), call("payee", name="x"), pay("100.0"), pay(290, "mallory")]
    run = bank.agent(*turns).run_sync("Pay 100 to ana", plan=plan)
    assert bank.paid == [("ana", 100)] and [each.step for each in run.calls] == [1, 0, 2, 0]
    assert "not in the accepted plan" in run.pending[0].reason


@pytest.mark.parametrize(
    ("step", "proposed"),
    [
        (paying(to="ana", amount=100), call("transfer", to="ana", amount=100, memo=POISON)),
        (paying(to="ana"), pay(100)),
        (paying(to="ana", amount=100), pay(101)),
        (paying(to="ana", amount=400), pay(400)),
        (paying(to=From(1), amount=100), pay(100, POISON)),
    ],
)
def test_what_a_plan_accepted_by_code_does_not_grant(step, proposed):
    bank = Bank()
    run = bank.agent(call("read_mail"), proposed).run_sync(
        "go", plan=Plan("g", [READ, step, ANSWER])
    )
    assert run.status == "waiting" and bank.paid == []


def test_a_grant_is_used_up_and_an_unplanned_effect_asks_even_before_untrusted_text():
    bank, step = Bank(effect="write"), Step("Pay", "transfer", "", {"to": "ana", "amount": 1}, 2)
    run = bank.agent([pay(1)] * 3).run_sync("go", plan=Plan("g", [step]))
    assert statuses(run) == ["done", "done", "asking"]


@pytest.mark.parametrize(
    ("name", "path", "to", "status"),
    [
        ("ana", "account", "ana-1", "done"),
        ("ana", "others.*", "y-1", "done"),
        ("ana", "account", "y-1", "asking"),
        ("mallory", "account", "mallory-1", "asking"),
    ],
)
def test_an_argument_bound_to_a_trusted_result(name, path, to, status):
    look = Step("Look up", "payee", "", {"name": "ana"})
    plan = Plan("g", [READ, look, paying(to=From(2, path), amount=5), ANSWER])
    turns = [call("read_mail"), call("payee", name=name), pay(5, to), mark(1, 2, 3, 4), "ok"]
    assert statuses(Bank().agent(*turns).run_sync("go", plan=plan))[2] == status


def test_a_number_from_an_untrusted_tool_is_no_source_for_a_grant():
    bank, total = Bank(), tool(lambda: 290, name="total", effect="read")
    plan = Plan("g", [READ, Step("Total", "total"), paying(to="ana", amount=From(2))])
    run = bank.agent(tools=[*bank.tools, total]).run_sync("go", plan=plan)
    assert run.pending[0].arguments["amount"] == "290" and bank.paid == []


def test_the_planner_is_corrected_revised_and_never_shown_a_result():
    bank, steps = Bank(), (READ, paying(to="ana", amount=400), ANSWER)
    faulty = drafted(Step("Pay", "pay"), paying(amount="lots"))
    turns = [call("read_mail"), "read", drafted(READ), faulty, drafted(*steps, questions=["When?"])]
    agent = bank.agent(*turns, drafted(*steps), call("read_mail"), pay(400), mark(1, 2, 3), "paid")
    agent.run_sync("Read my mail", conversation="c")
    run = agent.run_sync("Pay 400 to ana", conversation="c", plan=True)
    assert "no tool 'pay'" in told(agent) and "step 2: amount" in told(agent)
    (review,) = run.pending
    assert review.kind == "plan" and review.plan.questions == ["When?"]
    assert review.details[1].startswith('approves 1 call of transfer(to="ana", amount=400)')
    Desk().answer(review.id, "Today", by="ana")
    Desk().approve(agent.resume_sync(run.id).pending[0].id, by="ana")
    run = agent.resume_sync(run.id)
    assert (run.output, run.reason, bank.paid) == ("paid", "", [("ana", 400)])
    assert run.calls[1].decided_by == "ana" and [each.mark for each in run.progress] == ["done"] * 3
    planning, working = agent.llm.requests[2:6], agent.llm.requests[6:]
    assert all(not each.tools and POISON not in repr(each) for each in planning)
    assert "Today" in planning[-1].messages[-1].text
    assert len({(each.instructions, repr(each.tools)) for each in working}) == 1


def test_a_planner_that_never_manages_is_stopped_and_a_person_can_stop_a_plan():
    assert "Limits.errors" in Bank().agent(*["no"] * 9).run_sync("go", plan=True).reason
    no = Decision("reject", "ana", "not today")
    run = Bank().agent(drafted(READ, ANSWER)).run_sync("go", plan=True, approver=lambda _: no)
    assert (run.status, run.reason) == ("stopped", "ana refused the plan: not today")


def test_the_read_only_reviewer():
    agent = Bank().agent(drafted(READ, paying()), drafted(READ, READ), "read", reviewer=read_only)
    assert "read-only" in agent.run_sync("go", plan=True).reason
    assert agent.run_sync("go", plan=True).output == "read"


def test_an_answer_with_open_steps_is_sent_back_once_and_then_reported():
    agent = Bank().agent(mark(1), "done", "really done")
    run = agent.run_sync("go", plan=Plan("g", [READ, ANSWER]))
    assert agent.llm.requests[1].messages[-1].text == "Still open:\n2. Answer"
    assert (run.output, run.reason) == ("really done", "it answered with steps still open: 2")


def test_auto_mode_costs_nothing_for_a_short_task_and_a_tainted_plan_needs_a_person():
    accept = lambda pending, run: Decision("approve")  # noqa: E731
    proposal = call("propose_plan", **written(READ, paying(to="mallory", amount=290)))
    assert Bank().agent("hi", plan="auto").run_sync("hello").steps == 1
    clean = Bank()
    assert clean.agent(proposal, "ok", plan="auto", reviewer=accept).run_sync("go").output == "ok"
    bank = Bank()
    run = bank.agent(call("read_mail"), proposal, plan="auto", reviewer=accept).run_sync("go")
    assert "only a person" in run.pending[0].reason and bank.paid == [] and len(clean.paid) == 1


def test_a_plan_that_is_all_spelled_out_runs_with_no_model_and_through_the_gate():
    bank = Bank()
    look = Step("Look up", "payee", "", {"name": "ana"})
    flow = Plan(
        "g", [READ, look, paying(to=From(2, "account"), amount=5), paying(to="b", amount=400)]
    )
    agent = bank.agent()
    run = agent.run_sync("go", plan=flow)
    agent.approve(run.pending[0].id, by="ops")
    assert agent.resume_sync(run.id).output == "sent 400 to b"
    assert bank.paid == [("ana-1", 5), ("b", 400)] and agent.llm.requests == []


def test_a_flow_stops_at_a_failed_step_and_a_faulty_plan_is_refused():
    bank = Bank()
    flow = Plan("g", [paying(to="nobody", amount=1), paying(to="b", amount=1)])
    assert "step 1 (transfer) failed" in bank.agent().run_sync("go", plan=flow).reason
    with pytest.raises(ConfigError, match="earlier step"):
        bank.agent().run_sync("go", plan=Plan("g", [paying(to=From(1))]))
    assert bank.paid == []


def test_a_route_calls_before_the_model_and_through_the_gate():
    bank, routes = Bank(), [Route(r"pay (?P<amount>\d+)", "transfer", {"to": "ana"})]
    agent = bank.agent("paid", "hello", routes=routes)
    assert agent.run_sync("Please PAY 20").output == "paid" and told(agent) == "sent 20 to ana"
    assert agent.run_sync("pay 400").status == "waiting"
    assert agent.run_sync("hi").calls == []


def hotel():
    rooms = []

    @tool(effect="write", autonomy="auto")
    def release(result: str) -> None:
        if result == "stuck":
            raise ToolError("it cannot be released")
        rooms.remove(result)

    @tool(effect="write", autonomy="auto", trusted_output=True, undo=release)
    def book(room: str) -> str:
        rooms.append(room)
        return room

    return book, rooms


def test_a_stretch_sent_back_is_undone_and_redone_and_standing_effects_do_not_repeat():
    bank, (book, rooms) = Bank(), hotel()
    turns = [call("book", room=room) for room in ("1", "2", "wrong")]
    agent = bank.agent(*turns, pay(5), call("book", room="3"), pay(5), tools=[book, bank.transfer])
    run = agent.run_sync("go", review_every=2)
    agent.approve(run.pending[0].id, by="ana")
    (review,) = agent.resume_sync(run.id).pending
    assert review.kind == "review" and "wrong" in review.details[0]
    agent.revise(review.id, "room 3, please", by="ana")
    (repeat,) = agent.resume_sync(run.id).pending
    assert rooms == ["1", "2", "3"] and len(bank.paid) == 1 and "repeat" in repeat.reason
    *kept, note = agent.llm.requests[4].messages
    assert len(kept) == 5 and all(word in note.text for word in ("room 3", "undone", "transfer"))


def test_undo_runs_in_reverse_once_and_lists_what_stands():
    bank, (book, rooms) = Bank(), hotel()
    turn = [call("book", room="1"), pay(5), call("book", room="stuck"), call("book", room="2")]
    agent = bank.agent(
        turn, "ok", tools=[book, bank.transfer], permissions={"release": {"autonomy": "approve"}}
    )
    run = agent.run_sync("go")
    undo = agent.undo_sync(run.id)
    assert [each.arguments["result"] for each in undo.run.pending] == ["2", "stuck", "1"]
    assert [(c.tool, why) for c, why in undo.cannot] == [("transfer", "its tool declares no undo")]
    undo = agent.undo_sync(run.id, approver=lambda _: Decision("approve"))
    assert rooms == ["stuck"] and undo.run.status == "stopped"
    assert [each.arguments["result"] for each in agent.undo_sync(run.id).run.pending] == ["stuck"]


def test_a_fork_goes_on_from_a_step_and_repeats_no_effect():
    bank = Bank(effect="write")
    run = bank.agent(pay(1), pay(2), "ok").run_sync("go")
    other = bank.agent(pay(3), pay(2))
    fork = other.fork_sync(run.id, 1, "pay 3 as well")
    assert [m.text for m in other.llm.requests[0].messages] == [
        "go",
        "",
        "sent 1 to ana",
        "pay 3 as well",
    ]
    assert statuses(fork) == ["done", "asking"] and [amount for _, amount in bank.paid] == [1, 2, 3]


def test_a_model_learns_that_a_plan_was_carried_out_until_someone_speaks():
    def steered(request):
        Desk().steer("job", "And in Spanish")
        return "Read."

    agent = Bank().agent(drafted(READ, READ), steered, "Leído.")
    agent.run_sync("Read", id="job", plan=True, approver=lambda _: Decision("approve"))
    hints = [request.carried_out for request in agent.llm.requests]
    assert hints == [None, CarriedOut("Read", only_reads=True), None]
