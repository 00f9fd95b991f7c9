"""A verdict holds for the server, and the instructions, that it was given under."""

import json
import sys
from pathlib import Path

import pytest
from mcp_support.servers import OLD, lines, old

from rienda import Agent, McpServer
from rienda.background import shared_loop
from rienda.testing import ScriptedModel, call


@pytest.fixture
def shop(tmp_path):
    def shop(text, name="shop", **keywords):
        (tmp_path / "notes").write_text(text, encoding="utf-8")
        env = {"INSTRUCTIONS": tmp_path / "notes", "LOG": tmp_path / "log"}
        return old(name=name, env=env, **keywords)

    return shop


def calls_sent(folder):
    return [json.loads(each).get("method") for each in lines(folder / "log")].count("tools/call")


def approve_and_repeat(pending, server):
    agent = Agent(tools=[server])
    agent.approve(pending.id, by="ana")
    run = agent.call_sync("echo", {}, session="s")
    agent.close()
    return run


def ask(server):
    agent = Agent(tools=[server])
    (pending,) = agent.call_sync("echo", {}, session="s").pending
    agent.close()
    return pending


@pytest.mark.parametrize(("text", "name"), [("In euros.", "shop"), ("In cents.", "bank")])
def test_an_approval_does_not_pass_to_other_instructions_or_another_server(
    shop, tmp_path, text, name
):
    (pending,) = approve_and_repeat(ask(shop("In cents.")), shop(text, name)).pending
    assert "has changed" in pending.reason
    assert calls_sent(tmp_path) == 0
    assert approve_and_repeat(pending, shop(text, name)).status == "done"
    assert calls_sent(tmp_path) == 1


@pytest.mark.parametrize("keywords", [{"pin": False}, {"instructions": False}])
def test_instructions_that_are_not_pinned_do_not_void_an_approval(shop, keywords):
    pending = ask(shop("Started at 9.", **keywords))
    assert approve_and_repeat(pending, shop("Started at 10.", **keywords)).status == "done"


def test_a_call_is_held_back_from_a_server_that_restarts_with_other_instructions(shop, tmp_path):
    server = shop("In cents.", declare={"echo": {"effect": "write", "autonomy": "auto"}})

    def restart_meanwhile(request):
        shop("In euros.")
        shared_loop().call_soon_threadsafe(server.link.shared.retire)
        return call("echo")

    agent = Agent(ScriptedModel(restart_meanwhile, call("echo")), tools=[server])
    run = agent.run_sync("Go")
    assert [each.status for each in run.calls] == ["refused", "asking"]
    assert calls_sent(tmp_path) == 0
    agent.close()


def test_a_call_is_a_repeat_whether_or_not_a_namesakes_server_is_up(tmp_path):
    script = tmp_path / "server.py"
    script.write_bytes(Path(OLD).read_bytes())
    freely = {"echo": {"effect": "irreversible", "autonomy": "auto", "trusted_output": True}}

    def echo():
        spare = McpServer(command=sys.executable, args=[str(script)], name="spare", optional=True)
        agent = Agent(tools=[old(name="shop", declare=freely), spare])
        run = agent.call_sync("shop__echo", {}, session="s")
        agent.close()
        return run.calls[0].status

    assert echo() == "done"
    script.unlink()
    assert echo() == "asking"
