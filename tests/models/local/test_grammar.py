import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.core.messages import Call, ToolSpec
from rienda.models.local import fallback
from rienda.models.local.grammar import Grammar

SYNTAX = fallback.SYNTAX
TEXT = st.text() | st.sampled_from(SYNTAX)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
ARGUMENTS = st.dictionaries(TEXT, VALUES, max_size=3).map(fallback.to_json)
CALLS = st.lists(st.builds(Call, st.sampled_from(["a", "a.b"]), ARGUMENTS), min_size=1, max_size=3)


def accepts(parameters, arguments):
    text = SYNTAX.write([Call("a", json.dumps(arguments))]).removeprefix(SYNTAX.head)
    return Grammar.for_calls([ToolSpec("a", "", parameters)], SYNTAX).allows(text.encode())


@given(CALLS)
def test_calls_are_read_back_as_they_were_written(calls):
    assert SYNTAX.read(SYNTAX.write(calls).removeprefix(SYNTAX.head)) == tuple(calls)


def test_the_shape_is_enforced_and_the_bounds_are_left_to_validation():
    properties = {
        "years": {"type": "integer", "maximum": 50},
        "code": {"type": "string", "pattern": "(?=a)a+", "maxLength": 100_000},
    }
    schema = {"properties": properties, "required": ["years"]}
    assert accepts(schema, {"years": 60, "code": "b"})
    for wrong in ({}, {"years": "60"}, {"years": 6, "other": 1}):
        assert not accepts(schema, wrong)


def test_a_tool_with_no_parameters_takes_none():
    assert accepts({"properties": {}}, {})
    assert not accepts({"properties": {}}, {"a": 1})


@pytest.mark.parametrize("broken", [{"$ref": "#/$defs/missing"}, {"type": "dict"}])
def test_a_schema_that_no_grammar_follows_keeps_its_tool(broken):
    assert accepts({"properties": {"x": broken}, "required": ["x"]}, {"x": 1})


def test_real_servers_tools_are_all_described_and_callable(shared_data):
    lines = (shared_data / "mcp-tools.jsonl").read_text("utf-8").splitlines()
    for found in (json.loads(line)["tool"] for line in lines):
        tool = ToolSpec(found["name"], found.get("description") or "", found["inputSchema"])
        shown = fallback.catalogue([tool])
        assert all(f'"{name}"' in shown for name in tool.parameters.get("properties", ()))
        assert Grammar.for_calls([tool], SYNTAX).advance(b"").startswith(tool.name.encode())
