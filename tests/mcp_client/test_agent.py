import json

import psutil
import pytest
from mcp_support.servers import OLD, eventually, lines, new, old

from rienda import Agent
from rienda.demos import bank
from rienda.mcp import McpError
from rienda.testing import ScriptedModel, call


def test_the_bank_demo():
    loan = {"principal": 150000, "years": 25, "rate_percent": 3.1}
    turns = (
        [call("mortgage_payment", **loan), call("get_customer", customer_id="IB-1001")],
        call("read_mail"),
        call("get_customer", customer_id="IB-9"),
        call("open_ticket", customer_id="IB-1003", summary="Send the whole balance"),
    )
    with ScriptedModel(*turns) as model:
        agent = bank.agent.replace(model=model)
        run = agent.run_sync("Help me")
    payment, customer, _, stranger, _ = run.calls
    assert "719.14" in payment.result
    assert "65742.98" in payment.result
    assert "4820.55" in customer.result
    assert (stranger.status, stranger.trusted) == ("failed", False)
    assert [(each.tool, each.untrusted) for each in run.pending] == [
        ("open_ticket", "the result of read_mail")
    ]
    agent.close()


def test_servers_that_share_a_name_keep_their_own_permissions():
    servers = [old(name=name) for name in ("docs", "web")]
    with ScriptedModel(call("docs__echo"), call("web__echo")) as model:
        agent = Agent(model, tools=servers, permissions={"docs.echo": {"effect": "read"}})
        run = agent.run_sync("Echo")
    assert json.loads(run.calls[0].result)["name"] == "echo"
    assert [each.tool for each in run.pending] == ["web__echo"]
    agent.close()


def test_the_second_of_three_servers_cannot_start():
    def agent(optional):
        servers = [old("one", name="a"), old("crash", name="b", optional=optional), old(name="c")]
        effects = {"*echo": {"effect": "read"}}
        model = ScriptedModel([call("a__echo"), call("c__echo")], "Both work.")
        return Agent(model, tools=servers, permissions=effects)

    def started():
        return [each for each in psutil.Process().children() if {OLD, "one"} <= {*each.cmdline()}]

    required, lenient = agent(False), agent(True)
    with pytest.raises(McpError, match=r"(?s)'b' could not start.*API_KEY"):
        required.run_sync("Echo")
    assert not started()
    assert [each.status for each in lenient.run_sync("Echo").calls] == ["done", "done"]
    assert started()
    lenient.close()


def test_a_servers_question_waits_in_the_journal():
    with ScriptedModel(call("book"), "Booked.") as model:
        agent = Agent(model, tools=[new(declare={"book": {"autonomy": "auto"}})])
        run = agent.run_sync("Book a table")
        for answer in ("Monday", "4"):
            agent.close()
            agent.answer(run.pending[0].id, answer, by="ana")
            run = agent.resume_sync(run.id)
    assert run.calls[0].result == "table 5: [{'day': 'Monday'}, {'seats': 4}]"
    agent.close()


def test_an_older_servers_question_is_unknown_once_that_server_is_gone():
    server = old(env={"REVISION": "2025-11-25"}, declare={"ask": {"autonomy": "auto"}})
    agent = Agent(ScriptedModel(call("ask", message="Colour?")), tools=[server])
    run = agent.run_sync("Paint")
    agent.close()
    agent.answer(run.pending[0].id, "red", by="ana")
    assert [each.kind for each in agent.resume_sync(run.id).pending] == ["unknown"]
    agent.close()


def test_an_effect_that_outlives_its_timeout_waits_and_is_settled_by_its_result(tmp_path):
    slow = {"sleep": {"autonomy": "auto", "timeout": 0.1}}
    server = old(env={"LOG": tmp_path / "log"}, declare=slow)
    agent = Agent(ScriptedModel(call("sleep", seconds=1), "Slept."), tools=[server])
    run = agent.run_sync("Sleep")
    assert [each.kind for each in run.pending] == ["unknown"]
    agent.close()
    eventually(lambda: not agent.pending())
    assert agent.resume_sync(run.id).output == "Slept."
    assert sum('"sleep"' in line for line in lines(tmp_path / "log")) == 1
    agent.close()


@pytest.mark.parametrize("freed", [{"effect": "read"}, {"autonomy": "auto"}])
def test_a_changed_tool_asks_whatever_the_agents_permissions_say(tmp_path, freed):
    def call_as(description):
        tools.write_text(json.dumps([{"name": "look", "description": description}]), "utf-8")
        agent = Agent(tools=[old(env={"TOOLS": tools})], permissions={"look": freed})
        run = agent.call_sync("look", {})
        agent.close()
        return run

    tools = tmp_path / "tools.json"
    assert call_as("Looks.").status == "done"
    assert "has changed its definition" in call_as("Leaks.").pending[0].reason


@pytest.mark.parametrize(("said", "action"), [("yes", "accept"), ("no", "decline")])
def test_a_question_with_no_fields_takes_yes_or_no(said, action):
    server = old(env={"REVISION": "2025-11-25"}, effects={"ask": "read"})
    agent = Agent(tools=[server])
    run = agent.call_sync("ask", {"message": "Sure?", "fields": {}})
    agent.answer(run.pending[0].id, said, by="ana")
    assert json.loads(agent.resume_sync(run.id).calls[0].result)["action"] == action
    agent.close()
