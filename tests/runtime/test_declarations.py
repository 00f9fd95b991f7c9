"""A declaration takes effect, or is refused with the reason."""

import functools
import operator
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.bank import Bank, pay, statuses

from rienda import Agent, Cap, Limits, McpServer, schema_tool, tool
from rienda.core.declarations import laid_over
from rienda.core.policy import DECLARATIONS, Declarations, Policy
from rienda.errors import ConfigError
from rienda.mcp.catalogue import Catalogue


def test_the_keywords_are_the_fields_of_the_policy():
    assert typing.get_type_hints(Declarations) == DECLARATIONS


WRONG = [
    {"trusted_output": "false"},
    {"trust_exempt": "no"},
    {"idempotent": 1},
    {"repeatable": "never"},
    {"cap": 100},
    {"allow": ["ana"]},
    {"allow": {"to": "ana"}},
    {"allow": {"to": (name for name in ["ana"])}},
    {"secret": "memo"},
    {"nothing_happened": ValueError},
    {"nothing_happened": ["ValueError"]},
    {"timeout": True},
    {"expires_in": "600"},
    {"why": 3},
    {"effect": ["read"]},
]


@pytest.mark.parametrize("wrong", WRONG, ids=lambda table: next(iter(table)))
@pytest.mark.parametrize(
    "declare",
    [
        lambda wrong: Bank(**wrong),
        lambda wrong: Bank().transfer.declare(**wrong),
        lambda wrong: Bank().agent(permissions={"tr*": wrong}),
        lambda wrong: schema_tool("t", "", {"properties": {"to": {}, "memo": {}}}, len, **wrong),
        lambda wrong: McpServer(command="server", declare={"*": wrong}),
    ],
)
def test_a_value_of_the_wrong_type_is_refused_wherever_it_is_declared(declare, wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        declare(wrong)


@pytest.mark.parametrize(
    "settings",
    [
        {"rules": lambda call, run: None},
        {"rules": [lambda call: None]},
        {"limits": {"steps": 3}},
        {"permissions": {"transfer": "read"}},
        {"routes": [("pay", "transfer")]},
        {"reviewer": lambda pending: None},
        {"instructions": ["Be exact."]},
    ],
    ids=lambda table: next(iter(table)),
)
def test_so_is_an_agents_setting(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))[:4]):
        Bank().agent(**settings)


def test_so_are_the_parts_of_a_cap_and_a_limit():
    for wrong in (lambda: Cap(5, per_day=1), lambda: Cap(per_day=True), lambda: Limits(tokens="9")):
        with pytest.raises(ConfigError):
            wrong()


def test_overlapping_permissions_all_hold():
    permissions = {
        "tr*": {"cap": Cap("amount", per_day=100), "allow": {"to": ["ana"]}},
        "transfer": {"cap": Cap("amount", ask_above=80), "allow": {"memo": [""]}},
    }
    turn = [pay(70), pay(1, "eve"), pay(71), pay(30)]
    run = Bank(cap=None).agent(turn, "ok", permissions=permissions).run_sync("Pay")
    assert statuses(run) == ["done", "denied", "denied", "done"]


def test_they_do_for_an_mcp_server_too():
    declare = {
        "pay": {"cap": {"amount": "sum", "ask_above": 80}, "secret": ["pin"]},
        "*": {"cap": {"amount": "sum", "per_day": 100}, "secret": ["token"]},
    }
    policy = Catalogue({}, declare, {}, None, (), False).policy({"name": "pay"}, {})
    assert policy.cap == Cap("sum", 80, per_day=100) and set(policy.secret) == {"pin", "token"}


@pytest.mark.parametrize(
    ("permissions", "says"),
    [
        ({"tr*": {"autonomy": "approve"}, "*": {"autonomy": "auto"}}, "disagree on autonomy"),
        ({"tr*": {"allow": {"to": ["a"]}}, "*er": {"allow": {"to": ["b"]}}}, "allow.to"),
        ({"tr*": {"cap": Cap(per_day=9)}, "transfer": {"cap": Cap("amount", 5)}}, "one cap"),
        (
            {"tr*": {"cap": Cap(per_day=9)}, "transfer": {"cap": Cap(per_day=2, key="to")}},
            "one cap",
        ),
    ],
)
def test_permissions_that_cannot_both_hold_are_refused(permissions, says):
    with pytest.raises(ConfigError, match=says):
        Bank(cap=None).agent(permissions=permissions)


BOUNDS = st.dictionaries(
    st.sampled_from(["ask_above", "per_run", "per_day"]), st.integers(1, 3), min_size=1
)


@given(st.lists(BOUNDS, min_size=1, max_size=4))
def test_each_bound_comes_from_the_most_specific_entry_that_names_it(tables):
    entries = [("a" * n + "*", {"cap": Cap("x", **bounds)}) for n, bounds in enumerate(tables)]
    assert laid_over(Policy(), entries, "aaaa").cap == Cap(
        "x", **functools.reduce(operator.or_, tables)
    )


async def slow(amount):
    return amount


@pytest.mark.parametrize(
    "cap",
    [
        Cap(lambda amont: amont, per_day=9),
        Cap(lambda amount, units: amount * units, per_day=9),
        Cap(lambda amount, memos="": amount, per_day=9),
        Cap(lambda total, **rest: total, per_day=9),
        Cap("amount", per_day=9, key=lambda to_account: to_account),
        Cap(slow, per_day=9),
    ],
)
def test_a_caps_function_whose_parameter_matches_no_argument_is_refused(cap):
    with pytest.raises(ConfigError, match=r"no argument|async"):
        Bank(cap=cap)


@pytest.mark.parametrize(
    "key", [lambda who: who, lambda who: f"{who}", lambda who: who == "ana", lambda to: to.lower]
)
def test_one_that_only_a_call_can_expose_denies_it(key):
    bank = Bank(cap=Cap("amount", 50, per_day=100, key=key))
    assert statuses(bank.agent(pay(5), "ok").run_sync("Pay")) == ["denied"]


class Prices:
    def double(self, amount):
        return 2 * amount


@pytest.mark.parametrize(
    "doubled",
    [
        Prices().double,
        functools.partial(lambda rate, amount: rate * amount, 2),
        lambda amount, rate=2: rate * amount,
        lambda amounts: 2 * amounts["amount"],
    ],
)
def test_any_callable_gets_the_arguments_that_it_names(doubled):
    run = Bank(cap=Cap(doubled, ask_above=100)).agent([pay(50), pay(51)]).run_sync("Pay")
    assert statuses(run) == ["done", "asking"]


def test_an_undo_whose_optional_parameter_misses_its_argument_is_refused():
    def release(room_id: int = 0) -> None: ...

    def book(room: int) -> None: ...

    with pytest.raises(ConfigError, match="nothing supplies 'room_id'"):
        tool(book, effect="write", undo=release)


@pytest.mark.parametrize(
    "amount", [lambda payees: len(payees), lambda payees: int("eve" in payees)]
)
def test_so_does_a_caps_function_that_counts_the_arguments_and_reads_none(amount):
    run = Bank(cap=Cap(amount, per_day=10), autonomy="auto").agent(pay(1), "No.").run_sync("Pay")
    assert statuses(run) == ["denied"] and "matches no argument" in run.calls[0].reason


@pytest.mark.parametrize("bound", [{"allow": {"amount": [10]}}, {"cap": Cap("amount", per_day=99)}])
def test_the_gate_sees_a_default_that_the_tool_fills_in(bound):
    sent, fields = [], {"amount": {"default": 100}, "memo": {"default": ""}}
    wire = schema_tool("wire", "", {"properties": fields}, sent.append, autonomy="auto", **bound)
    agent = Agent(tools=[wire])
    given = ({}, {"amount": 10}, {"amount": 10, "memo": ""})
    runs = [agent.call_sync("wire", arguments, session="s") for arguments in given]
    assert [statuses(run) for run in runs] == [["denied"], ["done"], ["asking"]]
    assert sent == [{"amount": 10}]


def test_an_allow_list_takes_a_number_however_it_is_spelled():
    agent = Bank(allow={"amount": [5.0, 100]}).agent([pay(5), pay("100.0"), pay(6)], "Done.")
    assert statuses(agent.run_sync("Pay")) == ["done", "done", "denied"]


@pytest.mark.parametrize("name", ["payment", "wire_*"])
def test_a_bound_on_a_tool_that_the_server_lacks_is_refused(name):
    Catalogue({name: "read"}, {}, {}, None, (), False).check(["pay"], "bank")
    with pytest.raises(ConfigError, match="no tool that matches"):
        Catalogue({}, {name: {"secret": ["pin"]}}, {}, None, (), False).check(["pay"], "bank")
