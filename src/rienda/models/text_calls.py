"""Calls that a server handed back as text, because it has no parser for the model's format."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from rienda.core.messages import Call, Json, ToolSpec
from rienda.models.history import decode, encode

CALL_MARK = re.compile(
    r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_calls?(_section)?_begin\|>"
    r"|<｜tool▁calls▁begin｜>|<\|channel\|>commentary to="
)
_WRAPPER = re.compile(r"(?:\s+|</?tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|eo[mt]_id\|>)*+")
_END_OF_JSON = re.compile(r"</?tool_call>|\[TOOL_CALLS\]|<\|eo[mt]_id\|>|\Z")
_FUNCTION = re.compile(r"<function=([^<>\s]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([^<>\s]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
_MISTRAL = re.compile(r"([\w-]+)\[ARGS\]")
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)
_CHANNEL = re.compile(
    r"(<\|(channel|constrain|message|call|end)\|>(commentary|analysis|final|json)? ?)+"
)


class Written(NamedTuple):
    """The words before the calls, and the calls. With none, the calls could not be read."""

    text: str
    calls: tuple[Call, ...] = ()


def written_calls(text: str, tools: Sequence[ToolSpec]) -> Written | None:
    """The calls that a reply ends in, or None if it is an answer, even one that quotes a call.

    JSON without a tag counts only when it is the whole reply.
    """
    offered, text = {tool.name: tool.parameters for tool in tools}, text.strip()
    fenced = _FENCED.fullmatch(text)
    bare = fenced[1].strip() if fenced else text
    if bare.startswith(("{", "[")) and (calls := _from_json(bare)):
        return Written("", calls) if all(call.name in offered for call in calls) else None
    mark = CALL_MARK.search(text)
    if not mark:
        return None
    before = text[: mark.start()]
    if before.count("`") % 2 or before.rpartition("\n")[2].startswith(">"):
        return None
    calls = _tagged(text[mark.start() :], offered)
    if calls and all(call.name in offered for call in calls):
        return Written(before.strip(), calls)
    return Written(text) if not before or text.endswith(("</tool_call>", "</function>")) else None


def _tagged(text: str, offered: dict[str, Json]) -> tuple[Call, ...]:
    """The calls, if the text holds nothing else."""
    calls: list[Call] = []
    at = 0
    while (at := _skip_wrappers(text, at)) < len(text):
        if function := _FUNCTION.match(text, at):
            arguments = _from_tags(function[2], offered.get(function[1], {}))
            found, at = _call(function[1], arguments), function.end()
        else:
            named = _MISTRAL.match(text, at)
            start = named.end() if named else at
            at = next(_END_OF_JSON.finditer(text, start)).start()
            found = _call(named[1], _value(text[start:at])) if named else _from_json(text[start:at])
        if not found:
            return ()
        calls += found
    return tuple(calls)


def _skip_wrappers(text: str, at: int) -> int:
    return next(_WRAPPER.finditer(text, at)).end()


def _value(text: str) -> Any:
    try:
        return decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


def _call(name: Any, arguments: Any) -> tuple[Call, ...]:
    if isinstance(name, str) and isinstance(arguments, dict):
        return (Call(name, encode(arguments).decode()),)
    return ()


def _from_json(text: str) -> tuple[Call, ...]:
    value = _value(text)
    calls: list[Call] = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict) and isinstance(each.get("function"), dict):
            each = each["function"]
        keys = each.keys() - {"type", "id"} if isinstance(each, dict) else set()
        if keys not in ({"name", "arguments"}, {"name", "parameters"}):
            return ()
        arguments = each.get("arguments", each.get("parameters"))
        found = _call(each["name"], _value(arguments) if isinstance(arguments, str) else arguments)
        if not found:
            return ()
        calls += found
    return tuple(calls)


def _from_tags(body: str, schema: Json) -> Any:
    """Arguments from parameter tags, whose values are text unless the schema rules that out."""
    if body.lstrip().startswith("{"):
        return _value(body)
    arguments, at = {}, 0
    while parameter := _PARAMETER.match(body, at):
        name, value, at = parameter[1], parameter[2], parameter.end()
        if name in arguments:
            return None
        declared = (schema.get("properties") or {}).get(name)
        kind = declared.get("type", "string") if isinstance(declared, dict) else "string"
        spelt = value.lower() if kind == "boolean" else value
        arguments[name] = value if "string" in kind else _value(spelt)
    return None if body[at:].strip() else arguments


def clean_name(name: str, tools: Sequence[ToolSpec]) -> str:
    """The offered tool that a gpt-oss name means once its control tokens are gone, if one is."""
    start = name.find("<|")
    bare = name[:start] if start > 0 and _CHANNEL.fullmatch(name, start) else name
    bare = bare.removeprefix("functions.")
    return bare if any(tool.name == bare for tool in tools) else name
