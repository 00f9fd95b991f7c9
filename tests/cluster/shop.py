"""An agent for many processes. Its task is its script, and its tools leave a trace in a file."""

import asyncio
import json
import os
from pathlib import Path
from typing import NamedTuple

from rienda import Agent, Cap, Context, tool
from rienda.core.messages import Result, User
from rienda.models import Model, Reply
from rienda.testing import call

SPEC = f"{__file__}:agent"
ASK_ABOVE = 300
PER_DAY = int(os.environ.get("SHOP_PER_DAY", 1000))


class Deed(NamedTuple):
    tool: str
    run: str
    key: str
    pid: int
    amount: int


def deeds(tool=None):
    path = Path(os.environ["SHOP_DEEDS"])
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [deed for line in lines if tool in (None, (deed := Deed(*json.loads(line))).tool)]


def _note(tool, context, amount=0):
    with Path(os.environ["SHOP_DEEDS"]).open("a", encoding="utf-8") as file:
        deed = Deed(tool, context.run_id, context.idempotency_key, os.getpid(), amount)
        file.write(json.dumps(deed) + "\n")


async def _linger(seconds, until):
    await asyncio.sleep(seconds)
    while until and not Path(until).exists():
        await asyncio.sleep(0.02)


@tool(effect="read", trusted_output=True, timeout=300)
async def look(context: Context, seconds: float = 0, until: str = "") -> str:
    """Look at the shelves."""
    _note("look", context)
    await _linger(seconds, until)
    return f"seen with {context.deps}"


@tool(
    effect="irreversible",
    trusted_output=True,
    timeout=300,
    secret=["pin"],
    cap=Cap(amount="amount", ask_above=ASK_ABOVE, per_day=PER_DAY),
)
async def pay(
    context: Context,
    amount: int,
    seconds: float = 0,
    until: str = "",
    pin: str = "",
    invoice: int = 0,
) -> str:
    """Pay a supplier."""
    _note("pay", context, amount)
    await _linger(seconds, until)
    return f"paid {amount}"


@tool(effect="write", trusted_output=True, expires_in=1)
def reserve(context: Context) -> str:
    """Hold a delivery slot, if someone agrees within a second."""
    _note("reserve", context)
    return "reserved"


def step(tool, **arguments):
    return [tool, arguments]


def script(*steps):
    return json.dumps(steps)


class Literal(Model):
    """Makes the calls that the task lists, and answers with the last result."""

    name = "literal"

    async def reply(self, request):
        asked = max(i for i, each in enumerate(request.messages) if isinstance(each, User))
        steps = json.loads(request.messages[asked].text)
        results = [each for each in request.messages[asked:] if isinstance(each, Result)]
        if len(results) < len(steps):
            name, arguments = steps[len(results)]
            return Reply(calls=(call(name, **arguments),))
        return Reply(results[-1].text)


def deps_for(run):
    return f"deps of {run.by}"


clerk = Agent(Literal(), name="clerk", tools=[look, pay])
agent = Agent(Literal(), name="shop", tools=[look, pay, reserve, clerk])
