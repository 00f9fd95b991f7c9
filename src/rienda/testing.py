"""A scripted model, for testing agents with no real one."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec

from rienda.core.messages import Call
from rienda.models import Model, Reply, Request

__all__ = ["ScriptedModel", "call"]

Said = str | Call | Sequence[Call] | Reply | Exception
Turn = Said | Callable[[Request], Said]


def call(tool: str, raw: str | None = None, /, **arguments: Any) -> Call:
    """A call for a script. `raw` gives the arguments as text, which may be malformed."""
    return Call(tool, msgspec.json.encode(arguments).decode() if raw is None else raw)


class ScriptedModel(Model):
    """Gives its turns in order, and fails on a request too many.

    A turn is an answer, a call, a list of calls, a whole `Reply`, an exception to raise, or a
    function from the request to one of those. Used in a `with` block, it also fails if turns are
    left over. `requests` keeps what it was asked.
    """

    name = "scripted"

    def __init__(self, *turns: Turn) -> None:
        self.turns = list(turns)
        self.requests: list[Request] = []

    async def reply(self, request: Request) -> Reply:
        number = len(self.requests)
        self.requests.append(msgspec.structs.replace(request, messages=tuple(request.messages)))
        if number >= len(self.turns):
            raise AssertionError(
                f"the script has {len(self.turns)} turns, but the model was asked again, "
                f"after: {request.messages[-1].text[:300]!r}"
            )
        await asyncio.sleep(0)
        turn = self.turns[number]
        said = turn(request) if callable(turn) else turn
        if isinstance(said, Exception):
            raise said
        if isinstance(said, str):
            said = Reply(said)
        elif not isinstance(said, Reply):
            said = Reply(calls=(said,) if isinstance(said, Call) else tuple(said))
        if request.on_text and said.text:
            request.on_text(said.text)
        return said

    def assert_used(self) -> None:
        if unused := self.turns[len(self.requests) :]:
            raise AssertionError(
                f"{len(unused)} turns were never used, starting with {unused[0]!r}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if error is None:
            self.assert_used()
