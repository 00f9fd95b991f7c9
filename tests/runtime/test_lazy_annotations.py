"""Functions whose annotations name types that exist only for type checkers, or type aliases."""

from decimal import Decimal
from typing import TYPE_CHECKING

import pytest
from pydantic import SecretStr

from rienda import Agent, Cap, Context, tool
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call
from rienda.tools import schema_tool

if TYPE_CHECKING:
    from nowhere import Call, Database, Money, Receipt, Run

type Given = Context[Database]
type Pin = SecretStr


async def test_types_for_checkers_trouble_no_tool_rule_cap_or_watcher(tmp_path):
    def doubled(amount: Money) -> Money:
        return amount * 2

    def rule(call: Call, run: Run) -> None:
        return None

    def look(arguments: Call, context: Context[Database]) -> Receipt:
        return context.deps

    @tool(effect="write", autonomy="auto", cap=Cap(doubled, per_day=10))
    def pay(amount: Decimal, pin: Pin, context: Given) -> Receipt:
        return f"paid from {context.deps}"

    looking = schema_tool("look", "Looks.", {"type": "object"}, look, effect="read")
    model = ScriptedModel(call("pay", amount=4, pin="tiger-lily"), call("look"), "Done.")
    agent = Agent(model, tools=[pay, looking], rules=[rule], journal=tmp_path / "j.db")
    run = await agent.run("Pay", deps="the bank")
    assert [each.result for each in run.calls] == ["paid from the bank", "the bank"]
    assert run.calls[0].arguments == {"amount": "4", "pin": "[secret]"}


def test_a_type_that_the_model_must_fill_in_has_to_exist():
    def pay(amounts: list[Money]) -> str: ...

    with pytest.raises(ConfigError, match="'Money' is not defined"):
        tool(pay)
