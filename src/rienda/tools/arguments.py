"""From a model's text to arguments, forgiving only the slips that have one reading."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from rienda.core.messages import Json
from rienda.errors import InvalidArguments

MAX_DEPTH = 64
_ALL_TYPES = frozenset(("string", "number", "integer", "boolean", "null", "object", "array"))


def _finite(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"the number {text[:40]} is out of range")
    return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)


_decode = msgspec.json.Decoder(float_hook=_finite).decode


def decode_arguments(text: str) -> Json:
    """The object that the text holds. No text at all, or null, means no arguments."""
    try:
        value = _decode(text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(f"the arguments are not valid JSON ({error})") from None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidArguments(f"the arguments must be a JSON object, not {type(value).__name__}")
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        raise InvalidArguments(f"the arguments are nested more than {MAX_DEPTH} levels deep")
    return value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [each for items in inside for each in items if isinstance(each, dict | list)]
    return bool(level)


def _types(schema: Any, root: Json, seen: tuple[str, ...] = ()) -> frozenset[str]:
    """The JSON types that a schema may accept."""
    if not isinstance(schema, dict):
        return _ALL_TYPES
    if declared := schema.get("type"):
        return frozenset([declared] if isinstance(declared, str) else declared)
    if isinstance(ref := schema.get("$ref"), str) and ref not in seen:
        target: Any = root
        for part in ref.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        return _types(target, root, (*seen, ref))
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return frozenset().union(*(_types(option, root, seen) for option in options))
    if "enum" in schema and None not in schema["enum"]:
        return _ALL_TYPES - {"null"}
    return _ALL_TYPES


class Tidy:
    """Drops a null that stands for an omitted argument, and decodes JSON sent as a string."""

    def __init__(self, schema: Json) -> None:
        types = {name: _types(each, schema) for name, each in schema.get("properties", {}).items()}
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
        value = _decode(text)
    except (ValueError, RecursionError):
        return text
    return text if isinstance(value, dict | list) and _too_deep(value) else value


def invalid(faults: Iterable[tuple[Iterable[object], str]]) -> InvalidArguments:
    """One error that names each faulty field by its path."""
    found = tuple((".".join(map(str, path)), why[:300]) for path, why in faults)
    lines = [f"{path or 'arguments'}: {why}" for path, why in found[:10]]
    more = f"; and {len(found) - 10} more" if len(found) > 10 else ""
    error = InvalidArguments("; ".join(lines) + more)
    error.faults = found
    return error
