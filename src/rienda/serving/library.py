"""The prompts and resources of several servers, offered as those of one."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

import mcp_types as types
from mcp import MCPError

from rienda.core.messages import Json
from rienda.mcp.client import McpServer
from rienda.mcp.content import from_blocks
from rienda.mcp.endpoint import McpError, log
from rienda.tools import Context, Tool, schema_tool

LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
READERS = {"prompts/get": "rienda_get_prompt", "resources/read": "rienda_read_resource"}


class Library:
    """Their text enters the host's conversation as a tool's result does. So each is read by a tool
    that the host does not see, which puts it in the audit and under the trust rule."""

    def __init__(self, servers: Sequence[McpServer]) -> None:
        self.servers = {server.name: server for server in servers}
        self._owners: dict[str, dict[str, tuple[McpServer, str]]] = {}
        self.tools = [self._reader(method, name) for method, name in READERS.items()]

    def _reader(self, method: str, name: str) -> Tool:
        async def read(arguments: Json, context: Context[Any]) -> Any:
            server = self.servers[arguments["server"]]
            params = {key: value for key, value in arguments.items() if key != "server"}
            result = await server.request(method, params, context)
            messages = (message["content"] for message in result.get("messages", ()))
            return from_blocks(result.get("contents") or messages)

        return schema_tool(name, method, {"type": "object"}, read, effect="read", timeout=600)

    async def listing(self, method: str) -> list[Json]:
        """One list. Prompts that share a name are told apart by their servers' names."""

        async def of(server: McpServer) -> list[tuple[McpServer, Json]]:
            try:
                found = await server.link.pages(method, LISTS[method]) if server.link.up else []
            except McpError as error:
                log.warning("%s", error)
                return []
            return [(server, item) for item in found]

        lists = await asyncio.gather(*map(of, self.servers.values()))
        found = [pair for each in lists for pair in each]
        key = {"prompts/list": "name", "resources/list": "uri"}.get(method, "uriTemplate")
        uses = Counter(item[key] for _, item in found)
        owners: dict[str, tuple[McpServer, str]] = {}
        items = []
        for server, item in found:
            clash = key == "name" and uses[item[key]] > 1
            name = f"{server.name}__{item[key]}" if clash else item[key]
            if name not in owners:
                owners[name] = server, item[key]
                items.append(item | {key: name})
        self._owners[method] = owners
        return items

    async def prompt(self, name: str) -> tuple[McpServer, str]:
        """Its server, and its name there."""
        if name not in self._owners.get("prompts/list", {}):
            await self.listing("prompts/list")
        if name not in self._owners["prompts/list"]:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name!r}")
        return self._owners["prompts/list"][name]

    async def holder(self, uri: str) -> McpServer:
        """The server that lists a URI or a template for it, or else the one that has resources."""
        if server := self._listed_holder(uri):
            return server
        await self.listing("resources/list")
        await self.listing("resources/templates/list")
        if server := self._listed_holder(uri):
            return server
        links = ((each, each.link.shared) for each in self.servers.values())
        holders = [each for each, link in links if link and "resources" in link.capabilities]
        if len(holders) != 1:
            raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})
        return holders[0]

    def _listed_holder(self, uri: str) -> McpServer | None:
        if listed := self._owners.get("resources/list", {}).get(uri):
            return listed[0]
        templates = self._owners.get("resources/templates/list", {})
        stems = {each.partition("{")[0]: owner for each, (owner, _) in templates.items()}
        longest = max(
            (stem for stem in stems if stem and uri.startswith(stem)), key=len, default=""
        )
        return stems[longest] if longest else None
