import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.core.messages import Call, Example, ToolSpec, User
from rienda.models import Request
from rienda.models.local.choosing import invented

END = "<|im_end|>"
LOAN = ToolSpec(
    "loan",
    "",
    {"properties": {"amount": {}, "who": {}, "page": {}}, "required": ["amount", "who"]},
    (Example("", {"amount": 80000, "who": "IB-2040"}),),
)


def made_up(arguments, known, unsure):
    return invented(Call("loan", json.dumps(arguments)), LOAN, known, unsure)


@pytest.mark.parametrize(
    ("arguments", "known", "unsure", "expected"),
    [
        ({"who": "IB-2040"}, "What is my balance?", False, ["who"]),
        ({"who": "IB-2040"}, "the balance of ib 2040", True, []),
        ({"who": "ann@example.com"}, "Mail her", True, ["who"]),
        ({"who": "ann@example.com"}, "Mail Ann@example.com.", True, []),
        ({"amount": 5000}, "Lend me something", True, ["amount"]),
        ({"amount": 5000}, "Lend me five thousand", False, []),
        ({"amount": 200000}, "Lend me 200k", True, []),
        ({"amount": 0.031}, "al 3,1 %", True, []),
        ({"who": "Ann", "page": 1}, "Look her up", True, []),
    ],
)
def test_a_figure_is_invented_only_if_nothing_supports_it(arguments, known, unsure, expected):
    assert made_up(arguments, known, unsure) == expected


@given(st.integers(0, 10**12), st.sampled_from([",", ".", ""]))
def test_a_number_that_was_given_is_never_invented(amount, separator):
    assert made_up({"amount": amount}, f"Lend {amount:,} €.".replace(",", separator), True) == []


def taking(name, **properties):
    schema = {"properties": properties, "required": list(properties)}
    return ToolSpec(
        name, "", schema, (Example("For the record", {"id": "AB-123"}),) * (name == "s")
    )


async def test_an_id_from_an_example_is_not_called_with(tiny):
    local, tool = tiny(["<", END], likes="s]"), taking("s", id={"const": "AB-123"})
    assert (await local.reply(Request("", [User("Mine?")], [tool]))).calls == ()
    assert (await local.reply(Request("", [User("AB-123?")], [tool]))).calls


async def test_a_close_second_that_uses_the_users_id_wins(tiny):
    local, tools = tiny("<", likes="tu]"), [taking("t"), taking("u", id={"const": "CD-456"})]
    for words, name in (("Anything?", "t"), ("Anything on cd-456?", "u")):
        reply = await local.reply(Request("", [User(words)], tools))
        assert [call.name for call in reply.calls] == [name]
