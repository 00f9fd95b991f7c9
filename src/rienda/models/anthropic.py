"""`anthropic:`, for the Messages API."""

import hashlib
import os
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import Assistant, Call, Json, Media, Native, Result, Stop, Usage, User
from rienda.models import history, lessons, schemas
from rienda.models.adjusting import Lesson, unwanted
from rienda.models.base import Reply, Request
from rienda.models.endpoint import Service
from rienda.models.failures import cut_short, garbled, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import Hosted, given
from rienda.models.settings import Settings
from rienda.models.transport import Reader, is_unbroken

_VERSION = "2026-10-21"
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    "schema_enforcement_failed": "invalid",
}
_USUAL_LIMIT, _LONG_LIMIT = 20_000, 64_000
_LONGEST_UNSTREAMED = 21_333
"""Anthropic's SDK expects a longer reply to take over ten minutes, and insists on a stream."""
_BUDGETS = {"low": 2048, "medium": 8192, "high": 15_000}
_LEAST_BUDGET, _GREATEST_BUDGET = 1024, 32_000


class AnthropicSettings(Settings, frozen=True, kw_only=True):
    cache: Literal["5m", "1h"] | bool = "5m"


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
                "input_schema": self.parameters(t),
            }
            for t in request.tools
        ]
        system = [_text(request.instructions)] if request.instructions.strip() else []
        self.digest = hashlib.sha256(encode([tools, system])).hexdigest()[:12]
        # A mark of its own lets other runs, and this one after a compaction, reuse the start.
        mark = history.cache_mark(self.settings.cache, self.quirks)
        if (start := system or tools) and mark:
            start[-1]["cache_control"] = mark
        model = None if "vertex" in self.quirks else self.model  # There it is in the path.
        return given(model=model, tools=tools or None, system=system or None) or {}, []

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
    speed: str | None = None


class _Refusal(Struct):
    category: str | None = None
    explanation: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.category, self.explanation)))


class _Delta(Struct):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: Json | None = None
    stop_reason: str | None = None
    stop_details: _Refusal | None = None


class _Event(Struct):
    """A whole message, or any event of a stream."""

    type: str = ""
    id: str | None = None
    content: list[Json] = []
    stop_reason: str | None = None
    stop_details: _Refusal | None = None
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


class _Streamed:
    """One block of a reply. Its deltas may come before its start."""

    def __init__(self) -> None:
        self.start: tuple[Json, _Block] | None = None
        self.pieces: list[str] = []
        self.added: Json = {}


class AnthropicReader(Reader):
    history: AnthropicHistory

    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._blocks: list[tuple[int, _Streamed]] = []
        self._by_index: dict[int, _Streamed] = {}
        self._counts = _Usage()
        self._stop: str | None = None
        self._refusal: _Refusal | None = None
        self._message_ids: set[str | None] = set()

    def whole(self, body: bytes) -> None:
        message = self._take(body)
        for index, block in enumerate(message.content):
            self._open(index, block)
        self._stop, self._refusal, self.ended = message.stop_reason, message.stop_details, True

    def event(self, data: bytes) -> bool:
        if data == b"[DONE]":  # Gateways add it.
            return False
        event = self._take(data)
        if event.content_block is not None:
            self._open(event.index, event.content_block)
        elif (delta := event.delta) and event.type == "message_delta":
            self._stop = delta.stop_reason or self._stop
            self._refusal = delta.stop_details or self._refusal
        elif delta:
            block = self._at(event.index)
            self.say(delta.text)
            block.pieces.append(delta.text or delta.thinking or delta.partial_json or "")
            if delta.signature:
                block.added["signature"] = delta.signature
            if delta.citation:
                block.added.setdefault("citations", []).append(delta.citation)
        elif event.message:
            self._message_ids.add(event.message.id)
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
            self.tier = counts.speed
        return event

    def _at(self, index: int) -> _Streamed:
        if index not in self._by_index:
            self._by_index[index] = block = _Streamed()
            self._blocks.append((index, block))
        return self._by_index[index]

    def _open(self, index: int, start: Json) -> None:
        if (known := self._at(index).start) and known[0] == start:
            return
        if known:  # Some gateways give every block the same index.
            del self._by_index[index]
        typed, block = msgspec.convert(start, _Block), self._at(index)
        block.start = start, typed
        block.pieces.insert(0, typed.text or typed.thinking)
        self.say(typed.text)

    def _in_order(self) -> Iterator[tuple[Json, _Block, list[str]]]:
        for _, block in sorted(self._blocks, key=lambda each: each[0]):
            if block.start is None:
                raise garbled()
            yield block.start[0] | block.added, block.start[1], block.pieces

    def _check_calls(self, calls: list[Call]) -> None:
        """A stream's calls must be all there, once each, and from one message."""
        if self._stop == "tool_use" and not (calls and is_unbroken(self._by_index, first=0)):
            raise garbled()
        if calls and (len(self._message_ids) > 1 or len(set(calls)) < len(calls)):
            raise garbled()

    def reply(self) -> Reply:
        if not self.ended or self._stop is None:
            raise cut_short()
        text, calls, kept = "".join(self.pieces), [], []
        for block, typed, pieces in self._in_order():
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
        if self.streamed:
            self._check_calls(calls)
        plain = all(block in ({"type": "text"}, {"type": "tool_use"}) for block in kept)
        data = encode({} if plain else {"under": self.history.digest, "blocks": kept})
        native = Native(self.origin, Raw(data)) if calls or not plain else None
        stop = _STOPS.get(self._stop, "end")
        why = str(self._refusal or "") if stop == "refusal" else ""
        return Reply(text, tuple(calls), stop, self.usage, native, refusal=why)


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
    own_lessons = (
        Lesson("no_moving_mark", unwanted("cache_control")),
        lessons.NO_CACHE,
        Lesson(
            "no_format",
            r"output_config\.format|output format|compiled grammar|schema is too complex",
            "output",
        ),
        Lesson("between_tools", "between_tools"),
        lessons.refused_level("none", r"thinking.{0,40}(disabled|between_tools)"),
        Lesson("budget", r"adaptive.{0,20}not support|not support.{0,20}adaptive|tag 'adaptive'"),
        Lesson("usual_limit", "max_tokens"),
    )

    def path(self, streamed: bool) -> str:
        return "v1/messages"

    @cached_property
    def _sets_sampling(self) -> bool:
        """Only the API's first version has these settings."""
        extra = self.settings.extra.keys() & {"temperature", "top_p", "top_k"}
        return self.settings.temperature is not None or bool(extra)

    def headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01" if self._sets_sampling else _VERSION}
        if self.cloud:
            return {} if "vertex" in self.cloud.quirks else headers
        chosen = self.settings.api_key is not None or self.settings.api_key_env
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        if token and not chosen and not os.environ.get("ANTHROPIC_API_KEY"):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def known_quirks(self, request: Request) -> frozenset[str]:
        return self.cloud.quirks if self.cloud else frozenset()

    def hunches(self, quirks: frozenset[str]) -> Iterator[Lesson]:
        yield Lesson("budget", "adaptive", "run")
        yield from super().hunches(quirks)

    def level(self, asked: str) -> str:
        return "low" if asked == "minimal" else asked

    def default_limit(self, quirks: frozenset[str]) -> int:
        """Thinking counts toward the limit, and at the highest levels it alone can pass 20,000."""
        long = "cut_off" in quirks or self.settings.reasoning in ("xhigh", "max")
        return _LONG_LIMIT if long and "usual_limit" not in quirks else _USUAL_LIMIT

    def streams_unasked(self, request: Request, quirks: frozenset[str]) -> bool:
        return (self.max_tokens(request, quirks) or 0) > _LONGEST_UNSTREAMED

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        effort, schema = self.effort(quirks), request.output_schema
        if schema is not None and "no_format" not in quirks:
            schema = schemas.closed(schema, require_all=False, recursion=False)
        else:
            schema = None
        limit, mark = (
            self.max_tokens(request, quirks),
            history.cache_mark(self.settings.cache, quirks),
        )
        version = "vertex-2023-10-16" if self._sets_sampling else _VERSION
        return {
            "max_tokens": limit,
            "cache_control": None if "no_moving_mark" in quirks else mark,
            "temperature": self.temperature(quirks),
            "thinking": effort and _thinking(effort, limit or 0, quirks),
            "output_config": given(
                effort=None if effort == "none" or "no_levels" in quirks else effort,
                format=schema and {"type": "json_schema", "schema": schema},
            ),
            "tool_choice": {"type": "none"} if request.tools and not request.may_call else None,
            "stream": streamed or None,
            "anthropic_version": version if "vertex" in quirks else None,
        }


def _thinking(effort: str, limit: int, quirks: frozenset[str]) -> Json | None:
    if effort == "none":
        return {"type": "between_tools" if "between_tools" in quirks else "disabled"}
    if "budget" not in quirks:
        return {"type": "adaptive"}
    budget = min(_BUDGETS.get(effort, _GREATEST_BUDGET), limit * 3 // 4)
    return {"type": "enabled", "budget_tokens": budget} if budget >= _LEAST_BUDGET else None
