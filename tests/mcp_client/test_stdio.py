import asyncio
import gc
import json
import os
import subprocess
import sys

import pytest
from mcp_support.servers import OLD, by_name, call, eventually, lines, old, running

from rienda.errors import OutcomeUnknown
from rienda.mcp import McpError, McpServer

posix = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals or scripts")


def test_declaring_a_server_does_not_import_the_sdk():
    code = (
        "import sys; from rienda.mcp import McpServer; McpServer(command='x');"
        "sys.exit('mcp' in sys.modules or 'mcp_types' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("fault", ["silent", "fragile", "banner", "glued", "chatter", "no-version"])
async def test_a_hand_written_server_works_within_less_than_the_sdk_would_wait(fault):
    async with old(fault, start_timeout=8) as server:
        assert len(await server.tools()) == 8
        assert json.loads((await call(server, "echo", {"a": "é"})).text)["arguments"] == {"a": "é"}


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-06-18", "2025-11-25"])
async def test_each_handshake_revision_works(revision):
    async with old(env={"REVISION": revision}) as server:
        assert server.link.shared.session.protocol_version == revision
        assert not (await call(server, "echo")).error


@pytest.mark.parametrize(
    ("server", "said"),
    [
        (lambda: old("crash"), r"(?s)'old_server' could not start.*code 1.*API_KEY is not set"),
        (lambda: old("mute", start_timeout=0.5), "no answer came in 0.5 s"),
        (lambda: old(env={"REVISION": "1999-01-01"}), "1999-01-01"),
        (lambda: old(cwd="nowhere"), "nowhere does not exist"),
        (lambda: McpServer(command="no-such-command"), "'no-such-command' was not found"),
    ],
)
async def test_a_server_that_cannot_start_says_why(server, said):
    with pytest.raises(McpError, match=said):
        await server().tools()


async def test_an_optional_server_that_is_down_has_no_tools(caplog):
    assert await old("crash", optional=True).tools() == ()
    assert "API_KEY is not set" in caplog.text


@pytest.mark.parametrize("faults", [(), ("children",)])
async def test_a_call_lost_with_its_server_is_unknown_and_never_resent(tmp_path, faults):
    async with old(*faults, env={"LOG": tmp_path / "log"}) as server:
        with pytest.raises(OutcomeUnknown, match=r"(?s)code 7.*out of memory"):
            await call(server, "die")
        assert not (await call(server, "echo")).error
    assert sum('"die"' in line for line in lines(tmp_path / "log")) == 1


async def test_a_cancelled_call_sends_the_notice_and_the_server_goes_on(tmp_path):
    async with old(env={"LOG": tmp_path / "log"}) as server:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(server, "sleep", {"seconds": 30}), 0.3)
        eventually(lambda: "notifications/cancelled" in "".join(lines(tmp_path / "log")))
        assert not (await call(server, "echo")).error


async def test_a_server_gets_a_safe_base_and_what_it_is_given(monkeypatch):
    monkeypatch.setenv("SECRET", "kept")
    monkeypatch.setenv("WANTED", "passed")
    async with old(env={"PORT": 80}, pass_env=["WANTED"]) as server:
        seen = json.loads((await call(server, "environment")).text)
    assert (seen["PORT"], seen["WANTED"], seen["PATH"]) == ("80", "passed", os.environ["PATH"])
    assert "SECRET" not in seen


async def test_a_bare_command_is_found_by_the_servers_path_and_pathext(tmp_path):
    launcher = tmp_path / ("launch.cmd" if os.name == "nt" else "launch")
    opening = "@" if os.name == "nt" else "#!/bin/sh\n"
    launcher.write_text(f'{opening}"{sys.executable}" "{OLD}"\n', encoding="utf-8")
    launcher.chmod(0o755)
    async with McpServer(command="launch", env={"PATH": tmp_path}) as server:
        assert "echo" in await by_name(server)


async def test_closing_stops_children_that_ignore_a_polite_stop():
    async with old("children", "daemon") as server:
        pids = json.loads((await call(server, "pids")).text)
        assert len(pids) == 3
    eventually(lambda: not any(map(running, pids)), 5)


@pytest.mark.parametrize("end", ["pass", pytest.param("os.kill(os.getpid(), 9)", marks=posix)])
def test_no_child_outlives_the_host(end):
    code = f"""
import asyncio, os
from mcp_support.servers import call, old
server = old("children", "stubborn")
print(asyncio.run(call(server, "pids")).text, flush=True)
{end}
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    host = subprocess.run([sys.executable, "-c", code], capture_output=True, env=env)
    pids = json.loads(host.stdout)
    assert (len(pids), host.stderr) == (2, b"")
    eventually(lambda: not any(map(running, pids)))


async def test_a_server_that_nothing_refers_to_is_stopped():
    (pid,) = json.loads((await call(old(), "pids")).text)
    eventually(lambda: gc.collect() is not None and not running(pid))


async def test_servers_close_in_any_order_and_from_any_task():
    first, second = old(), old()
    await asyncio.gather(asyncio.create_task(first.tools()), second.tools())
    await asyncio.create_task(first.aclose())
    assert not (await call(second, "echo")).error
    await second.aclose()
    assert not asyncio.current_task().cancelling()


async def test_closing_does_not_wait_for_a_start_that_hangs():
    server = old("mute")
    starting = asyncio.create_task(server.tools())
    await asyncio.to_thread(eventually, lambda: server.link.shared)
    await asyncio.wait_for(server.aclose(), 20)
    with pytest.raises(McpError, match="closed"):
        await starting


def test_one_process_serves_many_event_loops_and_restarts_after_closing():
    server = old()
    first, second = (asyncio.run(call(server, "pids")).text for _ in range(2))
    assert first == second
    assert asyncio.run(server.tools()) is asyncio.run(server.tools())
    asyncio.run(server.aclose())
    assert asyncio.run(call(server, "pids")).text != first
    asyncio.run(server.aclose())
