"""What goes wrong when an open model is served through a chat template, and how it is mended."""

import math
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rienda.core.messages import Json
from rienda.models import lessons, schemas
from rienda.models.base import ModelError, Reply, Request
from rienda.models.failures import Failed, garbled
from rienda.models.history import Form
from rienda.models.hosted import Hosted
from rienda.models.settings import Settings
from rienda.models.text_calls import CALL_MARK, clean_name, written_calls
from rienda.models.transport import Reader

_SET_UP = (
    "so the server has no working tool parser for this model: start llama.cpp with --jinja, or "
    "vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, or update the template"
)
_THINKING = re.compile(r"\s*<think>(?>(.*?)(?:</think>\s*|\Z))", re.DOTALL)
_OPENS_CALL = re.compile(r'<\|?tool|<function|\[TOOL|<\|python_tag|<｜tool|\{"')
_OPENS_THOUGHT = ("<think>", "<|channel|>", "[THINK]")
_WORD = re.compile(r"\w{1,12}")
_SMALL_WINDOWS = (2048, 4096, 8192)


class Token(Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[Token] | None = None


class TemplateReader(Reader):
    """Holds back streamed text that may turn out to be a call or a thought."""

    first_token: Token | None = None
    from_ollama = False
    ended_on_calls = False
    """The server said that the reply has calls."""
    inner_thought = ""
    """A leading <think> block, once it has been taken out of the text."""
    _holding: bool | None = None

    @property
    def thought(self) -> str:
        """The reasoning that came apart from the text."""
        raise NotImplementedError

    def show(self, text: str) -> None:
        if self._holding is False:
            super().show(text)
        elif self._holding is None and not text.isspace():
            calling = self.request.tools and self.request.may_call
            self._holding = text.lstrip().startswith(("<", "{", "[", "```") if calling else "<")
            if not self._holding:
                whole = "".join(self.pieces)
                super().show(whole.lstrip() if self.inner_thought else whole)
        elif self._holding and "".join(self.pieces[-4:]).rstrip().endswith("</think>"):
            whole = "".join(self.pieces)
            if _THINKING.fullmatch(whole):
                self.inner_thought, self._holding = whole, None
                self.pieces.clear()

    def release(self, text: str) -> None:
        if self._holding:
            super().show(text)


class Compatible[S: Settings](Hosted[S]):
    """A model on a server that its user may have set up."""

    async def call_probability(self, request: Request) -> float | None:
        try:
            probe = replace(request, max_tokens=1, on_text=None)
            _, reader = await self.ask(probe, logprobs=True, top_logprobs=20)
        except ModelError as error:
            if error.kind == "request":  # The server has no log-probabilities to give.
                return None
            raise
        first = reader.first_token if isinstance(reader, TemplateReader) else None
        if not first or first.token.strip() in _OPENS_THOUGHT:
            return None
        options = first.top_logprobs or [first]
        calling = (o.logprob for o in options if _OPENS_CALL.match(o.token.strip()))
        return min(1.0, sum(math.exp(min(0, p)) for p in calling if p is not None))

    async def attempt(self, request: Request, reader: Any, form: Form, more: Json) -> Reply:
        reply = await super().attempt(request, reader, form, more)
        if "official" not in form.quirks:
            _refuse_truncated(request, reader)
            reply = _mended(request, reply, reader)
        if reader.ended_on_calls and reader.streamed and not reply.calls:
            raise garbled()
        reader.release(reply.text)
        return reply

    def advice(self, request: Request, failed: Failed) -> str:
        if request.tools and failed.says(lessons.GRAMMAR):
            name = schemas.hardest({tool.name: tool.parameters for tool in request.tools})
            return f"the likeliest cause is the schema of the tool {name!r}"
        return super().advice(request, failed)


def _mended(request: Request, reply: Reply, reader: TemplateReader) -> Reply:
    inner = reader.inner_thought
    if reply.text and (thinking := _THINKING.match(reply.text)):
        reply, inner = replace(reply, text=reply.text[thinking.end() :]), thinking[1]
    elif inner:
        reply = replace(reply, text=reply.text.lstrip())
    if reply.calls:
        if all(call.name.isidentifier() for call in reply.calls):
            return reply
        calls = (replace(call, name=clean_name(call.name, request.tools)) for call in reply.calls)
        return replace(reply, calls=tuple(calls))
    if not (request.tools and request.may_call) or reply.stop != "end":
        return reply
    if not reply.text.strip():
        thought = reader.thought or inner
        if CALL_MARK.search(thought) or written_calls(thought, request.tools):
            cause = f"the reply is empty and its call is inside its reasoning, {_SET_UP}"
            raise Failed("config", cause, retry=True, wait=0)
    elif found := written_calls(reply.text, request.tools):
        if not found.calls:
            cause = (
                f"a call came back as text that cannot be used ({found.text[:120]!r}), {_SET_UP}"
            )
            raise Failed("config", cause, retry=True, wait=0)
        return replace(reply, text=found.text, calls=found.calls)
    return reply


def _refuse_truncated(request: Request, reader: TemplateReader) -> None:
    """Ollama drops what does not fit and answers as if nothing happened. Only its count tells."""
    counted = reader.usage.input_tokens
    if counted < 500 or counted * 5 > reader.history.size:
        return
    if not reader.from_ollama and not any(0.95 < counted / w < 1.01 for w in _SMALL_WINDOWS):
        return
    texts = (request.instructions, *(message.text for message in request.messages))
    words = sum(len(_WORD.findall(text)) for text in texts)
    if counted < words * 0.8:
        raise Failed(
            "overflow",
            f"the server read only {counted:,} tokens of a prompt of at least {words:,}, so its "
            "context window is too small: use ollama:<model> with a larger window setting, or "
            "raise the server's context length",
        )
