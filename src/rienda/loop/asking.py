"""Requests to the model: for a step, a plan or a summary, and always within the limits."""

import asyncio
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from rienda.core import events as e
from rienda.core import prompts, steps
from rienda.core.messages import Call, Message, ToolSpec, Usage, User
from rienda.core.plan import Plan
from rienda.errors import ConfigError, InvalidArguments
from rienda.loop import plans
from rienda.loop.calling import OUT_OF_TIME
from rienda.models import ModelError, Reply, Request
from rienda.text import storable
from rienda.tools.schema import checker

if TYPE_CHECKING:
    from rienda.loop.driver import Driver

_FENCED = re.compile(r"\s*```\w*\s*(.*?)\s*```\s*", re.DOTALL)
_PLANNER_TOOLS = 40
MAX_CALLS = 1000
"""In one reply. A reply with more is discarded."""


def _unfenced(text: str) -> str:
    return found[1] if (found := _FENCED.fullmatch(text)) else text


async def ask_model(driver: "Driver") -> None:
    if not await driver.write():
        return
    driver.toolbox = await driver.config.toolbox()
    state, offer = driver.state, driver.offer
    history = state.history
    if compaction := history.compaction(driver.config.budget, offer.tokens, state.overflowed):
        await _compact(driver, *compaction)
        return
    if state.overflowed and state.failure:
        await driver.write(e.RunEnded("failed", state.failure.message, final=False))
        return
    if driver.memo[0] != (prefix := (id(history), history.epoch, id(offer))):
        driver.memo = (prefix, {"keep": (history, offer)})
    final = state.final_only or not offer.specs
    draft = bool(driver.config.answer_style) and not state.final_only
    contract = state.contract  # Once a plan is carried out, a small model only finds more to call.
    over = driver.config.llm.small and contract and contract.automatic and not contract.open_steps
    messages = history.messages
    if over and all(call.is_read for call in state.calls):  # It would answer the last result alone.
        messages = [*messages, User("\n".join(state.words))]
    live = driver.options.on_event and not draft
    request = Request(
        offer.instructions,
        messages,
        offer.specs,
        may_call=not (state.final_only or over),
        output_schema=state.started.output_schema if final else None,
        on_text=(lambda text: driver.show_now(e.TextDelta(text))) if live else None,
        memo=driver.memo[1],
    )
    if reply := await _ask(driver, request, history.tokens(offer.tokens)):
        if len(reply.calls) > MAX_CALLS:
            reply = replace(reply, calls=(), stop="invalid", native=None)
        calls = tuple(
            Call(storable(c.name), storable(c.arguments), state.next_call_id(n), c.native_id)
            for n, c in enumerate(reply.calls)
        )
        text, usage, wasted = storable(reply.text), reply.usage, reply.wasted
        driver.log.stage(
            e.Replied(text, calls, reply.stop, usage, wasted, reply.native, reply.model)
        )


async def _ask(driver: "Driver", request: Request, tokens: int) -> Reply | None:
    """The reply, or None once the reason why there is none has been stored."""
    model, left = driver.config.llm, driver.seconds_left()
    metered = [d for d in (driver, *driver.above) if d.config.limits.tokens or d.config.limits.cost]
    prompt = _priced(driver, Usage(tokens)) if metered else Usage()
    why = steps.stuck(driver.state, driver.config.limits)
    for each in (driver, *driver.above):
        spend = each.spend()
        spend = replace(spend, usage=spend.usage + prompt) if metered else spend
        why = why or steps.exhausted(spend, each.config.limits)
        if each in metered and not why:
            request = replace(request, max_tokens=_room(driver, each, spend.usage, request))
    if why or (left is not None and left <= 0):
        await driver.write(e.RunEnded("stopped", why or OUT_OF_TIME, final=False))
        return None
    driver.in_flight = e.Spend(1, prompt) if driver.above else None
    try:
        if left is None:
            reply = await model.reply(request)
        else:
            async with asyncio.timeout(left):
                reply = await model.reply(request)
    except ModelError as error:
        await driver.write(e.ModelFailed(error.kind, storable(str(error)), error.usage))
        return None
    except TimeoutError:
        if left is None:
            raise
        await driver.write(e.RunEnded("stopped", OUT_OF_TIME, final=False))
        return None
    finally:
        driver.in_flight = None
    if metered:  # A limit must not lapse because a server reports no usage.
        size = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
        usage = reply.usage if reply.usage.tokens else Usage(tokens, size // 4 + 1)
        reply = replace(reply, usage=usage if usage.cost else _priced(driver, usage))
    return reply


def _priced(driver: "Driver", usage: Usage) -> Usage:
    return replace(usage, cost=driver.config.llm.price(usage))


def _room(driver: "Driver", owner: "Driver", used: Usage, request: Request) -> int | None:
    """How many tokens of output the owner's limits leave."""
    limits, rooms = owner.config.limits, [request.max_tokens]
    if limits.tokens:
        rooms.append(limits.tokens - used.tokens)
    if limits.cost and (thousand := driver.config.llm.price(Usage(0, 1000))):
        rooms.append(max(1, int((Decimal(limits.cost) - (used.cost or 0)) * 1000 / thousand)))
    return min(filter(None, rooms), default=None)


async def _compact(driver: "Driver", upto: int, summarise: bool) -> None:
    if not summarise:
        await driver.write(e.Compacted(upto))
        return
    history, offer = driver.state.history, driver.offer
    messages = [*history.messages[:upto], User(prompts.SUMMARISE)]
    request = Request(offer.instructions, messages, offer.specs, may_call=False)
    if reply := await _ask(driver, request, history.tokens(offer.tokens)):
        summary = storable(reply.text)[: driver.config.budget] or "(none was given)"
        await driver.write(e.Compacted(upto, summary, reply.usage + reply.wasted))


async def ask_planner(driver: "Driver") -> None:
    """The planner is shown the user's words and the catalogue, and never a tool's result."""
    if not await driver.write():
        return
    state, toolbox = driver.state, driver.toolbox
    words = "\n\n".join(state.history.words)[-2 * driver.config.budget :]
    specs = toolbox.specs
    if "use_tool" in driver.offer.builtins:
        found = await toolbox.search(state.started.task, _PLANNER_TOOLS)
        specs = [each for each in found if isinstance(each, ToolSpec)]
    tools = "\n".join(
        f"- {spec.name} ({toolbox.tools[spec.name].policy.effect or 'irreversible'}): "
        f"{spec.description} Arguments: {msgspec.json.encode(spec.parameters).decode()}"
        for spec in specs
    )
    instructions = prompts.PLANNER.format(instructions=driver.config.instructions, tools=tools)
    messages: list[Message] = [User(words), *(state.planner or ())]
    schema = plans.plan_schema([spec.name for spec in specs])
    request = Request(instructions.strip(), messages, output_schema=schema)
    size = len(instructions) + sum(len(message.text) for message in messages)
    if reply := await _ask(driver, request, size // 4):
        usage, text = reply.usage + reply.wasted, storable(reply.text)
        try:
            plan = msgspec.json.decode(_unfenced(text), type=Plan)
            event = plans.proposal(plan, toolbox, state, "planner")
        except (msgspec.DecodeError, ConfigError, RecursionError) as error:
            await driver.write(e.PlanFaulted(text, str(error), usage))
        else:
            await driver.write(replace(event, usage=usage))


def check_answer(driver: "Driver") -> e.Event:
    state = driver.state
    answer, reason = state.answer or "", ""
    if (schema := state.started.output_schema) is not None:
        answer = _unfenced(answer)
        try:
            _validate(answer, schema, driver)
        except (InvalidArguments, msgspec.DecodeError, RecursionError) as error:
            if state.errors + 1 >= driver.config.limits.errors:
                reason = f"the answer never fitted the output type (Limits.errors): {error}"
                return e.RunEnded("stopped", reason)
            text = prompts.REPAIR.format(faults=error, schema=msgspec.json.encode(schema).decode())
            return e.Noted("repair", text)
    if state.contract and (still_open := state.contract.open_steps):
        reason = f"it answered with steps still open: {', '.join(map(str, still_open))}"
    return e.RunEnded("done", reason, answer)


def _validate(answer: str, schema: Any, driver: "Driver") -> None:
    value = msgspec.json.decode(answer)
    if driver.options.parse:
        driver.options.parse(answer)
    else:
        checker(schema)(value)
