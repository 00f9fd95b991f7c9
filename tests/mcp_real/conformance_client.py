"""Runs the conformance suite's client scenarios for a revision against rienda's client.

The suite starts a command for each scenario. Here that command only hands its scenario to this
process, which saves importing the SDK fifty times. Run it where there is only loopback, since the
suite's mocks listen on every interface.
"""

import asyncio
import json
import sys
import urllib.request
import webbrowser
from pathlib import Path

from mcp.client.oauth import BrowserAuth

from rienda.mcp import McpServer
from rienda.tools import Answer, Context, Question

SAMPLES = {"number": 2, "integer": 2, "string": "a", "boolean": True}
HAND_OVER = """
import json, os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link:
    given = (os.environ.get("MCP_CONFORMANCE_" + name, "{}") for name in ("SCENARIO", "CONTEXT"))
    link.sendall(json.dumps([sys.argv[2], *given]).encode() + b"\\n")
    sys.exit(link.makefile().read() or 0)
"""


async def call(tool, arguments):
    """Answers each question with its defaults, and with a sample where it has none."""
    context = Context(None, "run", "call", "key")
    while True:
        try:
            return await tool.invoke(tool.parse(arguments)[0], context)
        except Question as question:
            fields = question.schema["properties"].items()
            value = {name: SAMPLES[each["type"]] for name, each in fields if "default" not in each}
            context.answers += (Answer(value, question.memo),)


async def play(url, scenario, given):
    oauth = {key: given[key] for key in ("client_id", "client_secret", "issuer") if key in given}
    oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if scenario == "auth/client-credentials-basic":
        found = await BrowserAuth("test").for_server(url).discover()
        oauth |= {"grant": "client_credentials", "issuer": found.authorization_server.issuer}
    calls = {each["name"]: each["arguments"] for each in given.get("toolCalls", ())}
    async with McpServer(url=url, oauth=scenario.startswith("auth/") and oauth) as server:
        tools = await server.tools()
        if scenario == "json-schema-2020-12-preservation":
            await call(tools[1], {"schema": tools[0].spec.parameters})
        elif scenario != "json-schema-ref-no-deref":
            for tool in tools:
                fields, needed = (
                    tool.spec.parameters.get(k, ()) for k in ("properties", "required")
                )
                samples = {name: SAMPLES[fields[name]["type"]] for name in needed}
                await call(tool, calls.get(tool.name, samples))
        for resource in await server.resources():
            await server.read_resource(resource["uri"])
        for prompt in await server.prompts():
            await server.prompt(prompt["name"])


async def serve(reader, writer):
    url, scenario, given = json.loads(await reader.readline())
    try:
        await play(url, scenario, json.loads(given))
    except Exception as error:  # Some scenarios pass only if the client refuses to go on.
        writer.write(repr(error).encode())
    finally:
        writer.close()


async def main(suite, revision):
    # The person at the browser. The suite's sign-in page redirects at once.
    webbrowser.open = lambda url: urllib.request.urlopen(url).close()
    Path("hand_over.py").write_text(HAND_OVER, encoding="utf-8")
    async with await asyncio.start_server(serve, "127.0.0.1") as listener:
        command = f"{sys.executable} -S hand_over.py {listener.sockets[0].getsockname()[1]}"
        options = ("--command", command, "--requirements", revision, "--timeout", "90000")
        process = await asyncio.create_subprocess_exec(suite, "client", *options)
        return await process.wait()


sys.exit(asyncio.run(main(*sys.argv[1:])))
