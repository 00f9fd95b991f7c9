"""`gemini:`, for Google's generateContent API."""

import re
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import (
    NO_USAGE,
    Assistant,
    Call,
    Json,
    Media,
    Native,
    Result,
    Stop,
    ToolSpec,
    Usage,
    User,
)
from rienda.models import history, schemas
from rienda.models.adjusting import Lesson
from rienda.models.base import Reply, Request
from rienda.models.endpoint import Service
from rienda.models.failures import cut_short, garbled, reported
from rienda.models.history import Form, History, decode, encode
from rienda.models.hosted import Hosted, given
from rienda.models.settings import Settings
from rienda.models.transport import Reader, WholeCalls

_UNSIGNED = "skip_thought_signature_validator"
"""What Google asks for on a call that Gemini did not make."""
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    "MALFORMED_FUNCTION_CALL": "invalid",
    "MALFORMED_RESPONSE": "invalid",
    "UNEXPECTED_TOOL_CALL": "invalid",
    "TOO_MANY_TOOL_CALLS": "invalid",
    "MISSING_THOUGHT_SIGNATURE": "invalid",
    "FINISH_REASON_UNSPECIFIED": "invalid",
    "OTHER": "invalid",
}
"""Every other reason is one of the many filters."""
_MOST_CONTINUATIONS = 16
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_OUTPUT_KEYWORDS = ("format", "minimum", "maximum", "minItems", "maxItems", "prefixItems")
_INLINE = re.compile(r"image/(png|jpeg|webp|hei[cf])|application/pdf|audio/.*|video/.*").fullmatch


def _is_old(model: str) -> bool:
    """Before Gemini 3, thinking has a budget and a function's response holds no media."""
    return re.search(r"gemini-[12]\b", model) is not None


def _attachment(media: Media) -> Json:
    if not _INLINE(media.mime):
        return {"text": history.as_text(media)}
    return {"inlineData": {"mimeType": media.mime, "data": history.b64(media)}}


class GeminiHistory(History[Settings]):
    field = "contents"

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        fixed: Json = {}
        if request.tools:
            fixed["tools"] = [{"functionDeclarations": list(map(self._tool, request.tools))}]
        if request.instructions.strip():
            fixed["systemInstruction"] = {"parts": [{"text": request.instructions}]}
        return fixed, []

    def _tool(self, tool: ToolSpec) -> Json:
        schema = self.parameters(tool)
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}

    def _named(self, call: Call) -> Json:
        named = {"name": history.name(call)}
        return named if "no_ids" in self.quirks else {"id": self.id(call), **named}

    @property
    def _media_in_results(self) -> bool:
        old = _is_old(self.settings.base_model or self.model)
        return not old and "media_apart" not in self.quirks

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        parts: list[Json] = decode(native) if native is not None else []
        if not parts or sum("functionCall" in part for part in parts) != len(message.calls):
            parts = [{"text": None}, *({"functionCall": None} for _ in message.calls)]
        calls, sent = enumerate(message.calls), []
        part: Json
        for part in parts:
            if "functionCall" in part:
                number, call = next(calls)
                part["functionCall"] = self._named(call) | {"args": history.argument_object(call)}
                if number == 0:
                    part.setdefault("thoughtSignature", _UNSIGNED)
            elif part.get("text", "") is None:
                part["text"] = message.text
            if part.keys() != {"text"} or part["text"].strip():
                sent.append(part)
        return [{"role": "model", "parts": sent or [{"text": history.NOTHING}]}]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        responses, after = [], []
        for result in results:
            response: Json = {
                **self._named(result.call),
                "response": {"error" if result.error else "output": history.filled(result.text)},
            }
            for media in result.media:
                part = _attachment(media)
                if "text" in part:
                    response["response"].setdefault("attachments", []).append(part["text"])
                elif media.mime in (*history.IMAGES, history.PDF) and self._media_in_results:
                    response.setdefault("parts", []).append(part)
                else:
                    after += [{"text": f"From the result of call {self.id(result.call)}:"}, part]
            responses.append({"functionResponse": response})
        for each in said:
            after += [*map(_attachment, each.media), *({"text": t} for t in history.words(each))]
        return [{"role": "user", "parts": parts} for parts in (responses, after) if parts]


class _Function(Struct, rename="camel"):
    name: str = ""
    args: Any = None
    id: str = ""
    will_continue: bool | None = None


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    function_call: _Function | None = None


class _Content(Struct):
    parts: list[Json] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _Usage(Struct, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    service_tier: str | None = None
    traffic_type: str | None = None

    @property
    def tier(self) -> str | None:
        """Vertex calls it a traffic type, such as ON_DEMAND_PRIORITY."""
        said = self.service_tier or self.traffic_type
        return said and said.rpartition("_")[2].lower()


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Response(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Response, float_hook=Decimal).decode


class GeminiReader(Reader):
    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self.continuation: str | None = None
        self._earlier = NO_USAGE
        self._parts: list[Json] = []
        self._run: list[str] = []
        self._calls = WholeCalls()
        self._why: tuple[str | None, ...] = ()
        self._finish: str | None = None

    def go_on(self) -> None:
        """Expect the rest of this reply from another request."""
        self._earlier, self._finish, self.continuation, self.ended = self.usage, None, None, False

    def whole(self, body: bytes) -> None:
        self.event(body)

    def event(self, data: bytes) -> bool:
        response = _decode(data)
        if response.error:
            raise reported(response.error)
        if (counts := response.usage_metadata) and counts.prompt_token_count:
            self.tier = counts.tier or self.tier
            self.usage = self._earlier + Usage(
                counts.prompt_token_count + counts.tool_use_prompt_token_count,
                counts.candidates_token_count + counts.thoughts_token_count,
                counts.cached_content_token_count,
                reasoning_tokens=counts.thoughts_token_count,
            )
        if (feedback := response.prompt_feedback) and feedback.block_reason:
            self._finish = "SAFETY"
            self._why = feedback.block_reason, feedback.block_reason_message
        self._calls.next_event()
        for candidate in (response.candidates or ())[:1]:
            if candidate.finish_reason:
                self._finish = candidate.finish_reason
                self._why = candidate.finish_reason, candidate.finish_message
            if candidate.finish_reason == "CONTINUATION":
                self.continuation = candidate.continuation_token
            for part in (candidate.content and candidate.content.parts) or ():
                self._take(part)
        self.ended = self._finish is not None
        return True

    def _take(self, raw: Json) -> None:
        part = msgspec.convert(raw, _Part)
        if not part.thought:
            self.say(part.text)
        if raw.keys() == {"text"}:  # Pieces are joined, but never with a part that is signed.
            self._run.append(part.text or "")
            return
        self._end_run()
        if call := part.function_call:
            arguments = encode({} if call.args is None else call.args).decode()
            if call.will_continue and self.streamed:  # Its arguments come in pieces.
                raise garbled()
            if not self._calls.add(Call(call.name, arguments, native_id=call.id)):
                return
            raw["functionCall"] = {}
        self._parts.append(raw)

    def _end_run(self) -> None:
        if text := "".join(self._run):
            self._parts.append({"text": text})
        self._run.clear()

    def reply(self) -> Reply:
        if self._finish is None:
            raise cut_short()
        self._end_run()
        text = "".join(self.pieces)
        kept = [p | {"text": None} if text and p.get("text") == text else p for p in self._parts]
        plain = all(part.keys() == {"text"} for part in kept)
        native = None if plain else Native(self.origin, Raw(encode(kept)))
        stop = _STOPS.get(self._finish, "refusal")
        why = ": ".join(filter(None, self._why)) if stop == "refusal" else ""
        return Reply(text, tuple(self._calls.calls), stop, self.usage, native, refusal=why)


class Gemini(Hosted[Settings]):
    provider = "gemini"
    service = Service(
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        key_header="x-goog-api-key",
        listed_as="google",
        names="(models/)?gemini-",
    )
    reader = GeminiReader
    history = GeminiHistory
    settings_type = Settings
    own_lessons = (
        Lesson(
            "no_format",
            r"response.?mime.?type|response.?(json.?)?schema|too many states|JSON mode",
            "output",
        ),
        Lesson("no_ids", r"unknown name \W*id\b"),
        Lesson("media_apart", r"multimodal function response|unknown name \W*parts\b"),
    )

    def path(self, streamed: bool) -> str:
        version = "v1beta/" if re.search("-latest|-preview|-exp", self.model) else "v1/"
        if re.search(r"/v1\w*/?$", self.base.path):
            version = ""
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        return f"{version}models/{self.model.removeprefix('models/')}:{method}"

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        schema = None if "no_format" in quirks else request.output_schema
        forbidden = request.tools and not request.may_call
        return {
            "generationConfig": given(
                maxOutputTokens=self.max_tokens(request, quirks),
                temperature=self.temperature(quirks),
                thinkingConfig=self._thinking(quirks),
                responseMimeType=schema and "application/json",
                responseJsonSchema=schema and schemas.shape(schema, _OUTPUT_KEYWORDS),
            ),
            "toolConfig": {"functionCallingConfig": {"mode": "NONE"}} if forbidden else None,
        }

    def level(self, asked: str) -> str:
        if _is_old(self.base_model):
            return asked if asked in _BUDGETS else "high"
        return {"none": "minimal", "max": "xhigh"}.get(asked, asked)

    def _thinking(self, quirks: frozenset[str]) -> Json | None:
        if not (effort := self.effort(quirks)):
            return None
        if _is_old(self.base_model) or "no_levels" in quirks:
            return {"thinkingBudget": _BUDGETS.get(effort, 24576)}
        return {"thinkingLevel": effort.upper()}

    async def attempt(self, request: Request, reader: Any, form: Form, more: Json) -> Reply:
        reply = await super().attempt(request, reader, form, more)
        limit = self.max_tokens(request, form.quirks)
        for _ in range(_MOST_CONTINUATIONS):
            if not (token := reader.continuation) or (limit and reply.usage.output_tokens >= limit):
                break
            if not (rest := request.after(reply.usage)):
                break
            reader.go_on()
            reply = await super().attempt(rest, reader, form, {"continuationToken": token})
        return reply
