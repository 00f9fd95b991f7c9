"""From a request to the text that the model reads, in its own tool format or in the fallback."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rienda.core.messages import Assistant, Call, Json, Message, Result, ToolSpec, User
from rienda.models import history, schemas
from rienda.models.base import Request
from rienda.models.local.facts import Facts
from rienda.models.local.grammar import Syntax
from rienda.models.local.template import Template, function, tool_call

FALLBACK = Syntax(
    marker="<tool_call>",
    head='<tool_call>[{"name": "',
    middle='", "arguments": ',
    between='}, {"name": "',
    tail="}]</tool_call>",
)
_CUT = "\ufdd0"
"""A noncharacter that marks where the prompt is cut before it is tokenised."""


class Prompter:
    """Renders prompts for one model."""

    def __init__(self, facts: Facts) -> None:
        self._template = Template(facts)
        self.native = self._template.syntax is not None
        self.syntax = self._template.syntax or FALLBACK
        control = "|".join(map(re.escape, facts.control.values())) or "(?!)"
        self._control = re.compile(f"(?=(?:{control})).")

    def render(self, request: Request, messages: Sequence[Message]) -> list[str]:
        """The prompt in parts, cut inside each control token that the template did not write."""
        specs = request.tools
        system = [request.instructions]
        tools: list[Json] = []
        if self.native:
            tools = [function(t.name, t.description, _parameters(t)) for t in specs]
            system += [_examples_in_words(specs)]
        elif specs:
            system.insert(0, _catalogue(specs))
            messages = [*_examples_as_turns(specs), *messages]
        if request.output_schema is not None:
            schema = _json(request.output_schema)
            messages = [*messages, User(f"Answer with JSON that fits this schema: {schema}")]
        turns = [self._turn(each) for each in messages]
        if text := "\n\n".join(filter(None, system)):
            role = "system" if self._template.has_system else "user"
            turns.insert(0, {"role": role, "content": text})
        return self._template.render(self._cut(_merged(turns)), self._cut(tools)).split(_CUT)

    def _turn(self, message: Message) -> Json:
        if isinstance(message, Assistant):
            if not message.calls:
                return {"role": "assistant", "content": history.filled(message.text)}
            if not self.native:
                return {
                    "role": "assistant",
                    "content": message.text + FALLBACK.write(message.calls),
                }
            calls = [
                tool_call(call.id, call.name, json.loads(history.arguments(call)))
                for call in message.calls
            ]
            return {"role": "assistant", "content": message.text, "tool_calls": calls}
        text = message.text if isinstance(message, User) else history.outcome(message)
        text = "\n".join([text, *map(history.as_text, message.media)])
        if isinstance(message, User):
            return {"role": "user", "content": text}
        if not self.native:
            inside = text.replace("</tool_response>", "<\\/tool_response>")
            return {"role": "user", "content": f"<tool_response>\n{inside}\n</tool_response>"}
        call = message.call
        return {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": text}

    def _cut(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(rf"\g<0>{_CUT}", value.encode(errors="replace").decode())
        if isinstance(value, dict):
            return {self._cut(key): self._cut(each) for key, each in value.items()}
        return [self._cut(each) for each in value] if isinstance(value, list) else value


def _merged(turns: list[Json]) -> list[Json]:
    """Templates want turns to alternate, so a user's words join the turn before them."""
    merged: list[Json] = []
    for turn in turns:
        if merged and turn["role"] == "user" and merged[-1]["role"] in ("user", "tool"):
            merged[-1]["content"] += f"\n\n{turn['content']}"
        else:
            merged.append(turn)
    return merged


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)


def _parameters(tool: ToolSpec) -> Json:
    return schemas.parameters(tool.parameters)


def _catalogue(tools: Sequence[ToolSpec]) -> str:
    listed = [
        {"name": t.name, "description": t.description, "parameters": _parameters(t)} for t in tools
    ]
    return (
        "You are an expert in composing functions. You have access to the following tools:\n"
        f"<tools>{_json(listed)}</tools>\n\nTo use a tool, reply in this format:\n"
        + FALLBACK.write([Call("func_name", '{"argument1": "value1"}')])
        + "\nIf no tool is needed, answer in plain text."
    )


def _examples_as_turns(tools: Sequence[ToolSpec]) -> Iterator[Message]:
    for tool in tools:
        for example in tool.examples:
            call = Call(tool.name, _json(example.arguments))
            yield from (User(example.request), Assistant(calls=(call,)))
            if example.result:
                yield Result(call, example.result)
                yield Assistant(example.answer or example.result)


def _examples_in_words(tools: Sequence[ToolSpec]) -> str:
    return "\n".join(
        f"For {_json(example.request)}, call {tool.name} with {_json(example.arguments)}."
        for tool in tools
        for example in tool.examples
    )
