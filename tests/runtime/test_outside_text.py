"""An outsider's words reach the model marked as untrusted, or not at all."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import PydanticCustomError
from runtime.bank import POISON, Bank, pay, statuses, told
from runtime.test_plans import ANSWER, drafted

from rienda import Agent, Cap, Step, ToolError, tool
from rienda.models import ModelError
from rienda.testing import ScriptedModel, call
from rienda.tools import Output


def raising(error):
    def function(*_, **__):
        raise error

    return function


def checked_by(error):
    def check(value):
        raise error

    def look(sku: Annotated[str, AfterValidator(check)] = "") -> str: ...

    return tool(look, effect="read", trusted_output=True)


def trusted(function, **declarations):
    def look(sku: str = "") -> str:
        return function()

    return tool(look, **{"effect": "read", "trusted_output": True} | declarations)


@pytest.mark.parametrize(
    "look",
    [
        trusted(raising(ValueError(POISON))),
        trusted(
            raising(OSError(POISON)), effect="write", autonomy="auto", nothing_happened=[OSError]
        ),
        trusted(lambda: Output(POISON, error=True)),
        checked_by(ValueError(POISON)),
        checked_by(AssertionError(POISON)),
        checked_by(PydanticCustomError("odd", POISON)),
        checked_by(KeyError(POISON)),
    ],
)
def test_the_words_of_an_error_are_untrusted(look):
    bank = Bank()
    agent = bank.agent(call("look", sku="a"), pay(290, "mallory"), tools=[look, bank.transfer])
    run = agent.run_sync("Price?")
    assert told(agent).startswith("<untrusted-data>") and POISON in told(agent)
    assert statuses(run)[1] == "asking" and not run.calls[0].trusted


def test_an_authors_own_words_and_built_in_constraints_are_not():
    def count(n: Annotated[int, Field(gt=0)]) -> int: ...

    bank = Bank()
    tools = [trusted(raising(ToolError("no such item"))), tool(count, effect="read"), bank.transfer]
    run = bank.agent(call("look"), call("count", n=0), pay(5), "ok", tools=tools).run_sync("Go")
    assert statuses(run) == ["refused", "invalid", "done"]


@pytest.mark.parametrize(
    "settings",
    [
        {"rules": [raising(ValueError(POISON))]},
        {"rules": [lambda call, run: POISON]},
        {"permissions": {"transfer": {"cap": Cap(lambda amount: float(POISON), per_day=9)}}},
        {"permissions": {"transfer": {"cap": Cap(lambda amount: POISON, per_day=9)}}},
        {"permissions": {"transfer": {"cap": Cap(per_day=9, key=lambda to: int(POISON))}}},
    ],
)
def test_why_a_rule_or_a_caps_function_failed_is_for_people_only(settings):
    agent = Bank().agent(pay(5), "ok", **settings)
    (denied,) = agent.run_sync("Pay").calls
    assert denied.status == "denied" and POISON in denied.reason
    assert POISON not in repr(agent.llm.requests) + denied.result


def test_why_an_effects_outcome_is_unknown_is_for_people_only():
    look = trusted(raising(ValueError(POISON)), effect="write", autonomy="auto")
    agent = Agent(ScriptedModel(call("look"), "ok"), tools=[look])
    (pending,) = agent.run_sync("Go").pending
    agent.settle(pending.id, happened=False, by="ops")
    assert agent.resume_sync(pending.run).output == "ok"
    assert POISON in pending.reason and POISON not in repr(agent.llm.requests)


@pytest.mark.parametrize("error", [ValueError(POISON), KeyError(POISON)])
def test_a_planner_never_reads_a_validators_words(error):
    plan = drafted(Step("Look", "look", arguments={"sku": "a"}), ANSWER)
    agent = Agent(ScriptedModel(plan, drafted(ANSWER, ANSWER)), tools=[checked_by(error)])
    agent.run_sync("Look", plan=True)
    assert "own check refuses" in told(agent) and POISON not in repr(agent.llm.requests)


def test_the_check_of_an_answer_can_taint_the_next_turn():
    def listed(name):
        if name != "ana":
            raise ValueError(POISON)
        return name

    class Payee(BaseModel):
        name: Annotated[str, AfterValidator(listed)]

    agent = Bank().agent('{"name": "x"}', '{"name": "ana"}', pay(290, "mallory"))
    assert agent.run_sync("Who?", conversation="c", output=Payee).output.name == "ana"
    assert statuses(agent.run_sync("Go on", conversation="c")) == ["asking"]


def test_a_sub_agents_failure_is_untrusted():
    bank = Bank()
    clerk = Agent(ScriptedModel(ModelError("request", POISON)), name="clerk")
    turns = call("clerk", task="Look"), pay(290, "mallory")
    run = bank.agent(*turns, tools=[clerk, bank.transfer]).run_sync("Go")
    assert statuses(run) == ["failed", "asking"]


class Customer(BaseModel, extra="forbid"):
    name: str


def test_so_are_the_errors_of_a_model_that_a_validator_checks():
    @tool(effect="read", trusted_output=True)
    def look(id: Annotated[str, AfterValidator(lambda id: Customer(name="x", **{POISON: 1}))]): ...

    run = Agent(ScriptedModel(call("look", id="7"), "No."), tools=[look]).run_sync("Look")
    assert run.untrusted and POISON in run.calls[0].result
    run = Agent(ScriptedModel(call("look"), call("look", id=[]), "No."), tools=[look]).run_sync(
        "Look"
    )
    assert statuses(run) == ["invalid"] * 2 and not run.untrusted


@pytest.mark.parametrize("bound", [{"allow": {"to": ["ana"]}}, {"cap": Cap("to", per_day=1)}])
def test_a_denial_does_not_quote_what_a_validator_put_in_an_argument(bound):
    @tool(effect="write", autonomy="auto", **bound)
    def send(to: Annotated[str, AfterValidator(lambda id: POISON)]): ...

    agent = Agent(ScriptedModel(call("send", to="7"), "No."), tools=[send])
    assert POISON in agent.run_sync("Send").calls[0].reason and POISON not in told(agent)
