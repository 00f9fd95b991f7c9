"""A request from start to result, with the questions that the server asks on the way."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from rienda.core.messages import Json
from rienda.errors import Question
from rienda.mcp.calls import Call, current_host
from rienda.mcp.endpoint import Lost, McpError
from rienda.tools.base import Answer, Context

MAX_ROUNDS = 50
Send = Callable[[Json, Call], Awaitable[Json]]
"""Sends the request with these extra parameters."""

_YES_OR_NO = {
    "type": "object",
    "properties": {"confirm": {"type": "string", "enum": ["yes", "no"]}},
    "required": ["confirm"],
}
_parked: dict[str, Exchange] = {}


class _Memo(msgspec.Struct, omit_defaults=True):
    """Where a request stood when it asked. The first of `requests` is the question."""

    requests: dict[str, Json]
    responses: dict[str, Json] = {}
    state: str | None = None
    parked: str = ""


class Exchange:
    """From 2026-07-28 a question ends the request, so any process can take it up from the memo.

    An older server asks while the request stays open, so that request is parked in this process.
    """

    def __init__(self, server: str, send: Send, context: Context[Any]) -> None:
        self._server, self._send, self._context = server, send, context
        self._host = host = current_host.get()
        progress = (host.progress if host.wants_progress else None) if host else self._show
        self._call = Call(context.run_id, self._ask, progress, host)
        self._task: asyncio.Task[Json]
        self._questions: asyncio.Queue[tuple[Json, asyncio.Future[Json]] | None] = asyncio.Queue()
        self._reply: asyncio.Future[Json]

    async def result(self) -> Json:
        """The final result. It raises `Question` where a person must answer first."""
        if not self._context.answers:
            if self._host:
                given = self._host.unprompted
                return await self._rounds({"inputResponses": given} if given else {})
            return await self._start({})
        answer = self._context.answers[-1]
        memo = msgspec.json.decode(answer.memo, type=_Memo)
        key = next(iter(memo.requests))
        memo.responses[key] = _response(memo.requests.pop(key), answer)
        if memo.parked:
            if not (parked := _parked.pop(memo.parked, None)):
                raise Lost(
                    f"the process in which {self._server} was waiting for the answer is gone"
                )
            parked._context = self._context
            if not parked._reply.done():
                parked._reply.set_result(memo.responses[key])
            return await parked._follow()
        if memo.requests:
            raise self._question(memo)
        return await self._start(_continuation(memo.responses, memo.state))

    async def _start(self, extra: Json) -> Json:
        self._task = asyncio.create_task(self._rounds(extra))
        self._task.add_done_callback(self._ended)
        return await self._follow()

    def _ended(self, task: asyncio.Task[Json]) -> None:
        if not task.cancelled():
            task.exception()  # Nobody may ever come back for a parked request.
        self._questions.put_nowait(None)

    async def _follow(self) -> Json:
        try:
            asked = await self._questions.get()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if asked is None:
            return self._task.result()
        request, self._reply = asked
        _parked[ticket := secrets.token_hex(8)] = self
        raise self._question(_Memo({"": request}, parked=ticket))

    async def _rounds(self, extra: Json) -> Json:
        for _ in range(MAX_ROUNDS):
            result = await self._send(extra, self._call)
            if result.get("resultType") != "input_required":
                return result
            requests, state = result.get("inputRequests"), result.get("requestState")
            if not requests:
                await asyncio.sleep(0.2)
                extra = _continuation({}, state)
            elif self._host:
                extra = _continuation(await self._host.ask(requests), state)
            else:
                raise self._question(_Memo(requests, state=state))
        raise Lost(f"{self._server} had not finished after {MAX_ROUNDS} rounds")

    async def _ask(self, request: Json) -> Json:
        if self._host:
            return (await self._host.ask({"request": request}))["request"]
        self._check(request)
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._questions.put_nowait((request, reply))
        return await reply

    def _check(self, request: Json) -> None:
        if request["method"] != "elicitation/create":
            raise McpError(f"{self._server} needs {request['method']}, which rienda does not offer")

    def _question(self, memo: _Memo) -> Question:
        for request in memo.requests.values():
            self._check(request)
        params = next(iter(memo.requests.values()))["params"]
        text = f"{self._server} asks: {params['message']}"
        if params.get("mode") == "url":
            text += f"\nIt wants you to open {params['url']} and to say yes once you have finished."
        schema = params.get("requestedSchema", {})
        if fields := schema.get("properties"):
            needed = [k for k in schema.get("required", ()) if "default" not in fields.get(k, ())]
            schema = schema | {"required": needed}
        return Question(text, schema if fields else _YES_OR_NO, msgspec.json.encode(memo).decode())

    async def _show(self, progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
        self._context.progress(f"{message} ({count})" if message and total else message or count)


def _continuation(responses: dict[str, Json], state: str | None) -> Json:
    extra: Json = {"inputResponses": responses} if responses else {}
    return extra if state is None else {**extra, "requestState": state}


def _response(request: Json, answer: Answer) -> Json:
    """An `ElicitResult`, in which a field that was left out takes its default."""
    if answer.value is None:
        return {"action": "decline"}
    if not (fields := request["params"].get("requestedSchema", {}).get("properties")):
        content: Json = {} if request["params"].get("mode") == "url" else {"content": {}}
        agreed = answer.value == {"confirm": "yes"}
        return {"action": "accept", **content} if agreed else {"action": "decline"}
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": defaults | answer.value}
