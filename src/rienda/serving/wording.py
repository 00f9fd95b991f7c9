"""Tools and their results, in MCP's terms."""

import base64
from collections.abc import Sequence

import msgspec
from mcp_types import SERVER_INFO_META_KEY

from rienda.catalogue.sub_agents import SubAgentTool
from rienda.core import prompts
from rienda.core.messages import Json, Media
from rienda.core.policy import Effect, gravest
from rienda.mcp.client import McpServer
from rienda.run import Run
from rienda.serving.approvals import instructions
from rienda.tools import Tool

_BY_EFFECT: dict[str | None, Json] = {
    "read": {"readOnlyHint": True, "openWorldHint": False},
    "outbound": {"readOnlyHint": True, "openWorldHint": True},
    "write": {"readOnlyHint": False, "destructiveHint": False},
    "irreversible": {"readOnlyHint": False, "destructiveHint": True},
}


async def effect(tool: Tool) -> Effect:
    """A sub-agent can do the worst that its tools can."""
    if not isinstance(tool, SubAgentTool):
        return tool.policy.effect or "irreversible"
    effects = [await effect(each) for each in (await tool.agent.toolbox()).tools.values()]
    return gravest(effects)


async def definition(tool: Tool) -> Json:
    hints = _BY_EFFECT[await effect(tool)]
    return {
        "name": tool.name,
        "description": tool.spec.description,
        "inputSchema": {"type": "object"} | tool.spec.parameters,
        "annotations": hints | {"idempotentHint": True} if tool.policy.idempotent else hints,
    }


async def forwarded_definition(tool: Tool, original: Json) -> Json:
    """A server's own definition, but for its name and the hints that a declared effect decides."""
    ours, theirs = await definition(tool), original.get("annotations", {})
    hints = theirs if theirs and not tool.policy.effect else theirs | ours["annotations"]
    if theirs.get("openWorldHint"):
        hints = hints | {"openWorldHint": True}
    kept = {key: each for key, each in original.items() if key != "execution"}  # It has no tasks.
    return kept | {"name": tool.name, "inputSchema": ours["inputSchema"], "annotations": hints}


def instructions_of(servers: Sequence[McpServer]) -> str | None:
    """Those of a lone server as they are, and those of several under their names."""
    said = {each.name: text for each in servers if (text := each.instructions)}
    if len(servers) > 1:
        said = {name: f"# From the server {name}\n\n{text}" for name, text in said.items()}
    return "\n\n".join(said.values()) or None


def complete(result: Json, cached: bool = False) -> Json:
    """A result that suits every revision: the SDK drops the fields that an older one lacks."""
    hints = {"ttlMs": 0, "cacheScope": "private"} if cached else {}
    meta = {k: v for k, v in result.get("_meta", {}).items() if k != SERVER_INFO_META_KEY}
    fields = {key: value for key, value in result.items() if key != "_meta"}
    return fields | hints | {"resultType": "complete"} | ({"_meta": meta} if meta else {})


def failure(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def result(run: Run, journal: str) -> Json:
    """What the journal holds of a direct call."""
    if run.pending:
        return failure("\n\n".join(instructions(each, journal) for each in run.pending))
    call = run.calls[0]
    text = call.result or ("" if call.status == "done" else run.reason)
    content = [{"type": "text", "text": text}] if text or not call.media else []
    return {
        "content": [*content, *map(_block, call.media)],
        "isError": call.status not in ("done", "happened"),
    } | ({"structuredContent": call.structured} if isinstance(call.structured, dict) else {})


def with_news_of_edit(result: Json, run: Run) -> Json:
    """The host's model must not believe that the call ran as it was made."""
    call = run.calls[0]
    if not call.edited or run.pending:
        return result
    arguments = msgspec.json.encode(call.arguments).decode()
    news = {"type": "text", "text": prompts.EDITED.format(by=call.decided_by, arguments=arguments)}
    return result | {"content": [news, *result.get("content", ())]}


def _block(media: Media) -> Json:
    kind, data = media.mime.partition("/")[0], base64.b64encode(media.data).decode()
    if kind in ("image", "audio"):
        return {"type": kind, "mimeType": media.mime, "data": data}
    uri = media.name if ":" in media.name else f"attachment:{media.name}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media.mime, "blob": data}}
