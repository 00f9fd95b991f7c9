"""`openai:`, for the Responses API, with nothing stored at the provider."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from rienda.core.messages import Assistant, Call, Json, Media, Native, Result, Stop, Usage, User
from rienda.models import history
from rienda.models.adjusting import Lesson, unwanted
from rienda.models.base import Reply, Request
from rienda.models.failures import Failed, cut_short, garbled, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import Hosted
from rienda.models.openai_chat import OPENAI, account_headers, strict_output
from rienda.models.settings import Settings
from rienda.models.transport import Reader, is_unbroken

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
                    "parameters": self.parameters(tool),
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
    service_tier: str | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    output_index: int | None = None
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


_Placed = tuple[int | None, Json]
"""An item, and its index in the output if the server gave one."""
_IDENTITIES: tuple[Callable[[int | None, Json], object], ...] = (
    lambda index, item: (index, item.get("id"), item.get("call_id"), item.get("arguments")),
    lambda index, item: (item.get("id"), item.get("call_id"), item.get("arguments")),
    lambda index, item: item.get("id"),
    lambda index, item: item.get("call_id"),
    lambda index, item: item.get("name") and (item["name"], item.get("arguments")),
    lambda index, item: index,
    lambda index, item: item.get("type") != "function_call" or None,
)
"""How to know an item again, surest first. Gateways may give it a new id in each event."""


def _merged(done: list[_Placed], final: list[Json]) -> list[Json]:
    """The final list, with each item as its own event gave it, and with any that it lacks.

    Encrypted reasoning is final only in that event, but an item may have had none.
    """
    if [item for _, item in done] == final:
        return final
    unmatched, output = dict(enumerate(final)), dict(enumerate(final))
    for identity in _IDENTITIES:
        places: dict[str, list[int]] = {}
        for at, item in unmatched.items():
            if (key := identity(at, item)) is not None:
                places.setdefault(repr((item.get("type"), key)), []).append(at)
        left = []
        for index, item in done:
            if found := places.get(repr((item.get("type"), identity(index, item)))):
                at = found.pop(0)
                output[at] = item
                del unmatched[at]
            else:
                left.append((index, item))
        done = left
    if _count_calls([item for _, item in done]) and _count_calls([*unmatched.values()]):
        raise garbled()  # They may be one call, told in two ways.
    placed = [(len(final) if index is None else index, item) for index, item in done]
    return [item for _, item in sorted([*placed, *output.items()], key=lambda each: each[0])]


def _count_calls(items: list[Json]) -> int:
    return sum(item.get("type") == "function_call" for item in items)


class ResponsesReader(Reader):
    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._done: dict[tuple[int | None, bytes], _Placed] = {}
        self._calls_begun: set[int | None] = set()
        self._response: _Response | None = None

    def whole(self, body: bytes) -> None:
        self._end(_decode_response(body))

    def event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            return False
        event = _decode_event(data)
        if event.type in ("response.output_text.delta", "response.refusal.delta"):
            self.say(event.delta if isinstance(event.delta, str) else None)
        elif event.type == "response.output_item.done" and event.item:
            self._done[event.output_index, encode(event.item)] = event.output_index, event.item
        elif event.item and event.item.get("type") == "function_call":
            self._calls_begun.add(event.output_index)
        elif event.type in _ENDINGS and event.response:
            self._end(event.response)
        elif event.type == "error" or event.error:
            raise reported(event.error or msgspec.json.decode(data))
        return event.type != "keepalive"

    def _end(self, response: _Response) -> None:
        self.tier = response.service_tier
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
        self._response, self.ended = response, True

    def reply(self) -> Reply:
        if (response := self._response) is None:
            raise cut_short()
        if response.output is None and not self._done:
            raise Failed("outage", "the server sent a reply with no output", retry=True)
        stop: Stop = "end"
        reason = (response.incomplete_details or _Details()).reason
        if response.status == "incomplete":
            stop = "refusal" if reason == "content_filter" else "length"
        output = response.output or []
        if self._done or self._calls_begun:
            output = _merged([*self._done.values()], output)
            self._check_calls(output, stop, listed=bool(response.output))
        reply = self._read(output, stop)
        if not self.pieces:
            self.say(reply.text)
        return replace(reply, refusal=reason or "") if stop == "refusal" else reply

    def _check_calls(self, output: list[Json], stop: Stop, listed: bool) -> None:
        """`listed` says that the last event had the output. Some servers leave it out."""
        calls = [
            repr((item.get("call_id"), item.get("name"), item.get("arguments")))
            for item in output
            if item.get("type") == "function_call"
        ]
        indexes = {index for index, _ in self._done if index is not None}
        lost = len(calls) < len(self._calls_begun) or not (listed or is_unbroken(indexes, first=0))
        if stop == "end" and (lost or len(set(calls)) < len(calls)):
            raise garbled()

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
        return Reply(text, tuple(calls), stop, self.usage, native)


class OpenAIResponses(Hosted[Settings]):
    provider = "openai"
    service = OPENAI
    reader = ResponsesReader
    history = ResponsesHistory
    settings_type = Settings
    own_lessons = (
        Lesson("no_include", unwanted(r"encrypted content|\binclude\b")),
        Lesson("no_format", r"text\.format|response.format|json.schema", "output"),
    )

    def path(self, streamed: bool) -> str:
        return "responses"

    def headers(self) -> dict[str, str]:
        official = re.match(OPENAI.names, self.model) and not self.cloud
        return account_headers() if official else {}

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        limit, schema = self.max_tokens(request, quirks), request.output_schema
        described = strict_output(schema) if schema and "no_format" not in quirks else None
        effort = None if "no_levels" in quirks else self.effort(quirks)
        return {
            "store": False,
            "include": None if "no_include" in quirks else ["reasoning.encrypted_content"],
            "max_output_tokens": limit and max(16, limit),  # The least that the API takes.
            "temperature": self.temperature(quirks),
            "reasoning": effort and {"effort": effort},
            "text": described and {"format": {"type": "json_schema", **described}},
            "tool_choice": "none" if request.tools and not request.may_call else None,
            "stream": streamed or None,
        }

    def advice(self, request: Request, failed: Failed) -> str:
        advice = super().advice(request, failed)
        if failed.status == 404 and not failed.says("model"):
            chat = 'api="openai-chat"' if self.cloud else f"openai-chat:{self.model}"
            return f"{advice}; a server that has only Chat Completions needs {chat}"
        return advice
