"""The hosts that are connected, and telling them what has changed."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ServerEvent, event_from_wire, event_to_notification

from rienda.core.messages import Json
from rienda.serving.caller import Request

_MAX_SESSIONS = 1000
_GATHER_SECONDS = 0.1
"""The same news within this time is sent once, so that a server cannot flood the hosts."""


@dataclass
class Peer:
    """What a host has asked for in a session. From 2026-07-28 there are no sessions."""

    session: ServerSession
    log_level: str = "debug"
    watches: dict[str, asyncio.Task[None]] = field(default_factory=dict)


class Audience:
    def __init__(self) -> None:
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._unsent: set[ServerEvent] = set()
        self._peers: dict[str, Peer] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def join(self, request: Request, _: types.NotificationParams) -> None:
        self.peer(request)

    def peer(self, request: Request) -> Peer:
        key = _session_id(request)
        if key not in self._peers:
            self._peers[key] = Peer(request.session)
            if len(self._peers) > _MAX_SESSIONS:  # An HTTP host may leave without a word.
                for watch in self._peers.pop(next(iter(self._peers))).watches.values():
                    watch.cancel()
        return self._peers[key]

    def log_level(self, request: Request) -> str | None:
        peer = self._peers.get(_session_id(request))
        return peer.log_level if peer else None

    def announce(self, notification: Json) -> None:
        """Pass on a server's word that one of its lists or resources has changed."""
        if (event := event_from_wire(notification["method"], notification.get("params"))) is None:
            return
        if event not in self._unsent:
            self._unsent.add(event)
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send, event)

    def _send(self, event: ServerEvent) -> None:
        self._unsent.remove(event)
        self.spawn(self._bus.publish(event))
        uri = getattr(event, "uri", None)
        for peer in self._peers.values():
            if uri is None or uri in peer.watches:
                self.spawn(peer.session.send_notification(event_to_notification(event, {})))

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _session_id(request: Request) -> str:
    return str(request.request.headers.get("mcp-session-id", "")) if request.request else ""
