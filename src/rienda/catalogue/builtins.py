"""The tools that the runtime supplies. They pass the gate like any other, as reads."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from rienda.catalogue.toolbox import Toolbox
from rienda.core import events as e
from rienda.core import prompts
from rienda.core.messages import Json, ToolSpec
from rienda.core.plan import Plan
from rienda.core.policy import Policy
from rienda.core.state import State
from rienda.errors import ConfigError, ToolError, nearest
from rienda.loop import plans
from rienda.tools import Context, Output, Question, Tool, schema_tool
from rienda.tools.schema import schema_parser

_MATCHES, _AROUND = 20, 150


@dataclass(frozen=True)
class BuiltinContext:
    """What a built-in tool gets as its `deps`."""

    state: State
    toolbox: Toolbox
    page: int


@dataclass(frozen=True)
class BuiltinResult:
    """A built-in tool's result, with an event to store in the same transaction."""

    output: Output
    trusted: bool = True
    event: e.Event | None = None


class Builtin(Tool):
    """A tool that works on the run itself."""


def _schema(required: list[str], properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


_Body = Callable[[BuiltinContext, Json], BuiltinResult | Awaitable[BuiltinResult]]


def _builtin(parameters: Json) -> Callable[[_Body], Builtin]:
    def decorate(function: _Body) -> Builtin:
        async def invoke(values: dict[str, Any], context: Context[BuiltinContext]) -> BuiltinResult:
            said = function(context.deps, values)
            return said if isinstance(said, BuiltinResult) else await said

        spec = ToolSpec(function.__name__, " ".join((function.__doc__ or "").split()), parameters)
        return Builtin(spec, Policy("read", trusted_output=True), schema_parser(parameters), invoke)

    return decorate


_TEXT = {"type": "string"}


@_builtin(
    _schema(["call"], {"call": _TEXT, "offset": {"type": "integer", "minimum": 0}, "search": _TEXT})
)
def read_result(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Read or search a result that was cut short or removed, from a character offset."""
    call = inside.state.history.calls.get(given["call"])
    if call is None or (done := call.finished) is None:
        raise ToolError("no result has that id: use the one in the notice where it was cut")
    text, offset = done.text, int(given.get("offset", 0))
    if not given.get("search"):
        page = text[offset : offset + inside.page]
        note = f"[characters {offset} to {offset + len(page)} of {len(text)}]\n"
        return BuiltinResult(Output(note + page, () if offset else done.media), done.trusted)
    lines: list[str] = []
    pattern = re.compile(re.escape(given["search"]), re.IGNORECASE)
    while found := pattern.search(text, offset):
        if len(lines) == _MATCHES or sum(map(len, lines)) > inside.page:
            lines.append(f"[more matches from offset {found.start()}]")
            break
        start, offset = max(0, found.start() - _AROUND), found.end()
        lines.append(f"[offset {start}] {text[start : offset + _AROUND]}")
    return BuiltinResult(Output("\n".join(lines) or "[no match]"), done.trusted)


@_builtin(_schema(["query"], {"query": _TEXT}))
async def find_tools(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Find tools and skills, by name or by a few English words for the action and its object.
    Try other words if none fits."""
    found = [
        {"tool": each.name, "description": each.description, "parameters": each.parameters}
        if isinstance(each, ToolSpec)
        else {"skill": each.name, "description": each.description}
        for each in await inside.toolbox.search(given["query"])
    ]
    return BuiltinResult(Output(msgspec.json.encode(found).decode()))


@_builtin(_schema(["name", "arguments"], {"name": _TEXT, "arguments": {"type": "object"}}))
def use_tool(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Call a tool that find_tools has described."""
    raise ToolError("name another tool than use_tool")  # The gate unwraps every other use.


@_builtin(_schema(["name"], {"name": _TEXT, "file": _TEXT}))
def read_skill(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Read a skill's instructions, or one of its files."""
    skills = inside.toolbox.skills
    if given["name"] not in skills:
        raise ToolError(f"there is no such skill. {nearest(given['name'], skills)}")
    return BuiltinResult(Output(skills[given["name"]].read(given.get("file", ""))))


_MARK = {"type": "string", "enum": ["done", "failed", "dropped"]}


@_builtin(
    _schema(["step", "status"], {"step": {"type": "integer"}, "status": _MARK, "note": _TEXT})
)
def update_plan(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Mark a step of the accepted plan, by its number."""
    contract, number = inside.state.contract, int(given["step"])
    if contract is None or not 1 <= number <= len(contract.progress):
        raise ToolError("no accepted plan has a step of that number")
    left = [
        f"{each}. {contract.plan.steps[each - 1].description}"
        for each in contract.open_steps
        if each != number
    ]
    text = "Still open:\n" + "\n".join(left) if left else "No step is open. Give your answer."
    return BuiltinResult(
        Output(text), event=e.StepMarked(number, given["status"], given.get("note", ""))
    )


@_builtin(plans.plan_schema())
def propose_plan(inside: BuiltinContext, given: Json) -> BuiltinResult:
    """Propose a plan of 2 to 8 steps for review, in place of any earlier one. Give each step the
    arguments that are already known."""
    state = inside.state
    if any(each.kind == "plan" for each in state.pending.values()):
        raise ToolError("a plan already awaits review")
    try:
        event = plans.proposal(msgspec.convert(given, Plan), inside.toolbox, state, "model")
    except (ConfigError, msgspec.ValidationError) as error:
        raise ToolError(prompts.PLAN_FAULTS.format(faults=error)) from None
    return BuiltinResult(Output("The plan was sent for review."), event=event)


async def _ask(given: Json, context: Context[Any]) -> str:
    if not context.answers:
        raise Question(given["question"])
    answer = context.answers[-1].value
    return "The person declined to answer." if answer is None else f"The person says: {answer}"


ask_person = schema_tool(
    "ask_person",
    "Put a question to the person, when you cannot go on without something that only they know.",
    _schema(["question"], {"question": _TEXT}),
    _ask,
    effect="read",
    trusted_output=True,
)
