"""All that an author wrote for the model reaches it."""

import dataclasses
import functools
import json
import re
from typing import Annotated, Literal, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import Doc

from rienda import Agent, Context, schema_tool, tool

type Airport = Annotated[str, "An IATA code"]

GOOGLE = """An account's balance.

Args:
    account: Its number,
        with no spaces.
    ctx: Not for the model.

Returns:
    Cents.

Use this only after the customer has confirmed."""
NUMPY = """An account's balance.

Parameters
----------
account : str
    Its number,
    with no spaces.

Returns
-------
Cents.

Use this only after the customer has confirmed."""
SPHINX = """An account's balance.

:param str account: Its number,
    with no spaces.
:returns: Cents.

Use this only after the customer has confirmed."""


def documented(text):
    def balance(account: str, ctx: Context, day: str = ""): ...

    balance.__doc__ = text
    return tool(balance).spec


@pytest.mark.parametrize("text", [GOOGLE, NUMPY, SPHINX])
def test_a_parameters_note_moves_to_it_and_the_rest_stays(text):
    spec = documented(text)
    assert spec.parameters["properties"]["account"]["description"] == "Its number,\nwith no spaces."
    assert spec.description.startswith("An account's balance.\n\n")
    assert spec.description.endswith("Cents.\n\nUse this only after the customer has confirmed.")
    assert not re.search("Args|Parameters|number|model", spec.description)


SHAPES = [
    *("", "Args:", "Returns:", "Warning:", "Parameters", "----------", "{}", "    {}"),
    *("        {}", "    account: {}", "    day (str, {}): {}", "    typo: {}", "account : {}"),
    *("day : str", ":param account: {}", ":param {} day: {}", ":type day: {}", "@param day: {}"),
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(SHAPES), max_size=10))
def test_no_word_of_any_docstring_is_lost(shapes):
    text = "\n".join(["Top.", *shapes])
    for number in range(text.count("{}")):
        text = text.replace("{}", f"word{number}a word{number}b", 1)
    spec = documented(text)
    sent = spec.description + json.dumps(spec.parameters)
    assert [word for word in re.findall(r"word\w+", text) if word not in sent] == []


def test_annotated_text_is_kept_at_any_depth():
    class Seat(BaseModel):
        row: Annotated[int, "From the front"] = Field(alias="Row")

    @dataclasses.dataclass
    class Bag:
        weight: Annotated[int, "In kilos"]

    class Meal(TypedDict):
        kind: Annotated[str, "As on the menu"]

    def book(
        start: Airport,
        stops: list[Annotated[str, Doc("A city")]] | None,
        cabin: Annotated[Literal["first"], "Its class", Field(description="As sold")],
        seat: Seat,
        bag: Bag,
        meal: Meal,
    ):
        """Book.

        Args:
            cabin: Ask first.
        """

    schema = tool(book).spec.parameters
    notes = [schema["properties"][name]["description"] for name in ("start", "stops", "cabin")]
    assert notes == ["An IATA code", "A city", "As sold\nIts class\nAsk first."]
    inner = [
        each for kind in schema["$defs"].values() for each in kind.get("properties", {}).values()
    ]
    assert {each["description"] for each in inner} == {
        "From the front",
        "In kilos",
        "As on the menu",
    }


def test_partials_and_callable_objects_keep_their_names_and_words():
    def stock(depot: str, item: str) -> str:
        """Stock in a depot."""

    north = functools.partial(stock, "north")
    north.__name__, north.__doc__ = "north_stock", "Stock in the north."
    wrapped = functools.update_wrapper(functools.partial(stock, "south"), stock)

    class Counter:
        """Counts."""

        def __call__(self, item: str):
            """Never guess."""

    specs = [tool(each).spec for each in (north, functools.partial(north), wrapped, Counter())]
    assert [(each.name, each.description) for each in specs] == [
        *[("north_stock", "Stock in the north.")] * 2,
        ("stock", "Stock in a depot."),
        ("Counter", "Counts.\n\nNever guess."),
    ]
    assert all([*each.parameters["properties"]] == ["item"] for each in specs)


@pytest.mark.parametrize(
    ("kind", "kept"), [("cents", True), ("EUR", True), ("str, optional", False)]
)
def test_brackets_that_say_more_than_a_type_are_kept(kind, kept):
    spec = documented(f"Top.\n\nArgs:\n    account ({kind}): Its number.")
    assert (kind in spec.parameters["properties"]["account"]["description"]) == kept


@pytest.mark.parametrize(
    ("shape", "value", "status"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, "done"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0, "invalid"),
        ({"type": "STRING", "nullable": True}, None, "done"),
        ({"type": "STRING", "nullable": True}, "12", "done"),
        ({"type": "number", "nullable": True, "maximum": "5"}, 9, "invalid"),
    ],
)
def test_a_schema_of_an_old_draft_checks_what_its_author_meant(shape, value, status):
    schema = {"type": "object", "properties": {"x": shape}}
    echo = schema_tool("echo", "Echo.", schema, lambda given: given, effect="read")
    record = Agent(tools=[echo], journal=":memory:").call_sync("echo", {"x": value}).calls[0]
    assert record.status == status
    assert status == "invalid" or json.loads(record.result) == {"x": value}
