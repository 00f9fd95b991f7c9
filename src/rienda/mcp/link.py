"""The connections to one server, opened when they are needed. It runs on the shared loop."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rienda.core.messages import Json
from rienda.mcp.calls import Call
from rienda.mcp.endpoint import Endpoint, McpError, Refused, Unsent

if TYPE_CHECKING:
    from rienda.mcp.connection import Connection

MAX_SESSIONS = 64
FINISH_SECONDS = 10


class Terms(NamedTuple):
    """What a server had said when the gate judged a call."""

    definition: Json
    instructions: str | None
    """None if the verdict does not rest on them."""

    def check(self, connection: Connection) -> None:
        name = self.definition["name"]
        if connection.tools.get(name) != self.definition:
            raise Unsent(f"the server has just changed or removed {name}")
        if self.instructions not in (None, connection.instructions):
            raise Unsent("the server has just changed its instructions")


class Link:
    """Each set of per-user headers has its own session, and the idlest give way to new ones."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.sampling = False
        """Whether to offer sampling, which only a host behind rienda can provide."""
        self.listeners: list[Callable[[Json], None]] = []
        self._connections: dict[tuple[tuple[str, str], ...], Connection] = {}

    @property
    def shared(self) -> Connection | None:
        return self._connections.get(())

    @property
    def up(self) -> bool:
        return self.shared is not None and self.shared.usable

    @property
    def started(self) -> bool:
        """Whether it is up, and past its handshake."""
        return self.shared is not None and self.shared.usable and self.shared.started

    async def connect(self, headers: dict[str, str] | None = None) -> Connection:
        """A started connection whose list of tools is current."""
        from rienda.mcp.connection import Connection, Expired

        key = tuple(sorted(headers.items())) if headers else ()
        connection = self._connections.get(key)
        if connection is None or not connection.usable:
            connection = Connection(self.endpoint, dict(key), self.sampling, self._notify)
        if key:
            self._connections.pop(key, None)
            if len(self._connections) >= MAX_SESSIONS:
                self._connections.pop(next(filter(None, self._connections))).retire()
        self._connections[key] = connection
        if not connection.current:
            await connection.ready()
            try:
                await connection.refresh()
            except Expired:
                return await self.connect(headers)
            except McpError as error:
                raise Unsent(str(error)) from None
        return connection

    def _notify(self, notification: Json) -> None:
        for listener in self.listeners:
            listener(notification)

    async def request(
        self,
        method: str,
        params: Json,
        call: Call | None = None,
        headers: dict[str, str] | None = None,
        terms: Terms | None = None,
    ) -> Json:
        """Send a request, and again only if the server forgot the session and so never read it.

        A call is held back if the server no longer offers it on the same `terms`.
        """
        from rienda.mcp.connection import Expired

        async def send() -> Json:
            connection = await self.connect(headers)
            if terms and not headers:
                terms.check(connection)
            return await connection.request(method, params, call)

        try:
            return await send()
        except Expired:
            return await send()

    async def pages(self, method: str, key: str) -> list[Json]:
        """A whole list of prompts or resources, which is empty if the server has none."""
        from rienda.mcp.connection import MAX_ITEMS, MAX_PAGES

        if method.partition("/")[0] not in (await self.connect()).capabilities:
            return []
        items: list[Json] = []
        params: Json = {}
        for _ in range(MAX_PAGES):
            try:
                async with asyncio.timeout(self.endpoint.start_timeout):
                    page = await self.request(method, params)
            except Refused as refusal:
                if refusal.error["code"] == -32601:
                    return items
                raise
            except TimeoutError:
                raise McpError(f"{self.endpoint.name} did not answer {method}") from None
            items += page[key]
            if len(items) > MAX_ITEMS:
                raise McpError(
                    f"{self.endpoint.name} answers {method} with over {MAX_ITEMS:,} items"
                )
            if page.get("nextCursor") is None:
                return items
            params = {"cursor": page["nextCursor"]}
        raise McpError(f"{self.endpoint.name} answers {method} with over {MAX_PAGES} pages")

    async def close(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(each.close(FINISH_SECONDS) for each in connections.values()))
