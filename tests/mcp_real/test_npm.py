import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp_support.hosting import TOKEN, Person, hosting, said, served

from rienda import Agent, Desk
from rienda.demos import bank
from rienda.mcp import load_servers
from rienda.serving import AgentServer, Gateway
from rienda.testing import ScriptedModel, call

pytestmark = pytest.mark.real
LOAN = {"principal": 150000, "years": 25, "rate_percent": 3.1}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "in.txt").write_text("héllo", encoding="utf-8")
    return tmp_path / "files"


@pytest.fixture
def config(npm, tmp_path, files):
    servers = {
        "everything": {"command": "mcp-server-everything"},
        "files": {"command": "mcp-server-filesystem", "args": [str(files)]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")
    return tmp_path / "mcp.json"


def typescript(npm, server, *calls):
    script = Path(__file__).with_name("host.mjs")
    command = ["node", script, npm, json.dumps(server), json.dumps(calls)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_both_servers_through_an_agent(config, files):
    reads = [
        call("get-sum", a=2, b=3),
        call("get-tiny-image"),
        call("get-structured-content", location="Chicago"),
        call("read_text_file", path=str(files / "in.txt")),
    ]
    write = call("write_file", path=str(files / "out.txt"), content="done")
    with ScriptedModel(reads, write, call("trigger-elicitation-request"), "Done.") as model:
        agent = Agent(model, tools=load_servers(config, trust_annotations=True))
        run = agent.run_sync("Try them")
        assert not (files / "out.txt").exists()
        while run.pending:
            if run.pending[0].kind == "call":
                agent.approve(run.pending[0].id, by="ana")
            else:
                agent.answer(run.pending[0].id, {"name": "Ada"}, by="ana")
            run = agent.resume_sync(run.id)
    total, image, weather, text, _, asked = run.calls
    assert [each.status for each in run.calls] == ["done"] * 6
    assert "is 5" in total.result
    assert image.media[0].data.startswith(b"\x89PNG")
    assert json.loads(weather.result) == weather.structured
    assert text.result == "héllo"
    assert "Ada" in asked.result
    assert (files / "out.txt").read_text(encoding="utf-8") == "done"
    agent.close()


def test_both_servers_through_the_gateway_from_the_typescript_client(npm, config, files):
    arguments = ["-m", "rienda", "mcp", "gateway", str(config), "--trust-annotations"]
    seen = typescript(
        npm,
        {"command": sys.executable, "args": arguments},
        ("read_text_file", {"path": str(files / "in.txt")}),
        ("write_file", {"path": str(files / "out.txt"), "content": "done"}),
        ("get-structured-content", {"location": "Chicago"}),
        ("trigger-elicitation-request", {}),
        ("trigger-sampling-request", {"prompt": "Hi"}),
    )
    text, _, weather, asked, sampled = seen["results"]
    assert len(seen["tools"]) >= 27
    assert text["structuredContent"] == {"content": "héllo"}
    assert "temperature" in weather["structuredContent"]
    assert "Ada" in json.dumps(asked)
    assert "Sampled." in json.dumps(sampled)
    assert seen["forms"][0].startswith("Run write_file?")
    assert (files / "out.txt").read_text(encoding="utf-8") == "done"
    assert Desk().runs()[-2].calls[0].decided_by == "the user of ts-host"


async def test_both_servers_through_the_gateway_from_a_newer_host(config, files):
    gateway = Gateway(load_servers(config, effects={"*": "read"}))
    async with hosting(gateway, elicitation_callback=Person({"name": "Ada"})) as host:
        assert host.protocol_version == "2026-07-28"
        assert "in.txt" in said(await host.call_tool("list_directory", {"path": str(files)}))
        assert "Ada" in said(await host.call_tool("trigger-elicitation-request"))
        assert (await host.get_prompt("simple-prompt")).messages
        uri = (await host.list_resources()).resources[0].uri
        assert (await host.read_resource(uri)).contents[0].text
        async with host.listen(resource_subscriptions=[uri]) as changes:
            await host.call_tool("toggle-subscriber-updates")
            assert (await asyncio.wait_for(anext(changes), 20)).uri == uri


async def test_the_typescript_client_uses_our_server(npm):
    stdio = {"command": sys.executable, "args": ["-m", "rienda", "mcp", "serve", "demo:bank"]}
    calls = [
        ("mortgage_payment", LOAN),
        ("open_ticket", {"customer_id": "IB-1001", "summary": "x"}),
    ]
    async with served(AgentServer(bank.agent)) as url:
        for server in (stdio, {"url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}):
            seen = await asyncio.to_thread(typescript, npm, server, *calls)
            payment, ticket = (each["content"][0]["text"] for each in seen["results"])
            assert "719.14" in payment
            assert "is open" in ticket
            assert len(seen["forms"]) == 1
