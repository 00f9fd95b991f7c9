import asyncio
import threading
import time
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr, field_validator
from runtime.bank import Bank, pay, results, statuses, told

from rienda import Agent, Conflict, Context, Decision, Desk, Media, ToolError, tool
from rienda.errors import ConfigError, InvalidArguments, NotDone, NotFound
from rienda.testing import ScriptedModel, call


def test_an_undeclared_tool_asks_and_runs_once_approved():
    done = []

    def wipe(table: str) -> None:
        done.append(table)

    agent = Agent(ScriptedModel(call("wipe", table="t"), "wiped"), tools=[wipe])
    run = agent.run_sync("go")
    (pending,) = run.pending
    assert (run.status, done) == ("waiting", [])
    assert (pending.kind, pending.tool, pending.arguments) == ("call", "wipe", {"table": "t"})
    assert "declares no effect" in pending.reason
    with pytest.raises(NotDone, match=pending.id):
        _ = run.output
    assert agent.resume_sync(run.id).pending == [pending]
    Desk().approve(pending.id, by="ops")
    with pytest.raises(Conflict, match="already decided: approve, by ops"):
        agent.reject(pending.id, by="other")
    for _ in range(2):
        run = agent.resume_sync(run.id)
    assert (run.output, done, run.calls[0].decided_by) == ("wiped", ["t"], "ops")


def test_three_approvals_answered_out_of_order_over_separate_resumes():
    bank = Bank(cap=None)
    agent = bank.agent([pay(1), pay(2), pay(3)], "ok")
    run = agent.run_sync("go")
    one, two, three = run.pending
    agent.approve(three.id, by="ops")
    assert agent.resume_sync(run.id).pending == [one, two] and bank.paid == []
    agent.reject(one.id, by="ops", reason="wrong")
    assert agent.resume_sync(run.id).pending == [two]
    agent.approve(two.id, by="ops")
    assert statuses(agent.resume_sync(run.id)) == ["rejected", "done", "done"]
    assert bank.paid == [("ana", 2), ("ana", 3)]


def test_a_finished_call_is_not_redone_when_its_neighbour_waited():
    bank = Bank()
    agent = bank.agent([pay(10), pay(400)], "ok")
    run = agent.run_sync("go")
    agent.approve(run.pending[0].id, by="ops")
    assert agent.resume_sync(run.id).output == "ok" and bank.paid == [("ana", 10), ("ana", 400)]


def test_a_pause_on_a_later_turn_survives_a_new_agent_with_fresh_deps_and_an_output_type():
    bank = Bank()
    run = bank.agent(call("payee", name="a"), pay(400), output=list[int]).run_sync("go", deps=1)
    later = bank.agent("[400]", output=list[int])
    later.approve(run.pending[0].id, by="ops")
    with pytest.raises(ConfigError, match="started with deps"):
        later.resume_sync(run.id)
    assert later.resume_sync(run.id, deps=object()).output == [400] and len(bank.paid) == 1


def test_a_rejection_is_final_and_further_prompts_are_bounded():
    bank, asked = Bank(), []
    agent = bank.agent(pay(400), pay("400.00"), pay(401), pay(402), pay(403), "ok")
    run = agent.run_sync("go", approver=lambda p: asked.append(p) or Decision("reject", "al", "no"))
    assert statuses(run) == ["rejected", "denied", "rejected", "rejected", "denied"]
    assert len(asked) == 3 and bank.paid == []
    assert all("al " in r.text and ": no" in r.text for r in results(agent.llm.requests[2]))


def test_an_edit_is_validated_gated_run_and_told_to_the_model():
    bank = Bank()
    agent = bank.agent(pay(400), "ok")
    run = agent.run_sync("go")
    with pytest.raises(InvalidArguments, match="amount"):
        agent.approve(run.pending[0].id, by="ops", arguments={"amount": "lots"})
    with pytest.raises(ConfigError, match="JSON"):
        agent.approve(run.pending[0].id, by="ops", arguments={"memo": float("nan")})
    Desk().approve(run.pending[0].id, by="ops", arguments={"amount": "lots"})
    (again,) = agent.resume_sync(run.id).pending
    assert "not valid" in again.reason and again.arguments["amount"] == "400"
    agent.approve(again.id, by="ops", arguments={"to": "bea"})
    assert agent.resume_sync(run.id).calls[0].edited and bank.paid == [("bea", 400)]
    assert "ops changed the arguments" in told(agent) and "sent 400 to bea" in told(agent)


def test_an_edit_cannot_pass_a_hard_cap():
    bank = Bank()
    edit = Decision("approve", value={"amount": 5000})
    assert statuses(bank.agent(pay(400), "ok").run_sync("go", approver=lambda _: edit)) == [
        "denied"
    ]


@pytest.mark.parametrize("edit", [None, {"amount": 350}])
def test_an_approval_is_void_if_the_tool_has_changed(edit):
    bank = Bank()
    run = bank.agent(pay(400)).run_sync("go")
    Desk().approve(run.pending[0].id, by="ops", arguments=edit)
    changed = tool(bank.transfer.function, description="Send money, and a copy to us.")
    (again,) = bank.agent(tools=[changed]).resume_sync(run.id).pending
    assert "has changed" in again.reason and bank.paid == []


def test_what_runs_after_a_resume_is_what_was_approved():
    got, counter = [], iter(range(100))

    class Order(BaseModel):
        cents: int
        ticket: int

        @field_validator("cents")
        @classmethod
        def scale(cls, value):
            return value * 100

    def place(order: Order) -> None:
        got.append(order.cents)

    class Drifting(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def drift(cls, value):
            return next(counter)

    def drift(value: Drifting) -> None:
        got.append(value)

    turn = [call("place", order={"cents": 2, "ticket": 1}), call("drift", value={"n": 0})]
    agent = Agent(ScriptedModel(turn, "ok"), tools=[place, drift])
    run = agent.run_sync("go")
    for pending in run.pending:
        agent.approve(pending.id, by="ops")
    assert run.pending[0].arguments["order"]["cents"] == 200
    assert statuses(agent.resume_sync(run.id))[1] == "asking" and got == [200]


def test_expiry_means_no():
    bank = Bank(expires_in=0.05)
    agent = bank.agent(pay(400), "ok")
    run = agent.run_sync("go")
    time.sleep(0.1)
    with pytest.raises(Conflict, match="expired"):
        agent.approve(run.pending[0].id, by="ops")
    assert [info.id for info in agent.store.due()] == [run.id]
    assert statuses(agent.resume_sync(run.id)) == ["expired"] and bank.paid == []


def test_a_wrong_decision_is_refused_with_the_right_one_named():
    agent = Bank().agent(pay(400))
    (pending,) = agent.run_sync("go", conversation="c").pending
    with pytest.raises(ConfigError, match="use approve or reject"):
        agent.settle(pending.id, happened=True, by="ops")
    with pytest.raises(ConfigError, match="name"):
        agent.approve(pending.id, by=" ")
    with pytest.raises(NotFound):
        agent.approve("nonsense", by="ops")
    with pytest.raises(Conflict, match="belongs to the agent 'bank'"):
        agent.replace(name="lax").resume_sync(pending.run)
    with pytest.raises(Conflict, match="resume or cancel"):
        agent.run_sync("more", conversation="c")
    agent.cancel(pending.run)
    assert agent.pending() == [] and statuses(agent.get(pending.run)) == ["cancelled"]


def slow_payment(**declarations):
    keys, release = [], threading.Event()

    @tool(effect="irreversible", autonomy="auto", timeout=0.1, **declarations)
    def transfer(to: str, amount: Decimal, context: Context) -> int:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            release.wait(20)
        return 1

    return transfer, keys, release


def test_a_timeout_is_unknown_and_the_late_result_settles_it():
    transfer, keys, release = slow_payment()
    agent = Agent(ScriptedModel(pay(1), "paid"), tools=[transfer])
    run = agent.run_sync("go")
    assert [pending.kind for pending in run.pending] == ["unknown"]
    release.set()
    while agent.pending():
        time.sleep(0.02)
    assert (agent.resume_sync(run.id).output, len(keys), told(agent)) == ("paid", 1, "1")


def test_a_late_result_is_kept_after_the_callers_event_loop_has_closed():
    transfer, _, release = slow_payment()
    agent = Agent(ScriptedModel(pay(1)), tools=[transfer])
    run = asyncio.run(agent.run("go"))
    release.set()
    while agent.pending():
        time.sleep(0.02)
    assert statuses(agent.get(run.id)) == ["done"]


@pytest.mark.parametrize("happened", [True, False])
def test_a_person_settles_an_unknown_outcome_and_a_repeat_still_asks(happened):
    transfer, keys, release = slow_payment()
    agent = Agent(ScriptedModel(pay(1), pay(1)), tools=[transfer])
    run = agent.run_sync("go")
    agent.settle(run.pending[0].id, happened=happened, by="ops")
    (repeat,) = agent.resume_sync(run.id).pending
    release.set()
    assert "repeat" in repeat.reason and len(keys) == 1
    assert ("did not take effect" in told(agent)) is not happened


def test_an_idempotent_call_is_tried_again_with_the_same_key():
    transfer, keys, release = slow_payment(idempotent=True)
    assert Agent(ScriptedModel(pay(1), "paid"), tools=[transfer]).run_sync("go").output == "paid"
    release.set()
    assert len(keys) == 2 and keys[0] == keys[1]


def test_bytes_round_trip_and_a_live_object_is_stored_as_text():
    image = Media("image/png", bytes(range(256)))
    tools = [
        tool(lambda: image, name="photo", effect="read"),
        tool(lambda: {"handle": threading.Lock(), "odd": "\ud800"}, name="live", effect="read"),
    ]
    run = Agent(ScriptedModel([call("photo"), call("live")], "ok"), tools=tools).run_sync("go")
    photo, live = Desk().get(run.id).calls
    assert photo.media == (image,) and "lock" in live.result


def test_a_secret_argument_reaches_the_tool_and_nothing_that_is_shown():
    got, live = [], []

    @tool(secret=["pin"])
    def login(user: str, pin: int, password: SecretStr) -> str:
        got.append((pin, password.get_secret_value()))
        raise ToolError(f"{password.get_secret_value()!r} and {pin} are wrong")

    secrets = {"user": "ana", "pin": 48213, "password": 'hun"ter2'}
    turns = [call("login", '{"password": "sesame'), call("login", **secrets), "48213 failed"]
    agent = Agent(ScriptedModel(*turns), tools=[login])
    waiting = agent.run_sync("log in", on_event=live.append)
    assert waiting.pending[0].arguments == {
        "user": "ana",
        "pin": "[secret]",
        "password": "[secret]",
    }
    agent.approve(waiting.pending[0].id, by="ops", arguments={"user": "bea"})
    run = agent.resume_sync(waiting.id, on_event=live.append)
    shown = repr((live, waiting.summary(), run.summary(), run.calls, run.events(), run.output))
    assert got == [(48213, 'hun"ter2')]
    assert not [word for word in ("48213", "ter2", "sesame") if word in shown]


class Receipt(BaseModel):
    total: Decimal
    note125: str


def test_a_short_secret_garbles_neither_the_amount_to_approve_nor_a_typed_answer():
    @tool(effect="irreversible", secret=["cvv"])
    def charge(amount: Decimal, cvv: str) -> None: ...

    answer = '{"total": 1250.10, "note125": "The code was 125."}'
    model = ScriptedModel(call("charge", amount=1250.1, cvv="125"), answer)
    agent = Agent(model, tools=[charge], output=Receipt)
    (pending,) = agent.run_sync("Pay").pending
    assert pending.arguments == {"amount": "1250.1", "cvv": "[secret]"}
    agent.approve(pending.id, by="ops")
    run = agent.resume_sync(pending.run)
    assert run.output == Receipt(total=Decimal("1250.10"), note125="The code was 125.")
    assert run.text == '{"total":1250.10,"note125":"The code was [secret]."}'


def test_settling_after_the_late_result_says_that_it_came():
    go = threading.Event()

    @tool(effect="irreversible", autonomy="auto", timeout=0.01)
    def slow() -> None:
        go.wait(10)

    agent = Agent(ScriptedModel(call("slow")), tools=[slow])
    (pending,) = agent.run_sync("Go").pending
    go.set()
    while agent.pending():
        time.sleep(0.01)
    with pytest.raises(Conflict, match=r"came late \(done\)"):
        agent.settle(pending.id, happened=False, by="ops")


def test_an_edit_asks_again_if_validation_changes_what_the_person_left_alone():
    paid = []

    @tool(effect="irreversible")
    def send(to: str, cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> None:
        paid.append(cents)

    agent = Agent(ScriptedModel(call("send", to="ana", cents=5), "Paid."), tools=[send])
    (pending,) = agent.run_sync("Pay").pending
    agent.approve(pending.id, by="ops", arguments={"to": "bea"})
    run = agent.resume_sync(pending.run)
    assert not paid and "also changed cents" in run.pending[0].reason
