"""What `rienda mcp list`, `call` and `accept` do and print."""

import asyncio
import difflib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from rienda.agent import Agent
from rienda.background import block_on
from rienda.cli import common
from rienda.cli.display import line, pending_lines
from rienda.core.arguments import decode_arguments
from rienda.core.events import Entry, Progress
from rienda.core.messages import Json
from rienda.core.pending import Decision, Pending
from rienda.errors import ConfigError, NotFound, nearest
from rienda.loading import load_agent
from rienda.mcp import McpError, McpServer, load_servers
from rienda.mcp.client import RemoteCall
from rienda.mcp.config_files import is_host_config
from rienda.mcp.pins import Record
from rienda.mcp.review import remarks
from rienda.runs.direct import owed_in_any_session, session_of
from rienda.runs.sessions import ONE_CALL_PREFIX
from rienda.runs.start import new_id
from rienda.text import inert
from rienda.tools import Tool


def agent_for(
    target: str, only: str | None, headers: list[str], variables: list[str], trace: bool
) -> Agent:
    """An agent that has the target's servers, and their permissions."""
    is_file = " " not in target or Path(target).exists()
    if re.match(r"https?://", target, re.IGNORECASE):
        given = {name.strip(): value.strip() for name, value in (_split(h, ":") for h in headers)}
        oauth = "authorization" not in map(str.lower, given)
        agent = Agent(name="mcp-call", tools=[McpServer(url=target, headers=given, oauth=oauth)])
    elif is_file and is_host_config(Path(target)):
        agent = Agent(name="gateway", tools=load_servers(target, optional=True))
    elif is_file and (re.search(r"^demo:|\.toml$|\.py:\w+$", target) or Path(target).is_dir()):
        agent = load_agent(target)
    else:
        env = dict(_split(each, "=") for each in variables if "=" in each)
        passed = [each for each in variables if "=" not in each]
        agent = Agent(name="mcp-call", tools=[McpServer(command=target, env=env, pass_env=passed)])
    servers = {each.name: each for each in agent.sources if isinstance(each, McpServer)}
    if not servers:
        raise ConfigError(f"{target} has no MCP server")
    if only and only not in servers:
        raise NotFound(f"{target} has no server {only!r}. {nearest(only, servers)}")
    for name, server in servers.items():
        server.link.endpoint.trace = _tracer(name) if trace else None
    if only and agent.source:
        raise ConfigError("--server is for a host's file: an agent's permissions span its servers")
    return agent.replace(tools=[servers[only]]) if only else agent


def _split(pair: str, separator: str) -> tuple[str, str]:
    name, found, value = pair.partition(separator)
    if not found:
        raise ConfigError(f"{pair!r} should be written as name{separator}value")
    return name, value


def _tracer(server: str) -> Any:
    def trace(direction: str, message: Json) -> None:
        arrow = "->" if direction == "sent" else "<-"
        common.note(line(f"{arrow} {server} {json.dumps(message, ensure_ascii=False)}", None))

    return trace


async def survey(agent: Agent) -> list[Json]:
    """A report on each server. One that cannot start spoils no other."""
    servers = [each for each in agent.sources if isinstance(each, McpServer)]
    started = (each.link.connect() for each in servers)
    outcomes = await asyncio.gather(*started, return_exceptions=True)
    up = [each for each in servers if each.link.up]
    if len(up) < len(servers):
        agent = agent.replace(tools=up, permissions={}, routes=())
    tools = (await agent.toolbox()).tools.values()
    reports: list[Json] = []
    for server, outcome in zip(servers, outcomes, strict=True):
        try:
            if isinstance(outcome, BaseException):
                raise outcome
            reports.append(
                {
                    "server": server.name,
                    "protocol": outcome.session.protocol_version,
                    "instructions": outcome.instructions,
                    "tools": [found for tool in tools if (found := _about(tool, server))],
                    "resources": await server.resources(),
                    "prompts": await server.prompts(),
                }
            )
        except McpError as error:
            reports.append({"server": server.name, "error": str(error)})
    return reports


def _about(tool: Tool, server: McpServer) -> Json | None:
    if not isinstance(tool.invoke, RemoteCall) or tool.invoke.server is not server:
        return None
    policy, definition = tool.policy, tool.invoke.definition
    flags = remarks(definition) + [tool.revoked] * bool(tool.revoked)
    return definition | {"effect": policy.effect, "autonomy": policy.level, "flags": flags}


def report_lines(report: Json) -> Iterator[str]:
    if "error" in report:
        yield typer.style(inert(report["error"]), fg="red")
        return
    yield typer.style(line(f"{report['server']} (MCP {report['protocol']})"), bold=True)
    yield from (f"  > {line(each, None)}" for each in report["instructions"].splitlines())
    for tool in report["tools"]:
        required = tool["inputSchema"].get("required", ())
        fields = (k + "?" * (k not in required) for k in tool["inputSchema"].get("properties", ()))
        permission = f"  {tool['effect'] or 'undeclared'}, {tool['autonomy']}"
        yield line(f"  {tool['name']}({', '.join(fields)})") + typer.style(permission, dim=True)
        # In full: orders for the model tend to hide at the end of a description.
        yield from (
            f"      {line(each, None)}" for each in tool.get("description", "").splitlines()
        )
        yield from (typer.style(f"    ! {line(each, None)}", fg="yellow") for each in tool["flags"])
    for each in report["resources"]:
        yield line(f"  resource {each.get('uri') or each['uriTemplate']}  {each['name']}")
    for each in report["prompts"]:
        names = ", ".join(argument["name"] for argument in each.get("arguments", ()))
        yield line(f"  prompt {each['name']}({names})  {each.get('description', '')}")


def call(agent: Agent, name: str, words: list[str], by: str, as_json: bool) -> int:
    """Make the call and print its result. Returns the exit code."""
    whole = len(words) == 1 and words[0].lstrip().startswith("{")
    arguments = decode_arguments(words[0]) if whole else dict(_split(each, "=") for each in words)
    tools = block_on(agent.toolbox()).tools
    matches = [each for each in tools.values() if name in (each.name, *each.aliases)]
    if len(matches) != 1:
        names = [each.name for each in matches] or tools
        raise NotFound(
            f"{'several tools' if matches else 'no tool'} {name!r}. {nearest(name, names)}"
        )

    def approver(pending: Pending) -> Decision | None:
        if pending.kind == "call":
            return Decision("approve", by, "typed at the command line")
        if pending.kind != "question" or not common.interactive():
            return None
        common.note("\n".join(pending_lines(pending)))
        answer = typer.prompt("Your answer", default="", show_default=False, err=True)
        return Decision("answer", by, value=answer) if answer else Decision("reject", by)

    def watch(entry: Entry) -> None:
        if isinstance(entry.event, Progress):
            common.note(line(entry.event.text), dim=True)

    tool = matches[0].name
    owed = owed_in_any_session(agent.store, agent.name, ONE_CALL_PREFIX, tool, arguments)
    session = session_of(owed) if owed else ONE_CALL_PREFIX + new_id()
    run = agent.call_sync(
        tool, arguments, session=session, by=by, approver=approver, on_event=watch
    )
    record = run.calls[0]
    if as_json:
        common.print_json({"call": record, "pending": run.pending})
    elif record.status == "done":
        typer.echo(inert(record.result))
    else:
        waits = (f"{each.kind} {each.id} waits: {each.reason}" for each in run.pending)
        common.note(inert("\n".join(waits) or record.result), fg="red")
    for media in () if as_json else record.media:
        common.note(line(f"[{media.mime}, {len(media.data):,} bytes; --json prints it]"))
    return 3 if run.pending else {"done": 0, "invalid": 2}.get(record.status, 1)


def change_lines(record: Record, name: str) -> Iterator[str]:
    versions = (each[name] for each in (record.allowed, record.changed))
    old, new = (json.dumps(each, indent=2, ensure_ascii=False).split("\n") for each in versions)
    yield typer.style(line(f"{record.server}: {name}"), bold=True)
    for each in list(difflib.unified_diff(old, new, lineterm=""))[2:]:
        yield typer.style(line(each, None), fg={"+": "green", "-": "red"}.get(each[0]))
