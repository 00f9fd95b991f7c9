"""One request from end to end: the prompt, its cached prefix, and the reply."""

import contextlib
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from rienda.core.messages import Assistant, Call, Result, Stop, Usage, User
from rienda.models.base import ModelError, Reply, Request
from rienda.models.local.choosing import Chooser
from rienda.models.local.engine import engine_for
from rienda.models.local.facts import facts_of
from rienda.models.local.prefixes import shared_length
from rienda.models.local.process import default_threads
from rienda.models.local.prompt import Prompter
from rienda.models.local.settings import Settings
from rienda.models.local.weights import locate
from rienda.models.local.writer import OutOfTokens, Writer

_LARGEST_WINDOW = 32768
_LEAST_ROOM = 64
_NOT_GIVEN = "the user has not given the {names}. Ask for that, or answer without this tool."


class Replier:
    """Making one blocks while the model is downloaded. Its methods run on the shared loop."""

    def __init__(self, name: str, source: str, settings: Settings) -> None:
        try:
            facts = facts_of(locate(source))
            self._engine = engine_for(facts, settings.threads or default_threads())
        except OSError as error:
            raise ModelError("config", f"cannot prepare {name}: {error}") from None
        self._name, self._settings, self._prompter = name, settings, Prompter(facts)
        self.window = min(settings.window or _LARGEST_WINDOW, facts.window)

    async def load(self) -> None:
        async with self._engine.turn(self.window):
            pass

    async def reply(self, request: Request, show: Callable[[str], None]) -> Reply:
        if self._settings.small and (plan := request.carried_out):
            # It would only find more to call and, after reads, answer the last result alone.
            messages = (
                [*request.messages, User(plan.request)] if plan.only_reads else request.messages
            )
            request = replace(request, messages=messages, may_call=False, carried_out=None)
        calls: tuple[Call, ...] = ()
        stop: Stop = "end"
        invented: list[str] = []
        async with self._writer(request) as (writer, usage):
            try:
                calls, invented = await self._write(writer, request, show)
            except OutOfTokens:
                stop = "length"
        usage = replace(usage, output_tokens=len(writer.tokens))
        if not invented:
            return Reply(writer.text, calls, stop, usage, model=self._name)
        refusal = Result(calls[0], _NOT_GIVEN.format(names=", ".join(invented)), error=True)
        messages = [*request.messages, Assistant(calls=calls[:1]), refusal]
        reply = await self.reply(replace(request, messages=messages, may_call=False), show)
        return replace(reply, usage=usage + reply.usage)

    async def call_probability(self, request: Request) -> float:
        if not (request.tools and request.may_call):
            return 0.0
        async with self._writer(request) as (writer, _):
            if self._prompter.native:
                return await writer.chance_of(self._prompter.syntax.marker)
            return await Chooser(writer, request).chance(request.tools)

    async def _write(
        self, writer: Writer, request: Request, show: Callable[[str], None]
    ) -> tuple[tuple[Call, ...], list[str]]:
        """The calls, and the arguments of the first that the model made up."""
        tools, syntax, native = request.tools, self._prompter.syntax, self._prompter.native
        may_call = request.may_call and bool(tools)
        marker = syntax.marker if tools else ""
        if request.output_schema is not None:
            await writer.json(request.output_schema, show)
        elif may_call and not native and (best := await Chooser(writer, request).best()):
            return best.calls, best.invented
        elif await writer.prose(marker, show, at_start=may_call and native, later=may_call):
            return await writer.calls(tools, syntax), []
        return (), []

    @contextlib.asynccontextmanager
    async def _writer(self, request: Request) -> AsyncIterator[tuple[Writer, Usage]]:
        engine, settings, render = self._engine, self._settings, self._prompter.render
        async with engine.turn(self.window):
            prompt = await engine.tokenize(render(request, request.messages))
            room = self.window - len(prompt) - 1
            if room < _LEAST_ROOM:
                raise ModelError(
                    "overflow",
                    f"the prompt has {len(prompt):,} tokens, and {self._name} holds "
                    f"{self.window:,} with its reply",
                )
            limit = min(room, settings.max_tokens, request.max_tokens or room)
            await engine.reserve(len(prompt) + limit + 1, self.window)
            before = engine.evaluated
            other = await engine.tokenize(render(request, [User("\x01")]))
            await engine.prime(prompt, shared_length(prompt, other))
            await engine.top(prompt)
            cached = max(0, len(prompt) - (engine.evaluated - before))
            usage = Usage(input_tokens=len(prompt), cache_read_tokens=cached)
            yield Writer(engine, prompt, limit, settings.temperature), usage
