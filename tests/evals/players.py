"""Models whose reply depends only on the request, so that trials can run in any order."""

import asyncio
from decimal import Decimal

from rienda.core.messages import Call, Result, Usage, User
from rienda.models import Model, Reply


class Player(Model):
    """`script` maps the user's last words to the turns that follow them."""

    name = "player"

    def __init__(self, script):
        self.script, self.requests = script, 0

    async def reply(self, request):
        self.requests += 1
        await asyncio.sleep(0)
        start = max(n for n, each in enumerate(request.messages) if isinstance(each, User))
        step = sum(isinstance(each, Result) for each in request.messages[start:])
        turn = self.script[request.messages[start].text][step]
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, Exception):
            raise turn
        usage = Usage(100, 10, cost=Decimal("0.01"))
        return (
            Reply(calls=(turn,), usage=usage)
            if isinstance(turn, Call)
            else Reply(turn, usage=usage)
        )


def in_turn(*turns):
    """A turn that is different each time."""
    queue = iter(turns)
    return lambda request: next(queue)
