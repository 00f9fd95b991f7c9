"""`openai-chat:`, for OpenAI's Chat Completions API and every server that imitates it."""

import os
import re
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Raw

from rienda.core.messages import Assistant, Json, Media, Result, ToolSpec, User
from rienda.models import history, lessons, schemas
from rienda.models.adjusting import Lesson, unwanted
from rienda.models.base import Reply, Request
from rienda.models.chat_reader import ChatReader
from rienda.models.compatible import Compatible
from rienda.models.endpoint import Service
from rienda.models.failures import Failed
from rienda.models.history import History
from rienda.models.settings import Settings
from rienda.models.text_calls import written_calls

OPENAI = Service(
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    listed_as="openai",
    names=r"(ft:)?(gpt-(?!oss)|o\d|chatgpt-|codex-)",
)


_TOOLS_NEED_RESPONSES = r"tools with reasoning"
_FORMAT = r"response.format|json.(schema|mode|object)"


def account_headers() -> dict[str, str]:
    names = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    return {header: value for header, name in names.items() if (value := os.environ.get(name))}


def strict_output(schema: Json) -> Json | None:
    """An output format for OpenAI, which takes only an object, and enforces only a closed one."""
    closed = schemas.closed(schema, require_all=True, recursion=True)
    sent = closed or schemas.shape(schema)
    fits = sent.get("type") == "object"
    return {"name": "output", "schema": sent, "strict": closed is not None} if fits else None


class ChatSettings(Settings, frozen=True, kw_only=True):
    replay_reasoning: bool = True
    cache: Literal["5m", "1h"] | bool = "5m"


class ChatHistory(History[ChatSettings]):
    usable_id = staticmethod(re.compile(r"[\w.:-]{1,40}", re.ASCII).fullmatch)
    _preamble = ""

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        fixed: Json = {"model": self.model}
        if request.tools:
            fixed["tools"] = [self._tool(tool) for tool in request.tools]
        if "no_system" in self.quirks:
            self._preamble = request.instructions
            return fixed, []
        system = [{"role": "system", "content": request.instructions}]
        return fixed, system if request.instructions else []

    def _tool(self, tool: ToolSpec) -> Json:
        schema = self.parameters(tool)
        if "official" not in self.quirks:
            schema = schemas.inlined(schema)
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        self._preamble = ""
        sent: Json = {"role": "assistant"}
        if (text := history.spoken(message)) or "needs_content" in self.quirks:
            sent["content"] = text
        calls: list[Json] = [
            {
                "id": self.id(call),
                "type": "function",
                "function": {"name": history.name(call), "arguments": history.arguments(call)},
            }
            for call in message.calls
        ]
        if calls:
            sent["tool_calls"] = calls
        if not self.settings.replay_reasoning or "no_reasoning" in self.quirks:
            return [sent]
        if native is not None and len(native) > 2:
            kept = msgspec.json.decode(native)
            for call, extra in zip(calls, kept.pop("extra_content", ()), strict=False):
                if extra:
                    call["extra_content"] = extra
            if thinking := kept.pop("thinking", None):
                parts = [{"type": "thinking", "thinking": [_text(thinking)]}]
                sent["content"] = parts + ([_text(text)] if text else [])
            sent |= kept
        if "needs_reasoning" in self.quirks:
            sent.setdefault("reasoning_content", "")
        return [sent]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        sent: list[Json] = []
        parts = [_text(self._preamble)] if self._preamble else []
        for result in results:
            text, call_id = history.outcome(result), self.id(result.call)
            for part in map(self._part, result.media):
                if part["type"] == "text":
                    text += f"\n\n{part['text']}"
                else:  # A tool message holds only text.
                    parts += [_text(f"From the result of call {call_id}:"), part]
            sent.append({"role": "tool", "tool_call_id": call_id, "content": text})
        for each in said:
            parts += map(_text, history.words(each))
            parts += map(self._part, each.media)
        if parts:
            if results and "alternate" in self.quirks:
                sent.append({"role": "assistant", "content": "I have the results."})
            plain = all(part["type"] == "text" for part in parts)
            content = "\n\n".join(part["text"] for part in parts) if plain else parts
            sent.append({"role": "user", "content": content})
        return sent

    def _part(self, media: Media) -> Json:
        if media.mime in history.IMAGES and "no_images" not in self.quirks:
            return {"type": "image_url", "image_url": {"url": history.data_url(media)}}
        if media.mime == history.PDF and "no_files" not in self.quirks:
            file = {"filename": media.name or "file.pdf", "file_data": history.data_url(media)}
            return {"type": "file", "file": file}
        return _text(history.as_text(media))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


class OpenAIChat(Compatible[ChatSettings]):
    provider = "openai-chat"
    service = OPENAI
    reader = ChatReader
    history = ChatHistory
    settings_type = ChatSettings
    own_lessons = (
        Lesson("grammar", lessons.GRAMMAR, "output"),
        Lesson(
            "no_effort",
            _TOOLS_NEED_RESPONSES,
            "tools",
            "reasoning is turned off, since only openai: can reason and call tools together",
        ),
        Lesson(
            "needs_reasoning",
            r"reasoning_content.{0,80}(must be passed|is missing)|missing.{0,9}reas",
        ),
        Lesson("no_reasoning", unwanted(r"reasoning(_content|_details)?\b")),
        Lesson("no_usage", "stream_options"),
        Lesson("completion_limit", r"use 'max_completion_tokens'"),
        Lesson(
            "no_system", unwanted(r"system (role|message|prompt)|'system'|developer instruction")
        ),
        Lesson("alternate", r"must alternate|role 'user' after role 'tool'"),
        Lesson(
            "needs_content",
            r"content.{0,40}(is required|field required|missing)|missing.{0,9}content",
        ),
        lessons.NO_IMAGES,
        Lesson(
            "no_files",
            unwanted(r"['`]file['`]|content(\[\])?.type") + r"|content.{0,30}must be a string",
            "run",
            "PDFs are only described to the model",
        ),
        lessons.NO_CACHE,
        Lesson("any_json", _FORMAT, "output"),
        Lesson("no_format", _FORMAT, "output"),
    )

    @cached_property
    def _known(self) -> frozenset[str]:
        name = self.base_model.lower()
        found = {
            "official": re.match(OPENAI.names, name),
            "claude": re.match("~?anthropic/", name),  # OpenRouter's name for it.
            "needs_reasoning": name.startswith("deepseek-"),
            "alternate": re.search("(mi[sx]|mini?s|code?s|devs|magis|pix)tral", name),
        }
        return frozenset(quirk for quirk, applies in found.items() if applies)

    def known_quirks(self, request: Request) -> frozenset[str]:
        return self._known

    def path(self, streamed: bool) -> str:
        return "chat/completions"

    def headers(self) -> dict[str, str]:
        return account_headers() if "official" in self._known and not self.cloud else {}

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        renamed = "official" in quirks or "completion_limit" in quirks
        effort = None if "no_levels" in quirks else self.effort(quirks)
        fields: Json = {
            "max_completion_tokens" if renamed else "max_tokens": self.max_tokens(request, quirks),
            "temperature": self.temperature(quirks),
            "reasoning_effort": "none" if "no_effort" in quirks else effort,
        }
        if "claude" in quirks:
            fields["cache_control"] = history.cache_mark(self.settings.cache, quirks)
        if request.tools and not request.may_call:
            fields["tool_choice"] = "none"
        if request.output_schema is not None and "no_format" not in quirks:
            fields["response_format"] = _output_format(request.output_schema, quirks)
        if streamed:
            fields["stream"] = True
            fields["stream_options"] = None if "no_usage" in quirks else {"include_usage": True}
        return fields

    def rescue(self, request: Request, failed: Failed) -> Reply | None:
        """Groq checks calls and JSON itself. The model can correct them like any other slip."""
        if failed.status not in (400, 500) or not failed.says(
            "tool_use_failed|json_validate_failed"
        ):
            return None
        written = re.search(r'"failed_generation": *("(?:[^"\\]|\\.)*")', failed.body)
        text = msgspec.json.decode(written[1]) if written and request.may_call else ""
        found = written_calls(text, request.tools)
        if found and found.calls:
            return Reply(found.text, found.calls)
        return Reply(stop="invalid")

    def advice(self, request: Request, failed: Failed) -> str:
        if "official" in self._known and failed.says(f"{_TOOLS_NEED_RESPONSES}|reasoning_effort"):
            return f"use openai:{self.model}, which can reason and call tools together"
        return super().advice(request, failed)


def _output_format(schema: Json, quirks: frozenset[str]) -> Json | None:
    if "any_json" in quirks:
        return {"type": "json_object"} if schema.get("type") == "object" else None
    if "official" in quirks:
        described = strict_output(schema)
    else:
        relax = schemas.shape if "grammar" in quirks else schemas.for_grammar
        described = {"name": "output", "schema": relax(schema)}
    return described and {"type": "json_schema", "json_schema": described}
