"""The servers behind a gateway. Each starts in the background, and none holds up another."""

import asyncio
import time
from collections.abc import Callable, Sequence

from rienda.background import on_shared_loop
from rienda.catalogue.toolbox import renamed
from rienda.core.messages import Json
from rienda.errors import RiendaError
from rienda.journal import Journal
from rienda.mcp.client import RETRY_SECONDS, McpServer
from rienda.mcp.endpoint import McpError, log
from rienda.serving import attempts, names
from rienda.serving.attempts import Attempt
from rienda.tools import Tool

HELLO_SECONDS = 3
"""How long a host's first request waits for instructions that are not pinned yet."""
START_SECONDS = 7
"""How long lists wait for a server to start. Some hosts ask only once, and give up at 10."""
RELIST_SECONDS = 2
"""How long they wait for one that has started before."""
_RELIST_PAUSE_SECONDS = 0.25
TOOLS_CHANGED = "notifications/tools/list_changed"


class Upstream:
    """A `Toolset` of the tools that a server last listed. It never waits for the server."""

    def __init__(self, server: McpServer, on_change: Callable[[], None]) -> None:
        self.server, self._on_change = server, on_change
        self.listed: Sequence[Tool] = ()
        self.named: Sequence[Tool] = ()
        """The same tools, under the names that the gateway gives them."""
        self.attempt: Attempt | None = None
        self.failed_at: float | None = None
        self._changed_again, self._ended_at = False, 0.0
        server.link.listeners.append(self._hear)

    async def tools(self) -> Sequence[Tool]:
        return self.named

    async def aclose(self) -> None:
        await on_shared_loop(attempts.cancel([self.attempt]))
        self.attempt, self.failed_at, self.listed, self.named = None, None, (), ()
        await self.server.aclose()

    def refresh(self, pause: float = 0) -> Attempt:
        """Start the server, or ask it for its tools again, unless that is under way."""
        if self.attempt is None or not self.attempt.running:
            patience = RELIST_SECONDS if self.attempt else START_SECONDS
            self.attempt = Attempt(self._refresh(pause), patience)
        return self.attempt

    def retry_if_due(self) -> None:
        if self.failed_at is not None and time.monotonic() - self.failed_at >= RETRY_SECONDS:
            self.refresh()

    def _hear(self, notification: Json) -> None:
        if notification["method"] == TOOLS_CHANGED and self.attempt:
            self._changed_again = self.attempt.running
            self._refresh_after_pause()

    async def _refresh(self, pause: float) -> None:
        await asyncio.sleep(pause)
        self._changed_again, before = False, self.listed
        try:
            self.listed, self.failed_at = await self.server.refresh(), None
        except Exception as error:
            said = error if isinstance(error, RiendaError) else f"{self.server.name}: {error!r}"
            log.warning("%s\nGoing on without it.", said)
            self.listed, self.failed_at = (), time.monotonic()
        if self.listed is not before:
            self._on_change()
        self._ended_at = time.monotonic()
        if self._changed_again and self.failed_at is None:
            asyncio.get_running_loop().call_soon(self._refresh_after_pause)

    def _refresh_after_pause(self) -> None:
        """A server that keeps announcing changes is asked only so often."""
        if self.attempt:
            self.refresh(self._ended_at + _RELIST_PAUSE_SECONDS - time.monotonic())


class Roster:
    """Which tools the servers have, and what they are called. It runs on the shared loop."""

    def __init__(
        self,
        servers: Sequence[McpServer],
        gateway: str,
        journal: Callable[[], Journal],
        on_change: Callable[[], None],
    ) -> None:
        self.upstreams = {each.name: Upstream(each, self._changed) for each in servers}
        self._gateway, self._journal, self._on_change = gateway, journal, on_change
        self._kept: names.ByServer = {}
        self._owners: dict[str, Upstream] = {}
        self._called = False
        self._all_kept = True
        """False while some tools have names that no host has seen, and that may still change."""

    async def start(self) -> None:
        """Start every server, and wait a moment for those whose instructions are not known."""
        journal = self._journal()
        self._kept = await journal.run_blocking(names.load, journal, self._gateway)
        self._rename()
        started = [(each.refresh(), each.server) for each in self.upstreams.values()]
        if unknown := [attempt.task for attempt, server in started if server.instructions is None]:
            await asyncio.wait(unknown, timeout=HELLO_SECONDS)
        self.require_one()

    def require_one(self) -> None:
        if all(each.failed_at is not None for each in self.upstreams.values()):
            raise McpError("the gateway has no server that is running. Its log says why")

    async def settle(self) -> None:
        """Bring the servers up to date, and wait for each as long as it deserves.

        The SDK's client lists tools as part of its first call, so a list that comes after a call
        waits for no server that is still starting.
        """
        self._refresh_stale()
        awaited = (each for each in self.upstreams.values() if each.listed or not self._called)
        await attempts.wait_for(each.attempt for each in awaited)

    def _refresh_stale(self) -> None:
        for each in self.upstreams.values():
            if each.failed_at is None and not each.server.current:
                each.refresh()
            each.retry_if_due()

    async def prepare_call(self, name: str) -> None:
        """Wait for the server that has this tool, and for no other."""
        if name not in self._owners:
            self._refresh_stale()
            under_way = (each.attempt for each in self.upstreams.values())
            await attempts.wait_for(under_way, enough=lambda: name in self._owners)
        for each in self.upstreams.values():
            each.retry_if_due()
        owner = self._owners.get(name)
        if owner and not (owner.server.current and owner.failed_at is None):
            await asyncio.wait([owner.refresh().task])
            if owner.failed_at is not None:  # Why is in its own words, which no gate has seen.
                raise McpError(
                    f"the server {owner.server.name!r} is not running. The gateway's log says why"
                )
        self._called = True
        await self.keep_names()

    async def keep_names(self) -> None:
        """Before a host sees or uses a name."""
        while not self._all_kept:
            journal = self._journal()
            self._kept = await journal.run_blocking(
                names.keep, journal, self._gateway, self._offered()
            )
            self._rename()

    def _offered(self) -> dict[str, list[str]]:
        return {name: [tool.name for tool in each.listed] for name, each in self.upstreams.items()}

    def _changed(self) -> None:
        self._rename()
        self._on_change()

    def _rename(self) -> None:
        assigned = names.assign(self._kept, self._offered())
        self._all_kept = all(given == self._kept.get(s, {}) for s, given in assigned.items())
        self._owners = {
            name: self.upstreams[server]
            for server, given in assigned.items()
            for name in given.values()
        }
        for server, each in self.upstreams.items():
            each.named = tuple(renamed(tool, assigned[server][tool.name]) for tool in each.listed)
