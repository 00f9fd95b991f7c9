import os
import sys

import pytest
from aiohttp import web
from mcp_support.servers import NEW, by_name, call, free_port, lines, listening

from rienda.errors import OutcomeUnknown
from rienda.mcp import McpError, McpServer, link
from rienda.mcp.endpoint import Unsent
from rienda.tools import Context


def serving(transport, port, log):
    command = [sys.executable, NEW, transport, str(port)]
    return listening(command, port, env=os.environ | {"LOG": str(log)})


class Old:
    """A 2025 server with sessions. `status` is what it answers to a call, after doing the work."""

    def __init__(self):
        self.sessions, self.calls, self.status, self.token = [], 0, 200, None

    async def post(self, request):
        message = await request.json()
        session = request.headers.get("mcp-session-id")
        if self.token != request.headers.get("authorization"):
            return web.Response(status=401)
        if message["method"] == "initialize":
            self.sessions.append(session := os.urandom(4).hex())
            info = {"name": "old", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        elif session not in self.sessions:
            return web.Response(status=404 if session else 400)
        elif "id" not in message:
            return web.Response(status=202)
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "pay"}]}
        else:
            self.calls += 1
            if self.status != 200:
                return web.Response(status=self.status)
            result = {"content": [{"type": "text", "text": session}]}
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers={"mcp-session-id": session})


@pytest.fixture
async def remote():
    remote, app, port = Old(), web.Application(), free_port()
    app.router.add_post("/mcp", remote.post)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    remote.url = f"http://127.0.0.1:{port}/mcp"
    yield remote
    await runner.cleanup()


async def test_a_forgotten_session_is_replaced_and_the_call_runs_once(remote):
    async with McpServer(url=remote.url) as server:
        remote.sessions.clear()
        assert (await call(server, "pay")).text == remote.sessions[0]
    assert remote.calls == 1


@pytest.mark.parametrize("status", [500, 502, 504])
async def test_a_proxy_error_leaves_the_outcome_unknown(remote, status):
    remote.status = status
    async with McpServer(url=remote.url) as server:
        with pytest.raises(OutcomeUnknown, match=f"HTTP {status}"):
            await call(server, "pay")
    assert remote.calls == 1


async def test_credentials_are_sent_and_their_refusal_is_explained(remote):
    remote.token = "Bearer right"
    with pytest.raises(McpError, match="HTTP 401: set headers or oauth"):
        await McpServer(url=remote.url).tools()
    async with McpServer(url=remote.url, headers={"Authorization": "Bearer right"}) as server:
        remote.token = "Bearer rotated"
        with pytest.raises(Unsent, match="401"):
            await call(server, "pay")
    assert remote.calls == 0


async def test_a_wrong_path_is_explained(remote):
    with pytest.raises(McpError, match="HTTP 404"):
        await McpServer(url=remote.url + "x").tools()


async def test_each_user_has_a_session_and_idle_ones_give_way(remote, monkeypatch):
    monkeypatch.setattr(link, "MAX_SESSIONS", 3)
    async with McpServer(url=remote.url, user_headers=lambda c: {"X-User": c.deps}) as server:
        sessions = [(await call(server, "pay", deps=user)).text for user in "abacab"]
    assert [sessions.index(each) for each in sessions] == [0, 1, 0, 3, 0, 5]


async def test_the_newest_revision_with_user_headers_and_a_server_that_dies(tmp_path):
    port, log = free_port(), tmp_path / "log"
    url = f"http://127.0.0.1:{port}/mcp"
    with serving("streamable-http", port, log) as process:
        async with McpServer(url=url, user_headers=lambda c: {"X-User": c.deps}) as server:
            assert [(await call(server, "whoami", deps=who)).text for who in "ab"] == ["a", "b"]
            pay = (await by_name(server))["pay"]
            with pytest.raises(OutcomeUnknown):
                await call(server, "die", deps="a")
            process.wait()
            with pytest.raises(Unsent):
                await pay.invoke({"to": "x", "amount": 1}, Context("a", "", "", ""))
    assert lines(log) == ["dying"]
    with pytest.raises(McpError, match="could not start"):
        await McpServer(url=url).tools()


async def test_a_server_on_http_and_sse_is_recognised(tmp_path):
    port = free_port()
    with serving("sse", port, tmp_path / "log"):
        async with McpServer(url=f"http://127.0.0.1:{port}/sse") as server:
            assert (await call(server, "add", {"a": 1})).text == "2"


async def test_a_header_is_one_line_and_is_never_quoted(remote):
    remote.token = "Bearer right"
    async with McpServer(url=remote.url, headers={"Authorization": "Bearer right\n"}) as server:
        assert await server.tools()
    with pytest.raises(McpError, match="X-Key must be one line") as raised:
        await McpServer(url=remote.url, headers={"X-Key": "secret\r\nX-Role: admin"}).tools()
    assert "secret" not in str(raised.value)
