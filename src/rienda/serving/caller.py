"""The host behind one request: reporting to it, and asking it, in any revision."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from rienda.core.messages import Json
from rienda.mcp.endpoint import McpError
from rienda.mcp.session import wire

Request = ServerRequestContext[Any, Any]
PATIENCE = 600
_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_RESULTS: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResultWithTools,
    "roots/list": types.ListRootsResult,
}


_THIS_HOP_ONLY = {
    "progressToken",
    "io.modelcontextprotocol/related-task",
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_INFO_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.LOG_LEVEL_META_KEY,
}


def meta_for_server(request: Request) -> Json:
    """A request's `_meta`, less what describes the connection between the host and rienda."""
    meta = (request.params or {}).get("_meta") or {}
    return {key: value for key, value in meta.items() if key not in _THIS_HOP_ONLY}


class Caller:
    """A `Host`. Before 2026-07-28 it is asked in mid-request. From then on the question is the
    request's result, and the work stays suspended until the host repeats it with the answers."""

    def __init__(self, request: Request, log_level: str | None) -> None:
        self.request = request
        self.modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
        meta = (request.params or {}).get("_meta") or {}
        self.log_level = meta.get(types.LOG_LEVEL_META_KEY) if self.modern else log_level
        self.meta = meta_for_server(request)
        self.wants_progress = "progressToken" in meta
        self.unprompted: Json | None = (request.params or {}).get("inputResponses")
        self.result: Json | None = None
        self.error: Json | None = None
        self.stopped = asyncio.Event()
        """Set when the work has ended, or has a question."""
        self.questions: dict[str, Json] = {}
        self.answers: asyncio.Future[dict[str, Json]]

    @property
    def name(self) -> str:
        hello = self.request.session.client_params
        return hello.client_info.name[:100] if hello else "an MCP host"

    @property
    def capabilities(self) -> Json:
        declared = wire(self.request.session.client_capabilities or types.ClientCapabilities())
        return {
            key: declared[key] for key in declared.keys() & {"elicitation", "sampling", "roots"}
        }

    @property
    def shows_forms(self) -> bool:
        modes = self.capabilities.get("elicitation")
        return modes is not None and ("form" in modes or "url" not in modes)

    async def ask(self, requests: dict[str, Json]) -> dict[str, Json]:
        for each in requests.values():
            if each["method"].partition("/")[0] not in self.capabilities:
                raise McpError(f"{self.name} does not offer {each['method']}")
        if not self.modern:
            return {key: await self._ask_now(each) for key, each in requests.items()}
        self.questions, self.answers = requests, asyncio.get_running_loop().create_future()
        self.stopped.set()
        try:
            return await self.answers
        finally:
            self.questions = {}

    async def _ask_now(self, request: Json) -> Json:
        question: Any = types.Request[Any, str](
            method=request["method"], params=request.get("params")
        )
        related = ServerMessageMetadata(related_request_id=self.request.request_id)
        try:
            return wire(
                await self.request.session.send_request(
                    question, _RESULTS[request["method"]], metadata=related
                )
            )
        except (MCPError, ValueError) as error:
            raise McpError(f"{self.name} did not answer: {error}") from None

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self.request.session.report_progress(progress, total, message)

    async def log(self, params: Json) -> None:
        if self.log_level and _LEVELS.index(params["level"]) >= _LEVELS.index(self.log_level):
            message = types.LoggingMessageNotification.model_validate({"params": params})
            await self.request.session.send_notification(message, self.request.request_id)


class Desk:
    """Runs each request's work, and keeps what is suspended.

    `requestState` is only a random, single-use key to it, so there is nothing in it to forge.
    """

    def __init__(self) -> None:
        self._suspended: dict[str, tuple[Caller, asyncio.Task[Json], asyncio.TimerHandle]] = {}

    async def attend(
        self,
        request: Request,
        log_level: str | None,
        work: Callable[[Caller], Coroutine[Any, Any, Json]],
    ) -> Json:
        state = (request.params or {}).get("requestState")
        if state is None:
            caller = Caller(request, log_level)
            # In a task of its own it is cancelled once, and can then record that it was.
            task = asyncio.create_task(work(caller))
            task.add_done_callback(lambda _: caller.stopped.set())
        else:
            caller, task = self._take_up(state, request)
        try:
            await caller.stopped.wait()
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            return task.result()
        state = secrets.token_urlsafe(24)
        timer = asyncio.get_running_loop().call_later(PATIENCE, self._abandon, state)
        self._suspended[state] = caller, task, timer
        return {
            "resultType": "input_required",
            "inputRequests": caller.questions,
            "requestState": state,
        }

    def _take_up(self, state: str, request: Request) -> tuple[Caller, asyncio.Task[Json]]:
        found = self._suspended.get(state)
        if found is None or _subject(found[0].request) != _subject(request):
            raise MCPError(types.INVALID_PARAMS, "Unknown or expired requestState: start again")
        caller, task, timer = self._suspended.pop(state)
        timer.cancel()
        caller.request = request
        given = (request.params or {}).get("inputResponses") or {}
        if caller.questions.keys() <= given.keys() and not task.done():
            caller.stopped.clear()
            if caller.questions:
                caller.answers.set_result({key: given[key] for key in caller.questions})
        return caller, task

    def _abandon(self, state: str) -> None:
        self._suspended.pop(state)[1].cancel()


def _subject(request: Request) -> list[Any]:
    params = request.params or {}
    return [request.method, *(params.get(key) or None for key in ("name", "uri", "arguments"))]
