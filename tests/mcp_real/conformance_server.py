"""Runs the conformance suite's server scenarios for a revision against rienda's gateway."""

import asyncio
import sys
from pathlib import Path

from rienda.background import block_on
from rienda.mcp import McpServer
from rienda.serving import Gateway, listeners

TOKEN = "the-suite-cannot-send-one"


async def main(suite, revision):
    fixture = str(Path(__file__).with_name("fixture_server.py"))
    gateway = Gateway([McpServer(command=sys.executable, args=[fixture], effects={"*": "read"})])
    guarded = listeners.http_app(gateway.sdk, TOKEN)

    async def app(scope, receive, send):
        headers = [*scope.get("headers", ()), (b"authorization", f"Bearer {TOKEN}".encode())]
        await guarded(scope | {"headers": headers}, receive, send)

    await gateway.agent.toolbox()
    with listeners.bind(0) as listener:
        serving = asyncio.create_task(listeners.over_http(app, listener))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        options = ("--url", url, "--requirements", revision, "--output-dir", "results")
        process = await asyncio.create_subprocess_exec(suite, "server", *options)
        await process.wait()
        serving.cancel()
        await asyncio.wait([serving])
    return process.returncode


sys.exit(block_on(main(*sys.argv[1:])))
