"""Writing one reply, a token at a time: freely for text, and under a grammar for calls and JSON."""

import codecs
import math
import random
import re
from collections.abc import Callable, Sequence

from rienda.models.base import ModelError
from rienda.models.local.engine import Engine, Token
from rienda.models.local.grammar import Grammar

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_LOOP = 12
"""A run of this many tokens is not written a fourth time: small models get stuck repeating."""


class OutOfTokens(Exception):
    """The reply reached its limit."""


class Writer:
    """`tokens` is the reply so far, and `text` the part of it that the user may see."""

    def __init__(self, engine: Engine, prompt: list[int], limit: int, temperature: float) -> None:
        self._engine, self._prompt = engine, prompt
        self._limit, self._temperature = limit, temperature
        self._control = engine.facts.control
        self.tokens: list[int] = []
        self.text = ""

    async def chance_of(self, opening: str) -> float:
        """The probability that the reply begins with that text, in its usual tokens."""
        path, chance = list(self._prompt), 1.0
        wanted = await self._engine.split(opening)
        for token in wanted:
            options = await self._engine.top(path, 40)
            # The last token may be fused with what follows it.
            fits = bytes.startswith if token is wanted[-1] else bytes.__eq__
            found = [o for o in options if fits(o.piece, token.piece)]
            chance *= sum(math.exp(o.logprob) for o in found or options[-1:])
            if not found:
                break
            path.append(token.id)
        return min(chance, 1.0)

    async def prose(self, marker: str, may_call: bool, show: Callable[[str], None]) -> bool:
        """Write text until the model ends its turn, or announces a call, which returns true."""
        tag = marker.encode()
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        held = b""  # What may yet turn out to be the marker.
        safe = 0

        def allowed(token: Token) -> bool:
            if tag and tag in held + token.piece and (marker[0] != "{" or not self.text):
                return may_call
            if token.id in self._control:
                return bool(self.text or held)
            return not _loops(self.tokens, token.id)

        def emit(piece: bytes) -> None:
            text = decode(piece)
            if text := text if self.text else text.lstrip():
                self.text += text
                show(text)

        while True:
            token = await self._choose(allowed)
            held += token.piece
            # Bare JSON is a call only at the start: later on, it is a quotation.
            watched = tag if marker[:1] != "{" or not self.text else b""
            if watched and watched in held:
                emit(held.partition(tag)[0].rstrip())
                del self.tokens[safe:]
                return True
            if token.id in self._control:
                emit(held.removesuffix(token.piece).rstrip())
                return False
            self.tokens.append(token.id)
            if not any(held.endswith(watched[:n]) for n in range(1, len(watched))):
                emit(held)
                held, safe = b"", len(self.tokens)

    async def json(self, grammar: Grammar, show: Callable[[str], None]) -> None:
        self.text = (await self.constrained(grammar)).decode()
        show(self.text)

    async def constrained(self, grammar: Grammar) -> bytes:
        """Write what the grammar accepts. What it forces is read in one batch, never decoded."""
        written = b""
        forced = grammar.advance(b"")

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
            for token in (await self._engine.split(forced.decode(errors="ignore")))[:-1]:
                if not (forced.startswith(token.piece) and is_text(token)):
                    break
                self.tokens.append(token.id)
                written, forced = written + token.piece, forced[len(token.piece) :]
            token = await self._choose(allowed)
            if token.id in self._control and grammar.may_end:
                break
            self.tokens.append(token.id)
            written += token.piece
            forced = forced[len(token.piece) :] + grammar.advance(token.piece[len(forced) :])
        return written + forced

    async def _choose(self, allowed: Callable[[Token], bool]) -> Token:
        if len(self.tokens) >= self._limit:
            del self.tokens[self._limit :]
            raise OutOfTokens
        for count in (20, 2000, self._engine.facts.vocabulary):
            options = filter(allowed, await self._engine.top(self._prompt + self.tokens, count))
            if best := next(options, None):
                if not self._temperature:
                    return best
                some = [best, *options]
                weights = [math.exp((t.logprob - best.logprob) / self._temperature) for t in some]
                return random.choices(some, weights)[0]
        raise ModelError("request", "the model has no token that can continue this reply")


def _loops(tokens: Sequence[int], token: int) -> bool:
    run = [*tokens[1 - _LOOP :], token]
    return sum(tokens[i : i + _LOOP] == run for i in range(len(tokens) - _LOOP + 1)) >= 3
