"""Other MCP servers behind the gate. What the gate lets through passes unchanged, both ways."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import MCPError

from rienda.agent import Agent
from rienda.core.case import Rule
from rienda.core.messages import Json
from rienda.core.policy import Declarations
from rienda.journal import Target
from rienda.mcp.calls import current_host
from rienda.mcp.client import McpServer, RemoteCall
from rienda.mcp.config import load_servers
from rienda.mcp.endpoint import Endpoint, McpError, Refused, log
from rienda.run import Run
from rienda.serving import wording
from rienda.serving.caller import Caller, Request
from rienda.serving.library import LISTS, READERS, Library
from rienda.serving.server import AgentServer
from rienda.tools import Tool

# The host has its own timeout and can cancel, and a call may be waiting on a person's answer.
TIMEOUT = 600


def guarded_servers(config: Path, read: Sequence[str], trust_annotations: bool) -> list[McpServer]:
    """The servers of a file, less the gateway itself, which would start itself without end."""

    def itself(endpoint: Endpoint) -> bool:
        named = (os.path.realpath(Path(endpoint.cwd, word)) for word in endpoint.args)
        return "gateway" in endpoint.args and os.path.realpath(config) in named

    servers = load_servers(
        config,
        effects=dict.fromkeys(read, "read"),
        trust_annotations=trust_annotations,
        optional=True,
        timeout=TIMEOUT,
    )
    return [server for server in servers if not itself(server.link.endpoint)]


class Gateway(AgentServer):
    """One server that offers the tools, prompts and resources of all of these."""

    def __init__(
        self,
        servers: Sequence[McpServer],
        *,
        name: str = "gateway",
        permissions: Mapping[str, Declarations] | None = None,
        rules: Sequence[Rule] = (),
        journal: Target = None,
        session: str = "",
        elicit: bool = True,
    ) -> None:
        self._library = Library(servers)
        tools = [*servers, *self._library.tools]
        agent = Agent(
            name=name, tools=tools, permissions=permissions or {}, rules=rules, journal=journal
        )
        super().__init__(agent, session=session, elicit=elicit)
        for server in servers:
            server.link.sampling = True
        for method in LISTS:
            self._on(method, types.PaginatedRequestParams, self._list)
        self._on("prompts/get", types.GetPromptRequestParams, self._get_prompt)
        self._on("resources/read", types.ReadResourceRequestParams, self._read_resource)
        self._on("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
        self._on("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe)
        self._on("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)
        self._on("completion/complete", types.CompleteRequestParams, self._complete)
        self._on("logging/setLevel", types.SetLevelRequestParams, self._set_level)

    async def _start(self) -> None:
        await super()._start()
        if not any(each.link.up for each in self.servers):
            raise McpError("the gateway has no server that is running")

    def _announce(self, notification: Json) -> None:
        self._audience.announce(notification)

    async def _tools(self) -> dict[str, Tool]:
        tools = await super()._tools()
        return {name: each for name, each in tools.items() if name not in READERS.values()}

    async def _definition(self, tool: Tool) -> Json:
        original = tool.invoke.definition if isinstance(tool.invoke, RemoteCall) else {}
        kept = {key: original[key] for key in original.keys() & {"title", "outputSchema", "icons"}}
        return kept | await super()._definition(tool)

    async def _through_gate(self, caller: Caller, tool: Tool, arguments: Json) -> Run:
        current_host.set(caller)
        return await super()._through_gate(caller, tool, arguments)

    def _watcher(self, caller: Caller) -> None:
        """A server's progress reaches the host directly, with its own numbers."""

    def _result(self, caller: Caller, run: Run) -> Json:
        if caller.error and not run.pending:
            raise MCPError(**caller.error)
        return caller.result if caller.result and not run.pending else super()._result(caller, run)

    async def _list(self, request: Request, params: object) -> Json:
        items = await self._library.listing(request.method)
        return wording.complete({LISTS[request.method]: items}, cached=True)

    async def _get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> Json:
        server, name = await self._library.prompt(params.name)
        return await self._read(
            request, server, {"name": name, "arguments": params.arguments or {}}
        )

    async def _read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> Json:
        return await self._read(
            request, await self._library.holder(params.uri), {"uri": params.uri}
        )

    async def _read(self, request: Request, server: McpServer, params: Json) -> Json:
        reader = (await self.agent.toolbox()).tools[READERS[request.method]]

        async def work(caller: Caller) -> Json:
            run = await self._through_gate(caller, reader, {"server": server.name, **params})
            result = self._result(caller, run)
            if result is not caller.result:
                raise McpError(result["content"][0]["text"])
            return wording.complete(result, cached=request.method == "resources/read")

        return await self._desk.attend(request, self._audience.log_level(request), work)

    async def _complete(self, request: Request, params: types.CompleteRequestParams) -> Json:
        given: Json = {k: v for k, v in (request.params or {}).items() if k != "_meta"}
        if isinstance(params.ref, types.PromptReference):
            server, name = await self._library.prompt(params.ref.name)
            given["ref"] = {**given["ref"], "name": name}
        else:
            server = await self._library.holder(params.ref.uri)
        try:
            completion = (await server.link.request(request.method, given))["completion"]
        except Refused:  # Many servers complete nothing.
            completion = {"values": []}
        return wording.complete({"completion": completion})

    async def _set_level(self, request: Request, params: types.SetLevelRequestParams) -> Json:
        self._audience.peer(request).log_level = params.level
        return {}

    async def _subscribe(self, request: Request, params: types.SubscribeRequestParams) -> Json:
        watches = self._audience.peer(request).watches
        if params.uri not in watches:
            watches[params.uri] = await self._watch(params.uri)
        return {}

    async def _unsubscribe(self, request: Request, params: types.UnsubscribeRequestParams) -> Json:
        if watch := self._audience.peer(request).watches.pop(params.uri, None):
            watch.cancel()
        return {}

    async def _listen(
        self, request: Request, params: types.SubscriptionsListenRequestParams
    ) -> Any:
        with contextlib.ExitStack() as watches:
            for uri in params.notifications.resource_subscriptions or ():
                with contextlib.suppress(MCPError):  # The resource may not exist yet.
                    watches.callback((await self._watch(uri)).cancel)
            return await self._audience.listen(request, params)

    async def _watch(self, uri: str) -> asyncio.Task[None]:
        """A task that has the resource's server announce its changes, until it is cancelled."""
        server, begun = await self._library.holder(uri), asyncio.Event()

        async def watch() -> None:
            try:
                async with (await server.link.connect()).watching(uri):
                    begun.set()
                    await asyncio.Future()
            except McpError as error:
                log.warning("cannot watch %s: %s", uri, error)
            finally:
                begun.set()

        task = self._audience.spawn(watch())
        await begun.wait()
        return task
