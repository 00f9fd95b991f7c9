"""`openai:`, for the Responses API, with nothing stored at the provider."""

import re
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import Assistant, Call, Json, Media, Native, Result, Stop, Usage, User
from rienda.models import history, schemas
from rienda.models.base import Reply, Request
from rienda.models.failures import Failed, cut_short, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import Hosted, unwanted
from rienda.models.openai_chat import OPENAI, account_headers, strict_output
from rienda.models.settings import Settings
from rienda.models.transport import Reader

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _attachment(media: Media) -> Json:
    if media.mime in history.IMAGES:
        return {"type": "input_image", "image_url": history.data_url(media), "detail": "auto"}
    if media.mime == history.PDF:
        name = media.name or "file.pdf"
        return {"type": "input_file", "filename": name, "file_data": history.data_url(media)}
    return _text(history.as_text(media))


def _content(text: str, message: User | Result) -> str | list[Json]:
    if not message.media:
        return text
    said = [_text(text)] if message.text.strip() else []
    return said + [_attachment(media) for media in message.media]


class ResponsesHistory(History[Settings]):
    field = "input"
    usable_id = staticmethod(re.compile(r"[\w-]{1,64}", re.ASCII).fullmatch)

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        fixed: Json = {"model": self.model}
        if request.tools:
            fixed["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": schemas.parameters(tool.parameters),
                    "strict": False,  # Left out, it would make every optional argument required.
                }
                for tool in request.tools
            ]
        if request.instructions:
            fixed["instructions"] = request.instructions
        return fixed, []

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        items = decode(native) if native is not None else []
        if not items or sum(i["type"] == "function_call" for i in items) != len(message.calls):
            items = [{"type": "message"}] + [{"type": "function_call"}] * len(message.calls)
        calls, sent = iter(message.calls), []
        for item in items:
            if item["type"] == "function_call":
                call = next(calls)
                named = {"call_id": self.id(call), "name": history.name(call)}
                sent.append(item | named | {"arguments": history.arguments(call)})
            elif item["type"] != "message":
                sent.append(item)
            elif "id" in item:
                text = history.filled(item.pop("text", message.text))
                content = [{"type": "output_text", "text": text, "annotations": []}]
                sent.append(item | {"role": "assistant", "status": "completed", "content": content})
            elif (text := item.pop("text", message.text)).strip():
                sent.append(item | {"role": "assistant", "content": text})
        return sent or [{"role": "assistant", "content": history.NOTHING}]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        outputs = [
            {
                "type": "function_call_output",
                "call_id": self.id(result.call),
                "output": _content(history.outcome(result), result),
            }
            for result in results
        ]
        asked = [{"role": "user", "content": _content(history.filled(u.text), u)} for u in said]
        return outputs + asked


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    """The fields of a message or a call."""

    id: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str | None = None

    @property
    def text(self) -> str:
        return "".join(part.text or part.refusal or "" for part in self.content or ())


_decode_response = msgspec.json.Decoder(_Response).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class ResponsesReader(Reader):
    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._done: list[Json] = []
        self._reply: Reply | None = None

    def whole(self, body: bytes) -> None:
        self._end(_decode_response(body))

    def event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            return False
        event = _decode_event(data)
        if event.type in ("response.output_text.delta", "response.refusal.delta"):
            self.say(event.delta if isinstance(event.delta, str) else None)
        elif event.type == "response.output_item.done" and event.item:
            self._done.append(event.item)
        elif event.type in _ENDINGS and event.response:
            self._end(event.response)
        elif event.type == "error" or event.error:
            raise reported(event.error or msgspec.json.decode(data))
        return event.type != "keepalive"

    def _end(self, response: _Response) -> None:
        if usage := response.usage:
            read = usage.input_tokens_details or _Details()
            self.usage = Usage(
                usage.input_tokens or 0,
                usage.output_tokens or 0,
                read.cached_tokens or 0,
                read.cache_write_tokens or 0,
                (usage.output_tokens_details or _Details()).reasoning_tokens or 0,
            )
        if response.error or response.status in ("failed", "cancelled"):
            raise reported(response.error or f"the response ended as {response.status}")
        if response.status in ("queued", "in_progress"):
            raise Failed("request", "the response is only queued: background mode is not supported")
        if response.output is None and not self._done:
            raise Failed("outage", "the server sent a reply with no output", retry=True)
        stop: Stop = "end"
        if response.status == "incomplete":
            filtered = (response.incomplete_details or _Details()).reason == "content_filter"
            stop = "refusal" if filtered else "length"
        # Encrypted reasoning is final in its own event, but a cut-off item may have no event.
        output = self._done + (response.output or [])[len(self._done) :]
        self._reply, self.ended = self._read(output, stop), True
        if not self.pieces:
            self.say(self._reply.text)

    def _read(self, output: list[Json], stop: Stop) -> Reply:
        typed = {
            at: msgspec.convert(item, _Item)
            for at, item in enumerate(output)
            if item.get("type") in ("message", "function_call")
        }
        said = [item for at, item in typed.items() if output[at]["type"] == "message"]
        answer = [item for item in said if item.phase != "commentary"] or said
        text = "".join(item.text for item in answer)
        if any(part.refusal for item in said for part in item.content or ()):
            stop = "refusal"

        # With storage off an id alone finds nothing, and reasoning needs the item after it.
        while output and output[-1].get("type") == "reasoning":
            output = output[:-1]
        reasoning = [item for item in output if item.get("type") == "reasoning"]
        linked = bool(reasoning) and all(
            item.get("encrypted_content") or item.get("content") for item in reasoning
        )
        calls, kept = [], []
        for at, raw in enumerate(output):
            if (item := typed.get(at)) is None:
                if "type" in raw and (linked or raw["type"] == "compaction"):
                    kept.append({key: value for key, value in raw.items() if value is not None})
                continue
            slot = {"type": raw["type"]} | ({"id": item.id} if linked and item.id else {})
            if raw["type"] == "function_call":
                calls.append(Call(item.name, item.arguments or "", native_id=item.call_id or ""))
            else:
                slot |= {"phase": item.phase} if item.phase else {}
                slot |= {} if item.text == text else {"text": item.text}
            kept.append(slot)
        plain = kept in ([], [{"type": "message"}])
        native = None if plain else Native(self.origin, Raw(encode(kept)))
        return Reply(text, tuple(calls), stop, self.usage, native, self.origin)

    def reply(self) -> Reply:
        if self._reply is None:
            raise cut_short()
        return self._reply


class OpenAIResponses(Hosted[Settings]):
    provider = "openai"
    service = OPENAI
    reader = ResponsesReader
    history = ResponsesHistory
    settings_type = Settings
    lessons: ClassVar[dict[str, str]] = {
        "no_include": unwanted(r"encrypted content|\binclude\b"),
        "no_format": r"text\.format|response.format|json.schema",
    }

    def path(self, streamed: bool) -> str:
        return "responses"

    def headers(self) -> dict[str, str]:
        return account_headers() if re.match(OPENAI.names, self.model) else {}

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        limit, schema = self.max_tokens(request, quirks), request.output_schema
        described = strict_output(schema) if schema and "no_format" not in quirks else None
        return {
            "store": False,
            "include": None if "no_include" in quirks else ["reasoning.encrypted_content"],
            "max_output_tokens": limit and max(16, limit),  # The least that the API takes.
            "temperature": self.temperature(quirks),
            "reasoning": self.settings.reasoning and {"effort": self.settings.reasoning},
            "text": described and {"format": {"type": "json_schema", **described}},
            "tool_choice": "none" if request.tools and not request.may_call else None,
            "stream": streamed or None,
        }

    def advice(self, request: Request, failed: Failed) -> str:
        advice = super().advice(request, failed)
        if failed.status == 404 and not failed.says("model"):
            return (
                f"{advice}; a server that has only Chat Completions needs openai-chat:{self.model}"
            )
        return advice
