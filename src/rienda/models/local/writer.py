"""Writing one reply, a token at a time: freely for text, and under a grammar for calls and JSON."""

import codecs
import math
import random
import re
from collections.abc import Callable, Sequence

from rienda.core.messages import Call, Json, ToolSpec
from rienda.models.base import ModelError
from rienda.models.local.engine import LIKELIEST, Engine, Token
from rienda.models.local.grammar import Grammar, Syntax

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_LOOP = 12
"""A run of this many tokens is not written a fourth time: small models get stuck repeating."""


class OutOfTokens(Exception):
    """The reply reached its limit."""


class Writer:
    """`tokens` is the reply so far, and `text` the part of it that the user may see."""

    def __init__(self, engine: Engine, prompt: list[int], limit: int, temperature: float) -> None:
        self.engine, self._prompt = engine, prompt
        self._limit, self._temperature = limit, temperature
        self._control = engine.facts.control
        self.tokens: list[int] = []
        self.text = ""
        self.choices: list[tuple[int, Token]] = []
        """What the model chose under the last grammar, each with its position in bytes."""
        self._after: dict[str, list[Token]] = {}

    async def chance_of(self, opening: str) -> float:
        """The probability that the reply begins with that text, in its usual tokens."""
        path, chance = list(self._prompt), 1.0
        *start, last = await self.engine.split(opening)
        for token in start:
            chance *= weight(await self.engine.top(path), token.same)
            path.append(token.id)
        # The last token may be fused with what follows it.
        options = await self.engine.top(path)
        return chance * weight(options, lambda token: token.piece.startswith(last.piece))

    async def after(self, opening: str) -> list[Token]:
        """The likeliest tokens to follow, if the reply began with that text."""
        if opening not in self._after:
            start = [token.id for token in await self.engine.split(opening)]
            self._after[opening] = await self.engine.top(self._prompt + start)
        return self._after[opening]

    async def prose(
        self, marker: str, show: Callable[[str], None], *, at_start: bool, later: bool
    ) -> bool:
        """Write text until the model ends its turn, or announces a call, which returns true.

        `at_start` and `later` say where a call is allowed: before any text, and after some.
        """
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        held: list[Token] = []  # What may yet turn out to be the marker.
        banned: set[int] = set()

        def allowed(token: Token) -> bool:
            if not held and token.id in banned:
                return False
            if token.id in self._control:
                return bool(self.text) or token.piece == marker.encode()
            return not _loops(self.tokens, token.id)

        def emit(piece: bytes) -> None:
            text = decode(piece)
            if text := text if self.text else text.lstrip():
                self.text += text
                show(text)

        while True:
            token = await self._choose(allowed)
            held.append(token)
            self.tokens.append(token.id)
            spelt = b"".join(each.piece for each in held)
            # Bare JSON is a call only at the start: later on, it is a quotation.
            tag = b"" if marker.startswith("{") and self.text else marker.encode()
            if tag and tag in spelt:
                del self.tokens[-len(held) :]
                if later if self.text else at_start:
                    emit(spelt.partition(tag)[0].rstrip())
                    return True
                banned.add(held[0].id)
                held.clear()
            elif token.id in self._control:
                emit(spelt.removesuffix(token.piece))
                return False
            elif not any(spelt.endswith(tag[:n]) for n in range(1, len(tag))):
                emit(spelt)
                held.clear()
                banned.clear()

    async def calls(self, tools: Sequence[ToolSpec], syntax: Syntax) -> tuple[Call, ...]:
        self.tokens += [token.id for token in await self.engine.split(syntax.head)]
        written = await self._constrained(Grammar.for_calls(tools, syntax), syntax.head.encode())
        return syntax.read(written.decode().removeprefix(syntax.head))

    async def json(self, schema: Json, show: Callable[[str], None]) -> None:
        self.text = (await self._constrained(Grammar.for_json(schema), b"")).decode()
        show(self.text)

    async def _constrained(self, grammar: Grammar, written: bytes) -> bytes:
        """Write what the grammar accepts. What it forces is read in one batch, never decoded."""
        forced, self.choices = grammar.advance(b""), []

        def is_text(token: Token) -> bool:
            """A control token may be syntax, but is never part of a string."""
            return token.id not in self._control or _ESCAPE.sub(b"", written).count(b'"') % 2 == 0

        def allowed(token: Token) -> bool:
            piece = token.piece
            if token.id in self._control and grammar.may_end:
                return True
            fits = piece.startswith(forced) and grammar.allows(piece[len(forced) :])
            return bool(piece) and is_text(token) and (fits or forced.startswith(piece))

        while not grammar.finished:
            # The last forced token is left to the model, which may fuse it with what follows.
            for token in (await self.engine.split(forced.decode(errors="ignore")))[:-1]:
                if not (forced.startswith(token.piece) and is_text(token)):
                    break
                self.tokens.append(token.id)
                written, forced = written + token.piece, forced[len(token.piece) :]
            token = await self._choose(allowed)
            if token.id in self._control and grammar.may_end:
                break
            self.tokens.append(token.id)
            self.choices.append((len(written), token))
            written += token.piece
            forced = forced[len(token.piece) :] + grammar.advance(token.piece[len(forced) :])
        return written + forced

    async def _choose(self, allowed: Callable[[Token], bool]) -> Token:
        if len(self.tokens) >= self._limit:
            del self.tokens[self._limit :]
            raise OutOfTokens
        for count in (LIKELIEST, 2000, self.engine.facts.vocabulary):
            options = filter(allowed, await self.engine.top(self._prompt + self.tokens, count))
            if best := next(options, None):
                if not self._temperature:
                    return best
                some = [best, *options]
                weights = [math.exp((t.logprob - best.logprob) / self._temperature) for t in some]
                return random.choices(some, weights)[0]
        raise ModelError("request", "the model has no token that can continue this reply")


def weight(options: Sequence[Token], wanted: Callable[[Token], bool]) -> float:
    """The probability of the wanted tokens or, if none is among the options, its upper bound."""
    found = [token for token in options if wanted(token)] or options[-1:]
    return min(1.0, max(sum(math.exp(token.logprob) for token in found), 1e-30))


def _loops(tokens: Sequence[int], token: int) -> bool:
    run = [*tokens[1 - _LOOP :], token]
    return sum(tokens[i : i + _LOOP] == run for i in range(len(tokens) - _LOOP + 1)) >= 3
