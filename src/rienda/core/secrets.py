"""Masking secrets. The journal holds them, so that a call can resume; all that is shown does not.

A field of an event or a record is searched for secrets unless its type says otherwise.
"""

import functools
import json
import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec

T = TypeVar("T")
Safe = Annotated[T, "safe"]
"""A field that cannot hold a secret, and so is always shown whole."""
Private = Annotated[T, "private"]
"""A field that is derived from secrets, and so is shown as its default wherever there are any."""

MASK = "[secret]"
_SHORTEST = 3
"""A shorter value is masked as an argument only: in free text it would match by chance."""
_LONG_NUMBER = 8
"""A number with fewer digits is not masked inside another: 125 would hide an amount of 1250."""


def secret_texts(arguments: dict[str, Any], names: Collection[str]) -> Iterator[str]:
    """Each way in which the named arguments' values might be spelled in a text."""
    values = [arguments.get(name) for name in names]
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif value is not None and not isinstance(value, bool) and len(str(value)) >= _SHORTEST:
            text = str(value)
            spellings = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
            yield from dict.fromkeys((text, *(each[1:-1] for each in spellings)))


def masked(arguments: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The arguments, with those that are declared secret masked by name."""
    return {key: MASK if key in names else each for key, each in arguments.items()}


def holds_mask(value: object) -> bool:
    return MASK.encode() in msgspec.json.encode(value)


def redacted(value: T, secrets: Collection[str], *, numbers: bool = True) -> T:
    """A copy of a text, of JSON or of a record, with those values masked wherever they stand."""
    return _scrub(value, sorted(secrets, key=len, reverse=True), numbers) if secrets else value


def _scrub(value: Any, secrets: list[str], numbers: bool) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            if len(secret) < _LONG_NUMBER and secret.isdecimal() and secret in value:
                value = re.sub(rf"(?<!\d)(?<!\d\.){secret}(?!\.?\d)", MASK, value)
            else:
                value = value.replace(secret, MASK)
        return value
    if isinstance(value, int | float):
        return MASK if numbers and str(value) in secrets else value
    if isinstance(value, dict):
        return {key: _scrub(each, secrets, numbers) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_scrub(each, secrets, numbers) for each in value)
    if not isinstance(value, msgspec.Struct):
        return value
    searched, blanks = _fields(type(value))
    changes = {name: _scrub(getattr(value, name), secrets, numbers) for name in searched}
    return msgspec.structs.replace(value, **changes, **blanks)


@functools.cache
def _fields(kind: type[msgspec.Struct]) -> tuple[list[str], dict[str, Any]]:
    """The fields to search, and the values that stand in for the private ones."""
    hints, searched, blanks = get_type_hints(kind, include_extras=True), [], {}
    for field in msgspec.structs.fields(kind):
        marks = getattr(hints[field.name], "__metadata__", ())
        if "private" in marks:
            blanks[field.name] = "" if field.required else field.default
        elif "safe" not in marks:
            searched.append(field.name)
    return searched, blanks
