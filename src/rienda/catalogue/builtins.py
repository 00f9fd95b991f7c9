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
from rienda.core.outcomes import Returned
from rienda.core.plan import Plan
from rienda.core.plan_proposals import plan_schema, proposal
from rienda.core.policy import Policy
from rienda.core.state import State
from rienda.errors import ConfigError, ToolError, nearest
from rienda.tools import Context, Question, Tool, schema_tool
from rienda.tools.schema import schema_parser

_MATCHES, _AROUND = 20, 150


@dataclass(frozen=True)
class BuiltinContext:
    """What a built-in tool gets as its `deps`."""

    state: State
    toolbox: Toolbox
    page: int
    """How many characters of a long result to show at once."""


@dataclass(frozen=True)
class BuiltinResult:
    """A built-in tool's result, with an event to store in the same transaction."""

    returned: Returned
    event: e.Event | None = None


class BuiltinTool(Tool):
    """A tool that works on the run itself."""


def _schema(required: list[str], properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


_Body = Callable[[BuiltinContext, Json], BuiltinResult | Awaitable[BuiltinResult]]


def _builtin(parameters: Json) -> Callable[[_Body], BuiltinTool]:
    def decorate(function: _Body) -> BuiltinTool:
        async def invoke(values: dict[str, Any], context: Context[BuiltinContext]) -> BuiltinResult:
            result = function(context.deps, values)
            return result if isinstance(result, BuiltinResult) else await result

        spec = ToolSpec(function.__name__, " ".join((function.__doc__ or "").split()), parameters)
        return BuiltinTool(
            spec, Policy("read", trusted_output=True), schema_parser(parameters), invoke
        )

    return decorate


_TEXT = {"type": "string"}


@_builtin(
    _schema(["call"], {"call": _TEXT, "offset": {"type": "integer", "minimum": 0}, "search": _TEXT})
)
def read_result(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Read or search a result that was cut short or removed, from a character offset."""
    call = run.state.history.calls.get(given["call"])
    if call is None or (done := call.finished) is None:
        raise ToolError("no result has that id: use the one in the notice where it was cut")
    text, offset = done.text, int(given.get("offset", 0))
    if not given.get("search"):
        page = text[offset : offset + run.page]
        note = f"[characters {offset} to {offset + len(page)} of {len(text)}]\n"
        return BuiltinResult(
            Returned(note + page, () if offset else done.media, trusted=done.trusted)
        )
    lines: list[str] = []
    pattern = re.compile(re.escape(given["search"]), re.IGNORECASE)
    while found := pattern.search(text, offset):
        if len(lines) == _MATCHES or sum(map(len, lines)) > run.page:
            lines.append(f"[more matches from offset {found.start()}]")
            break
        start, offset = max(0, found.start() - _AROUND), found.end()
        lines.append(f"[offset {start}] {text[start : offset + _AROUND]}")
    return BuiltinResult(Returned("\n".join(lines) or "[no match]", trusted=done.trusted))


@_builtin(_schema(["query"], {"query": _TEXT}))
async def find_tools(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Find tools and skills, by name or by a few English words for the action and its object.
    Try other words if none fits."""
    found = [
        {"tool": each.name, "description": each.description, "parameters": each.parameters}
        if isinstance(each, ToolSpec)
        else {"skill": each.name, "description": each.description}
        for each in await run.toolbox.search(given["query"])
    ]
    return BuiltinResult(Returned(msgspec.json.encode(found).decode()))


@_builtin(_schema(["name", "arguments"], {"name": _TEXT, "arguments": {"type": "object"}}))
def use_tool(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Call a tool that find_tools has described."""
    raise ToolError("name another tool than use_tool")  # The gate unwraps every other use.


@_builtin(_schema(["name"], {"name": _TEXT, "file": _TEXT}))
def read_skill(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Read a skill's instructions, or one of its files."""
    skills = run.toolbox.skills
    if given["name"] not in skills:
        raise ToolError(f"there is no such skill. {nearest(given['name'], skills)}")
    return BuiltinResult(Returned(skills[given["name"]].read(given.get("file", ""))))


_MARK = {"type": "string", "enum": ["done", "failed", "dropped"]}


@_builtin(
    _schema(["step", "status"], {"step": {"type": "integer"}, "status": _MARK, "note": _TEXT})
)
def update_plan(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Mark a step of the accepted plan, by its number."""
    accepted, number = run.state.gate.plan, int(given["step"])
    if accepted is None and run.state.follows_open_plan:
        return BuiltinResult(Returned("That plan has ended, and needs no marking. Carry on."))
    if accepted is None or not 1 <= number <= len(accepted.progress):
        raise ToolError("no accepted plan has a step of that number")
    left = [
        f"{each}. {accepted.plan.steps[each - 1].description}"
        for each in accepted.open_steps
        if each != number
    ]
    text = "Still open:\n" + "\n".join(left) if left else "No step is open. Give your answer."
    return BuiltinResult(
        Returned(text), event=e.StepMarked(number, given["status"], given.get("note", ""))
    )


@_builtin(plan_schema())
def propose_plan(run: BuiltinContext, given: Json) -> BuiltinResult:
    """Propose a plan of 2 to 8 steps for review, in place of any earlier one. Give each step the
    arguments that are already known."""
    state = run.state
    if any(each.kind == "plan" for each in state.pending.values()):
        raise ToolError("a plan already awaits review")
    try:
        event = proposal(msgspec.convert(given, Plan), run.toolbox.tools, state, "model")
    except (ConfigError, msgspec.ValidationError) as error:
        raise ToolError(prompts.PLAN_FAULTS.format(faults=error)) from None
    return BuiltinResult(Returned("The plan was sent for review."), event=event)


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
