"""Whether to call a tool, and which, in the fallback format. Small models need help with both."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rienda.core.messages import Assistant, Call, ToolSpec, User
from rienda.models.base import Request
from rienda.models.local.fallback import DECOY, SYNTAX
from rienda.models.local.writer import Writer, weight

_DOUBT = 0.05
"""However sure the model is of calling, a clear preference for the decoy outweighs it."""
_CLOSE = 0.1
"""A second tool is considered if it is this likely, next to the first."""
_UNFINISHED = 0.1
"""After a result, a call this likely is made if it takes an id that the user gave and none has."""
_GUESSED = 0.3
"""Figures less likely than this are guesses, where likelier ones may translate words."""
_ID = re.compile(r"[\w.+-]+@[\w.-]*\w|\b[A-Za-z][\w-]*\d{3}[\w-]*")


class Candidate(NamedTuple):
    """Calls, the probability of their first name, and the arguments that the model made up."""

    calls: tuple[Call, ...]
    chance: float
    invented: list[str]

    def uses(self, ids: Sequence[str]) -> bool:
        return any(each in call.arguments.lower() for each in ids for call in self.calls)


class Chooser:
    def __init__(self, writer: Writer, request: Request) -> None:
        self._writer, self._request = writer, request

    async def chance(self, tools: Sequence[ToolSpec], floor: float = 0) -> float:
        """The probability of calling one of these. Below `floor`, an upper bound will do.

        The odds of opening a call are multiplied by the odds of these tools against the decoy.
        """
        first = (await self._writer.engine.split(SYNTAX.head))[0]
        opens = weight(await self._writer.after(""), first.same)
        if opens < floor:
            return opens
        odds = opens / max(1 - opens, _DOUBT)
        odds *= await self._weight(tools) / await self._weight([DECOY])
        return min(opens, odds / (1 + odds))

    async def best(self) -> Candidate | None:
        """The calls to make, if any. None repeats one made since the user's last words."""
        said, made = self._latest_turn()
        used = "".join(call.arguments.lower() for call in made)
        ids = [each for each in _ID.findall(said.lower()) if each not in used]
        floor = _UNFINISHED if made and ids else 0.5
        if (chance := await self.chance(self._request.tools, floor)) < floor:
            return None
        found, done = await self._fittest(ids), {(each.name, each.arguments) for each in made}
        calls = tuple(each for each in found.calls if (each.name, each.arguments) not in done)
        found = found._replace(calls=calls)
        if calls and (chance >= 0.5 or found.uses(ids)):
            return found
        self._writer.tokens.clear()  # The answer starts where these calls did.
        return None

    async def _fittest(self, ids: Sequence[str]) -> Candidate:
        """The likeliest calls, unless they fit the conversation worse than a close second's."""
        tools = self._request.tools
        first = await self._candidate(tools)
        if not first.invented and (not ids or first.uses(ids)):
            return first
        rest = [tool for tool in tools if tool.name != first.calls[0].name]
        least = _CLOSE * first.chance
        if not rest or await self._weight(rest) < least or await self.chance(rest) < 0.5:
            return first
        second = await self._candidate(rest)
        better = not second.invented and (first.invented or second.uses(ids))
        return second if better and second.chance >= least else first

    async def _weight(self, tools: Sequence[ToolSpec]) -> float:
        names = [f'{tool.name}"'.encode() for tool in tools]
        options = await self._writer.after(SYNTAX.head)
        return weight(options, lambda token: any(name.startswith(token.piece) for name in names))

    async def _candidate(self, tools: Sequence[ToolSpec]) -> Candidate:
        most = await self._weight(tools)
        self._writer.tokens.clear()
        calls = await self._writer.calls(tools, SYNTAX)
        name, figures = 0.0, 0.0
        for position, token in self._writer.choices:
            if position < len(SYNTAX.head + calls[0].name):
                name += token.logprob
            elif token.piece.strip().isdigit():
                figures += token.logprob
        tool = next(each for each in tools if each.name == calls[0].name)
        known = [self._request.instructions, *(each.text for each in self._request.messages)]
        made_up = invented(calls[0], tool, "\n".join(known), math.exp(figures) < _GUESSED)
        return Candidate(calls, min(most, math.exp(name)), made_up)

    def _latest_turn(self) -> tuple[str, list[Call]]:
        """The user's last words, and the calls made since."""
        made: list[Call] = []
        for message in reversed(self._request.messages):
            if isinstance(message, User):
                return message.text, made
            if isinstance(message, Assistant):
                made += message.calls
        return "", made


def invented(call: Call, tool: ToolSpec, known: str, unsure: bool) -> list[str]:
    """The call's required numbers and ids, if none of them comes from the text `known`.

    They may still be the model's reading of words, as 30 is of "thirty". They count as invented
    only if it was `unsure` of them, or took them all from a worked example.
    """
    fields, required = (tool.parameters.get(key) or () for key in ("properties", "required"))
    figures = {
        name: value
        for name, value in json.loads(call.arguments).items()
        if name in required and _is_figure(value) and "enum" not in str(dict(fields).get(name))
    }
    given = _marks(known)
    if any(_marks(str(value)) & given for value in figures.values()):
        return []
    copied = any(figures.items() <= example.arguments.items() for example in tool.examples)
    return list(figures) if unsure or copied else []


def _is_figure(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and bool(_ID.fullmatch(value)))


def _marks(text: str) -> set[str]:
    """Mailboxes, and numbers without their scale or separators: 150,000 and 0.15 both give 15."""
    numbers = (re.sub(r"\D", "", each) for each in re.findall(r"\d[\d.,]*", text))
    digits = {each.strip("0") for each in (*numbers, *re.findall(r"\d+", text))}
    return digits | {each for each in _ID.findall(text.lower()) if "@" in each}
