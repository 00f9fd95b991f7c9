"""`anthropic:`, for the Messages API."""

import hashlib
import os
from decimal import Decimal
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import Assistant, Call, Json, Media, Native, Result, Stop, Usage, User
from rienda.models import history, schemas
from rienda.models.base import Reply, Request
from rienda.models.endpoint import Service
from rienda.models.failures import cut_short, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import Hosted, given, unwanted
from rienda.models.settings import Settings
from rienda.models.transport import Reader

_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    "schema_enforcement_failed": "invalid",
}


class AnthropicSettings(Settings, frozen=True, kw_only=True):
    cache: Literal["5m", "1h"] | bool = "5m"


def _cache_mark(settings: AnthropicSettings) -> Json | None:
    hour = {"ttl": "1h"} if settings.cache == "1h" else {}
    return {"type": "ephemeral", **hour} if settings.cache else None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _attachment(media: Media) -> Json:
    if media.mime not in history.IMAGES and media.mime != history.PDF:
        return _text(history.as_text(media))
    source = {"type": "base64", "media_type": media.mime, "data": history.b64(media)}
    return {"type": "document" if media.mime == history.PDF else "image", "source": source}


class AnthropicHistory(History[AnthropicSettings]):
    digest = ""
    """Of the instructions and tools, to which thinking is bound."""

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        tools = [
            {
                "name": t.name,
                "description": t.description,
                "input_schema": schemas.parameters(t.parameters),
            }
            for t in request.tools
        ]
        system = [_text(request.instructions)] if request.instructions.strip() else []
        self.digest = hashlib.sha256(encode([tools, system])).hexdigest()[:12]
        # A mark of its own lets other runs, and this one after a compaction, reuse the start.
        if (start := system or tools) and (mark := _cache_mark(self.settings)):
            start[-1]["cache_control"] = mark
        return {
            "model": self.model,
            **(given(tools=tools or None, system=system or None) or {}),
        }, []

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        kept = decode(native) if native is not None else {}
        blocks = kept.get("blocks", [])
        if not blocks or sum(block["type"] == "tool_use" for block in blocks) != len(message.calls):
            blocks = [{"type": "text"}] + [{"type": "tool_use"}] * len(message.calls)
        void = message.stale or kept.get("under") != self.digest
        calls, content = iter(message.calls), []
        for block in blocks:
            if block["type"] == "tool_use":
                call = next(calls)
                named = {"id": self.id(call), "name": history.name(call)}
                content.append(block | named | {"input": history.argument_object(call)})
            elif block["type"] == "text":
                if block.setdefault("text", message.text).strip():
                    content.append(block)
            elif not (void and block["type"] in _THINKING):
                content.append(block)
        if not content or content[-1]["type"] in _THINKING:
            content.append(_text(history.NOTHING))
        return [{"role": "assistant", "content": content}]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        content = [self._result(result) for result in results]
        for each in said:
            content += [*map(_attachment, each.media), *map(_text, history.words(each))]
        return [{"role": "user", "content": content}]

    def _result(self, result: Result) -> Json:
        content: Any = history.filled(result.text)
        if result.error:  # An error may hold only text.
            content = "\n\n".join([content, *map(history.as_text, result.media)])
        elif result.media:
            content = [*map(_text, history.words(result)), *map(_attachment, result.media)]
        block = {"type": "tool_result", "tool_use_id": self.id(result.call), "content": content}
        return block | {"is_error": True} if result.error else block


class _Thought(Struct):
    thinking_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _Thought | None = None


class _Delta(Struct):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: Json | None = None
    stop_reason: str | None = None


class _Event(Struct):
    """A whole message, or any event of a stream."""

    type: str = ""
    content: list[Json] = []
    stop_reason: str | None = None
    usage: _Usage | None = None
    message: _Event | None = None
    index: int = 0
    content_block: Json | None = None
    delta: _Delta | None = None
    error: Any = None


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


_decode = msgspec.json.Decoder(_Event, float_hook=Decimal).decode


class AnthropicReader(Reader):
    history: AnthropicHistory

    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._blocks: dict[int, tuple[Json, _Block, list[str]]] = {}
        self._counts = _Usage()
        self._stop: str | None = None

    def whole(self, body: bytes) -> None:
        message = self._take(body)
        for index, block in enumerate(message.content):
            self._open(index, block)
        self._stop, self.ended = message.stop_reason, True

    def event(self, data: bytes) -> bool:
        if data == b"[DONE]":  # Gateways add it.
            return False
        event = self._take(data)
        if event.content_block is not None:
            self._open(event.index, event.content_block)
        elif (delta := event.delta) and event.type == "message_delta":
            self._stop = delta.stop_reason or self._stop
        elif delta and event.index in self._blocks:
            block, _, pieces = self._blocks[event.index]
            self.say(delta.text)
            pieces.append(delta.text or delta.thinking or delta.partial_json or "")
            if delta.signature:
                block["signature"] = delta.signature
            if delta.citation:
                block["citations"] = [*(block.get("citations") or ()), delta.citation]
        self.ended |= event.type == "message_stop"
        return event.type != "ping"

    def _take(self, data: bytes) -> _Event:
        event = _decode(data)
        if event.error:
            raise reported(event.error)
        if new := (event.message or event).usage:
            counts = self._counts
            for field in new.__struct_fields__:  # Each is a running total, and may be left out.
                setattr(counts, field, getattr(new, field) or getattr(counts, field))
            read, written = (
                counts.cache_read_input_tokens or 0,
                counts.cache_creation_input_tokens or 0,
            )
            thought = (counts.output_tokens_details or _Thought()).thinking_tokens or 0
            prompt = (counts.input_tokens or 0) + read + written
            self.usage = Usage(prompt, counts.output_tokens or 0, read, written, thought)
        return event

    def _open(self, index: int, block: Json) -> None:
        typed = msgspec.convert(block, _Block)
        self._blocks[index] = block, typed, [typed.text or typed.thinking]
        self.say(typed.text)

    def reply(self) -> Reply:
        if not self.ended or self._stop is None:
            raise cut_short()
        text, calls, kept = "".join(self.pieces), [], []
        for block, typed, pieces in self._blocks.values():
            joined = "".join(pieces)
            if typed.type == "tool_use":
                arguments = joined or encode(typed.input).decode()
                calls.append(Call(typed.name, arguments, native_id=typed.id))
                block = {"type": "tool_use"}
            elif typed.type == "text":
                cited = {"citations": block["citations"]} if block.get("citations") else {}
                block = {"type": "text", **cited} | ({} if joined == text else {"text": joined})
            elif typed.type == "thinking":
                block["thinking"] = joined
                if "signature" in block and not block["signature"] and self._stop == "max_tokens":
                    continue
            elif joined:
                block["input"] = history.argument_object(Call("", joined))
            kept.append(block)
        plain = all(block in ({"type": "text"}, {"type": "tool_use"}) for block in kept)
        data = encode({} if plain else {"under": self.history.digest, "blocks": kept})
        native = Native(self.origin, Raw(data)) if calls or not plain else None
        stop = _STOPS.get(self._stop, "end")
        return Reply(text, tuple(calls), stop, self.usage, native, self.origin)


class Anthropic(Hosted[AnthropicSettings]):
    provider = "anthropic"
    service = Service(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        listed_as="anthropic",
        names="claude-",
    )
    reader = AnthropicReader
    history = AnthropicHistory
    settings_type = AnthropicSettings
    needs_limit = 20_000
    lessons: ClassVar[dict[str, str]] = {
        "no_moving_mark": unwanted("cache_control"),
        "no_format": r"output_config\.format|output format|compiled grammar|schema is too complex",
    }

    def path(self, streamed: bool) -> str:
        return "v1/messages"

    def headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        chosen = self.settings.api_key is not None or self.settings.api_key_env
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        if token and not chosen and not os.environ.get("ANTHROPIC_API_KEY"):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        effort, schema = self.settings.reasoning, request.output_schema
        if schema is not None and "no_format" not in quirks:
            schema = schemas.closed(schema, require_all=False, recursion=False)
        else:
            schema = None
        return {
            "max_tokens": self.max_tokens(request, quirks),
            "cache_control": None if "no_moving_mark" in quirks else _cache_mark(self.settings),
            "temperature": self.temperature(quirks),
            "thinking": effort and {"type": "disabled" if effort == "none" else "adaptive"},
            "output_config": given(
                effort={"none": None, "minimal": "low"}.get(effort or "none", effort),
                format=schema and {"type": "json_schema", "schema": schema},
            ),
            "tool_choice": {"type": "none"} if request.tools and not request.may_call else None,
            "stream": streamed or None,
        }
