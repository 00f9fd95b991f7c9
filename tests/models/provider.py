"""A provider on loopback that plays a script, and refuses what the real one would."""

import asyncio
import contextlib
import itertools
import json
from dataclasses import dataclass, field

from aiohttp import web
from models import rules
from models.dialects import WRITERS, Turn, sse

from rienda.core.messages import Assistant, Call, Result, ToolSpec, User
from rienda.models import Request, model

KEY = "sk-test-0123456789abcdef"
NAMES = {
    "anthropic": "anthropic:claude-sonnet-5-6",
    "openai": "openai:gpt-6-luna",
    "openai-chat": "openai-chat:qwen3",
    "gemini": "gemini:gemini-4-carbon",
    "ollama": "ollama:qwen3",
}
ADD = ToolSpec(
    "add",
    "Add two numbers.",
    {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}},
)


@dataclass
class Raw:
    """An answer as it is on the wire. After `body`, `then` may keep the connection busy."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    then: object = None


def refuse(message, status=400, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw({"error": {"message": message}}, status, named)


class Provider:
    """Each entry of `script` is a Turn, a Raw, or a function from the request's body to one."""

    def __init__(self, dialect, script, checked):
        self.dialect, self.script, self.checked = dialect, list(script), checked
        self.sent, self.requests, self.faults = [], [], []
        self._ids = (f"call_{dialect[:3]}_{n}" for n in itertools.count())
        self.url = ""

    @property
    def bodies(self):
        return [json.loads(body) for body in self.sent]

    def seen(self, *kinds, at=-1):
        """The entries of those kinds in one request, without their kind."""
        entries = rules.transcript(self.dialect, json.loads(self.sent[at]))
        return [rest[0] if len(rest) == 1 else tuple(rest) for k, *rest in entries if k in kinds]

    def model(self, name=None, **settings):
        return model(
            name or NAMES[self.dialect], **{"base_url": self.url, "api_key": KEY} | settings
        )

    def events(self, turn):
        turn.ids = turn.ids or [next(self._ids) for _ in turn.calls]
        return WRITERS[self.dialect](turn, True)

    async def handle(self, request):
        self.requests.append(request)
        self.sent.append(await request.read())
        body = json.loads(self.sent[-1])
        try:
            if self.checked:
                rules.check(self.dialect, body)
            answer = self.script.pop(0)
            answer = answer(body) if callable(answer) else answer
        except Exception as fault:
            self.faults.append(fault)
            answer = refuse("the mock refused this request")
        if isinstance(answer, Turn):
            events = self.events(answer)
            streamed = body.get("stream") or "stream" in request.path
            answer = Raw(events if streamed else WRITERS[self.dialect](answer, False))
        return await self._send(request, answer)

    async def _send(self, request, answer):
        payload, kind = answer.body, "text/event-stream"
        if isinstance(payload, list) and self.dialect == "ollama":
            payload, kind = "".join(json.dumps(e) + "\n" for e in payload), "application/x-ndjson"
        elif isinstance(payload, list):
            payload = sse(payload)
        elif isinstance(payload, dict):
            payload, kind = json.dumps(payload), "application/json"
        headers = {"Content-Type": kind} | answer.headers
        response = web.StreamResponse(status=answer.status, headers=headers)
        await response.prepare(request)
        await response.write(payload.encode())
        if answer.then:
            await answer.then(request, response)
        return response


@contextlib.asynccontextmanager
async def serving(dialect, *script, checked=True, tls=None):
    provider = Provider(dialect, script, checked)
    app = web.Application(client_max_size=1 << 27)
    app.router.add_route("*", "/{path:.*}", provider.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
    provider.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield provider
    finally:
        await runner.cleanup()
        if provider.faults:
            raise provider.faults[0]


async def hang(request, response):
    await asyncio.Event().wait()


def ask(*messages, streamed=False, tools=(ADD,), instructions="Be exact.", **more):
    on_text = more.pop("on_text", [].append if streamed else None)
    return Request(instructions, messages or [User("Go.")], tools, on_text=on_text, **more)


_numbers = itertools.count()


def answered(reply, text="ok"):
    """The reply and its results, as the loop would add them to the conversation."""
    calls = tuple(
        Call(c.name, c.arguments, f"{next(_numbers):09}", c.native_id) for c in reply.calls
    )
    return [Assistant(reply.text, calls, reply.native), *(Result(call, text) for call in calls)]
