from __future__ import annotations

import datetime
import enum
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from rienda import Agent, Limits, schema_tool, tool
from rienda.core.arguments import decode_arguments
from rienda.errors import ConfigError, InvalidArguments
from rienda.testing import ScriptedModel, call


class Cat(BaseModel):
    kind: Literal["cat"]
    friends: list[Cat] = []


class Dog(BaseModel):
    kind: Literal["dog"]


@dataclass
class Box:
    side: int


class Size(enum.Enum):
    SMALL = "small"


def test_hints_become_a_schema_and_arguments_become_instances():
    @tool
    def ship(
        pet: Cat | Dog,
        litter: list[Cat],
        size: Size,
        price: Annotated[Decimal, Field(gt=0)],
        on: datetime.date,
        box: Box | None = None,
        json: int = Field(3, description="A name that pydantic reserves"),
    ):
        """Ship a pet.

        Args:
            price: In euros.
        """

    properties = ship.spec.parameters["properties"]
    assert ship.spec.description == "Ship a pet."
    assert properties["price"] == {
        "type": "number",
        "exclusiveMinimum": 0,
        "description": "In euros.",
    }
    text = (
        '{"pet": {"kind": "dog"}, "litter": [{"kind": "cat"}], "size": "small", "on": "2027-01-02",'
        ' "price": 12345678901234567.89, "box": "{\\"side\\": 2}", "json": null}'
    )
    assert ship.parse(decode_arguments(text))[0] == {
        "pet": Dog(kind="dog"),
        "litter": [Cat(kind="cat")],
        "size": Size.SMALL,
        "price": Decimal("12345678901234567.89"),
        "on": datetime.date(2027, 1, 2),
        "box": Box(2),
        "json": 3,
    }


SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "tree": {"$ref": "#/definitions/tree"},
        "count": {"type": "integer"},
        "maybe": {"type": ["integer", "null"]},
    },
    "required": ["text"],
    "definitions": {
        "tree": {"type": "object", "properties": {"left": {"$ref": "#/definitions/tree"}}}
    },
}


def test_a_schema_tool_gets_strings_untouched_and_no_null_that_it_forbids():
    got = []
    echo = schema_tool("echo", "Echo.", SCHEMA, got.append, effect="read")
    turn = [
        call("echo", text='{"a": 1}', tree='{"left": {}}', count=None, maybe=None),
        call("echo", text="007"),
        call("echo", text="", tree={"left": 3}),
    ]
    run = Agent(ScriptedModel(*turn, "ok"), tools=[echo]).run_sync("go")
    assert got == [{"text": '{"a": 1}', "tree": {"left": {}}, "maybe": None}, {"text": "007"}]
    assert "tree.left" in run.calls[2].reason


def test_a_remote_reference_is_never_fetched():
    schema = {"type": "object", "properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}
    with pytest.raises(InvalidArguments, match="never fetched"):
        schema_tool("odd", "", schema, print).parse({"a": 1})


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda: 1, "cannot name a tool"),
        (print, "by name|signature"),
        ("text", "must be a function"),
        (json.JSONEncoder.encode, "is a method"),
    ],
)
def test_what_cannot_be_a_tool_says_why(function, says):
    with pytest.raises((ConfigError, ValueError), match=says):
        tool(function)


def test_deep_nesting_is_refused():
    for depth in (100, 100_000):
        with pytest.raises(InvalidArguments):
            decode_arguments('{"a":' + "[" * depth + "]" * depth + "}")


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, min_size=1), st.data())
def test_arguments_round_trip_and_no_truncation_of_them_parses(arguments, data):
    text = json.dumps(arguments)
    assert decode_arguments(text) == arguments
    with pytest.raises(InvalidArguments):
        decode_arguments(text[: data.draw(st.integers(1, len(text) - 1))])


def test_a_limit_that_is_always_on_cannot_be_none():
    with pytest.raises(ConfigError, match="steps must be a number"):
        Limits(steps=None)
    with pytest.raises(ConfigError, match="positive numbers of seconds"):
        schema_tool("t", "", {}, len, timeout=None)
