"""`openai-chat:`, for OpenAI's Chat Completions API and every server that imitates it."""

import os
import re
from functools import cached_property
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from rienda.core.messages import Assistant, Json, Media, Result, ToolSpec, User
from rienda.models import history, schemas
from rienda.models.base import Request
from rienda.models.chat_reader import ChatReader
from rienda.models.endpoint import Service
from rienda.models.history import History
from rienda.models.hosted import Hosted
from rienda.models.settings import Settings

OPENAI = Service(
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    listed_as="openai",
    names=r"(ft:)?(gpt-(?!oss)|o\d|chatgpt-|codex-)",
)


def account_headers() -> dict[str, str]:
    names = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    return {header: value for header, name in names.items() if (value := os.environ.get(name))}


class ChatSettings(Settings, frozen=True, kw_only=True):
    replay_reasoning: bool = True


class ChatHistory(History):
    usable_id = staticmethod(re.compile(r"[\w.:-]{1,40}", re.ASCII).fullmatch)
    model: "OpenAIChat"

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        fixed: Json = {"model": self.model.model}
        if request.tools:
            fixed["tools"] = [self._tool(tool) for tool in request.tools]
        system = [{"role": "system", "content": request.instructions}]
        return fixed, system if request.instructions else []

    def _tool(self, tool: ToolSpec) -> Json:
        schema = schemas.parameters(tool.parameters)
        if "grammar" in self.quirks:
            schema = schemas.shape(schemas.for_grammar(schema))
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        sent: Json = {"role": "assistant"}
        if message.text.strip() or not message.calls:
            sent["content"] = history.filled(message.text)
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
        if not self.model.settings.replay_reasoning or "no_reasoning" in self.quirks:
            return [sent]
        if native is not None and len(native) > 2:
            kept = msgspec.json.decode(native)
            for call, extra in zip(calls, kept.pop("extra_content", ()), strict=False):
                if extra:
                    call["extra_content"] = extra
            if thinking := kept.pop("thinking", None):
                parts = [{"type": "thinking", "thinking": [_text(thinking)]}]
                sent["content"] = parts + ([_text(message.text)] if message.text else [])
            sent |= kept
        if "needs_reasoning" in self.quirks:
            sent.setdefault("reasoning_content", "")
        return [sent]

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        sent: list[Json] = []
        parts: list[Json] = []
        for result in results:
            text, call_id = history.outcome(result), self.id(result.call)
            for part in map(self._part, result.media):
                if part["type"] == "text":
                    text += f"\n\n{part['text']}"
                else:  # A tool message holds only text.
                    parts += [_text(f"From the result of call {call_id}:"), part]
            sent.append({"role": "tool", "tool_call_id": call_id, "content": text})
        for each in said:
            if each.text or not each.media:
                parts.append(_text(history.filled(each.text)))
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


class OpenAIChat(Hosted[ChatSettings]):
    provider = "openai-chat"
    service = OPENAI
    reader = ChatReader
    settings_type = ChatSettings
    lessons: ClassVar[dict[str, str]] = {}

    @cached_property
    def _official(self) -> bool:
        return re.match(OPENAI.names, self.model) is not None

    def path(self, streamed: bool) -> str:
        return "chat/completions"

    def headers(self) -> dict[str, str]:
        return account_headers() if self._official else {}

    def history(self, quirks: frozenset[str], trusted_from: int) -> History:
        made = ChatHistory(self.name, quirks, trusted_from)
        made.model = self
        return made

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        limit = "max_completion_tokens" if self._official else "max_tokens"
        fields: Json = {
            limit: self.max_tokens(request, quirks),
            "temperature": self.settings.temperature,
            "reasoning_effort": self.settings.reasoning,
        }
        if request.tools and not request.may_call:
            fields["tool_choice"] = "none"
        if request.output_schema is not None:
            described = {"name": "output", "schema": request.output_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
        if streamed:
            fields |= {"stream": True, "stream_options": {"include_usage": True}}
        return fields
