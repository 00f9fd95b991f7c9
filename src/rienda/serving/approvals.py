"""Putting a pending decision to the person at a host, or telling them where to take it."""

import json

from rienda.core.messages import Json
from rienda.core.pending import Decision, Pending
from rienda.errors import InvalidArguments
from rienda.mcp.endpoint import McpError
from rienda.serving.caller import Caller
from rienda.text import visible
from rienda.tools.schema import checker

# A field, since some hosts accept an empty form without showing it.
_APPROVE = {"approve": {"type": "boolean", "title": "Approve", "default": False}}
_ANSWER = {"answer": {"type": "string", "title": "Answer", "minLength": 1}}


async def elicit(caller: Caller, pending: Pending) -> Decision | None:
    """None leaves it waiting. An unknown outcome needs looking into, so it is never a form."""
    if pending.kind == "unknown" or not caller.shows_forms:
        return None
    question = pending.kind == "question"
    fields = _ANSWER if question else _APPROVE
    schema = pending.schema or {"type": "object", "properties": fields, "required": [*fields]}
    params = {
        "message": pending.reason if question else _proposal(pending),
        "requestedSchema": schema,
    }
    try:
        asked = await caller.ask({"rienda": {"method": "elicitation/create", "params": params}})
        action, content = asked["rienda"].get("action"), asked["rienda"].get("content") or {}
        if action == "accept":
            checker(schema)(content)
    except McpError, InvalidArguments:
        return None
    by = f"the user of {caller.name}"
    if action == "accept" and question:
        return Decision("answer", by, value=content if pending.schema else content["answer"])
    if action == "accept" and content["approve"]:
        return Decision("approve", by)
    return Decision("reject", by) if action in ("accept", "decline") else None


def _proposal(pending: Pending) -> str:
    if pending.kind == "call":
        lines = [f"Run {pending.tool}?", *_arguments(pending.arguments or {})]
    else:
        lines = [f"Approve this {pending.kind}?", *pending.details]
    lines.append(f"rienda asks because {pending.reason}.")
    return "\n".join(visible(each, keep="") for each in lines)


def _arguments(arguments: Json) -> list[str]:
    return [f"  {key}: {json.dumps(each, ensure_ascii=False)}" for key, each in arguments.items()]


def instructions(pending: Pending, journal: str) -> str:
    """What a host's model is told of a call that waits.

    A tool's question, and why its outcome is unknown, may be in an outsider's words. Only the
    person reads those.
    """
    if pending.kind == "unknown":
        state = f"The outcome of {pending.tool} is unknown. It was not run again."
        command = f"rienda settle {pending.id}"
    elif pending.kind == "question":
        state = f"{pending.tool} waits for the answer to a question, which `rienda pending` shows."
        command = f"rienda answer {pending.id}"
    else:
        subject = pending.tool or f"The {pending.kind}"
        state = f"{subject} has not run. It waits for approval, because {pending.reason}."
        command = f"rienda approve {pending.id}"
    if journal:
        command += f' --journal "{journal}"'
    return (
        f"{state}\nOnly the user may decide, with `{command}` or in the rienda console. "
        "Tell them, and once they have, repeat this call with the same arguments."
    )
