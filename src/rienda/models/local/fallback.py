"""The tool format for models whose own template drops tools. It is the one SmolLM2 was taught."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rienda.core.messages import Assistant, Call, Example, Json, Message, Result, ToolSpec, User
from rienda.core.prompts import delimited
from rienda.models import schemas
from rienda.models.local.grammar import Syntax

SYNTAX = Syntax(
    marker="<tool_call>",
    head='<tool_call>[{"name": "',
    middle='", "arguments": ',
    between='}, {"name": "',
    tail="}]</tool_call>",
)
DECOY = ToolSpec(
    "other_request",
    "Handles any other question or request, on any subject that the other tools are not meant for.",
    {"properties": {"request": {"type": "string"}}, "required": ["request"]},
    (
        Example(
            "What time is it in Cairo?",
            {"request": "time in Cairo"},
            delimited("14:05"),
            "It is 14:05 in Cairo.",
        ),
    ),
)
"""Listed, and never called. A small model is bad at declining to call, but good at choosing among
tools, so the weight that it gives this one says that none of the real ones fits."""

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}
_NOISE = ("title", "additionalProperties", "$schema")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength")


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)


def catalogue(tools: Sequence[ToolSpec]) -> str:
    """What never changes comes first, so that its evaluation serves every agent."""
    listed = to_json([_described(each) for each in (DECOY, *tools)])
    return (
        "You are an expert in composing functions. You are given a question and a set of possible "
        "functions. Call a function only if it does what is asked; otherwise answer in plain text. "
        "The format of a call is:\n"
        + SYNTAX.write([Call("func_name", '{"argument": "value"}')])
        + f"\n\nYou have access to the following tools:\n<tools>{listed}</tools>"
    )


def examples(tools: Sequence[ToolSpec], messages: Sequence[Message]) -> Iterator[Message]:
    """The tools' worked examples, as turns that come before the conversation.

    A model that has seen no result answered only calls again, so then the decoy's is shown.
    """
    answered = any(example.result for tool in tools for example in tool.examples)
    needed = not answered and any(isinstance(each, Result) for each in messages)
    for tool in (*tools, DECOY) if needed else tools:
        for example in tool.examples:
            call = Call(tool.name, to_json(example.arguments))
            yield from (User(example.request), Assistant(calls=(call,)))
            if example.result:
                yield from (
                    Result(call, example.result),
                    Assistant(example.answer or example.result),
                )


def response(text: str) -> str:
    inside = text.replace("</tool_response>", "<\\/tool_response>")
    return f"<tool_response>\n{inside}\n</tool_response>"


def _described(tool: ToolSpec) -> Json:
    root = schemas.parameters(tool.parameters)
    return {"name": tool.name, "description": tool.description, "parameters": _fields(root, root)}


def _fields(node: Json, root: Json, inside: tuple[str, ...] = ()) -> Json:
    fields = {name: _brief(each, root, inside) for name, each in node["properties"].items()}
    for name in fields.keys() - set(node.get("required", ())):
        fields[name]["type"] = f"{fields[name].get('type', 'any')}, optional"
    return fields


def _brief(schema: Any, root: Json, inside: tuple[str, ...]) -> Json:
    """A schema in the short form that the model saw in training. Validation enforces the bounds."""
    if not isinstance(schema, dict):
        return {}
    node: Json = {key: value for key, value in schema.items() if key not in (*_NOISE, *_BOUNDS)}
    if name := str(node.pop("$ref", "")).removeprefix("#/$defs/"):
        target = root.get("$defs", {}).get(name)
        if name in inside or len(inside) > 3 or not isinstance(target, dict):
            return node | {"type": "dict"}
        return _brief(target | node, root, (*inside, name))
    if options := node.pop("anyOf", None) or node.pop("oneOf", None):
        briefs = [_brief(each, root, inside) for each in options if each != {"type": "null"}]
        node = (briefs[0] if len(briefs) == 1 else {"anyOf": briefs}) | node
    else:
        if isinstance(node.get("properties"), dict):
            node["properties"] = _fields(node, root, inside)
            node.pop("required", None)
        if "items" in node:
            node["items"] = _brief(node["items"], root, inside)
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type", "any")]
        node["type"] = " | ".join(_TYPES.get(kind, kind) for kind in kinds)
    if node.get("default") is None:
        node.pop("default", None)
    return {key: node[key] for key in ("description", "type") if key in node} | node
