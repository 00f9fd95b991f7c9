"""An agent's tools as an MCP server. Each call is a run of its own, through the agent's gate."""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Coroutine
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server

from rienda.agent import Agent
from rienda.background import on_shared_loop
from rienda.core import events as e
from rienda.core.messages import Json
from rienda.errors import ConfigError, Conflict, RiendaError, nearest
from rienda.mcp.client import McpServer
from rienda.mcp.session import VERSION
from rienda.run import Run
from rienda.runs import direct, sessions
from rienda.serving import approvals, listeners, wording
from rienda.serving.audience import Audience
from rienda.serving.caller import Caller, Desk, Request
from rienda.tools import Tool


class _Announcing(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(True, True, True))


class AgentServer:
    """Offers the agent's tools or, `as_tool`, one tool that hands the agent a task.

    Every call is in one `session`, which carries the trust state and per-run caps. Unless it is
    named, it ends after 12 idle hours or with `new_session`. Without `elicit`, no decision is taken
    at the host.
    """

    def __init__(
        self, agent: Agent, *, as_tool: bool = False, session: str = "", elicit: bool = True
    ) -> None:
        self.name = agent.name
        self.servers = [each for each in agent.sources if isinstance(each, McpServer)]
        self.agent = _delegating_to(agent) if as_tool else agent
        self._as_tool, self._session = as_tool, session
        self._elicit = elicit
        self._desk, self._audience = Desk(), Audience()
        self.sdk: Server[Any] = _Announcing(self.name, version=VERSION)
        self.sdk.middleware.clear()  # Its spans would repeat those of the run.
        self._on("tools/list", types.PaginatedRequestParams, self._list_tools)
        self._on("tools/call", types.CallToolRequestParams, self._call_tool)
        listen = self._audience.listen
        self._on("subscriptions/listen", types.SubscriptionsListenRequestParams, listen)
        self.sdk.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._audience.join
        )
        for server in self.servers:
            server.link.listeners.append(self._announce)

    async def stdio(self) -> None:
        """Serve on standard input and output until the host closes them."""
        await self._serve(lambda: listeners.over_stdio(self.sdk))

    async def http(
        self, port: int, token: str, started: Callable[[str], object] = lambda url: None
    ) -> None:
        """Serve on loopback until cancelled. `started` gets the URL; port 0 picks a free one."""
        app = listeners.http_app(self.sdk, token)

        async def listen() -> None:
            with listeners.bind(port) as listener:
                started(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
                await listeners.over_http(app, listener)

        await self._serve(listen)

    def new_session(self, *, by: str) -> None:
        """Forget what the hosts have read and spent per run. Do it as they begin anew."""
        if self._session:
            raise ConfigError(f"the session is named {self._session!r}: serve under another name")
        sessions.begin_new(self.agent.store, self.name, by)

    async def _serve(self, listen: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Even if cancelled, it returns only once the agent's own servers have stopped."""
        stopped: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def serve() -> None:
            if stopped.set_running_or_notify_cancel():
                async with contextlib.AsyncExitStack() as at_the_end:
                    at_the_end.callback(stopped.set_result, None)
                    at_the_end.push_async_callback(self._stop)
                    await self._start()
                    await listen()

        try:
            await on_shared_loop(serve())
        finally:
            if not stopped.cancel():
                await asyncio.wrap_future(stopped)

    async def _start(self) -> None:
        """Fail now, where the host shows it, and not at the first call."""
        await self.agent.store.run_blocking(lambda: self.agent.runs(limit=1))
        await self._tools()
        if not self._as_tool:
            self.sdk.instructions = wording.instructions_of(self.servers)

    async def _stop(self) -> None:
        await self.agent.aclose()

    def _on(self, method: str, params: type[Any], handler: Callable[[Request, Any], Any]) -> None:
        async def handle(request: Request, given: Any) -> Any:
            try:
                return await handler(request, given)
            except RiendaError as error:
                raise MCPError(types.INTERNAL_ERROR, str(error)) from None

        self.sdk.add_request_handler(method, params, handle)

    def _announce(self, notification: Json) -> None:
        if notification["method"] == "notifications/tools/list_changed":
            self._audience.announce(notification)

    async def _tools(self) -> dict[str, Tool]:
        return (await self.agent.toolbox()).tools

    async def _definition(self, tool: Tool) -> Json:
        return await wording.definition(tool)

    async def _list_tools(self, request: Request, params: object) -> Json:
        tools = [await self._definition(each) for each in (await self._tools()).values()]
        return wording.complete({"tools": tools}, cached=True)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Json:
        tools = await self._tools()
        if params.name not in tools:
            unknown = f"There is no tool {params.name!r}. {nearest(params.name, tools)}"
            raise MCPError(types.INVALID_PARAMS, unknown)

        async def work(caller: Caller) -> Json:
            try:
                run = await self._through_gate(caller, tools[params.name], params.arguments or {})
            except Conflict:
                return wording.complete(
                    wording.failure("Not run: an identical call has not finished yet.")
                )
            return wording.complete(wording.with_news_of_edit(self._result(caller, run), run))

        return await self._desk.attend(request, self._audience.log_level(request), work)

    def _result(self, caller: Caller, run: Run) -> Json:
        # The person's shell may not have the journal setting that the host gave this process.
        elsewhere = self.agent.journal or os.environ.get("RIENDA_JOURNAL")
        return wording.result(run, self.agent.store.name if elsewhere else "")

    async def _through_gate(self, caller: Caller, tool: Tool, arguments: Json) -> Run:
        store, session, plain_read = self.agent.store, self._session, False
        if not session:
            plain_read = tool.policy.level == "auto" and await wording.effect(tool) == "read"
            session = await store.run_blocking(self._session_for, tool, arguments, plain_read)
        run = await self.agent.call(
            tool.name,
            arguments,
            session=session,
            by=caller.name,
            approver=functools.partial(approvals.elicit, caller) if self._elicit else None,
            on_event=self._watcher(caller),
        )
        if not self._session and (run.untrusted or not plain_read):
            await store.run_blocking(self._carry_over, run, session, caller.name)
        return run

    def _session_for(self, tool: Tool, arguments: Json, plain_read: bool) -> str:
        store, agent = self.agent.store, self.agent.name
        current = sessions.current(store, self.name)
        if plain_read:
            return current
        owed = direct.owed_in_any_session(store, agent, sessions.PREFIX, tool.name, arguments)
        if owed and direct.session_of(owed) != current:
            direct.count_in_session(store, owed, current)  # Now too, in case its reply is lost.
        return direct.session_of(owed) if owed else current

    def _carry_over(self, run: Run, session: str, by: str) -> None:
        """The host reads a result in the current session, whichever one the call began in."""
        store = self.agent.store
        if (current := sessions.current(store, self.name)) == session:
            return
        direct.count_in_session(store, store.info(run.id), current)
        if not (call := run.calls[0]).trusted:
            what, source = f"Collect the result of run {run.id}", f"the result of {call.tool}"
            direct.note_in_session(store, self.agent.name, current, what, by, source)

    def _watcher(self, caller: Caller) -> Callable[[e.Entry], None] | None:
        counter = itertools.count(1)

        def watch(entry: e.Entry) -> None:
            if isinstance(entry.event, e.Progress):
                self._audience.spawn(caller.progress(next(counter), None, entry.event.text))

        return watch


def _delegating_to(agent: Agent) -> Agent:
    return Agent(
        agent.model,
        name=f"{agent.name[:60]}-mcp",
        tools=[agent],
        limits=agent.limits,
        journal=agent.journal,
    )
