"""Properties of the stream splitter, the readers, the call recovery and the schema rewrites."""

import contextlib
import json

import jsonschema_rs
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models.dialects import WRITERS, Turn
from models.provider import ADD, NAMES, ask

from rienda.models import model, schemas
from rienda.models.failures import Failed, refusal
from rienda.models.text_calls import written_calls
from rienda.models.transport import Events

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
objects = st.dictionaries(st.text(max_size=4), values, max_size=3)


@given(st.lists(objects, max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 40))
def test_events_survive_any_line_ending_and_any_split(payloads, end, size):
    def event(payload):
        lines = json.dumps(payload, indent=0, ensure_ascii=False).split("\n")
        return "".join(f"data: {line}{end}" for line in lines) + f": note{end}event: x{end}{end}"

    stream, events = ("\ufeff" + "".join(map(event, payloads))).encode(), Events()
    found = [e for at in range(0, len(stream), size) for e in events.feed(stream[at : at + size])]
    assert [json.loads(each) for each in found] == payloads


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("dialect", NAMES)
@given(streamed=st.booleans(), junk=values)
def test_a_reply_with_any_field_spoilt_is_read_or_refused_cleanly(dialect, streamed, junk):
    made, request = model(NAMES[dialect]), ask()
    sent = made.history(made.name, made.model, made.settings, frozenset(), request)
    body = json.loads(
        json.dumps(WRITERS[dialect](Turn("Hi", [("add", "{}")], "s", ids=["c"]), streamed))
    )
    for holder, key in list(places(body)):
        kept, holder[key] = holder[key], junk
        reader = made.reader(made.name, request)
        reader.history, reader.streamed = sent, streamed
        with contextlib.suppress(Failed, msgspec.DecodeError):
            for event in body if streamed else [body]:
                (reader.event if streamed else reader.whole)(json.dumps(event).encode())
            assert isinstance(reader.reply().text, str)
        holder[key] = kept


@given(values, st.sampled_from([400, 429, 500]), st.text(max_size=40))
def test_any_error_body_and_header_give_a_failure(body, status, after):
    failed = refusal(status, json.dumps({"error": body}).encode(), {"retry-after": after})
    assert str(status) in str(failed) and failed.pause(0) >= 0


@given(st.lists(objects, min_size=1, max_size=3), st.sampled_from(["", "Sure.\n"]))
def test_tagged_calls_round_trip(arguments, before):
    calls = (json.dumps({"name": "add", "arguments": each}) for each in arguments)
    found = written_calls(before + "".join(f"<tool_call>{c}</tool_call>\n" for c in calls), [ADD])
    assert [json.loads(call.arguments) for call in found.calls] == arguments


PIECES = ["<tool_call>", "</tool_call>", "<function=add>", "</function>", "<parameter=a>"]
PIECES += [
    "</parameter>",
    '{"name":"add","arguments":{}}',
    '{"name":"rm","arguments":{}}',
    "{",
    "`",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8))
def test_only_offered_tools_with_whole_arguments_are_ever_recovered(pieces):
    found = written_calls("".join(pieces), [ADD])
    for call in found.calls if found else ():
        assert call.name == "add" and isinstance(json.loads(call.arguments), dict)


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: schema_of(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": [*map(schema_of, value), {"type": "null"}]}
    if isinstance(value, str):
        return {"oneOf": [{"type": "string", "maxLength": 5000}, {"$ref": "#/definitions/Whole"}]}
    return {"const": value}


@given(objects)
def test_a_rewritten_schema_still_allows_what_the_original_did(value):
    schema = {"$ref": "#/definitions/Whole", "definitions": {"Whole": schema_of(value)}}
    assert jsonschema_rs.Draft7Validator(schema).is_valid(value)
    tool = schemas.parameters(schema)
    strict = schemas.closed(schema, require_all=True, recursion=True)
    for rewritten in (
        tool,
        schemas.inlined(tool),
        schemas.for_grammar(schema),
        schemas.shape(schema),
        strict,
    ):
        assert jsonschema_rs.Draft202012Validator(rewritten or {}).is_valid(value)


def test_inlining_is_bounded_when_definitions_double_at_each_level():
    def pair(n):
        return {"type": "object", "properties": {side: {"$ref": f"#/$defs/D{n}"} for side in "ab"}}

    schema = pair(0) | {"$defs": {f"D{n}": pair(n + 1) for n in range(60)}}
    assert len(json.dumps(schemas.inlined(schema))) < 100_000
