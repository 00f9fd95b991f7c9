"""Schemas of every draft go out as valid 2020-12, and still mean the same."""

import copy

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import rules
from models.dialects import Turn
from models.provider import ask

from rienda.core.messages import ToolSpec
from rienda.core.schema_drafts import current
from rienda.models import schemas

WHOLE, TEXT = {"type": "integer"}, {"type": "string"}
VALUES = [None, True, -1, 0, 1, 4, 10, 2.5, "", "a", [], [1], ["a"], [1, "a"], [1, 2], [1, "a", 2]]
VALUES += [
    {},
    {"a": 1},
    {"a": "x"},
    {"b": 1},
    {"a": 1, "b": 1},
    {"a": 1, "b": "x"},
    {"a": {"a": 1}},
]
VALUES += [{"a": {}}, {"a": {"b": "x"}}, {"a": {"b": 1}}, {"a": {"a": {}}}, {"a": None}]
VALIDATORS = {
    3: jsonschema.Draft3Validator,
    4: jsonschema.Draft4Validator,
    6: jsonschema.Draft6Validator,
    7: jsonschema.Draft7Validator,
    2019: jsonschema.Draft201909Validator,
    2020: jsonschema.Draft202012Validator,
}
OLD = [
    (3, {"properties": {"a": WHOLE | {"required": True}, "b": {"required": False}}}),
    (3, {"type": ["string", {"type": "integer", "divisibleBy": 2}]}),
    (3, {"type": "any", "disallow": ["null", "array"]}),
    (3, {"extends": {"properties": {"a": WHOLE}}, "dependencies": {"a": "b"}}),
    (4, {"minimum": 0, "exclusiveMinimum": True, "maximum": 10, "exclusiveMaximum": False}),
    (4, {"items": [WHOLE], "additionalItems": TEXT}),
    (4, {"items": [WHOLE, TEXT], "additionalItems": False}),
    (4, {"items": WHOLE, "additionalItems": False}),
    (4, {"dependencies": {"a": ["b"], "b": {"properties": {"b": TEXT}}}}),
    (4, {"properties": {"a": {"$ref": "#it"}}, "definitions": {"x": {"id": "#it", **WHOLE}}}),
    (6, {"properties": {"a": WHOLE, "b": {"$ref": "#/properties/a"}}}),
    (7, {"items": [WHOLE, TEXT, {"$ref": "#/items/0"}]}),
    (7, {"properties": {"a": {"$ref": "#/definitions/A%20~1B"}}, "definitions": {"A /B": TEXT}}),
    (
        7,
        {
            "properties": {"a": {"$ref": "#/definitions/x"}, "b": {"$ref": "#/$defs/x"}},
            "definitions": {"x": WHOLE},
            "$defs": {"x": TEXT},
        },
    ),
    (
        7,
        {
            "$id": "https://a.test/root.json",
            "properties": {"a": {"$ref": "inner.json"}},
            "definitions": {
                "x": WHOLE,
                "inner": {
                    "$id": "inner.json",
                    "properties": {"b": {"$ref": "#/definitions/x"}},
                    "definitions": {"x": TEXT},
                },
            },
        },
    ),
    (
        2019,
        {"$recursiveAnchor": True, "type": "object", "properties": {"a": {"$recursiveRef": "#"}}},
    ),
    (2020, {"$dynamicAnchor": "n", "type": "object", "properties": {"a": {"$dynamicRef": "#n"}}}),
    (2020, {"prefixItems": [WHOLE], "items": TEXT}),
    (2020, {"type": "object", "patternProperties": {"^a": WHOLE}, "additionalProperties": False}),
]


def allowed(schema):
    """The values that a schema allows, once it has passed for 2020-12."""
    jsonschema.Draft202012Validator.check_schema(schema)
    return list(map(repr, filter(jsonschema_rs.Draft202012Validator(schema).is_valid, VALUES)))


@pytest.mark.parametrize(("draft", "schema"), OLD)
def test_an_old_schema_allows_the_same_values(draft, schema):
    before = copy.deepcopy(schema)
    expected = list(map(repr, filter(VALIDATORS[draft](schema).is_valid, VALUES)))
    assert allowed(current(schema)) == expected and 0 < len(expected) < len(VALUES)
    assert set(allowed(schemas.shape(schema))) >= set(expected)
    assert schema == before


@pytest.mark.parametrize(
    "schema",
    [
        TEXT,
        {"type": "STRING", "enum": ["a"]},
        {"allOf": [{"$ref": "#/components/schemas/A"}], "components": {"schemas": {"A": TEXT}}},
        {"oneOf": [TEXT, WHOLE], "discriminator": {"propertyName": "a"}},
    ],
)
def test_nullable_adds_null_and_nothing_else(schema):
    assert allowed(current(schema | {"nullable": True})) == ["None", *allowed(current(schema))]
    assert current(schema | {"nullable": False}) == current(schema)


async def test_every_provider_gets_only_standard_keywords(dialect, serve):
    properties = {
        "page": WHOLE | {"minimum": 0, "exclusiveMinimum": True, "x-order": 1, "example": 3},
        "nullable": TEXT | {"nullable": True, "enumNames": ["One"], "description": None},
        "id": {"$ref": "https://a.test/far.json", "default": {"x-kept": 1}},
        "upload": {"type": "file", "discriminator": {"propertyName": "kind"}},
    }
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(ask(tools=[ToolSpec("read", "", {"properties": properties})]))
    assert rules.tool_schemas(dialect, provider.bodies[0])[0]["properties"] == {
        "page": WHOLE | {"exclusiveMinimum": 0, "examples": [3]},
        "nullable": {"type": ["string", "null"], "description": '(enumNames: ["One"])'},
        "id": {
            "default": {"x-kept": 1},
            "description": '(described at: "https://a.test/far.json")',
        },
        "upload": {"description": '(type: "file")'},
    }


KEYWORDS = """type properties items additionalItems additionalProperties required dependencies enum
const minimum exclusiveMinimum divisibleBy minLength extends disallow nullable anyOf allOf oneOf not
definitions $defs $ref $id id $anchor example examples description uniqueItems prefixItems a 0"""
WORDS = ["string", "array", "any", "a", "#", "#a", "#/definitions/a", "#/items/0", "#/properties"]
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@given(st.dictionaries(st.sampled_from(KEYWORDS.split()), anything, max_size=6))
def test_any_jumble_of_keywords_goes_out_valid(schema):
    tool = schemas.parameters(schema)
    for sent in (tool, schemas.inlined(tool), schemas.shape(schema), schemas.for_grammar(schema)):
        jsonschema.Draft202012Validator.check_schema(sent)


@pytest.mark.parametrize(("bound", "sent"), [({}, 2), ({"maxItems": 1}, 1), ({"maxItems": 5}, 2)])
def test_a_closed_tuple_is_sent_with_its_length(bound, sent):
    pair = {"type": "array", "items": [WHOLE, TEXT], "additionalItems": False, **bound}
    offered = schemas.parameters({"properties": {"pair": pair}})["properties"]["pair"]
    assert offered == {"type": "array", "prefixItems": [WHOLE, TEXT], "items": {}, "maxItems": sent}
