"""The prompts and resources of several servers, offered as those of one."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rienda.core.messages import Json
from rienda.mcp.client import McpServer
from rienda.mcp.content import from_blocks
from rienda.mcp.endpoint import McpError, log
from rienda.serving import attempts
from rienda.serving.attempts import Attempt
from rienda.tools import Context, Tool, schema_tool

LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
READERS = {"prompts/get": "rienda_get_prompt", "resources/read": "rienda_read_resource"}
_LIST_SECONDS = 2
_MAX_LINKS = 10_000


class Library:
    """Their text enters the host's conversation as a tool's result does. So each is read by a tool
    that the host does not see, which puts it in the audit and under the trust rule."""

    def __init__(self, servers: Sequence[McpServer], announce: Callable[[Json], None]) -> None:
        self.servers = {server.name: server for server in servers}
        self._announce = announce
        self._attempts: dict[tuple[str, str], Attempt] = {}
        self._lists: dict[tuple[str, str], list[Json]] = {}
        """What each server last answered, by method and by its name."""
        self._linked: dict[str, McpServer] = {}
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

    async def aclose(self) -> None:
        await attempts.cancel(self._attempts.values())

    async def listing(self, method: str) -> list[Json]:
        """One list. A server that is slow to answer adds what it said last time."""
        await attempts.wait_for(self._ask_all(method))
        return self._merged(method)

    def _ask_all(self, method: str) -> list[Attempt]:
        asked = []
        for name, server in self.servers.items():
            attempt = self._attempts.get((method, name))
            if server.link.started and not (attempt and attempt.running):
                attempt = Attempt(self._ask(method, server), _LIST_SECONDS)
                self._attempts[method, name] = attempt
            asked += [attempt] if attempt else []
        return asked

    async def _ask(self, method: str, server: McpServer) -> None:
        place = method, server.name
        try:
            items = await server.link.pages(method, LISTS[method])
        except McpError as error:
            log.warning("%s", error)
            items = []
        changed, self._lists[place] = items != self._lists.get(place, []), items
        self._merged(method)
        if changed and time.monotonic() >= self._attempts[place].deadline:
            self._announce({"method": f"notifications/{method.partition('/')[0]}/list_changed"})

    def _merged(self, method: str) -> list[Json]:
        """Prompts that share a name are told apart by their servers' names."""
        found = [
            (server, item)
            for name, server in self.servers.items()
            if server.link.up
            for item in self._lists.get((method, name), ())
        ]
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

    def note_links(self, server: McpServer, uris: Iterable[object]) -> None:
        """A result or a tool may point to a resource that its server does not list."""
        self._linked.update((uri, server) for uri in uris if isinstance(uri, str))
        for oldest in list(itertools.islice(self._linked, max(0, len(self._linked) - _MAX_LINKS))):
            del self._linked[oldest]

    async def prompt(self, name: str) -> tuple[McpServer, str] | None:
        """Its server, and its name there."""

        def known() -> tuple[McpServer, str] | None:
            return self._owners.get("prompts/list", {}).get(name)

        if not known():
            await attempts.wait_for(self._ask_all("prompts/list"), known)
        return known()

    async def holder(self, uri: str) -> McpServer | None:
        """The server that lists a URI or a template for it, or else one that linked to it."""
        if not self._listed_holder(uri):
            asked = self._ask_all("resources/list") + self._ask_all("resources/templates/list")
            await attempts.wait_for(asked, lambda: uri in self._owners.get("resources/list", ()))
        return self._listed_holder(uri) or self._linked.get(uri)

    def sole_holder(self) -> McpServer | None:
        """The server that has resources, if only one has."""
        links = ((each, each.link.shared) for each in self.servers.values())
        holders = [each for each, link in links if link and "resources" in link.capabilities]
        return holders[0] if len(holders) == 1 else None

    def _listed_holder(self, uri: str) -> McpServer | None:
        if listed := self._owners.get("resources/list", {}).get(uri):
            return listed[0]
        templates = self._owners.get("resources/templates/list", {})
        stems = {each.partition("{")[0]: owner for each, (owner, _) in templates.items()}
        longest = max(
            (stem for stem in stems if stem and uri.startswith(stem)), key=len, default=""
        )
        return stems[longest] if longest else None
