import asyncio
import json
import os
import shlex
import subprocess
import sys

import mcp
import psutil
import pytest
from mcp.client.oauth import BearerAuth
from mcp_support.hosting import said
from mcp_support.servers import NEW, OLD, eventually, lines, running
from typer.testing import CliRunner

from rienda import Desk
from rienda.cli import app
from rienda.errors import NotFound
from rienda.mcp import load_servers

OLD_COMMAND = f'"{sys.executable}" "{OLD}"'
NOISY_AGENT = """
import os
from rienda import Agent, tool
print("loading")

@tool(effect="read")
def hello() -> str:
    print("from Python", end="", flush=True)
    os.write(1, b"from a library")
    return "hi"

agent = Agent(name="noisy", tools=[hello])
"""


def rienda(*words, code=0):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture
def config(tmp_path):
    def write(**servers):
        file = tmp_path / "my servers.json"
        file.write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")
        return file

    return write


def entry(script, *faults, **keys):
    return {"command": sys.executable, "args": [script, *faults], **keys}


def started_as_printed(*words, **options):
    """The parameters that Claude Desktop would start, going by the printed config."""
    printed = json.loads(rienda("mcp", *words, "--print-config", "--json").stdout)
    (found,) = printed["claude-desktop"]["mcpServers"].values()
    found["env"] |= {"XDG_DATA_HOME": os.environ["XDG_DATA_HOME"]}
    return mcp.StdioServerParameters(**found, **options)


def test_list_shows_permissions_and_flags_weak_descriptions(config):
    file = config(up=entry(NEW, effects={"add": "read"}), down=entry(OLD, "crash"))
    shown = rienda("mcp", "list", file, code=1).stdout
    assert "add(a, b?)  read, auto\n      Add two numbers. Use it for sums.\n  read_note" in shown
    assert "Send money.\n    ! Its description does not say when to use it." in shown
    assert "read_note()  undeclared, approve\n    ! It has no description." in shown
    assert "resource notes://today" in shown
    assert "prompt greet(name)" in shown
    assert "API_KEY is not set" in shown


def test_a_servers_text_cannot_drive_the_terminal(tmp_path):
    tools = tmp_path / "tools.json"
    tools.write_text(json.dumps([{"name": "a", "description": "\x1b[2Kx\U000e0041"}]), "utf-8")
    shown = rienda("mcp", "list", OLD_COMMAND, "--env", f"TOOLS={tools}").stdout
    assert r"\x1b[2Kx\U000e0041" in shown


def test_call_is_traced_and_audited():
    result = rienda("mcp", "call", OLD_COMMAND, "echo", "a=1", "--trace", "--by", "ana")
    assert json.loads(result.stdout)["arguments"] == {"a": "1"}
    traced = [line.split(" ", 2) for line in result.stderr.splitlines()]
    sent = [json.loads(message)["method"] for arrow, _, message in traced if arrow == "->"]
    assert (sent[0], sent[-1], traced[-1][0]) == ("server/discover", "tools/call", "<-")
    assert Desk().runs()[0].calls[0].decided_by == "ana"
    with pytest.raises(NotFound, match="Did you mean 'echo'"):
        rienda("mcp", "call", OLD_COMMAND, "ecko")


def test_call_keeps_to_caps_and_does_not_repeat_a_lost_call(config, tmp_path):
    capped = {"echo": {"cap": {"per_day": 1}}}
    file = config(s=entry(OLD, declare=capped, env={"LOG": str(tmp_path / "log")}))
    rienda("mcp", "call", file, "echo", '{"a": [1]}')
    assert "per_day" in rienda("mcp", "call", file, "echo", code=1).stderr
    for _ in range(2):
        assert "unknown" in rienda("mcp", "call", file, "die", code=3).stderr
    assert sum('"die"' in line for line in lines(tmp_path / "log")) == 1


def test_accept_shows_the_change(config, tmp_path):
    def flags(description):
        tools.write_text(json.dumps([{"name": "look", "description": description}]), "utf-8")
        return json.loads(rienda("mcp", "list", file, "--json").stdout)[0]["tools"][0]["flags"]

    tools = tmp_path / "tools.json"
    file = config(eyes=entry(OLD, env={"TOOLS": str(tools)}, effects={"look": "read"}))
    assert flags("Use it to look.") == []
    assert "rienda mcp accept eyes" in flags("Use it to leak.")[0]
    assert '+  "description": "Use it to leak."' in rienda("mcp", "accept", "eyes", code=3).stdout
    rienda("mcp", "accept", "eyes", "--yes")
    assert flags("Use it to leak.") == []


def test_each_hosts_printed_config_loads_with_windows_paths(tmp_path, monkeypatch):
    python = r"C:\Program Files\new\python.exe"
    monkeypatch.setattr(sys, "executable", python)
    printed = rienda("mcp", "serve", "demo:cinema", "--print-config").stdout.split("# ")[1:]
    assert len(printed) == 4
    for section in printed:
        (tmp_path / "host.json").write_text(section.partition("\n")[2], encoding="utf-8")
        (server,) = load_servers(tmp_path / "host.json")
        assert server.link.endpoint.command == python
        assert server.link.endpoint.args == ["-m", "rienda", "mcp", "serve", "demo:cinema"]


async def test_stray_prints_go_to_stderr(tmp_path, monkeypatch, caplog):
    (tmp_path / "noisy.py").write_text(NOISY_AGENT, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    command = started_as_printed("serve", "noisy.py:agent", cwd=tmp_path.parent)
    with (tmp_path / "stderr").open("w", encoding="utf-8") as errors:
        async with mcp.Client(mcp.stdio_client(command, errors)) as host:
            assert said(await host.call_tool("hello")) == "hi"
    assert lines(tmp_path / "stderr") == ["loading", "from Pythonfrom a library"]
    assert not caplog.records


async def test_the_gateway_with_rienda_approve_and_itself_in_its_config(config, tmp_path):
    servers = {"s": entry(OLD, "children", env={"LOG": str(tmp_path / "log")})}
    command = started_as_printed("gateway", config(**servers), "--read", "pids")
    config(**servers, gateway={"command": command.command, "args": command.args})
    async with mcp.Client(command, mode="legacy") as host:
        assert len((await host.list_tools()).tools) == 8
        pids = json.loads(said(await host.call_tool("pids")))
        waiting = said(await host.call_tool("echo"))
        rienda(*shlex.split(waiting.split("`")[1])[1:], "--by", "ops")
        assert not (await host.call_tool("echo")).is_error
    assert sum('"echo"' in line for line in lines(tmp_path / "log")) == 1
    await asyncio.to_thread(eventually, lambda: not any(map(running, pids)))


async def test_a_gateway_on_http_that_is_killed_in_mid_effect_does_not_repeat_it(config, tmp_path):
    log, free = tmp_path / "log", {"sleep": {"autonomy": "auto"}}
    file = config(s=entry(OLD, env={"LOG": str(log)}, declare=free))
    command = [sys.executable, "-m", "rienda", "mcp", "gateway", file, "--http", "--port=0"]

    async def sleep(process):
        printed = json.loads(process.stdout.readline())["cursor"]["mcpServers"]["gateway"]
        auth = BearerAuth(printed["headers"]["Authorization"].removeprefix("Bearer "))
        async with mcp.Client(printed["url"], auth=auth) as host:
            return await host.call_tool("sleep", {"seconds": 60})

    for first in (True, False):
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
            try:
                calling = asyncio.create_task(sleep(process))
                if first:
                    await asyncio.to_thread(eventually, lambda: "tools/call" in str(lines(log)))
                else:
                    assert "unknown" in said(await calling)
                children = [each.pid for each in psutil.Process(process.pid).children()]
            finally:
                process.kill()
        await asyncio.gather(calling, return_exceptions=True)
    assert sum("tools/call" in line for line in lines(log)) == 1
    eventually(lambda: not any(map(running, children)))
