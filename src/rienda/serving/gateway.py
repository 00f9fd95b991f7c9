"""Other MCP servers behind the gate. What the gate lets through passes unchanged, both ways."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import MCPError

from rienda.agent import Agent
from rienda.catalogue.toolbox import Toolbox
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
from rienda.serving.caller import Caller, Request, meta_for_server
from rienda.serving.library import LISTS, READERS, Library
from rienda.serving.server import AgentServer
from rienda.serving.upstream import RELIST_SECONDS, TOOLS_CHANGED, Roster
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


def _tell_apart(servers: Sequence[McpServer]) -> None:
    """Servers that were given no name may have the same one, such as that of their host."""
    taken: set[str] = set()
    for server in servers:
        numbered = (f"{server.name}_{number}" for number in itertools.count(2))
        if server.name in taken:
            server.name = next(name for name in numbered if name not in taken)
        taken.add(server.name)


class _GatewayAgent(Agent):
    async def toolbox(self) -> Toolbox:
        """Its toolsets never wait, so it spares each call the tasks that would gather them."""
        return self._toolbox_for([await each.tools() for each in self._toolsets])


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
        _tell_apart(servers)
        self._library = Library(servers, self._announce)
        self._roster = Roster(servers, name, lambda: self.agent.store, self._servers_changed)
        self._has_listed = False
        tools = [*self._roster.upstreams.values(), *self._library.tools]
        agent = _GatewayAgent(
            name=name, tools=tools, permissions=permissions or {}, rules=rules, journal=journal
        )
        super().__init__(agent, session=session, elicit=elicit)
        self.servers = list(servers)
        for server in servers:
            server.link.sampling = True
            server.link.listeners.append(self._announce)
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
        await self._roster.start()
        await super()._start()

    async def _stop(self) -> None:
        await self._library.aclose()
        await asyncio.gather(*(each.aclose() for each in self._roster.upstreams.values()))
        await super()._stop()

    def _announce(self, notification: Json) -> None:
        if notification["method"] != TOOLS_CHANGED:  # That is sent once the new list is here.
            self._audience.announce(notification)

    def _servers_changed(self) -> None:
        self.sdk.instructions = wording.instructions_of(self.servers)  # For hosts yet to come.
        for kind in ("tools", "prompts", "resources") if self._has_listed else ():
            self._audience.announce({"method": f"notifications/{kind}/list_changed"})

    async def _list_tools(self, request: Request, params: object) -> Json:
        await self._roster.settle()
        self._has_listed = True
        self._roster.require_one()
        await self._roster.keep_names()
        return await super()._list_tools(request, params)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Json:
        await self._roster.prepare_call(params.name)
        return await super()._call_tool(request, params)

    async def _tools(self) -> dict[str, Tool]:
        tools = dict(await super()._tools())
        for name in READERS.values():
            del tools[name]
        return tools

    async def _definition(self, tool: Tool) -> Json:
        if not isinstance(remote := tool.invoke, RemoteCall):
            return await super()._definition(tool)
        match remote.definition:
            case {"_meta": {"ui": {"resourceUri": uri}}}:
                self._library.note_links(remote.server, [uri])
        return await wording.forwarded_definition(tool, remote.definition)

    async def _through_gate(self, caller: Caller, tool: Tool, arguments: Json) -> Run:
        current_host.set(caller)
        run = await super()._through_gate(caller, tool, arguments)
        if caller.result and isinstance(tool.invoke, RemoteCall):
            blocks = caller.result.get("content", ())
            if links := [each["uri"] for each in blocks if each["type"] == "resource_link"]:
                self._library.note_links(tool.invoke.server, links)
        return run

    def _watcher(self, caller: Caller) -> None:
        """A server's progress reaches the host directly, with its own numbers."""

    def _result(self, caller: Caller, run: Run) -> Json:
        if caller.error and not run.pending:
            raise MCPError(**caller.error)
        return caller.result if caller.result and not run.pending else super()._result(caller, run)

    async def _list(self, request: Request, params: object) -> Json:
        await self._roster.settle()
        self._has_listed = True
        items = await self._library.listing(request.method)
        return wording.complete({LISTS[request.method]: items}, cached=True)

    async def _get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> Json:
        server, name = await self._prompt(params.name)
        return await self._read(
            request, server, {"name": name, "arguments": params.arguments or {}}
        )

    async def _read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> Json:
        server = await self._holder(params.uri)
        return await self._read(request, server, {"uri": params.uri})

    async def _find[T](self, search: Callable[[], Awaitable[T | None]]) -> T | None:
        """Look among the servers that are up, and only then wait for those that are starting."""
        if found := await search():
            return found
        await self._roster.settle()
        return await search()

    async def _prompt(self, name: str) -> tuple[McpServer, str]:
        if found := await self._find(partial(self._library.prompt, name)):
            return found
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name!r}")

    async def _holder(self, uri: str) -> McpServer:
        found = await self._find(partial(self._library.holder, uri))
        if server := found or self._library.sole_holder():
            return server
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})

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
        given["_meta"] = meta_for_server(request)
        ref = params.ref
        if isinstance(ref, types.PromptReference):
            server, name = await self._prompt(ref.name)
            given["ref"] = {**given["ref"], "name": name}
        else:
            server = await self._holder(ref.uri)
        try:
            return wording.complete(await server.link.request(request.method, given))
        except Refused:  # Many servers complete nothing.
            return wording.complete({"completion": {"values": []}})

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
        server, begun = await self._holder(uri), asyncio.Event()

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
        with contextlib.suppress(TimeoutError):  # The host may be waiting to hear of others too.
            await asyncio.wait_for(begun.wait(), RELIST_SECONDS)
        return task
