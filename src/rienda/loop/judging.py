"""Takes a proposed call to the gate: finds its tool, validates it, and words the verdict."""

from collections.abc import Callable
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from rienda.catalogue import builtins
from rienda.catalogue.sub_agents import SubAgentTool
from rienda.config import AgentConfig
from rienda.core import gate, prompts
from rienda.core.calls import CallState
from rienda.core.events import Charge, Judged, Undoing
from rienda.core.messages import Json
from rienda.core.plan import NO_MATCH, Match
from rienda.core.secrets import secret_texts
from rienda.errors import InvalidArguments, nearest
from rienda.tools import Tool
from rienda.tools.arguments import decode_arguments

if TYPE_CHECKING:
    from rienda.loop.driver import Driver


async def undo_tool(config: AgentConfig, undoing: Undoing) -> Tool | None:
    """The undo of a tool of this agent, or of one below it."""
    tools = (await config.toolbox()).tools
    if config.name == undoing.agent and undoing.tool in tools:
        return tools[undoing.tool].undo
    for tool in tools.values():
        if isinstance(tool, SubAgentTool) and (found := await undo_tool(tool.agent, undoing)):
            return found
    return None


async def tool_for(driver: "Driver", call: CallState, name: str) -> Tool | None:
    if call.undoing:
        return await undo_tool(driver.config, call.undoing)
    tool = driver.toolbox.tools.get(name)
    return tool or (driver.offer.builtins.get(name) if call.origin == "model" else None)


def requested(call: CallState) -> tuple[str, Json]:
    """The tool's name and the arguments to validate: a person's edit, or else what was proposed."""
    if call.edit:
        return call.tool, call.edit.value
    arguments = decode_arguments(call.call.arguments)
    if call.call.name == "use_tool" and call.origin == "model":
        wrapped = builtins.use_tool.parse(arguments)[0]
        return wrapped["name"], wrapped["arguments"]
    return call.call.name, arguments


def parsed(tool: Tool, arguments: Json) -> tuple[dict[str, Any], Json]:
    try:
        return tool.parse(arguments)
    except InvalidArguments:
        raise
    except Exception as error:  # A user's own validator may raise anything.
        raise InvalidArguments(f"the arguments could not be checked: {error!r}") from error


def _identity(tool: Tool, given: Json, arguments: Json) -> str:
    """What equal calls share. A default made anew each time, such as an id, is no part of it."""
    steady = tool.policy.effect == "read" or parsed(tool, given)[1] == arguments
    return gate.fingerprint(tool.name, arguments if steady else given)


async def verdict_on(
    driver: "Driver", call: CallState, spent: Callable[[Charge], Decimal] | None = None
) -> Judged:
    name, given = call.call.name, None
    try:
        name, given = requested(call)
        if call.cut_off:
            raise InvalidArguments(prompts.CUT_OFF)
        tool = await tool_for(driver, call, name)
        if tool is None:
            valid = [
                *driver.toolbox.tools,
                *(driver.offer.builtins if call.origin == "model" else ()),
            ]
            raise InvalidArguments(f"there is no tool {name!r}. {nearest(name, valid)}"[:-1])
        values, arguments = parsed(tool, given)
        identity = _identity(tool, given, arguments)
    except InvalidArguments as error:
        return _invalid(driver, call, name, given, prompts.CUT_OFF if call.cut_off else str(error))
    policy = tool.policy
    simple = policy.effect == "read" and not policy.cap and not driver.above
    rule = (driver, call, tool, given, values, arguments, identity, spent or driver.journal.spent)
    return _rule(*rule) if simple else await driver.journal.run_blocking(_rule, *rule)


def _invalid(driver: "Driver", call: CallState, name: str, given: Json | None, why: str) -> Judged:
    tool = driver.toolbox.tools.get(name)
    secret = tuple(tool.policy.secret) if tool else ()
    texts = (call.call.arguments, *secret_texts(given or {}, secret)) if secret else ()
    texts = tuple(text for text in texts if len(text) > 2)
    if call.edit and call.judged:
        why = f"the edit by {call.edit.by} is not valid ({why}), so the call stands as it was"
        return replace(call.judged, verdict="ask", reason=why, by="", secret_texts=texts)
    return Judged(call.call.id, name, "invalid", why, secret=secret, secret_texts=texts)


def _rule(
    driver: "Driver",
    call: CallState,
    tool: Tool,
    given: Json,
    values: dict[str, Any],
    arguments: Json,
    identity: str,
    spent: Callable[[Charge], Decimal],
) -> Judged:
    policy, state = tool.policy, driver.state
    effect = policy.effect or "irreversible"
    authorities = _authorities(driver, tool)
    proposal = gate.ToolCall(tool.name, MappingProxyType(values), effect)
    match = _match(driver, call, tool, given)
    ruling = gate.judge(
        gate.Case(call, proposal, arguments, identity, authorities, match, spent), state
    )
    if call.edit and call.phase == "new" and ruling.verdict in ("ask", "allow"):
        _apply_edit(ruling, call.verdict, tool, given, arguments)
    verdict = ruling.verdict
    if not any(each.rules or (each.policy and each.policy.cap) for each in authorities):
        driver.parsed[call.call.id] = values  # No user's code has had a chance to change them.
    texts: tuple[str, ...] = ()
    if policy.secret:
        found = (*secret_texts(given, policy.secret), *secret_texts(arguments, policy.secret))
        texts = tuple(dict.fromkeys((call.call.arguments, *found) if given else found))
    return Judged(
        call.call.id,
        tool.name,
        verdict,
        ruling.reason,
        arguments,
        effect,
        tool.definition,
        fingerprint="" if effect == "read" and verdict == "allow" else identity,
        idempotent=policy.idempotent,
        delegate=isinstance(tool, SubAgentTool),
        charges=ruling.charges,
        step=match.step,
        granted=match.granted,
        source=match.granted and policy.trusted_output,
        by=ruling.by,
        expires_in=policy.expires_in,
        secret=tuple(policy.secret),
        secret_texts=texts,
    )


def _apply_edit(
    ruling: gate.Ruling, seen: Judged, tool: Tool, edited: Json, arguments: Json
) -> None:
    """An edit is an approval, of all but a repeat or a change that the person did not make."""
    shown = seen.arguments or {}
    kept = [name for name, value in shown.items() if edited.get(name) == value]
    if tool.definition != seen.definition:
        ruling.verdict, ruling.reason = "ask", "the tool has changed since the call was edited"
    elif changed := [name for name in kept if arguments.get(name) != shown[name]]:
        ruling.verdict = "ask"
        ruling.reason = f"validating the edited call also changed {', '.join(changed)}"
    elif not ruling.repeat:
        ruling.verdict = "allow"


def _authorities(driver: "Driver", tool: Tool) -> list[gate.Authority]:
    found = []
    for each in (driver, *driver.above):
        theirs = tool if each is driver else each.toolbox.tools.get(tool.name)
        rules = () if isinstance(tool, builtins.Builtin) else each.config.rules
        view = each.view() if rules else None
        found.append(
            gate.Authority(each.config.name, theirs.policy if theirs else None, rules, view)
        )
    return found


def _match(driver: "Driver", call: CallState, tool: Tool, given: Json) -> Match:
    contract = driver.state.contract
    if contract is None or call.undoing:
        return NO_MATCH
    holds_its_place = any(call.call.id in each.calls for each in contract.progress)
    if call.phase == "ready" and holds_its_place and call.verdict.definition == tool.definition:
        return Match(call.verdict.step, call.verdict.granted, call.verdict.by)

    def identify(arguments: Json) -> str | None:
        try:
            return _identity(tool, arguments, parsed(tool, arguments)[1])
        except InvalidArguments:
            return None

    return contract.match(tool.name, tool.definition, given, identify)
