"""`gemini:`, for Google's generateContent API."""

import re
from decimal import Decimal
from typing import Any, ClassVar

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
from rienda.models.base import Reply, Request
from rienda.models.endpoint import Service
from rienda.models.failures import cut_short, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import Hosted, given
from rienda.models.settings import Settings
from rienda.models.transport import Reader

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
        schema = schemas.parameters(tool.parameters)
        if "plain_tools" in self.quirks:
            schema = schemas.shape(schemas.inlined(schema))
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        parts: list[Json] = decode(native) if native is not None else []
        if not parts or sum("functionCall" in part for part in parts) != len(message.calls):
            parts = [{"text": None}, *({"functionCall": None} for _ in message.calls)]
        calls, sent = enumerate(message.calls), []
        part: Json
        for part in parts:
            if "functionCall" in part:
                number, call = next(calls)
                named = {"id": self.id(call), "name": history.name(call)}
                part["functionCall"] = named | {"args": history.argument_object(call)}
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
                "id": self.id(result.call),
                "name": history.name(result.call),
                "response": {"error" if result.error else "output": history.filled(result.text)},
            }
            for media in result.media:
                part = _attachment(media)
                if "text" in part:
                    response["response"].setdefault("attachments", []).append(part["text"])
                elif media.mime in (*history.IMAGES, history.PDF) and not _is_old(self.model):
                    response.setdefault("parts", []).append(part)
                else:
                    after += [{"text": f"From the result of call {response['id']}:"}, part]
            responses.append({"functionResponse": response})
        for each in said:
            after += [*map(_attachment, each.media), *({"text": t} for t in history.words(each))]
        return [{"role": "user", "parts": parts} for parts in (responses, after) if parts]


class _Function(Struct):
    name: str = ""
    args: Any = None
    id: str = ""


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    function_call: _Function | None = None


class _Content(Struct):
    parts: list[Json] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    continuation_token: str | None = None


class _Usage(Struct, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None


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
        self._calls: list[Call] = []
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
            self.usage = self._earlier + Usage(
                counts.prompt_token_count + counts.tool_use_prompt_token_count,
                counts.candidates_token_count + counts.thoughts_token_count,
                counts.cached_content_token_count,
                reasoning_tokens=counts.thoughts_token_count,
            )
        if response.prompt_feedback and response.prompt_feedback.block_reason:
            self._finish = "SAFETY"
        for candidate in (response.candidates or ())[:1]:
            self._finish = candidate.finish_reason or self._finish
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
            self._calls.append(Call(call.name, arguments, native_id=call.id))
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
        return Reply(text, tuple(self._calls), stop, self.usage, native, self.origin)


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
    lessons: ClassVar[dict[str, str]] = {
        "no_format": r"response.?mime.?type|response.?(json.?)?schema|too many states|JSON mode",
        "plain_tools": r"function.?declarations|too much branching|ref loops|nesting depth",
    }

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
                thinkingConfig=self._thinking(),
                responseMimeType=schema and "application/json",
                responseJsonSchema=schema and schemas.shape(schema, _OUTPUT_KEYWORDS),
            ),
            "toolConfig": {"functionCallingConfig": {"mode": "NONE"}} if forbidden else None,
        }

    def _thinking(self) -> Json | None:
        if not (effort := self.settings.reasoning):
            return None
        if _is_old(self.model):
            return {"thinkingBudget": _BUDGETS.get(effort, 24576)}
        level = {"none": "minimal", "xhigh": "high", "max": "high"}.get(effort, effort)
        return {"thinkingLevel": level.upper()}

    async def attempt(
        self, request: Request, reader: Any, quirks: frozenset[str], more: Json
    ) -> Reply:
        reply = await super().attempt(request, reader, quirks, more)
        limit = self.max_tokens(request, quirks)
        for _ in range(_MOST_CONTINUATIONS):
            if not (token := reader.continuation) or (limit and reply.usage.output_tokens >= limit):
                break
            reader.go_on()
            reply = await super().attempt(request, reader, quirks, {"continuationToken": token})
        return reply
