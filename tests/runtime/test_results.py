"""A result is converted whole or refused, and a call is done only if its body ran."""

import asyncio
import collections
import concurrent.futures
import contextlib
import dataclasses
import datetime
import enum
import functools
import ipaddress
import itertools
import json
import pathlib
import sqlite3
import types
import typing
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda import Agent, From, Media, Plan, Step, tool
from rienda.errors import ConfigError
from rienda.tools.results import as_returned

DAY = datetime.datetime(2027, 1, 6)
JOIN = "SELECT 1 AS id, 2 AS id, 'bolts' AS item"
JOINED = [{"id": 1, "id (2)": 2, "item": "bolts"}]


class Colour(enum.Enum):
    RED = "red"


class Point(typing.NamedTuple):
    x: int


class Tagged(msgspec.Struct, tag="t", rename="camel"):
    unit_price: Decimal


class Counted(pydantic.BaseModel):
    units: int


@dataclasses.dataclass
class Holder:
    value: object


@pydantic.dataclasses.dataclass
class Account:
    name: str
    password: str = pydantic.Field(exclude=True)


@dataclasses.dataclass
class Session:
    name: str
    token: str

    def to_dict(self):
        return {"name": self.name}


class Booking(pydantic.BaseModel):
    booking_id: int = pydantic.Field(0, alias="bookingId")
    old: bytes = b""


class Opaque:
    def __str__(self):
        return "all of it, surely"


def sqlite_rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute(JOIN)


def alchemy_connection():
    return sqlalchemy.create_engine(
        "sqlite://", connect_args={"check_same_thread": False}
    ).connect()


def alchemy_rows():
    return alchemy_connection().execute(sqlalchemy.text(JOIN))


def record_of(function, effect="read"):
    made = tool(function, name="act", effect=effect, autonomy="auto")
    return Agent(tools=[made], journal=":memory:").call_sync("act", {}).calls[0]


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (lambda: np.arange(2000), list(range(2000))),
        (
            lambda: np.array([[1234567.89, np.nan], [np.inf, 0.5]]),
            [[1234567.89, None], ["Infinity", 0.5]],
        ),
        (
            lambda: {np.int64(1): np.bool_(True), (1, 2): np.longdouble(0.5)},
            {"1": True, "[1,2]": 0.5},
        ),
        (lambda: np.array([DAY], "datetime64[ns]"), ["2027-01-06T00:00:00.000000000"]),
        (lambda: np.array([(1, "a")], [("n", int), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (lambda: pd.DataFrame({"n": range(500)}), [{"n": n} for n in range(500)]),
        (lambda: pd.DataFrame([[1, 2, "bolts"]], columns=["id", "id", "item"]), JOINED),
        (
            lambda: pd.DataFrame(
                {"at": [DAY, None], "n": pd.array([None, 2**60], "Int64")}, ["a", "b"]
            ),
            [
                {"index": "a", "at": "2027-01-06T00:00:00", "n": None},
                {"index": "b", "at": None, "n": 2**60},
            ],
        ),
        (
            lambda: pd.Series([5, 6], [pd.Period("2027-01", "M")] * 2),
            {"2027-01": 5, "2027-01 (2)": 6},
        ),
        (lambda: [pd.Series([5]), pd.Index(["a"]), pd.Timedelta(days=1)], [[5], ["a"], "P1D"]),
        (lambda: pl.DataFrame({"n": range(500)}), [{"n": n} for n in range(500)]),
        (lambda: pl.Series([1, None]), [1, None]),
        (sqlite_rows, JOINED),
        (lambda: sqlite_rows().fetchall(), JOINED),
        (alchemy_rows, JOINED),
        (lambda: alchemy_rows().mappings().all(), JOINED),
        (lambda: sqlite3.connect(":memory:").execute(JOIN), JOINED),
        (lambda: [Account("ana", "hash"), Session("ana", "token")], [{"name": "ana"}] * 2),
        (lambda: {"out": "señal".encode()}, {"out": "señal"}),
        (
            lambda: {"rows": (n for n in range(2)), "keys": {"a": 1}.keys()},
            {"rows": [0, 1], "keys": ["a"]},
        ),
        (lambda: [Point(1), Colour.RED, collections.deque([1])], [{"x": 1}, "red", [1]]),
        (lambda: Holder(Tagged(Decimal("NaN"))), {"value": {"type": "t", "unitPrice": None}}),
        (lambda: types.SimpleNamespace(path=pathlib.PurePosixPath("a/b")), {"path": "a/b"}),
        (
            lambda: [ipaddress.ip_address("::1"), pydantic.AnyUrl("a://b"), "\ud800"],
            ["::1", "a://b", "?"],
        ),
    ],
)
def test_data_arrives_whole(make, wanted):
    record = record_of(lambda: make())
    assert record.status == "done" and json.loads(record.result) == wanted


def test_media_anywhere_in_a_result_is_attached():
    pages = [Media("image/png", b"1", "one.png"), Media("image/png", b"2")]
    returned = as_returned({"title": "Scan", "pages": [pages[0], Holder(pages[1])]})
    assert returned.media == tuple(pages) and returned.has_text
    assert json.loads(returned.text)["pages"] == [
        "[stand-in for attachment 1, one.png]",
        {"value": "[stand-in for attachment 2, image/png]"},
    ]


def test_only_words_that_the_author_did_not_declare_are_text():
    numbers = [np.arange(3), pd.Series([0.5]), Point(1), Counted(units=1), Holder(DAY)]
    assert not as_returned(numbers).has_text
    header = collections.namedtuple("Row", "pay_eve")
    keyed = pydantic.RootModel[dict[str, int]]({"root": 1})
    for value in (pd.DataFrame({"pay eve": [1]}), header(1), keyed, np.array(["x"]), b"x"):
        assert as_returned(value).has_text


@pytest.mark.parametrize("part", [Opaque(), pl.LazyFrame({"n": [1]})], ids=["object", "lazy"])
def test_what_has_no_json_form_fails_a_read_and_is_named_in_an_effects_result(part):
    name = type(part).__name__
    read = record_of(lambda: {"id": 7, "part": part})
    assert read.status == "failed" and f"a {name}, which has no JSON form" in read.result
    effect = record_of(lambda: {"id": 7, "part": part}, "write")
    assert effect.status == "done"
    assert json.loads(effect.result) == {
        "id": 7,
        "part": f"[stand-in for a {name}, which has no JSON form]",
    }


def test_an_endless_result_is_refused():
    circle = []
    circle += [circle, circle]
    assert "holds itself" in record_of(lambda: circle).result
    assert "1,000,000 items" in record_of(lambda: itertools.count()).result
    assert record_of(lambda: itertools.count(), "write").status == "unknown"


def logged(function):
    return functools.wraps(function)(lambda: function())


def forgets_to_await(function):
    async def wrapper():
        return function()

    return wrapper


def in_a_pool(function):
    return lambda: concurrent.futures.ThreadPoolExecutor().submit(function)


def test_a_body_that_a_decorator_hands_back_is_run():
    ran = []

    def plain():
        ran.append(1)
        return ["shipped"]

    def generator():
        yield from plain()

    async def coroutine():
        return plain()

    async def async_generator():
        yield plain()[0]

    bodies = (generator, coroutine, async_generator)
    made = [wrap(body) for wrap in (logged, forgets_to_await) for body in bodies]
    for count, function in enumerate([*made, in_a_pool(plain)], 1):
        record = record_of(function, "irreversible")
        assert (record.status, record.result, len(ran)) == ("done", '["shipped"]', count)


def half_done():
    yield 1
    raise OSError("down")


@pytest.mark.parametrize(
    "function",
    [
        lambda: [asyncio.sleep(0)],
        lambda: half_done,
        lambda: functools.partial(half_done),
        contextlib.contextmanager(half_done),
        logged(half_done),
        lambda: {"sent": half_done()},
    ],
)
def test_work_that_was_left_undone_is_never_recorded_as_done(function):
    assert record_of(function, "irreversible").status == "unknown"
    assert record_of(function).status == "failed"


leaves = st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300)
values = st.recursive(leaves, lambda each: st.lists(each) | st.dictionaries(st.text(), each))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(values)
def test_plain_data_is_its_own_json(value):
    assert json.loads(as_returned([value]).text) == [value]


def test_an_effect_is_done_though_what_it_returns_cannot_be_read():
    record = record_of(
        lambda: alchemy_connection().execute(sqlalchemy.text("CREATE TABLE t (a)")), "write"
    )
    assert record.status == "done" and "raised ResourceClosedError" in record.result


def test_an_effect_may_not_have_a_cache():
    cached = logged(functools.cache(lambda: 1))
    assert record_of(cached).status == "done"
    with pytest.raises(ConfigError, match="has a cache"):
        record_of(cached, "write")


@pytest.mark.parametrize(
    ("value", "comes_back"),
    [
        (b"old contents", True),
        (Booking(bookingId=7, old=b"text"), True),
        (b"\xff", False),
        ({"id": Opaque()}, False),
    ],
)
def test_an_undo_and_a_plan_get_the_result_itself_or_do_not_run(value, comes_back):
    got = []

    def restore(result: type(value)):
        got.append(result)

    freely = {"effect": "write", "autonomy": "auto", "trusted_output": True}
    undo = tool(restore, **freely)
    change = tool(lambda: value, name="change", undo=undo, **freely)
    agent = Agent(tools=[change, undo], journal=":memory:")
    undone = agent.undo_sync(agent.call_sync("change", {}).id)
    assert (got, bool(undone.cannot)) == ([value] if comes_back else [], not comes_back)
    if not comes_back:
        steps = [Step("Change", "change"), Step("Use", "restore", arguments={"result": From(1)})]
        assert agent.run_sync("Go", plan=Plan("Both", steps)).status == "stopped" and not got
