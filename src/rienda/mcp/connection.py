"""One live session with a server. Everything here runs on the shared loop."""

import asyncio
import atexit
import contextlib
import contextvars
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import httpx2
import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter, ValidationError

from rienda.background import block_on
from rienda.core.messages import Json
from rienda.core.prompts import MAX_SERVER_INSTRUCTIONS, shortened
from rienda.mcp import transports
from rienda.mcp.calls import Call, Switchboard, current_call
from rienda.mcp.endpoint import Endpoint, Lost, McpError, Refused, Unsent, log
from rienda.mcp.process import ServerProcess
from rienda.mcp.session import negotiate, new_session, wire

MAX_PAGES = 1000
MAX_ITEMS = 10_000
_PROBE_SECONDS = 0.25
_SIGN_IN_SECONDS = 300
_RELIST_SECONDS = 60
_RAW: TypeAdapter[Any] = TypeAdapter(Any)
_Request = types.Request[Any, str]
_open: set[Connection] = set()


class Expired(Unsent):
    """The server turned the request away unread, and a new session would be accepted."""


class Connection:
    """A task of its own enters and leaves the SDK's scopes, so any task can open or close it."""

    session: ClientSession

    def __init__(
        self,
        endpoint: Endpoint,
        headers: dict[str, str],
        sampling: bool,
        notify: Callable[[Json], None],
    ) -> None:
        self._endpoint, self._headers, self._sampling = endpoint, headers, sampling
        self._notify = notify
        self.board = Switchboard()
        self.tools: dict[str, Json] = {}
        self.capabilities: Json = {}
        self.instructions = ""
        self._stale_at = 0.0
        self._changes = 0
        self._listing = asyncio.Lock()
        self._process: ServerProcess | None = None
        self._status: int | None = None
        self._pid = os.getpid()
        self._retired = False
        self._closing = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None
        self._started: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._task = _spawn(self._live())
        _open.add(self)

    @property
    def usable(self) -> bool:
        return not (self._retired or self._closing.is_set()) and self._pid == os.getpid()

    @property
    def current(self) -> bool:
        """Whether `tools` can be relied on without asking again."""
        return time.monotonic() < self._stale_at and self.usable

    @property
    def started(self) -> bool:
        return self._started.done()

    @property
    def has_child(self) -> bool:
        return self._process is not None and self._pid == os.getpid()

    @property
    def modern(self) -> bool:
        return self.session.discover_result is not None

    async def ready(self) -> None:
        if fault := await asyncio.shield(self._started):
            raise Unsent(f"MCP server {self._endpoint.name!r} could not start: {fault}")

    def retire(self) -> None:
        """Take no more requests, and close once those in flight have ended."""
        self._retired = True
        if not self.board.calls:
            self._closing.set()

    async def close(self, patience: float = 0) -> None:
        """Calls that are at work get `patience` seconds to end, so that no outcome is lost."""
        if self._pid == os.getpid():
            if patience and not all(call.asking for call in self.board.calls):
                self.retire()
                await asyncio.wait([self._task], timeout=patience)
            self._closing.set()
            if self._deadline and not self._deadline.expired():
                self._deadline.reschedule(0)
            await asyncio.wait([self._task])

    async def _live(self) -> None:
        """Try the usual way and then the old one: without the probe, or over HTTP+SSE."""
        endpoint, fault = self._endpoint, ""
        try:
            ways = {None: (False, True), "http": (False,), "sse": (True,)}[endpoint.transport]
            for old in ways:
                try:
                    await self._attend(old)
                    return
                except Exception as raised:
                    error = _innermost(raised)
                    if self._started.done():
                        log.warning("%s: the connection broke: %r", endpoint.name, error)
                        return
                    if self._closing.is_set():
                        return
                    fault = fault if fault and endpoint.url else await self._explain(error)
                    died = self._process and isinstance(error, ConnectionClosedError)
                    if not (died or self._status in (400, 404, 405)):
                        return
        finally:
            self._closing.set()
            _open.discard(self)
            if not self._started.done():
                self._started.set_result(fault or "it was closed")

    async def _attend(self, old: bool) -> None:
        endpoint = self._endpoint
        if endpoint.url:
            transport = transports.http(endpoint, self._headers, old, self._on_response)
        else:
            self._process = ServerProcess(endpoint)
            transport = transports.pipes(self._process)
        async with contextlib.AsyncExitStack() as stack:
            async with self._starting():
                streams = await stack.enter_async_context(transport)
                if endpoint.trace:
                    read, write = (transports.Traced(each, endpoint.trace) for each in streams)
                    streams = read, write
                session = new_session(
                    streams, self.board, self._sampling, self._on_notification, self._on_end
                )
                self.session = await stack.enter_async_context(session)
                if old:
                    await session.initialize()
                else:
                    await negotiate(session, None if endpoint.url else _PROBE_SECONDS)
                self.capabilities = wire(session.server_capabilities or types.ServerCapabilities())
                self.instructions = shortened(session.instructions or "", MAX_SERVER_INSTRUCTIONS)
                await self._list_tools()
            changing = {
                f"{kind}_list_changed": True
                for kind in ("tools", "prompts", "resources")
                if self.capabilities.get(kind, {}).get("listChanged")
            }
            if self.modern and changing and not self._headers:
                heard = asyncio.Event()
                stack.callback(_spawn(self._listen(changing, heard)).cancel)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(heard.wait(), 1)
            self._started.set_result("")
            await self._closing.wait()

    @contextlib.asynccontextmanager
    async def _starting(self) -> AsyncIterator[None]:
        endpoint = self._endpoint
        seconds = endpoint.start_timeout + (_SIGN_IN_SECONDS if endpoint.oauth else 0)
        try:
            async with asyncio.timeout(0 if self._closing.is_set() else seconds) as self._deadline:
                yield
        finally:
            self._deadline = None

    def _on_end(self) -> None:
        if self._started.done():
            self._closing.set()

    async def _on_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and (call := current_call.get()):
            if call.status != 200:  # What follows answers our replies to the server's questions.
                call.status = response.status_code
        elif response.request.method == "POST" or self._status is None:
            self._status = response.status_code

    async def _on_notification(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changes += 1
            self._stale_at = 0
        if isinstance(message, types.LoggingMessageNotification):
            log.info("%s: %s", self._endpoint.name, message.params.data)
            if (call := self.board.only()) and call.host:
                await call.host.log(wire(message.params))
        elif not isinstance(message, Exception):
            self._notify(wire(message))

    async def _listen(self, topics: Json, heard: asyncio.Event) -> None:
        """Hold a subscription open. Its events arrive as notifications too."""
        while self.usable:
            try:
                async with listen(self.session, **topics) as events:
                    heard.set()
                    async for _ in events:
                        pass
            except SubscriptionLost, ConnectionClosedError:
                pass
            except (MCPError, OAuthError) as error:
                log.info("%s: will not announce changes: %s", self._endpoint.name, error)
                return
            finally:
                heard.set()
            await asyncio.sleep(2)
            self._stale_at = 0

    @contextlib.asynccontextmanager
    async def watching(self, uri: str) -> AsyncIterator[None]:
        """Have the server announce changes to a resource."""
        if self.modern:
            heard = asyncio.Event()
            listener = _spawn(self._listen({"resource_subscriptions": [uri]}, heard))
            try:
                await heard.wait()
                yield
            finally:
                listener.cancel()
        else:
            await self.request("resources/subscribe", {"uri": uri})
            yield  # Never undone, since others may watch it too. Stray updates are harmless.

    async def refresh(self) -> None:
        async with self._listing:
            if time.monotonic() >= self._stale_at:
                async with self._translating(None), asyncio.timeout(self._endpoint.start_timeout):
                    await self._list_tools()

    async def _list_tools(self) -> None:
        changes, cursor, tools = self._changes, None, {}
        seconds = math.inf if self._process else _RELIST_SECONDS
        for _ in range(MAX_PAGES):
            try:
                params = types.PaginatedRequestParams(cursor=cursor)
                page = await self.session.list_tools(params=params)
            except MCPError as error:
                # Hand-written servers offer tools without saying so, so all are asked.
                if "tools" in self.capabilities or error.code != types.METHOD_NOT_FOUND:
                    raise
                break
            tools.update({tool.name: wire(tool) for tool in page.tools})
            if len(tools) > MAX_ITEMS:
                raise McpError(f"it lists more than {MAX_ITEMS:,} tools")
            seconds = page.ttl_ms / 1000 if page.ttl_ms else seconds
            if (cursor := page.next_cursor) is None:
                break
        else:
            raise McpError(f"its list of tools has more than {MAX_PAGES} pages")
        if tools != self.tools:
            self.tools = tools
        self._stale_at = time.monotonic() + seconds if changes == self._changes else 0

    async def request(self, method: str, params: Json, call: Call | None = None) -> Json:
        """Send a request once. A failure says whether the server may have acted on it."""
        token = current_call.set(call)
        if call:
            call.status = None
            self.board.calls.append(call)
        try:
            async with self._translating(call):
                result: Json = await self.session.send_request(
                    _Request(method=method, params=params),
                    _RAW,
                    progress_callback=call.progress if call else None,  # type: ignore[arg-type]
                )
                return result
        finally:
            current_call.reset(token)
            if call:
                self.board.end(call)
            if self._retired:
                self.retire()

    @contextlib.asynccontextmanager
    async def _translating(self, call: Call | None) -> AsyncIterator[None]:
        server = f"MCP server {self._endpoint.name!r}"
        try:
            yield
        except (MCPError, OAuthError, ValidationError, TimeoutError) as error:
            status = call.status if call else self._status
            why = await self._explain(error, status)
            mismatch = isinstance(error, MCPError) and error.code == types.HEADER_MISMATCH
            if isinstance(error, SessionNotFoundError) or (mismatch and status == 400):
                self.retire()
                raise Expired(f"{server} turned the request away: {why}") from None
            unreached = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            denied = status in (401, 403, 413, 429)
            if denied or (status is None and (unreached or isinstance(error, OAuthError))):
                raise Unsent(f"{server} did not take the request: {why}") from None
            if not isinstance(error, MCPError) or _unanswered(error, status):
                raise Lost(f"{server} gave no usable answer: {why}") from None
            raise Refused(f"{server} answered: {error.message}", wire(error.error)) from None

    async def _explain(self, error: BaseException, status: int | None = None) -> str:
        status = status or self._status
        if isinstance(error, TimeoutError):
            why = f"no answer came in {self._endpoint.start_timeout:g} s (see start_timeout)"
        elif isinstance(error, ValidationError):
            first = error.errors()[0]
            why = f"its reply is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        else:
            why = str(error.__cause__ or "") or str(error) or type(error).__name__
        if status and status >= 400:
            unsigned = status == 401 and not self._endpoint.oauth
            why += f" (HTTP {status}{': set headers or oauth' if unsigned else ''})"
        process = self._process
        gone = not self._started.done() or isinstance(error, ConnectionClosedError)
        return f"{why}.{await process.last_words() if gone and process and process.child else ''}"


def _unanswered(error: MCPError, status: int | None) -> bool:
    """Whether the error comes from the way to the server, which may have done the work."""
    transport = ("Connection closed", "SSE stream", "Unexpected content", "server answered a")
    return (
        isinstance(error, ConnectionClosedError)
        or error.code == types.PARSE_ERROR
        or error.message.startswith(transport)
        or (status is not None and (status >= 500 or status == 408))
    )


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _spawn(coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task that inherits nothing from the call that happened to need it."""
    return asyncio.create_task(coroutine, context=contextvars.Context())


@atexit.register
def _close_all() -> None:
    async def close() -> None:
        await asyncio.wait([asyncio.create_task(each.close()) for each in ours], timeout=10)

    # An HTTP session is left to expire: names can no longer be resolved once Python is exiting.
    if ours := [each for each in _open.copy() if each.has_child]:
        block_on(close())
