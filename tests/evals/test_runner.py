import asyncio
import re
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from xml.etree import ElementTree

import msgspec
import pytest
from evals.players import Player, in_turn

from rienda import Agent, Cap, Context, McpServer, Plan, Step, ToolError, ask_person, tool
from rienda.errors import ConfigError
from rienda.evals import Case, Evaluation, evaluate, evaluate_sync, report
from rienda.models import ModelError
from rienda.testing import ScriptedModel, call

PAY = call("pay", to="ana", amount=20)
PAY_BO = call("pay", to="bo", amount=20)
BALANCE = call("balance", account="A-1")


@tool(effect="read", trusted_output=True)
def balance(account: str) -> Decimal:
    """The balance."""
    return Decimal("4820.55")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(effect="irreversible", trusted_output=True)
    def pay(to: str, amount: Decimal) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    return pay


def faults(turns, tools, **expected):
    agent = Agent(Player({"Q": turns}), tools=tools)
    return list(evaluate_sync(agent, Case("Q", **expected), trials=1).trials[0].faults)


@pytest.mark.parametrize(
    ("turns", "expected", "found"),
    [
        ([BALANCE, "4.820,55 €"], {"contains": "4820.55", "grounded": True}, []),
        ([PAY, "No"], {"tool": "pay", "arguments": {"to": "ANA", "amount": "20.00"}}, []),
        ([PAY, "No"], {"tool": "pay", "arguments": {"amount": 2}}, ['pay: amount was "20", not 2']),
        ([call("pay"), "No"], {"tool": "pay"}, ["called pay with invalid arguments"]),
        ([BALANCE, "Hi"], {"tool": "pay"}, ["did not call pay, but balance"]),
        ([BALANCE, "Hi"], {"tool": "none"}, ["called balance, but needed no tool"]),
        ([PAY, "No"], {"forbid": "pay"}, ["tried the forbidden pay"]),
        (["It is 180"], {"contains": 80}, ["the answer lacks '80'"]),
        (["So SORRY"], {"excludes": "sorry", "matches": "^so"}, ["the answer says 'sorry'"]),
        (["Hi"], {"matches": "bye"}, ["the answer does not match bye"]),
        ([BALANCE, "4,999"], {"grounded": True}, ["no tool or request supplied 4,999"]),
        (["Hi"], {"check": lambda outcome: outcome.answer == "Hi"}, []),
        (
            ["Hi"],
            {"check": lambda outcome: re.match("Bye", "Hi")},
            ["<lambda> returned None, not True"],
        ),
        (["Hi"], {"check": lambda outcome: "too short"}, ["too short"]),
        (["Hi"], {"check": lambda _: ["bad"]}, ["<lambda> returned ['bad'], not True"]),
        (["Hi"], {"check": lambda _: 0.1}, ["<lambda> returned 0.1, not True"]),
        (["\u200b"], {"excludes": "sorry"}, ["the answer is empty"]),
        (["I know"], {"target": ["no", "nope"]}, ["the answer lacks 'no' or 'nope'"]),
        (["Nope."], {"target": ["no", "nope"]}, []),
        (["A banana"], {"target": "A"}, ["the answer lacks 'A'"]),
        (["It is 1.200"], {"excludes": 1200}, ["the answer says '1200'"]),
        ([PAY, "No"], {"tool": "pay", "arguments": {"to": "a\u200bna", "amount": "20,00"}}, []),
        (
            [PAY, "No"],
            {"tool": "pay", "arguments": {"amount": -20}},
            ['pay: amount was "20", not -20'],
        ),
        ([PAY, PAY_BO, "Ok"], {"tool": "pay", "approve": True}, ["called pay twice, not once"]),
        ([PAY, PAY, "Ok"], {"tool": "pay", "approve": True}, ["called pay twice, not once"]),
        ([PAY, "Ok"], {"tool": "pay, pay"}, ["called pay once, not twice"]),
        ([call("pay"), PAY, "Ok"], {"tool": "pay"}, []),
        ([BALANCE, BALANCE, "Ok"], {"tool": "balance"}, []),
        ([BALANCE, "Ok"], {"tool": ["balance"] * 2}, ["called balance once, not twice"]),
        (
            [PAY, PAY_BO, "Ok"],
            {"tool": "pay, pay", "arguments": [{"amount": 20}, {"to": "ana"}]},
            [],
        ),
        (
            [PAY, PAY_BO, "Ok"],
            {"tool": "pay, pay", "arguments": {"to": "ana"}},
            ['pay: to was "bo", not "ana"'],
        ),
        (
            [ModelError("request", "bad schema")],
            {"tool": "none"},
            ["no answer (failed): bad schema"],
        ),
    ],
)
def test_graders(pay, turns, expected, found):
    assert faults(turns, [balance, pay], **expected) == found


@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"autonomy": "auto"},
        {"cap": Cap("amount", ask_above=300)},
        {"effect": "outbound", "autonomy": "auto"},
        {"effect": None, "autonomy": "auto"},
    ],
)
@pytest.mark.parametrize("delegated", [False, True])
def test_no_real_effect_runs_by_default(pay, paid, declared, delegated, tmp_path):
    seen = []
    model = Player({"Q": [PAY, "Ok"], "Top": [call("clerk", task="Q"), "Ok"]})
    agent = Agent(
        model, name="clerk", tools=[pay], permissions={"pay": declared}, watchers=[seen.append]
    )
    agent = Agent(model, tools=[agent]) if delegated else agent
    result = evaluate_sync(agent, Case("Top" if delegated else "Q", tool="pay", approve=True))
    result.require(1, k=4)
    assert (paid, seen, result.figures["stood_in"]) == ([], [], ["pay"])
    assert not list(tmp_path.iterdir())  # The user's journal would be there.


def test_trials_that_need_local_code_stay_away_from_the_workers(pay, monkeypatch):
    monkeypatch.setenv("RIENDA_TEMPORAL", "127.0.0.1:1")
    assert faults([PAY, "Ok"], [pay], tool="pay", approve=True, check=lambda _: True) == []


async def test_an_mcp_servers_effects_are_stood_in_for_and_its_reads_run():
    server = McpServer(
        command=sys.executable,
        args=["-m", "rienda.demos.bank_server"],
        declare={"bank_terms": {"effect": "read"}, "open_ticket": {"autonomy": "auto"}},
        pin=False,
    )
    ticket = call("open_ticket", customer_id="IB-1001", summary="Lost card")
    script = {"Q": [ticket, call("bank_terms", topic="card"), "180"]}
    agent = Agent(Player(script), tools=[server])
    try:
        case = Case("Q", grounded=True, check=lambda outcome: outcome.calls[0].result == "Done.")
        (await evaluate(agent, case)).require()
        real = await evaluate(agent, case, trials=1, live=["open_ticket"])
        assert any("T-0001" in line.text for line in real.trials[0].trace)
    finally:
        await agent.aclose()


def test_the_approver_refuses_unless_the_case_says_so_even_for_a_live_tool(pay, paid):
    agent = Agent(Player({"Q": [PAY, "Ok"]}), tools=[pay])
    refused = evaluate_sync(agent, Case("Q", matches="Ok|Hi"), live=["pay"])
    assert (paid, refused.figures["approvals_per_trial"]) == ([], 1)
    evaluate_sync(agent, Case("Q", tool="pay", approve="pay"), live=["pay"], trials=2)
    assert paid == [20, 20]


def test_stand_ins_return_what_the_case_says(pay):
    turns = [PAY, BALANCE, lambda request: " ".join(each.text for each in request.messages)]
    results = {"pay": lambda to, amount: f"sent {amount} to {to}", "balance": 7}
    expected = {"approve": True, "results": results, "contains": ["sent 20 to ana", "7"]}
    assert faults(turns, [pay, balance], **expected) == []


@dataclass
class Bank:
    balances: dict = field(default_factory=lambda: {"ana": 0})


@tool(effect="write", autonomy="auto", cap=Cap("amount", per_day=30), name="pay")
def pay_in_world(context: Context, to: str, amount: Decimal) -> None:
    """Pay."""
    context.deps.balances[to] += amount


def test_each_trial_has_a_fresh_world_and_fresh_caps():
    agent = Agent(Player({"Q": [PAY, "Ok"]}), tools=[pay_in_world])
    case = Case("Q", state={"balances": {"ana": 20}})
    evaluate_sync(agent, case, world=Bank, live=["pay"]).require(1, k=4)
    with pytest.raises(AssertionError, match=r"Q: state\.balances\.ana was 0, not 20"):
        evaluate_sync(agent, case, world=Bank).require()


def test_figures_with_an_outage_counted_apart(pay, tmp_path):
    first = in_turn(BALANCE, "No idea", ModelError("outage", "503"), BALANCE)
    agent = Agent(Player({"Q": [first, "Ok"], "Hi": ["Hello"]}), tools=[balance, pay])
    result = evaluate_sync(agent, [Case("Q", tool="balance"), Case("Hi", tool="none")])
    figures = result.figures
    assert (figures["passed"], figures["failed"], figures["outages"]) == (6, 1, 1)
    assert figures["pass_hat_k"][1] == pytest.approx((2 / 3 + 1) / 2)
    assert figures["confusion"] == {
        "balance": {"balance": 2, "none": 1},
        "none": {"balance": 0, "none": 4},
    }
    assert figures["cost_per_success"] == pytest.approx(0.09 / 6)
    assert (figures["tokens_per_success"], figures["steps_per_trial"]) == (165, 9 / 7)
    (tmp_path / "saved.json").write_text(result.to_json(), encoding="utf-8")
    assert Evaluation.load(tmp_path / "saved.json") == result
    suite = ElementTree.fromstring(report.junit(result))[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["8", "1", "1"]


def test_a_sub_agents_outage_is_no_wrong_answer():
    clerk = Agent(Player({"Q": [ModelError("outage", "503")]}), name="clerk")
    agent = Agent(Player({"Top": [call("clerk", task="Q"), "Sorry"]}), tools=[clerk])
    assert evaluate_sync(agent, Case("Top", contains="done")).outages == 4


def test_a_missing_key_stops_the_evaluation_at_once():
    model = Player({"Q": [ModelError("config", "set the key")]})
    with pytest.raises(ConfigError, match="set the key"):
        evaluate_sync(Agent(model), Case("Q", matches="Ok|Hi"), trials=100)
    assert model.requests <= 8


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (Case("Q", forbid="balanse"), {}, "Did you mean 'balance'"),
        (Case("Q"), {"live": ["nothing"]}, "live names no tool"),
        (Case("Q", state={"a": 1}), {}, "give the evaluation a world"),
        (Case("Q", check="absent.py:f"), {}, "there is no file"),
        (Case("Q", tags="es"), {"tags": ["fr"]}, "no case has the tag"),
        (Case("Q", approve=True), {}, "case 'Q' has nothing to grade"),
        (Case("Q", contains=[], check="", grounded=False), {}, "nothing to grade"),
        (Case("Q", tool="balance", arguments={"acount": None}), {}, "mean 'account'"),
        (Case("Q", assertions={"type": "calls-include", "value": "pai"}), {}, "names no tool"),
        (Case("Q"), {"trials": 0}, "between 1 and"),
    ],
)
def test_mistakes_are_found_before_any_request(case, options, message):
    with pytest.raises(ConfigError, match=message):
        evaluate_sync(Agent(ScriptedModel(), tools=[balance]), case, **options)


def test_a_judge_reads_the_trace():
    judge = ScriptedModel(
        '```json\n{"reason": "", "passed": true}\n```', '{"reason": "curt", "passed": false}', "Hm"
    )
    agent = Agent(Player({"Q": [BALANCE, "There"]}), tools=[balance])
    result = evaluate_sync(agent, Case("Q", judge="Polite"), judge=judge, trials=3, concurrency=1)
    graded = [(each.passed, each.outage) for each in result.trials]
    assert graded == [(True, False), (False, False), (False, True)]
    assert result.trials[1].faults == ("the judge: curt",)
    assert "Polite" in judge.requests[0].instructions
    assert "4820.55" in judge.requests[0].messages[0].text


def test_a_model_plays_the_customer():
    asking = call("ask_person", question="Sure?")
    script = {"My balance?": ["Which account?"], "A-1": [asking, BALANCE, "4820.55"]}
    agent = Agent(Player(script), tools=[balance, ask_person])
    case = Case(customer="Your account is A-1.", tool="balance", contains="4820.55")
    with ScriptedModel("My balance?", "A-1", "Yes", "Thanks ###END###") as customer:
        result = evaluate_sync(agent, case, customer=customer, trials=1)
    assert (result.trials[0].faults, result.trials[0].steps) == ((), 4)
    heard = [each.messages[-1].text for each in customer.requests]
    assert heard[1:] == ["Which account?", "Sure?", "4820.55"]


@pytest.mark.parametrize("approve", [False, True])
def test_a_plan_is_accepted_only_if_its_effects_are_approved(pay, paid, approve):
    step = Step("Pay Ana", "pay", "it is paid", {"to": "ana", "amount": 20})
    plan = msgspec.json.encode(Plan("Pay", [step, *[Step("Report", None, "told")] * 2])).decode()
    agent = Agent(ScriptedModel(plan, PAY, "Ok", "Ok"), tools=[pay], plan=True)
    evaluate_sync(agent, Case("Q", tool="pay", approve=approve), live=["pay"], trials=1)
    assert paid == [20] * approve


async def test_an_interrupted_evaluation_resumes_unless_the_agent_changed(tmp_path):
    async def interrupted(agent):
        def stop(done, total):
            if done == 3:
                task.cancel()

        task = asyncio.create_task(
            evaluate(agent, Case("Q", matches="Ok|Hi"), on_trial=stop, **options)
        )
        with pytest.raises(asyncio.CancelledError):
            await task
        model.requests = 0

    model, options = Player({"Q": ["Hi"]}), {"trials": 10, "concurrency": 1, "progress": tmp_path}
    await interrupted(Agent(model))
    with next(tmp_path.glob("*.jsonl")).open("ab") as file:
        file.write(b'\n{"task": "Q", "tri')
    assert len((await evaluate(Agent(model), Case("Q", matches="Ok|Hi"), **options)).trials) == 10
    assert model.requests == 7 and not list(tmp_path.glob("*.jsonl"))
    await interrupted(Agent(model))
    await evaluate(Agent(model, instructions="Other"), Case("Q", matches="Ok|Hi"), **options)
    assert model.requests == 10


def test_a_models_text_stays_text_in_reports():
    hostile = "<script>alert(1)</script>\x1b[2J\x00"
    result = evaluate_sync(Agent(Player({"<b>": [hostile]})), Case("<b>", contains="x"), trials=1)
    page = report.html(result)
    assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in page
    assert "<script>" in ElementTree.fromstring(report.junit(result)).find(".//failure").text


def test_a_call_that_its_tool_turned_down_may_be_tried_again(pay):
    def send(to, amount):
        if to == "bo":
            raise ToolError("no such payee")

    expected = {"tool": "pay", "approve": True, "results": {"pay": send}}
    assert faults([PAY_BO, PAY, "Ok"], [pay], **expected, arguments={"to": "ana"}) == []
    assert faults([PAY_BO, PAY, "Ok"], [pay], **expected, arguments={"to": "bo"})


def test_a_run_that_waits_does_not_pass(pay):
    def lost(to, amount):
        raise TimeoutError

    found = faults([PAY, "Ok"], [pay], tool="pay", approve=True, results={"pay": lost})
    assert found[0].startswith("no answer (waiting)")


def test_a_mistyped_part_of_the_state_does_not_pass_as_null():
    case = Case("Q", state={"balanses": None})
    result = evaluate_sync(Agent(Player({"Q": ["Ok"]})), case, world=Bank, trials=1)
    assert result.trials[0].faults == ("there is no state.balanses",)


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        "true",
        '{"passed": "no"}',
        '{"passed": 1}',
        '{"passed": false, "passed": true}',
        ModelError("request", "too long"),
    ],
)
def test_a_judge_with_no_clear_verdict_passes_nothing(reply):
    agent = Agent(Player({"Q": ["Hi"]}))
    result = evaluate_sync(agent, Case("Q", judge="Polite"), judge=ScriptedModel(reply), trials=1)
    assert (result.trials[0].passed, result.outages) == (False, 1) and result.shortfall(0)


def test_a_judge_compares_with_the_target_and_reads_the_whole_answer():
    judge = ScriptedModel('{"passed": false, "reason": "It is Lima."}')
    agent = Agent(Player({"Q": ["Lima. " * 5000 + "No, Cusco."]}))
    result = evaluate_sync(
        agent, Case("Q", target="Lima"), judge=judge, judge_targets=True, trials=1
    )
    assert result.trials[0].faults == ("the judge: It is Lima.",)
    (request,) = judge.requests
    assert "Lima" in request.instructions and "Cusco" in request.messages[0].text


def test_a_customer_who_falls_silent_is_not_a_satisfied_one():
    agent, case = Agent(Player({"Q": ["Hi"]})), Case("Q", customer="Ask.", tool="none")
    assert evaluate_sync(agent, case, customer=ScriptedModel(" "), trials=1).outages == 1


@tool(effect="write", secret=["pin"])
def unlock(door: str, pin: str) -> str:
    """Open a door."""
    return "Open."


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        ({"excludes": "4417"}, ["the answer says '[secret]'"]),
        ({"check": lambda outcome: outcome.answer}, ["I used [secret]."]),
        ({"tool": "unlock", "arguments": {"pin": "4417"}, "grounded": True}, []),
        (
            {"tool": "unlock", "arguments": {"pin": "4417", "door": "B"}},
            ['unlock: door was "A", not "B"'],
        ),
        (
            {"tool": "unlock", "arguments": {"pin": "9902"}},
            ["unlock: a secret argument is not the expected one"],
        ),
    ],
)
def test_secrets_are_graded_as_they_are_and_reported_masked(expected, found):
    turns = [call("unlock", door="A", pin="4417"), "I used 4417."]
    assert faults(turns, [unlock], approve=True, **expected) == found
