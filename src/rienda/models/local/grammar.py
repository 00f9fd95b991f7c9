"""What a reply may spell: calls to the offered tools, or JSON that fits a schema."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from llguidance import LLMatcher, LLTokenizer

from rienda.core.messages import Call, Json, ToolSpec
from rienda.models.base import ModelError

_MAX_CALLS = 8
_LAYOUT = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "json_allow_general_unicode_escapes": True,
}
_KEPT = ("type", "enum", "const", "required", "$ref", "minItems", "maxItems")
_FORMATS = ("date", "time", "date-time")


class Syntax(NamedTuple):
    """How a model writes calls: `head NAME middle ARGUMENTS (between NAME middle ARGUMENTS)* tail`.

    `marker` is the start of `head` that announces them. Without `between`, a reply has one call.
    """

    marker: str
    head: str
    middle: str
    between: str
    tail: str

    def write(self, calls: Sequence[Call]) -> str:
        each = (call.name + self.middle + (call.arguments.strip() or "{}") for call in calls)
        return self.head + self.between.join(each) + self.tail

    def read(self, text: str) -> tuple[Call, ...]:
        """The calls in what the grammar accepted, which is all that follows the head."""
        calls, rest = [], text
        while True:
            name, _, rest = rest.partition(self.middle)
            end = json.JSONDecoder(strict=False).raw_decode(rest)[1]
            calls.append(Call(name, rest[:end]))
            if rest[end:] == self.tail:
                return tuple(calls)
            rest = rest[end:].removeprefix(self.between)


def shape(schema: Any) -> Any:
    """The schema's structure, without its bounds and patterns.

    A grammar that enforced them would turn 60 years into 6 to stay under 50. Left to validation,
    the mistake comes back to the model as an error.
    """
    if not isinstance(schema, dict):
        return schema
    kept = {key: schema[key] for key in _KEPT if key in schema}
    if schema.get("format") in _FORMATS:
        kept["format"] = schema["format"]
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            kept[key] = {name: shape(each) for name, each in schema[key].items()}
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if isinstance(schema.get(key), list):
            kept[key.replace("oneOf", "anyOf")] = [shape(each) for each in schema[key]]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict | bool):
            kept[key] = shape(schema[key])
    named = kept.get("properties")
    if named and "allOf" not in kept and set(kept.get("required", ())) <= named.keys():
        kept.setdefault("additionalProperties", False)
    return kept


@functools.cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


def _rule(schema: Json) -> str:
    return "%json " + json.dumps({**shape(schema), "x-guidance": _LAYOUT})


@functools.lru_cache(maxsize=1024)
def _fault(rule: str) -> str:
    return LLMatcher.validate_grammar(f"start: {rule}", _bytes())


def _arguments_rule(tool: ToolSpec) -> str:
    schema = {"type": "object", **tool.parameters}
    if schema.get("properties") == {}:
        schema.setdefault("additionalProperties", False)
    rule = _rule(schema)
    return _rule({"type": "object"}) if _fault(rule) else rule


class Grammar:
    """Follows a reply byte by byte, so it serves any tokenizer."""

    def __init__(self, lark: str) -> None:
        self._matcher = LLMatcher(_bytes(), lark, log_level=0)
        self._check()

    @classmethod
    def for_calls(cls, tools: Sequence[ToolSpec], syntax: Syntax) -> Grammar:
        """A tool whose schema no grammar can follow gets any object, and is validated later."""
        calls = (f"{json.dumps(t.name + syntax.middle)} {_arguments_rule(t)}" for t in tools)
        between, tail = json.dumps(syntax.between), json.dumps(syntax.tail)
        more = f"({between} call){{0,{_MAX_CALLS - 1}}}" if syntax.between else ""
        return cls(f"start: call {more} {tail}\ncall: " + "\n | ".join(calls))

    @classmethod
    def for_json(cls, schema: Json) -> Grammar:
        rule = _rule(schema)
        if fault := _fault(rule):
            cause = fault.partition("\n")[0]
            raise ModelError("request", f"the output schema cannot be enforced: {cause}")
        return cls(f"start: {rule}")

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    def allows(self, text: bytes) -> bool:
        return self._matcher.validate_tokens(list(text)) == len(text)

    def advance(self, text: bytes) -> bytes:
        """Accept the text, and then whatever must follow it, which is returned."""
        self._matcher.consume_tokens(list(text))
        forced = self._matcher.compute_ff_bytes()
        self._matcher.consume_tokens(list(forced))
        self._check()
        return forced

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0]
            raise ModelError("request", f"the grammar for this request failed: {cause}")
