"""From a request to the text that the model reads, in its own tool format or in the fallback."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from rienda.core.messages import Assistant, Json, Message, Result, ToolSpec, User, Value
from rienda.models import history, schemas
from rienda.models.base import Request
from rienda.models.local import fallback
from rienda.models.local.facts import Facts
from rienda.models.local.template import Template, function, tool_call

_CUT = "\ufdd0"
"""A noncharacter that marks where the prompt is cut before it is tokenised."""


class Prompter:
    """Renders prompts for one model."""

    def __init__(self, facts: Facts) -> None:
        self._template = Template(facts)
        self.native = self._template.syntax is not None
        self.syntax = self._template.syntax or fallback.SYNTAX
        control = "|".join(map(re.escape, facts.control.values())) or "(?!)"
        self._control = re.compile(f"(?=(?:{control})).")

    def render(self, request: Request, messages: Sequence[Message]) -> list[str]:
        """The prompt in parts, cut inside each control token that the template did not write."""
        specs, messages = self._cut([*request.tools]), self._cut([*messages])
        system = [self._cut(request.instructions)]
        tools: list[Json] = []
        if self.native:
            tools = [
                function(t.name, t.description, schemas.parameters(t.parameters)) for t in specs
            ]
            system.append(_examples_in_words(specs))
            if not self.syntax.between:
                messages = list(_one_call_a_turn(messages))
        elif specs:
            system.insert(0, fallback.catalogue(specs))
            messages = [*fallback.examples(specs, messages), *messages]
        if request.output_schema is not None and not _asks_for_json(request):
            schema = fallback.to_json(self._cut(request.output_schema))
            messages = [*messages, User(f"Answer with JSON that fits this schema: {schema}")]
        turns = [self._turn(each) for each in messages]
        if text := "\n\n".join(filter(None, system)):
            role = "system" if self._template.has_system else "user"
            turns.insert(0, {"role": role, "content": text})
        return self._template.render(_merged(turns), tools).split(_CUT)

    def _turn(self, message: Message) -> Json:
        if isinstance(message, Assistant):
            if not message.calls:
                return {"role": "assistant", "content": history.filled(message.text)}
            if not self.native:
                return {
                    "role": "assistant",
                    "content": message.text + fallback.SYNTAX.write(message.calls),
                }
            calls = [
                tool_call(call.id, call.name, self._cut(json.loads(history.arguments(call))))
                for call in message.calls
            ]
            return {"role": "assistant", "content": message.text, "tool_calls": calls}
        text = message.text if isinstance(message, User) else history.outcome(message)
        text = "\n".join([text, *(self._cut(history.as_text(each)) for each in message.media)])
        if isinstance(message, User):
            return {"role": "user", "content": text}
        if not self.native:
            return {"role": "user", "content": fallback.response(text)}
        call = message.call
        return {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": text}

    def _cut(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(rf"\g<0>{_CUT}", value.encode(errors="replace").decode())
        if isinstance(value, dict):
            return {self._cut(key): self._cut(each) for key, each in value.items()}
        if isinstance(value, Value):
            return type(value)(*self._cut(astuple(value)))
        return [self._cut(each) for each in value] if isinstance(value, list | tuple) else value


def _asks_for_json(request: Request) -> bool:
    """A model does not see its grammar, so it must be told what to write, but only once."""
    last = [each.text for each in request.messages[-1:] if isinstance(each, User)]
    schema = history.encode(request.output_schema).decode()
    return "JSON" in request.instructions or any(schema in each for each in last)


def _merged(turns: list[Json]) -> list[Json]:
    """Templates want turns to alternate, so a user's words join the turn before them."""
    merged: list[Json] = []
    for turn in turns:
        if merged and turn["role"] == "user" and merged[-1]["role"] in ("user", "tool"):
            merged[-1]["content"] += f"\n\n{turn['content']}"
        else:
            merged.append(turn)
    return merged


def _one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """For templates that refuse parallel calls, or show only the first."""
    said = ""
    for message in messages:
        if isinstance(message, Assistant) and message.calls:
            said = message.text
            continue
        if isinstance(message, Result):
            yield Assistant(said, (message.call,))
            said = ""
        yield message


def _examples_in_words(tools: Sequence[ToolSpec]) -> str:
    return "\n".join(
        f'For "{example.request}", call {tool.name} with {fallback.to_json(example.arguments)}.'
        for tool in tools
        for example in tool.examples
    )
