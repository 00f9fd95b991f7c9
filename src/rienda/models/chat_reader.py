"""Replies of the Chat Completions API, as OpenAI and the servers that imitate it send them."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import Call, Json, Native, Stop, Usage
from rienda.models.base import Reply, Request
from rienda.models.compatible import TemplateReader, Token
from rienda.models.failures import Failed, cut_short, garbled, reported
from rienda.models.history import arguments, encode
from rienda.models.transport import is_unbroken

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_ABORTED = ("error", "abort", "network_error", "insufficient_system_resource")
_NULL = Raw(b"null")
_NO_REASONING = Raw(b"{}")
_decode_text = msgspec.json.Decoder(str | None).decode


class _Function(Struct):
    name: str | None = None
    arguments: Raw = _NULL  # Text by the specification, but an object from some servers.


class _Call(Struct):
    id: str | None = None
    index: int | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Part(Struct):
    text: str | None = None
    thinking: list[_Part] | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None
    num_cached_tokens: int | None = None
    cost: Any = None
    is_byok: bool | None = None

    def ours(self) -> Usage:
        read, prompt = self.prompt_tokens_details or _NO_DETAILS, self.prompt_tokens or 0
        charged = isinstance(self.cost, int | float) and not self.is_byok
        return Usage(
            prompt,
            # Some servers count reasoning in the total alone.
            max(self.completion_tokens or 0, (self.total_tokens or 0) - prompt),
            read.cached_tokens or self.prompt_cache_hit_tokens or self.num_cached_tokens or 0,
            read.cache_write_tokens or 0,
            (self.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
            Decimal(repr(self.cost)) if charged else None,
        )


class _Completion(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None
    system_fingerprint: str | None = None
    service_tier: str | None = None


_NO_DETAILS = _Details()
_decode = msgspec.json.Decoder(_Completion).decode


class _Open(Struct):
    """A call whose arguments are still arriving."""

    id: str
    name: str
    pieces: list[str]
    index: int | None
    own_index: bool
    """No call before it has that index."""
    extra: Json | None = None

    def is_whole(self) -> bool:
        text = "".join(self.pieces)
        return arguments(Call(self.name, text)) == text


class ChatReader(TemplateReader):
    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._calls: list[_Open] = []
        self._by_index: dict[int | None, _Open] = {}
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._finish: str | None = None
        self._refused = False

    @property
    def thought(self) -> str:
        return "".join(next(iter(self._thoughts.values()), ()))

    def whole(self, body: bytes) -> None:
        if not self._take(body, whole=True):
            raise Failed("outage", "the server sent a reply with no choices", retry=True)
        self._finish = self._finish or "stop"

    def event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.ended = True
            if not self._finish and all(call.is_whole() for call in self._calls):
                self._finish = "stop" if self.pieces or self._calls else None
            return True
        return self._take(data, whole=False)

    def _take(self, data: bytes, whole: bool) -> bool:
        completion = _decode(data)
        if completion.usage:
            self.usage = completion.usage.ours()
        self.tier = completion.service_tier or self.tier
        if completion.error or completion.object == "error":
            raise reported(completion.error or msgspec.json.decode(data))
        if not completion.choices:
            return False
        self.from_ollama = completion.system_fingerprint == "fp_ollama"
        choice = completion.choices[0]
        if choice.error or choice.finish_reason in _ABORTED:
            raise reported(choice.error or f"the server gave up: {choice.finish_reason}")
        self._finish = choice.finish_reason or self._finish
        if choice.logprobs and choice.logprobs.content:
            self.first_token = self.first_token or choice.logprobs.content[0]
        message = choice.message if whole else choice.delta or choice.message
        if message is None:
            return False
        if isinstance(message.content, list):
            self._take_parts(message.content)
        else:
            self.say(message.content)
        if message.refusal:
            self._refused = True
            self.say(message.refusal)
        if message.reasoning_content is not None:
            self._thoughts.setdefault("reasoning_content", []).append(message.reasoning_content)
        elif message.reasoning:
            self._thoughts.setdefault("reasoning", []).append(message.reasoning)
        for detail in message.reasoning_details or ():
            self._take_detail(detail, whole)
        for fragment in message.tool_calls or ():
            self._take_call(fragment, whole)
        return True

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            self.say(part.text)
            for each in part.thinking or ():
                self._thoughts.setdefault("thinking", []).append(each.text or "")

    def _take_detail(self, detail: Json, whole: bool) -> None:
        """OpenRouter streams one block of reasoning as many, with the signature in the last."""
        last = self._details[-1] if self._details and not whole else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail or last.get("signature"):
            self._details.append(detail)
            return
        for key, value in detail.items():
            if value:
                last[key] = f"{last.get(key) or ''}{value}" if key in ("text", "summary") else value

    def _take_call(self, fragment: _Call, whole: bool) -> None:
        function = fragment.function or _Function()
        raw = bytes(function.arguments)
        piece = _decode_text(raw) if raw.startswith((b'"', b"null")) else raw.decode()
        call = None if whole else self._continued(fragment, function.name, piece or "")
        if call is None:
            own_index = fragment.index is not None and fragment.index not in self._by_index
            call = _Open("", "", [], fragment.index, own_index)
            self._calls.append(call)
            self._by_index[fragment.index] = call
        call.id = call.id or fragment.id or ""
        call.name = call.name or function.name or ""
        call.extra = fragment.extra_content or call.extra
        if piece:
            call.pieces.append(piece)

    def _continued(self, fragment: _Call, name: str | None, piece: str) -> _Open | None:
        """The call that a fragment belongs to: by id, then by index, then the last one opened."""
        call: _Open | None
        indexed = self._by_index.get(fragment.index)
        if indexed and not indexed.name and fragment.id in (None, "", indexed.id or fragment.id):
            return indexed  # Its arguments or its id came before its name.
        if fragment.id:
            known = [call for call in self._calls if call.id == fragment.id]
            if not known:  # A new id opens a call, unless the server gives each fragment one.
                return None if name or not piece else indexed
            call = indexed if indexed and indexed.id == fragment.id else known[-1]
        elif indexed is None and name:
            return None
        else:
            call = indexed or (self._calls[-1] if self._calls else None)
            if call and call.own_index and not indexed and fragment.index is not None:
                return None
        if call and name and call.name:
            moved = call is not indexed
            if name != call.name or ((moved or piece.startswith("{")) and call.is_whole()):
                return None
        return call

    def _each_once(self) -> list[_Open]:
        """A stream's calls in the model's order, without repeats, if none of them is in doubt."""
        unique: dict[tuple[object, str, str], _Open] = {}
        for call in self._calls:
            identity = call.id or call.index
            first = unique.setdefault((identity, call.name, "".join(call.pieces)), call)
            repeat = call.id and call.index in (None, first.index)
            if not call.name or (first is not call and not repeat):
                raise garbled()
        calls = [*unique.values()]
        # A gateway may count the blocks of text and reasoning before the calls.
        before = bool(self.pieces) + bool(self._thoughts or self._details)
        if not is_unbroken([index for index in self._by_index if index is not None], before):
            raise garbled()
        if all(call.own_index for call in calls):
            calls.sort(key=lambda call: call.index or 0)
        return calls

    def reply(self) -> Reply:
        if self._finish is None:
            raise cut_short()
        self.ended_on_calls = self._finish == "tool_calls"
        if self.streamed and self._calls:
            self._calls = self._each_once()
        calls = tuple([Call(c.name, "".join(c.pieces), "", c.id) for c in self._calls])
        kept: Json = {field: "".join(pieces) for field, pieces in self._thoughts.items()}
        if self._details:
            kept.pop("reasoning", None)
            kept["reasoning_details"] = self._details
        if any(call.extra for call in self._calls):
            kept["extra_content"] = [call.extra for call in self._calls]
        data = Raw(encode(kept)) if kept else _NO_REASONING
        return Reply(
            "".join(self.pieces),
            calls,
            "refusal" if self._refused else _STOPS.get(self._finish, "end"),
            self.usage,
            Native(self.origin, data) if kept or calls else None,
            refusal=self._finish if _STOPS.get(self._finish) == "refusal" else "",
        )
