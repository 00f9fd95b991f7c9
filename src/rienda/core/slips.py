"""Forgiving the slips in a model's arguments and answers that have only one reading."""

from typing import Any

from rienda.core.arguments import decode_json, too_deep
from rienda.core.messages import Json

_ALL_TYPES = frozenset(("string", "number", "integer", "boolean", "null", "object", "array"))


def resolved(schema: Any, root: Json) -> Json:
    """What a `$ref` points to, or else the schema itself. Empty if that is no object."""
    if isinstance(schema, dict) and isinstance(ref := schema.get("$ref"), str):
        schema = root
        for part in ref.split("/")[1:]:
            schema = schema.get(part) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def json_types(schema: Any, root: Json, seen: tuple[str, ...] = ()) -> frozenset[str]:
    """The JSON types that a schema may accept."""
    if not isinstance(schema, dict):
        return _ALL_TYPES
    if schema.get("nullable") is True:
        return json_types(schema | {"nullable": False}, root, seen) | {"null"}
    if declared := schema.get("type"):
        names = [
            str(each).lower() for each in ([declared] if isinstance(declared, str) else declared)
        ]
        return frozenset(names) if _ALL_TYPES.issuperset(names) else _ALL_TYPES
    if isinstance(ref := schema.get("$ref"), str) and ref not in seen:
        return json_types(resolved(schema, root), root, (*seen, ref))
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return frozenset().union(*(json_types(option, root, seen) for option in options))
    if "enum" in schema and None not in schema["enum"]:
        return _ALL_TYPES - {"null"}
    return _ALL_TYPES


class Tidy:
    """Drops a null that stands for an omitted argument, and decodes JSON sent as a string."""

    def __init__(self, root: Json) -> None:
        schema = root if "properties" in root else resolved(root, root)
        types = {n: json_types(each, root) for n, each in schema.get("properties", {}).items()}
        required = schema.get("required", ())
        self._omit_null = {n for n, t in types.items() if "null" not in t and n not in required}
        self._never_text = {name for name, accepted in types.items() if "string" not in accepted}

    def __call__(self, arguments: Json) -> Json:
        tidy = {}
        for name, value in arguments.items():
            if isinstance(value, str) and name in self._never_text:
                value = _decoded(value)
            if value is not None or name not in self._omit_null:
                tidy[name] = value
        return tidy


def _decoded(text: str) -> Any:
    try:
        value = decode_json(text)
    except ValueError, RecursionError:
        return text
    return text if too_deep(value) else value
