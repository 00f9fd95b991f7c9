"""Requests in flight, and whom to ask when a server has a question in the middle of one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from rienda.core.messages import Json
from rienda.mcp.endpoint import McpError


class Host(Protocol):
    """The MCP client on whose behalf rienda calls a server, when it stands between the two."""

    log_level: str | None
    meta: Json
    """The `_meta` of its request that is meant for the server."""
    wants_progress: bool
    unprompted: Json | None
    """`inputResponses` that it sent before it was asked."""
    result: Json | None
    error: Json | None
    """One of these two is set to the server's answer as it came, for passing on."""

    @property
    def capabilities(self) -> Json: ...

    async def ask(self, requests: dict[str, Json]) -> dict[str, Json]:
        """Its responses to elicitation, sampling or roots requests, under the same keys."""

    async def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    async def log(self, params: Json) -> None: ...


@dataclass(eq=False)
class Call:
    """One request. `ask` answers a request that the server makes while it works on this one."""

    owner: str
    ask: Callable[[Json], Awaitable[Json]]
    progress: Callable[[float, float | None, str | None], Awaitable[None]] | None
    host: Host | None = None
    status: int | None = None
    """The HTTP status that it got."""
    asking: bool = False


current_host: ContextVar[Host | None] = ContextVar("host", default=None)
current_call: ContextVar[Call | None] = ContextVar("call", default=None)


class Switchboard:
    """Finds the call that a server's request belongs to.

    Before 2026-07-28 nothing on stdio says so. Rather than show one user's question to another,
    it waits until the other calls have ended or asked too, and gives up if that leaves a doubt.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._waiting: list[tuple[list[Call], asyncio.Future[Call]]] = []

    def end(self, call: Call) -> None:
        self.calls.remove(call)
        self._assign()

    def only(self) -> Call | None:
        """The call that a notification belongs to, if there is no doubt."""
        return current_call.get() or (self.calls[0] if len(self.calls) == 1 else None)

    async def ask(self, request: Json) -> Json:
        call = current_call.get()
        if call is None:
            found: asyncio.Future[Call] = asyncio.get_running_loop().create_future()
            self._waiting.append((list(self.calls), found))
            self._assign()
            call = await found
        try:
            call.asking = True
            return await call.ask(request)
        finally:
            call.asking = False

    def _assign(self) -> None:
        while waiting := [each for each in self._waiting if not each[1].done()]:
            self._waiting = waiting
            suspects, found = waiting[0]
            free = [call for call in suspects if call in self.calls and not call.asking]
            if len(free) > len(waiting):
                return
            if len({call.owner for call in free}) == 1:
                free[0].asking = True
                found.set_result(free[0])
                continue
            for _, each in waiting[: len(free) or 1]:
                each.set_exception(McpError("cannot tell which call this request belongs to"))
        self._waiting = []
