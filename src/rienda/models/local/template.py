"""A model's own chat template, and what trial renderings reveal of it."""

import json
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from rienda.core.messages import Json
from rienda.models.base import ModelError
from rienda.models.local.facts import Facts
from rienda.models.local.grammar import Syntax
from rienda.models.local.prefixes import shared_length

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_ASKED = {"role": "user", "content": "Question?"}


def function(name: str, description: str, parameters: Json) -> Json:
    details = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": details}


def tool_call(id: str, name: str, arguments: Json) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **options | {"ensure_ascii": False})


class Template:
    """`syntax` is None unless the template shows tools, calls in JSON, and their results."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        # A template comes with a downloaded file, so it runs in a sandbox.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
        try:
            self._template = jinja.from_string(facts.template or _CHATML)
        except Exception as error:
            message = f"the chat template of {facts.path} does not parse: {error}"
            raise ModelError("config", message) from None
        system = {"role": "system", "content": "Orders."}
        self.has_system = "Orders." in self._trial([system, _ASKED])
        self.syntax = self._find_syntax()

    def render(self, turns: Sequence[Json], tools: Sequence[Json] = (), ask: bool = True) -> str:
        """The prompt. With `ask`, it ends where the model's reply begins."""
        try:
            text = self._template.render(
                messages=turns,
                add_generation_prompt=ask,
                bos_token=self._facts.bos,
                eos_token=self._facts.eos,
                enable_thinking=False,
                **({"tools": tools} if tools else {}),
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            message = f"the model's chat template refused the conversation: {error}"
            raise ModelError("request", message) from None
        if ask and text.rstrip().endswith("<think>"):
            text += "\n</think>\n\n"
        return self._facts.bos + text.removeprefix(self._facts.bos) if self._facts.add_bos else text

    def _trial(self, turns: Sequence[Json], tools: Sequence[Json] = (), ask: bool = True) -> str:
        try:
            return self.render(turns, tools, ask)
        except ModelError:
            return ""

    def _find_syntax(self) -> Syntax | None:
        properties = {"key": {"type": "integer", "description": "Key."}}
        schema = {"type": "object", "properties": properties, "required": ["key"]}
        tools = [function(name, "Purpose.", schema) for name in ("first_tool", "second_tool")]
        calls = [tool_call("call00001", "first_tool", {"key": 1})]
        calls.append(tool_call("call00002", "second_tool", {"key": 2}))
        one, two = ({"role": "assistant", "content": "", "tool_calls": calls[:n]} for n in (1, 2))
        result = {"role": "tool", "tool_call_id": "call00001", "name": "first_tool"}
        prompt = self._trial([_ASKED], tools)
        answered = self._trial([_ASKED, one, result | {"content": "Outcome."}], tools)
        if "Purpose." not in prompt or "Outcome." not in answered:
            return None

        def written(reply: Json) -> str:
            text = self._trial([_ASKED, reply], tools, ask=False)
            return text[shared_length(prompt, text) :]

        head, _, rest = written(one).partition("first_tool")
        middle, in_json, tail = rest.partition('{"key": 1}')
        if not (in_json and head.strip() and middle):
            return None
        between, several, _ = written(two).partition('{"key": 1}')[2].partition("second_tool")
        head = head.rpartition("</think>")[2].lstrip()
        tags = [each for each in self._facts.control.values() if head.startswith(each)]
        marker = max(tags, key=len) if tags else head.partition("{")[0].strip() or head[:6]
        return Syntax(marker, head, middle, between if several else "", tail.rstrip())
