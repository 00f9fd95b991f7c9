"""A cinema's box office, with a scripted model that asks for too much and corrects itself."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from rienda import Agent, Cap, Deny, tool
from rienda.core.case import ToolCall
from rienda.core.messages import Result, User
from rienda.models import Model, Reply, Request
from rienda.testing import call

QUESTION = "Get us tickets for tonight."
SEATS = {"20:00": 0, "21:30": 14}
PRICE = 95


def total(order: Mapping[str, Any]) -> int:
    return int(order["tickets"]) * PRICE


@tool(effect="read", trusted_output=True)
def showtimes() -> str:
    """Tonight's shows, with their free seats and price. Use before buying."""
    return "; ".join(
        f"{show}: {seats} seats at {PRICE}" if seats else f"{show}: sold out"
        for show, seats in SEATS.items()
    )


@tool(effect="irreversible", trusted_output=True, cap=Cap(amount=total, ask_above=300))
def buy_tickets(show: Literal["20:00", "21:30"], tickets: Annotated[int, Field(ge=1)]) -> str:
    """Buy tickets for one of tonight's shows. There are no refunds."""
    return f"Bought {tickets} tickets for {show}. Total: {total({'tickets': tickets})}."


def enough_seats(proposed: ToolCall, run: object) -> Deny | None:
    order = proposed.arguments
    if proposed.tool == "buy_tickets" and order["tickets"] > SEATS[order["show"]]:
        return Deny(f"the {order['show']} show has only {SEATS[order['show']]} seats left")
    return None


class Story(Model):
    """Finds its place from the history alone, so any process can take over its run."""

    name = "scripted"
    calls = (
        call("showtimes"),
        call("buy_tickets", show="21:30", tickets=20),
        call("buy_tickets", show="21:30", tickets=2),
    )

    async def reply(self, request: Request) -> Reply:
        asked = max(i for i, message in enumerate(request.messages) if isinstance(message, User))
        results = [each for each in request.messages[asked:] if isinstance(each, Result)]
        if len(results) < len(self.calls):
            return Reply(calls=(self.calls[len(results)],))
        return Reply(f"The 20:00 show is sold out. {results[-1].text}")


agent = Agent(
    Story(),
    name="cinema",
    instructions="You sell cinema tickets. Check the showtimes before you buy.",
    tools=[showtimes, buy_tickets],
    rules=[enough_seats],
)
