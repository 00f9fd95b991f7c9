"""A model's own chat template, and what trial renderings reveal of it."""

import json
import re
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
_TRAINING_TAG = re.compile(r"(\{%[-+]?\s*(end)?)generation(?=\s*[-+]?%\})")
"""Marks the text that transformers trains on. Here it is a block that always renders."""


def function(name: str, description: str, parameters: Json) -> Json:
    details = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": details}


def tool_call(id: str, name: str, arguments: Json) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _calling(count: int) -> Json:
    calls = [tool_call(f"call0000{n}", f"tool_{n}", {"key": n}) for n in range(1, count + 1)]
    return {"role": "assistant", "content": "", "tool_calls": calls}


_SCHEMA = {"type": "object", "properties": {"key": {"type": "integer", "description": "Key."}}}
_TOOLS = [function(f"tool_{n}", "Purpose.", _SCHEMA) for n in (1, 2)]
_ORDERS = {"role": "system", "content": "Orders."}
_ASKED = {"role": "user", "content": "Question?"}
_RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "tool_1", "content": "Outcome."}


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, **options: Any) -> str:
    options["ensure_ascii"] = False
    return json.dumps(value, **options)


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
        source = _TRAINING_TAG.sub(lambda m: m[1] + ("if" if m[2] else "if true"), facts.template)
        try:
            self._template = jinja.from_string(source or _CHATML)
        except Exception as error:
            message = f"the chat template of {facts.path} does not parse: {error}"
            raise ModelError("config", message) from None
        self._opening = ""
        self._opening = self._find_opening()
        only_answers = self._opening and "</think>" not in self._opening
        self.syntax = None if only_answers else self._find_syntax()
        turns = [_ORDERS, _ASKED, *((_calling(1), _RESULT) if self.syntax else ())]
        self.has_system = "Orders." in self._trial(turns, _TOOLS if self.syntax else ())

    def render(self, turns: Sequence[Json], tools: Sequence[Json] = (), ask: bool = True) -> str:
        """The prompt. With `ask`, it ends where the model's reply begins."""
        try:
            text = self._template.render(
                messages=turns,
                add_generation_prompt=ask,
                bos_token=self._facts.bos,
                eos_token=self._facts.eos,
                enable_thinking=False,
                tools=tools or None,
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            message = f"the model's chat template refused the conversation: {error}"
            raise ModelError("request", message) from None
        if ask:
            text += "\n</think>\n\n" if text.rstrip().endswith("<think>") else self._opening
        return self._facts.bos + text.removeprefix(self._facts.bos) if self._facts.add_bos else text

    def _trial(self, turns: Sequence[Json], tools: Sequence[Json] = (), ask: bool = True) -> str:
        try:
            return self.render(turns, tools, ask)
        except ModelError:
            return ""

    def _find_opening(self) -> str:
        """What the model must write before an answer, such as the name of a channel."""
        answered = self._trial([_ASKED, {"role": "assistant", "content": "Answer."}], ask=False)
        prompt = self._trial([_ASKED])
        opening = answered[len(prompt) :].partition("Answer.")[0]
        return opening if answered.startswith(prompt) and opening.strip() else ""

    def _find_syntax(self) -> Syntax | None:
        prompt = self._trial([_ASKED], _TOOLS)
        answered = self._trial([_ASKED, _calling(1), _RESULT], _TOOLS)
        if "Purpose." not in prompt or "Outcome." not in answered:
            return None

        def written(calls: int) -> str:
            text = self._trial([_ASKED, _calling(calls)], _TOOLS, ask=False)
            return text[shared_length(prompt, text) :]

        head, _, rest = written(1).partition("tool_1")
        middle, in_json, tail = rest.partition('{"key": 1}')
        if not (in_json and head.strip() and middle):
            return None
        between, several, _ = written(2).partition('{"key": 1}')[2].partition("tool_2")
        head = head.rpartition("</think>")[2].lstrip()
        tags = [each for each in self._facts.control.values() if head.startswith(each)]
        marker = max(tags, key=len) if tags else head.partition("{")[0].strip() or head[:6]
        return Syntax(marker, head, middle, between if several else "", tail.rstrip())
