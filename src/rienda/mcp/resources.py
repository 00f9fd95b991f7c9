"""Two tools through which a model can use a server's resources."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from rienda.background import on_shared_loop
from rienda.core.messages import Json
from rienda.core.policy import Effect
from rienda.mcp.content import from_blocks
from rienda.mcp.endpoint import McpError
from rienda.mcp.link import Link
from rienda.tools.base import Context, Output

Requester = Callable[[str, Json, Context[Any]], Awaitable[Json]]
_LIST = {
    "name": "list_resources",
    "description": "The documents that this server holds. Use it to find a URI to read.",
    "inputSchema": {"type": "object"},
}
_READ = {
    "name": "read_resource",
    "description": "The content of a document. Use it when you have the document's URI.",
    "inputSchema": {
        "type": "object",
        "properties": {"uri": {"type": "string"}},
        "required": ["uri"],
    },
}
# A server may fetch the URI that it is given, so reading one can carry data out.
TOOLS: dict[str, tuple[Json, Effect]] = {
    "list_resources": (_LIST, "read"),
    "read_resource": (_READ, "outbound"),
}
_SHOWN = ("uri", "uriTemplate", "name", "description", "mimeType")


async def listing(link: Link) -> list[Json]:
    fixed = await link.pages("resources/list", "resources")
    return fixed + await link.pages("resources/templates/list", "resourceTemplates")


async def invoke(
    link: Link, request: Requester, tool: str, values: Json, context: Context[Any]
) -> Output:
    try:
        if tool == "read_resource":
            result = await request("resources/read", {"uri": values["uri"]}, context)
            return from_blocks(result["contents"])
        listed = await on_shared_loop(listing(link))
        found = [{k: each[k] for k in _SHOWN if k in each} for each in listed]
    except McpError as error:
        return Output(str(error), error=True)
    return Output(msgspec.json.encode(found).decode())
