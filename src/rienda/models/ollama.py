"""`ollama:`, for Ollama's own API, which unlike its OpenAI one can set the context window."""

import os
import re
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct
from yarl import URL

from rienda.core.messages import Assistant, Call, Json, Native, Result, ToolSpec, Usage, User
from rienda.models import history, lessons, schemas
from rienda.models.adjusting import Lesson
from rienda.models.base import Reply, Request
from rienda.models.compatible import Compatible, TemplateReader, Token
from rienda.models.endpoint import Service, parse_url
from rienda.models.failures import Failed, cut_short, garbled, reported
from rienda.models.history import History, decode, encode
from rienda.models.hosted import given
from rienda.models.settings import Settings
from rienda.models.transport import WholeCalls, is_unbroken

_WINDOW = 32_768
_NO_TOOLS = frozenset({"no_tools"})


class OllamaHistory(History[Settings]):
    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        fixed: Json = {"model": self.model}
        if request.tools and "no_tools" not in self.quirks:
            fixed["tools"] = list(map(self._tool, request.tools))
        system = [{"role": "system", "content": request.instructions}]
        return fixed, system if request.instructions else []

    def _tool(self, tool: ToolSpec) -> Json:
        schema = schemas.inlined(self.parameters(tool))
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        sent: Json = {"role": "assistant", "content": history.spoken(message)}
        if message.calls:
            sent["tool_calls"] = [
                {"function": {"name": history.name(c), "arguments": history.argument_object(c)}}
                for c in message.calls
            ]
        return [sent if native is None else sent | decode(native)]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        sent = [
            self._message("tool", [history.outcome(each)], [each])
            | {"tool_name": history.name(each.call)}
            for each in results
        ]
        if said:
            sent.append(self._message("user", [t for u in said for t in history.words(u)], said))
        return sent

    def _message(self, role: str, texts: list[str], sources: list[Any]) -> Json:
        images = []
        for media in (media for source in sources for media in source.media):
            if media.mime in history.IMAGES and "no_images" not in self.quirks:
                images.append(history.b64(media))
            else:
                texts.append(history.as_text(media))
        message: Json = {"role": role, "content": "\n\n".join(texts)}
        return message | {"images": images} if images else message


class _Function(Struct):
    name: str = ""
    arguments: Raw = Raw(b"{}")
    index: int | None = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Chunk(Struct):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    logprobs: list[Token] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class OllamaReader(TemplateReader):
    from_ollama = True

    def __init__(self, origin: str, request: Request) -> None:
        super().__init__(origin, request)
        self._thoughts: list[str] = []
        self._calls = WholeCalls()
        self._indexes: set[int] = set()
        self._end: _Chunk | None = None

    @property
    def thought(self) -> str:
        return "".join(self._thoughts)

    def whole(self, body: bytes) -> None:
        self.event(body)

    def event(self, data: bytes) -> bool:
        chunk = _decode(data)
        if chunk.error:
            raise reported(chunk.error)
        if chunk.logprobs:
            self.first_token = self.first_token or chunk.logprobs[0]
        if message := chunk.message:
            self.say(message.content)
            self._thoughts.append(message.thinking or "")
            self._calls.next_event()
            for each in message.tool_calls or ():
                function = each.function
                arguments = bytes(function.arguments).decode()
                self._calls.add(Call(function.name, arguments, "", each.id or ""), function.index)
                self._indexes.add(function.index or 0)
        if chunk.done:
            self.ended = True
            self._end, self.usage = chunk, Usage(chunk.prompt_eval_count, chunk.eval_count)
        return True

    def reply(self) -> Reply:
        if self._end is None:
            raise cut_short()
        if self.streamed and not is_unbroken(self._indexes, first=0):
            raise garbled()
        thought = self.thought
        return Reply(
            "".join(self.pieces),
            tuple(self._calls.calls),
            "length" if self._end.done_reason == "length" else "end",
            self.usage,
            Native(self.origin, Raw(encode({"thinking": thought}))) if thought else None,
        )


class Ollama(Compatible[Settings]):
    provider = "ollama"
    service = Service("http://127.0.0.1:11434", "OLLAMA_HOST", ("OLLAMA_API_KEY",))
    reader = OllamaReader
    history = OllamaHistory
    settings_type = Settings
    own_lessons = (
        Lesson("grammar", lessons.GRAMMAR, "output"),
        lessons.NO_IMAGES,
        Lesson("no_levels", "think value"),
        Lesson("no_thinking", "not support thinking", notice="reasoning is left out"),
        Lesson("no_format", r"schema in format|invalid format", "output"),
    )

    @cached_property
    def base(self) -> URL:
        """As Ollama reads it: without a scheme, it is plain HTTP on port 11434."""
        text = (self.settings.base_url or os.environ.get("OLLAMA_HOST", "")).strip()
        if "://" not in text:
            host, slash, path = text.partition("/")
            port = "" if re.search(r":\d+$", host) else ":11434"
            text = f"http://{'127.0.0.1' if host[:1] in ':' else ''}{host}{port}{slash}{path}"
        url = parse_url(text, "base URL")
        url = url.with_path(url.path.rstrip("/").removesuffix("/v1"), keep_query=True)
        return url.with_host("127.0.0.1") if url.host == "0.0.0.0" else url

    @cached_property
    def window(self) -> int:  # type: ignore[override]
        options, variable = (
            self.settings.extra.get("options"),
            os.environ.get("OLLAMA_CONTEXT_LENGTH", ""),
        )
        chosen = options.get("num_ctx") if isinstance(options, dict) else None
        return chosen or self.settings.window or (variable.isdecimal() and int(variable)) or _WINDOW

    def path(self, streamed: bool) -> str:
        return "api/chat"

    def known_quirks(self, request: Request) -> frozenset[str]:
        """Ollama has no tool_choice, so only taking the tools away forbids a call."""
        return frozenset() if request.may_call else _NO_TOOLS

    def level(self, asked: str) -> str:
        return {"minimal": "low", "xhigh": "high", "max": "high"}.get(asked, asked)

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        effort = self.effort(quirks)
        schema = None if "no_format" in quirks else request.output_schema
        relax = schemas.shape if "grammar" in quirks else schemas.for_grammar
        level = (
            effort if effort in ("low", "medium", "high") and "no_levels" not in quirks else None
        )
        return {
            "stream": streamed,
            "think": effort and (level or effort != "none"),
            "format": schema and relax(schema),
            "truncate": False,  # A prompt that does not fit is then an error, not a silent cut.
            "shift": False,
            "options": given(
                num_ctx=self.window,
                num_predict=self.max_tokens(request, quirks),
                temperature=self.temperature(quirks),
            ),
        }

    def rescue(self, request: Request, failed: Failed) -> Reply | None:
        unreadable = failed.says("error parsing tool call")
        return Reply(stop="invalid") if unreadable else None

    def advice(self, request: Request, failed: Failed) -> str:
        if failed.status == 404 and failed.says("model"):
            return f"run: ollama pull {self.model}"
        if str(failed).startswith("cannot connect"):
            return "start Ollama, or set OLLAMA_HOST"
        return super().advice(request, failed)
