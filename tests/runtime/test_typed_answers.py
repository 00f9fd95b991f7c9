"""A typed answer is taken if it has one reading, exactly, and is sent back if it has not."""

import datetime
import enum
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from rienda import Agent, Desk, tool
from rienda.core.answer_text import answer_as_json, json_within
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel

LONG = "12345678901234567.89"
Topic = Literal["refund", "other"]


class Count(BaseModel):
    units: int
    note: str = "none"


class Check(BaseModel):
    ok: bool = True


class Size(enum.Enum):
    SMALL = "small"


def run_with(kind, reply):
    agent = Agent(ScriptedModel(*[reply] * 9), output=kind, journal=":memory:")
    return agent.run_sync("Say"), agent


@pytest.mark.parametrize(
    ("kind", "reply", "wanted"),
    [
        (Decimal, LONG, Decimal(LONG)),
        (dict[str, Decimal], f'{{"total": {LONG}}}', {"total": Decimal(LONG)}),
        (Count, '```json\n{"units": 12}', Count(units=12)),
        (Count, 'Here it is:\r\n```JSON\r\n{"units": 12}\r\n```\r\nMore?', Count(units=12)),
        (Count, 'The count is {"units": 12, "note": "a ``` }"}.', Count(units=12, note="a ``` }")),
        (Count, '{"units": 12, "note": null}', Count(units=12)),
        (list[int], "As in [1], they are: [2, 3]", [2, 3]),
        (int, "```\n12\n```", 12),
        (Topic, "refund", "refund"),
        (Topic, "**Refund**.", "refund"),
        (Topic | None, "null", None),
        (Literal["1", "2"], "2", "2"),
        (Size, '"Small"', Size.SMALL),
        (bool, "True", True),
        (datetime.date, "2027-01-06", datetime.date(2027, 1, 6)),
        (Count | str, "For which day?", "For which day?"),
        (Count | str, '"Quoted"', "Quoted"),
        (Count | str, "42", "42"),
        (Count | str, 'Do you mean {"units": 2}, or more?', 'Do you mean {"units": 2}, or more?'),
        (Count | str, 'Here:\n{"units": 12}', Count(units=12)),
    ],
)
def test_an_answer_with_one_reading_is_taken_at_once(kind, reply, wanted):
    run, agent = run_with(kind, reply)
    assert run.output == wanted and type(run.output) is type(wanted)
    assert len(agent.llm.requests) == 1 and agent.replay_sync(run.id).divergence is None


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Count, 'Either {"units": 1} or {"units": 2}'),
        (Count, '```json\n{"units": 1}\n```\nor\n```json\n{"units": 2}\n```'),
        (Count, '{"all": {"units": 12}'),
        (Count | str, '{"units": "many"}'),
        (Count | str, '{"units": 12'),
        (Count | str, 'Here it is: {"units": 12'),
        (list[int], "I found none, see [1]"),
        (Count, '<think>maybe {"units": 1}</think>I cannot tell.'),
        (Count, 'A reply would look like {"units": 1}, but I have no data.'),
        (Check, 'Error: {"error": "forbidden"}'),
        (Literal["5"], ".5"),
        (Topic, "not a refund"),
        (Literal["ok", "OK"], "Ok"),
        (float, '"NaN"'),
        (float, "1e999"),
        (list, "[" * 100 + "]" * 100),
        (list, "[" * 100_000),
    ],
    ids=lambda each: str(each)[:40],
)
def test_any_other_is_sent_back(kind, reply):
    assert "never fitted the output type" in run_with(kind, reply)[0].reason


def test_digits_are_kept_without_the_type_too():
    run, agent = run_with(Decimal, LONG)
    assert Desk(agent.store).get(run.id).output == Decimal(LONG) and run.text == LONG


def test_an_iterable_is_not_used_up_by_its_check():
    def total(numbers: Iterable[int]) -> int:
        return sum(numbers)

    with pytest.raises(ConfigError, match="use a list"):
        tool(total)
    assert list(run_with(Iterable[int], "[1, 2]")[0].output) == [1, 2]


objects = st.dictionaries(st.text(), st.text() | st.integers() | st.lists(st.text("`{}[]:\n")))
words = st.text("abc ,.\n")
FRAMES = ["{}", "{1}\n```json\n{0}", "{1}\n```\n{0}\n```\n{2}", "{1}{0}\n{2}"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(objects, words, words, st.sampled_from(FRAMES))
def test_an_object_is_found_whole_in_any_frame(value, before, after, frame):
    assert json.loads(json_within(frame.format(json.dumps(value), before, after))) == value


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text('`{}[]":,1a \n\\'))
def test_text_is_never_changed_where_text_is_all_that_is_wanted(text):
    found = json.loads(answer_as_json(text, {"type": "string"}))
    assert found == text.strip() or json.dumps(found) in text or "\\" in text
