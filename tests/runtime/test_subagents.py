import asyncio
import threading

from runtime.bank import Bank, pay, statuses, told

from rienda import Agent, Cap, Deny, Desk, Limits, Plan, Step, tool
from rienda.core import events as e
from rienda.core.messages import Usage
from rienda.models import ModelError, Reply
from rienda.testing import ScriptedModel, call

HAND_OVER = call("clerk", task="Pay")


def family(bank, parent_turns, child_turns, own=(), **settings):
    clerk = bank.agent(*child_turns, name="clerk")
    return bank.agent(*parent_turns, tools=[clerk, *own], **settings)


def test_an_approval_surfaces_at_the_top_and_survives_a_restart():
    bank = Bank()
    run = family(bank, [HAND_OVER], [pay(5), pay(400)]).run_sync("go")
    (pending,) = run.pending
    assert (run.status, pending.agent, run.steps) == ("waiting", "clerk", 3)
    Desk().approve(pending.id, by="ops")
    restarted = family(bank, ["all paid"], ["paid"])
    assert [info.id for info in restarted.store.due()] == [run.id]
    run = restarted.resume_sync(pending.run)
    assert (run.output, told(restarted), run.steps) == ("all paid", "paid", 5)
    assert bank.paid == [("ana", 5), ("ana", 400)] and len(restarted.runs()) == 1
    assert restarted.replay_sync(run.id).calls == 3


def test_sub_agents_work_in_parallel_with_live_events():
    meeting, seen = threading.Barrier(2, timeout=10), []
    meet = tool(lambda: meeting.wait(), name="meet", effect="read")
    one, two = (
        Agent(ScriptedModel(call("meet"), Reply(name, usage=Usage(10))), name=name, tools=[meet])
        for name in ("one", "two")
    )
    model = ScriptedModel([call("one", task="go"), call("two", task="go")], "met")
    run = Agent(model, tools=[one, two]).run_sync("go", on_event=seen.append)
    assert [each.result for each in run.calls] == ["one", "two"] and run.usage.input_tokens == 20
    assert {x.run for x in seen if isinstance(x.event, e.CallStarted)} == {
        run.id,
        *(c.id for c in run.children),
    }


def test_trust_flows_down_and_up():
    bank = Bank()
    down = family(bank, [call("read_mail"), HAND_OVER], [pay(5)], own=[bank.read_mail])
    up = family(bank, [HAND_OVER, pay(5)], [call("read_mail"), "pay 5"], own=[bank.transfer])
    for agent in (down, up):
        assert "untrusted" in agent.run_sync("go").pending[0].reason
    assert bank.paid == []


def test_caps_and_repeats_are_shared():
    bank = Bank(cap=Cap("amount", per_run=100), autonomy="auto")
    run = family(bank, [pay(40), HAND_OVER], [pay(70), pay(40)], own=[bank.transfer]).run_sync("go")
    assert statuses(run.children[0]) == ["denied", "asking"] and "repeat" in run.pending[0].reason


def test_a_child_has_no_more_authority_than_its_parent():
    bank, turns = Bank(), ([HAND_OVER, "ok"], [pay(5), "ok"])
    strict = bank.transfer.declare(autonomy="approve")
    no_payments = [lambda call, run: Deny("no") if call.tool == "transfer" else None]
    assert family(bank, *turns, own=[strict]).run_sync("go").status == "waiting"
    assert statuses(family(bank, *turns, rules=no_payments).run_sync("go").children[0]) == [
        "denied"
    ]
    plan = Plan("g", [Step("Hand over", "clerk", "", {"task": "Pay"})])
    assert (
        "not in the accepted plan"
        in family(bank, *turns).run_sync("go", plan=plan).pending[0].reason
    )
    assert bank.paid == []


def test_a_child_spends_its_parents_steps():
    looks = [call("payee", name=str(n)) for n in range(40)]
    run = family(Bank(), [HAND_OVER], looks, limits=Limits(steps=5)).run_sync("go")
    assert (run.status, run.steps) == ("stopped", 5)


async def test_cancelling_ends_the_children_and_their_effects_do_not_repeat_in_the_next_run():
    bank = Bank()
    agent = family(bank, [HAND_OVER, HAND_OVER], [pay(5), pay(400), pay(5)])
    run = await agent.run("go", conversation="c")
    await asyncio.to_thread(agent.cancel, run.id)
    assert agent.pending() == [] and agent.get(run.id).children[0].status == "stopped"
    assert "repeat" in (await agent.run("again", conversation="c")).pending[0].reason
    assert len(bank.paid) == 1


def test_a_run_with_a_similar_id_is_not_taken_for_a_child():
    bank = Bank()
    bank.agent("unrelated").run_sync("go", id="order-1")
    agent = family(bank, [HAND_OVER, "ok"], ["from the clerk"])
    assert agent.run_sync("go", id="order").calls[0].result == "from the clerk"


def test_a_secret_that_a_child_names_is_masked_in_its_parent():
    for autonomy in ("auto", "approve"):
        bank = Bank(secret=["memo"], autonomy=autonomy, cap=None)
        paying = call("transfer", to="ana", amount=5, memo="hunter2")
        clerk = bank.agent(paying, "Paid.", name="clerk")
        boss = Agent(ScriptedModel(call("clerk", task="Use hunter2"), "Done."), tools=[clerk])
        run = boss.run_sync("Pay Ana with the code hunter2")
        assert run.task == "Pay Ana with the code [secret]"
        assert "hunter2" not in repr((run.calls, run.events(), boss.store.runs()))


def test_the_effects_of_a_child_that_failed_are_told_and_do_not_repeat_unasked():
    bank = Bank(effect="write")
    down = ModelError("unavailable", "the provider is down")
    boss = family(bank, [HAND_OVER, HAND_OVER, "Done."], [pay(5), down, pay(5), "Paid."])
    run = boss.run_sync("Pay")
    assert len(bank.paid) == 1 and "repeat" in run.pending[0].reason
    assert 'transfer{"to":"ana"' in told(boss)
