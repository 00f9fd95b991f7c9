"""Requests to the model: for a step, a plan or a summary, and always within the limits."""

import asyncio
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from rienda.catalogue.offer import Offer, Offers
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import prompts, steps
from rienda.core.answer_text import json_within
from rienda.core.answers import check_answer
from rienda.core.fold import MAX_OVERFLOWS
from rienda.core.messages import Call, Message, ToolSpec, Usage, User
from rienda.core.plan import Plan
from rienda.core.plan_proposals import faulted, plan_schema, proposal
from rienda.core.policy import Limits
from rienda.errors import ConfigError
from rienda.gate import RunGate
from rienda.loop.meter import OUT_OF_TIME, Meter
from rienda.models import ModelError, Reply, Request
from rienda.runs import undo
from rienda.text import storable
from rienda.tools.schema import checker

_PLANNER_TOOLS = 40
_NAME_CHARS = 200
"""No tool has a longer name, and the whole of one could fill every later request."""
MAX_CALLS = 1000
"""In one reply. A reply with more is discarded."""


class ModelStep:
    def __init__(
        self,
        gate: RunGate,
        config: AgentConfig,
        meter: Meter,
        offers: Offers,
        show_live: Callable[[e.Event], None] | None,
    ) -> None:
        self._gate, self._owner, self._config, self._meter = gate, gate.owner, config, meter
        self._show_live, self._offers = show_live, offers
        self._memo: tuple[object, dict[object, Any]] = (None, {})

    @property
    def offer(self) -> Offer:
        return self._offers.current(self._gate.toolbox, self._owner.state)

    async def ask_for_step(self) -> None:
        owner, config = self._owner, self._config
        if not await owner.write():
            return
        if undo.may_have_news(owner.state) and await self._report_undos():
            return
        self._gate.toolbox = await config.toolbox()
        state, offer = owner.state, self.offer
        history = state.history
        too_large = state.overflowed or history.tokens(offer.tokens) > config.budget
        if too_large and await self._shrink(offer):
            return
        if self._memo[0] != (prefix := (id(history), history.epoch, id(offer))):
            self._memo = (prefix, {"keep": (history, offer)})  # Kept, so that no id is used again.
        final = state.final_only or not offer.specs
        draft = bool(config.answer_style) and not state.final_only
        show_live = None if draft else self._show_live
        request = Request(
            offer.instructions,
            history.messages,
            offer.specs,
            may_call=not state.final_only,
            output_schema=state.started.output_schema if final else None,
            on_text=(lambda text: show_live(e.TextDelta(text))) if show_live else None,
            memo=self._memo[1],
            carried_out=steps.carried_out(state),
        )
        if reply := await self._ask(request, history.tokens(offer.tokens)):
            if len(reply.calls) > MAX_CALLS:
                reply = replace(reply, calls=(), stop="invalid", native=None)
            calls = tuple(
                Call(
                    storable(c.name[:_NAME_CHARS]),
                    storable(c.arguments),
                    state.next_call_id(n),
                    c.native_id,
                )
                for n, c in enumerate(reply.calls)
            )
            said = f"{reply.text}\n\n{reply.refusal}".strip() if reply.refusal else reply.text
            text, usage, wasted = storable(said), reply.usage, reply.wasted
            owner.log.stage(
                e.Replied(text, calls, reply.stop, usage, wasted, reply.native, reply.model)
            )

    async def ask_for_plan(self) -> None:
        """The planner is shown the user's words and the catalogue, and never a tool's result."""
        owner, config = self._owner, self._config
        if not await owner.write() or await self._cut_oversize():
            return
        state, toolbox = owner.state, self._gate.toolbox
        words = "\n\n".join(state.history.words)[-2 * config.budget :]
        specs = toolbox.specs
        if "use_tool" in self.offer.builtins:
            found = await toolbox.search(state.started.task, _PLANNER_TOOLS)
            specs = [each for each in found if isinstance(each, ToolSpec)]
        tools = "\n".join(
            f"- {spec.name} ({toolbox.tools[spec.name].policy.effect or 'irreversible'}): "
            f"{spec.description} Arguments: {msgspec.json.encode(spec.parameters).decode()}"
            for spec in specs
        )
        instructions = prompts.PLANNER.format(
            instructions=self._offers.instructions(toolbox), tools=tools
        )
        messages: list[Message] = [User(words), *(state.planner or ())]
        schema = plan_schema([spec.name for spec in specs])
        request = Request(instructions.strip(), messages, output_schema=schema)
        size = len(instructions) + sum(len(message.text) for message in messages)
        if reply := await self._ask(request, size // 4):
            usage, text = reply.usage + reply.wasted, storable(reply.text)
            try:
                plan = msgspec.json.decode(json_within(text), type=Plan)
                event = proposal(plan, toolbox.tools, state, "planner")
            except (msgspec.DecodeError, ConfigError, RecursionError) as error:
                await owner.write(faulted(text, error, usage, toolbox.tools))
            else:
                await owner.write(replace(event, usage=usage))

    async def check_answer(self, parse: Callable[[str], Any] | None) -> None:
        """Without `parse`, the answer is checked against the schema that the run recorded."""
        state = self._owner.state

        def by_schema(answer: str) -> None:
            checker(state.started.output_schema or {})(msgspec.json.decode(answer))

        await self._owner.write(check_answer(state, self._config.limits, parse or by_schema))

    async def _report_undos(self) -> bool:
        state, journal = self._owner.state, self._owner.journal
        if reports := await journal.run_blocking(undo.unreported_undos, journal, state):
            await self._owner.write(*reports)
        return bool(reports)

    async def _cut_oversize(self) -> bool:
        state = self._owner.state
        overflows = state.overflows if state.overflowed else 0
        if above := state.history.oversize(self._config.budget, overflows):
            await self._owner.write(e.MessagesCut(above))
        return bool(above)

    async def _shrink(self, offer: Offer) -> bool:
        """Take one step towards a request that fits, and say whether one was needed."""
        owner, budget = self._owner, self._config.budget
        state, history = owner.state, owner.state.history
        last_try = state.overflowed and state.overflows >= MAX_OVERFLOWS
        if not last_try and await self._cut_oversize():
            return True
        compaction = history.compaction(budget, offer.tokens, state.overflowed)
        stuck = last_try or (state.overflowed and compaction is None)
        if stuck and history.could_be_dropped(budget):
            await owner.write(e.Compacted(len(history.messages), prompts.NO_SUMMARY))
            return True
        if compaction is None:
            if state.overflowed and state.failure:
                await owner.write(e.RunEnded("failed", state.failure.message, final=False))
                return True
            return False
        upto, summarise = compaction
        if not summarise:
            await owner.write(e.Compacted(upto))
            return True
        messages = [*history.messages[:upto], User(prompts.SUMMARISE)]
        request = Request(offer.instructions, messages, offer.specs, may_call=False)
        if reply := await self._ask(request, history.tokens(offer.tokens)):
            summary = storable(reply.text)[:budget] or "(none was given)"
            await owner.write(e.Compacted(upto, summary, reply.usage + reply.wasted))
        return True

    async def _ask(self, request: Request, tokens: int) -> Reply | None:
        """The reply, or None once the reason why there is none has been stored."""
        owner, meter, model = self._owner, self._meter, self._config.llm
        left, chain = meter.seconds_left(), (meter, *meter.above)
        metered = [m for m in chain if m.config.limits.tokens or m.config.limits.cost]
        prompt = self._priced(Usage(tokens)) if metered else Usage()
        why = steps.stuck(owner.state, self._config.limits)
        for each in chain:
            spend, limits = each.spend(), each.config.limits
            spend = replace(spend, usage=spend.usage + prompt) if metered else spend
            why = why or steps.exhausted(spend, limits)
            if each in metered and not why:
                request = replace(request, max_tokens=self._room(limits, spend.usage, request))
        if why or (left is not None and left <= 0):
            await owner.write(e.RunEnded("stopped", why or OUT_OF_TIME, final=False))
            return None
        meter.in_flight = e.Spend(1, prompt) if meter.above else None
        try:
            if left is None:
                reply = await model.reply(request)
            else:
                async with asyncio.timeout(left):
                    reply = await model.reply(request)
        except ModelError as error:
            await owner.write(e.ModelFailed(error.kind, storable(str(error)), error.usage))
            return None
        except TimeoutError:
            if left is None:
                raise
            await owner.write(e.RunEnded("stopped", OUT_OF_TIME, final=False))
            return None
        finally:
            meter.in_flight = None
        if metered:  # A limit must not lapse because a server reports no usage.
            size = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
            usage = reply.usage if reply.usage.tokens else Usage(tokens, size // 4 + 1)
            reply = replace(reply, usage=usage if usage.cost else self._priced(usage))
        return reply

    def _priced(self, usage: Usage) -> Usage:
        return replace(usage, cost=self._config.llm.price(usage))

    def _room(self, limits: Limits, used: Usage, request: Request) -> int | None:
        """How many tokens of output those limits leave."""
        rooms = [request.max_tokens]
        if limits.tokens:
            rooms.append(limits.tokens - used.tokens)
        if limits.cost and (thousand := self._config.llm.price(Usage(0, 1000))):
            rooms.append(max(1, int((Decimal(limits.cost) - (used.cost or 0)) * 1000 / thousand)))
        return min(filter(None, rooms), default=None)
