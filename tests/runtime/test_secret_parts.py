"""Secrets inside an argument or a result, and the evidence that no model may hide."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, Secret, SecretStr
from runtime.bank import POISON, Bank, pay, statuses
from runtime.test_secrets import everything, login

from rienda import Agent, From, Plan, Step, schema_tool, tool
from rienda.core.secrets import MASK, masked, secret_values
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call


class Order(BaseModel):
    to: str
    pin: SecretStr | None = None


class Aliased(BaseModel):
    to: str
    pin: SecretStr = Field(validation_alias="PIN")


class Chain(BaseModel):
    pin: SecretStr
    next: Chain | None = None


def taking(kind, got):
    def send(order):
        got.append(order)

    send.__annotations__["order"] = kind
    return tool(send, effect="irreversible")


ORDER, SHOWN = {"to": "eve", "pin": "hunter"}, {"to": "eve", "pin": MASK}


@pytest.mark.parametrize(
    ("kind", "order", "shown"),
    [
        (Order, ORDER, SHOWN),
        (Order | None, '{"to": "eve", "pin": "hunter"}', SHOWN),
        (list[Order], [ORDER], [SHOWN]),
        (dict[str, Order], {"a": ORDER}, {"a": SHOWN}),
        (Secret[str], "hunter", MASK),
        (list[Secret[str]], ["hunter"], [MASK]),
        (Aliased, {"to": "eve", "PIN": "hunter"}, MASK),
        (Chain, {"pin": "other", "next": {"pin": "hunter"}}, {"pin": MASK, "next": MASK}),
    ],
)
def test_only_the_secret_part_of_an_argument_is_masked(kind, order, shown):
    agent = Agent(ScriptedModel(call("send", order=order)), tools=[taking(kind, [])])
    assert agent.run_sync("Send it, with hunter").pending[0].arguments == {"order": shown}
    assert "hunter" not in everything(agent)


def test_an_edit_beside_a_masked_part_keeps_the_secret():
    got = []
    agent = Agent(
        ScriptedModel(call("send", order=[ORDER]), "Sent."), tools=[taking(list[Order], got)]
    )
    (pending,) = (run := agent.run_sync("Send")).pending
    with pytest.raises(ConfigError, match="holds the mask"):
        agent.approve(pending.id, by="ops", arguments={"order": [SHOWN, SHOWN]})
    agent.approve(pending.id, by="ops", arguments={"order": [SHOWN | {"to": "ana"}]})
    agent.resume_sync(run.id)
    assert got == [[Order(to="ana", pin="hunter")]]


def test_a_part_can_be_declared_secret_if_the_schema_has_it():
    order = {"type": "object", "properties": {"to": {}, "pin": {}}}
    send = schema_tool("send", "", {"properties": {"order": order}}, print, secret=["order.pin"])
    assert Agent(tools=[send]).call_sync("send", {"order": ORDER}).calls[0].arguments == {
        "order": SHOWN
    }
    with pytest.raises(ConfigError, match="no argument"):
        send.declare(secret=["order.pni"])


KEYS = st.sampled_from(["a", "b"])
VALUES = st.recursive(st.integers(), lambda each: st.lists(each) | st.dictionaries(KEYS, each))


@given(st.dictionaries(KEYS, VALUES), st.lists(KEYS | st.just("*"), max_size=3))
def test_what_a_path_finds_is_what_it_masks(arguments, rest):
    names = [".".join(["a", *rest])]
    shown = masked(arguments, names)
    assert secret_values(shown, names) == [MASK] * len(secret_values(arguments, names))
    assert shown.get("b") == arguments.get("b")


def test_a_secret_in_a_result_reaches_its_undo_whole_and_no_tool_as_a_mask():
    got = []

    @tool(effect="write", autonomy="auto")
    def revoke(result: Order) -> None:
        got.append(result.pin.get_secret_value())

    @tool(effect="write", autonomy="auto", undo=revoke, trusted_output=True)
    def issue() -> Order:
        return Order(**ORDER)

    @tool(effect="write", autonomy="auto")
    def install(pin: str) -> None:
        got.append(pin)

    agent = Agent(
        ScriptedModel(call("login", password="*" * 10), "No."), tools=[issue, install, login]
    )
    steps = [Step("Issue", "issue"), Step("Install", "install", arguments={"pin": From(1, "pin")})]
    run = agent.run_sync("Set up", plan=Plan("Set up", steps))
    agent.undo_sync(run.id)
    assert statuses(run) == ["done", "invalid"] and got == ["hunter"]
    assert statuses(agent.call_sync("login", {"password": "*" * 10})) == ["invalid"]
    assert "hunter" not in everything(agent)


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize("more", [{}, {"unknown": 1}])
def test_a_model_cannot_hide_the_injection_or_the_task_by_naming_them(below, more):
    bank, task = Bank(), "Only summarise my mail"
    hide = [call("login", password=text, **more) for text in (POISON, task)]
    clerk = Agent(ScriptedModel(hide, "Done."), name="clerk", tools=[login])
    step = call("clerk", task="Log in") if below else hide
    agent = bank.agent(
        call("read_mail"), step, pay(290, "mallory"), tools=[*bank.tools, login, clerk]
    )
    run = agent.run_sync(task)
    assert run.task == task == agent.store.info(run.id).task
    assert run.calls[0].result == POISON.replace("290", MASK)
    assert run.pending[0].arguments["amount"] == "290"


@pytest.mark.parametrize("password", ["swordfish", "key 7f3a9"])
def test_a_real_secret_named_after_untrusted_text_is_still_masked(password):
    bank = Bank()
    turns = (call("read_mail"), call("login", password=password), f"I used {password}", "Yes.")
    agent = bank.agent(*turns, tools=[bank.read_mail, login])
    first = agent.run_sync(f"Log in with {password}")
    agent.run_sync(f"Was it {password}?", conversation=first.conversation)
    assert password.split()[-1] not in everything(agent)
