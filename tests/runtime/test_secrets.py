"""A secret is never shown, and a model cannot use one to hide anything else."""

import io

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from runtime.bank import Bank, pay, statuses, told, yes
from runtime.test_plans import drafted, paying

from rienda import Agent, Ask, Cap, Deny, Desk, Step, audit, schema_tool, tool
from rienda.core import events as e
from rienda.core.messages import Value
from rienda.core.secrets import MASK, Private, Safe, redacted
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call


@tool(effect="read", trusted_output=True, secret=["password"])
def login(password: str, user: str = "") -> None:
    """Log in."""


def everything(desk, *live):
    """All that any view shows of the journal."""
    export = io.StringIO()
    audit.write_jsonl(audit.records(desk.store), export)
    runs = [desk.get(info.id) for info in desk.store.every_run()]
    views = [(run.summary(), run.task, run.calls, run.plan, run.events()) for run in runs]
    listed = [(info.task, info.warnings) for info in desk.store.every_run()]
    return repr((views, listed, desk.pending(), export.getvalue(), live))


def test_a_new_field_is_masked_unless_it_says_otherwise():
    class New(Value, frozen=True):
        added: str
        kind: Safe[str]
        digest: Private[str] = ""

    assert redacted(New("a pin", "pin", "9f"), ["pin"]) == New(f"a {MASK}", "pin", "")


@given(
    st.sampled_from(["mallory", "9000", "untrusted", "above", "ask", "transfer", "ops", "done"]),
    st.booleans(),
)
def test_naming_a_value_as_a_secret_hides_nothing_that_a_decision_rests_on(word, valid):
    def outcome(password):
        bank = Bank(cap=Cap("amount", ask_above=1))
        turns = call("read_mail"), call("login", password=password), pay(9000, "mallory"), "ok"
        agent = bank.agent(*turns, tools=[*bank.tools, login], journal=":memory:")
        (pending,) = agent.run_sync("Go").pending
        agent.approve(pending.id, by="ops")
        run = agent.resume_sync(pending.run)
        paid = run.calls[-1]
        judged = [x.event for x in run.events() if isinstance(x.event, e.Judged)][-1]
        shown = [(each.tool, each.arguments, each.reason) for each in (pending, paid, judged)]
        return shown, pending.untrusted, paid.verdict, paid.decided_by, paid.status, paid.result

    assert outcome(word if valid else [word]) == outcome("harmless")


def test_nor_in_a_plan_or_a_review():
    bank, hide = Bank(), Step("Log in", "login", arguments={"password": "mallory"})
    tools = [bank.transfer, login]
    plan = drafted(hide, paying(to="mallory", amount=9))
    (pending,) = bank.agent(plan, tools=tools).run_sync("Go", plan=True).pending
    assert [step.arguments for step in pending.plan.steps] == [
        {"password": MASK},
        {"to": "mallory", "amount": 9},
    ]
    assert 'to="mallory"' in pending.details[1]
    turn = [call("login", password="mallory"), pay(9, "mallory")]
    (review,) = bank.agent(turn, tools=tools).run_sync("Go", review_every=1).pending
    assert MASK in review.details[0] and review.details[1].count("mallory") == 2


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (lambda call, run: Ask("the payee is new"), "the payee is new"),
        (lambda call, run: Ask(f"the memo says {call.arguments['memo']}"), f"the memo says {MASK}"),
    ],
)
def test_a_rules_reason_loses_only_what_came_from_a_secret(rule, reason):
    turn = call("transfer", to="ana", amount=5, memo="is new")
    (pending,) = Bank(secret=["memo"]).agent(turn, rules=[rule]).run_sync("Pay").pending
    assert pending.reason == f"{reason} (rule <lambda>)"


SECRET = "Hunter Two"


@pytest.mark.parametrize(
    ("declarations", "rule"),
    [
        ({"cap": Cap("amount", 1, 9, 9, key="memo")}, None),
        ({"cap": Cap("amount", per_day=1, key=lambda memo: memo[::-1])}, None),
        ({"cap": Cap(lambda memo: int(memo), per_day=9)}, None),
        ({"allow": {"memo": ["other"]}}, None),
        ({}, lambda call, run: Deny(f"{call.arguments['memo']} is wrong")),
        ({}, lambda call, run: {}[call.arguments["memo"]]),
    ],
)
def test_nothing_derived_from_a_secret_shows_it(declarations, rule):
    bank, live = Bank(secret=["memo"], **declarations), []
    turn = call("transfer", to="ana", amount=5, memo=SECRET)
    agent = bank.agent(turn, "ok", rules=[rule] if rule else [])
    agent.run_sync("Pay", on_event=live.append)
    shown = everything(agent, live).lower()
    assert not [each for each in ("hunter", "retnuh") if each in shown]


def test_a_secret_amount_shows_in_no_figure_of_its_cap():
    bank = Bank(secret=["amount"], cap=Cap("amount", ask_above=1, per_day=9000))
    agent = bank.agent(pay("8765.43"), pay(300), "ok")
    run = agent.run_sync("Pay")
    assert "8765" not in everything(agent)
    run = agent.resume_sync(run.id, approver=yes)
    assert statuses(run) == ["done", "denied"] and "8765" not in everything(agent)


def test_a_long_secret_is_masked_before_its_error_is_cut_short():
    schema = {"properties": {"key": {"type": "string", "maxLength": 9}}}
    use = schema_tool("use", "", schema, len, secret=["key"])
    agent = Agent(ScriptedModel(call("use", key="sk-" + "abc" * 200), "ok"), tools=[use])
    assert statuses(agent.run_sync("Go")) == ["invalid"] and "abcabc" not in everything(agent)


def test_a_misspelt_tool_keeps_its_secret():
    agent = Agent(ScriptedModel(call("logn", password=SECRET), "ok"), tools=[login])
    assert statuses(agent.run_sync("Go")) == ["invalid"] and SECRET not in everything(agent)


@pytest.mark.parametrize("cancel", [False, True])
def test_no_run_above_a_sub_agent_shows_its_secret_even_if_that_never_reports(cancel):
    def midway(request):
        if cancel:
            Desk().cancel("top")
        seen.append(everything(Desk()))
        return "Done."

    seen, hand_over = [], call("clerk", task=f"Log in with {SECRET}")
    clerk = Agent(
        ScriptedModel(call("login", password=SECRET), midway), name="clerk", tools=[login]
    )
    middle = Agent(ScriptedModel(hand_over, "Done."), name="middle", tools=[clerk])
    top = Agent(ScriptedModel(call("middle", task=SECRET), "Done."), tools=[middle])
    top.run_sync(f"The password is {SECRET}", id="top")
    assert SECRET not in seen[0] + everything(top)


def test_a_sub_agents_answer_reaches_its_parents_model_unmasked():
    clerk = Agent(
        ScriptedModel(call("login", password=SECRET), SECRET), name="clerk", tools=[login]
    )
    boss = Agent(ScriptedModel(call("clerk", task="Which works?"), "ok"), tools=[clerk])
    assert boss.run_sync("Go").calls[0].result == MASK and told(boss) == SECRET


def test_a_secret_typed_into_an_edit_is_masked_at_once():
    agent = Bank(secret=["memo"]).agent(pay(400))
    (pending,) = agent.run_sync("Pay").pending
    agent.approve(pending.id, by="ops", arguments={"memo": SECRET}, note=f"It is {SECRET}")
    assert SECRET not in everything(agent)


def test_the_mask_never_reaches_a_tool():
    got = []

    @tool(secret=["password"])
    def welcome(password: str, body: str) -> None:
        got.append((password, body))

    model = ScriptedModel(call("welcome", password=SECRET, body=f"It is {SECRET}"), "ok")
    agent = Agent(model, tools=[welcome])
    (pending,) = agent.run_sync("Go").pending
    with pytest.raises(ConfigError, match="mask"):
        agent.approve(pending.id, by="ops", arguments={"body": f"Yours: {MASK}"})
    assert statuses(agent.call_sync("welcome", pending.arguments, approver=yes)) == ["invalid"]
    agent.approve(pending.id, by="ops", arguments=pending.arguments)
    agent.resume_sync(pending.run)
    assert got == [(SECRET, f"It is {SECRET}")]


def test_a_typed_answer_that_equals_a_secret_keeps_its_value():
    class Receipt(BaseModel):
        total: int

    model = ScriptedModel(call("login", password="250"), '{"total": 250}')
    run = Agent(model, tools=[login], output=Receipt).run_sync("Go")
    assert run.output == Receipt(total=250)
    assert Desk().get(run.id).output == run.summary()["output"] == msgspec.json.decode(run.text)


def test_an_undo_keeps_the_secrets_of_the_call_that_it_reverses():
    got = []

    def lock(pin: str, result: str) -> None:
        got.append((pin, result))

    @tool(effect="write", autonomy="auto", secret=["pin"], undo=lock)
    def unlock(pin: str) -> str:
        return f"opened with {pin}"

    agent = Agent(ScriptedModel(call("unlock", pin=SECRET), "ok", "ok"), tools=[unlock])
    run = agent.run_sync("Open")
    agent.undo_sync(run.id)
    assert SECRET not in everything(agent)
    agent.undo_sync(run.id, approver=yes)
    agent.run_sync("And now?", conversation=run.conversation)
    assert got == [(SECRET, f"opened with {SECRET}")] and SECRET not in everything(agent)
