"""Masking secrets. The journal holds them, so that a call can resume; all that is shown does not.

A field of an event or a record is searched for secrets unless its type says otherwise.
"""

import functools
import json
import re
import string
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, get_origin, get_type_hints

import msgspec

type Safe[T] = Annotated[T, "safe"]
"""A field that cannot hold a secret, and so is always shown whole."""
type Private[T] = Annotated[T, "private"]
"""A field that is derived from secrets, and so is shown as its default wherever there are any."""

MASK = "[secret]"
PYDANTIC_MASK = "*" * 10
"""How a `SecretStr` in a tool's result is spelled."""
_LONG_WORD = 16
_SHORTEST = 3
"""A shorter value is masked as an argument only: in free text it would match by chance."""
_LONG_NUMBER = 8
"""A number with fewer digits is not masked inside another: 125 would hide an amount of 1250."""


def argument_of(name: str, known: Collection[str]) -> str:
    """The argument that a secret's name points to or into, as `order.pin` does into `order`."""
    return _path(name, known)[0]


def _path(name: str, known: Collection[str]) -> list[str]:
    return [name] if name in known else name.split(".")


def _replaced(value: Any, path: list[str], change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied at the path, or as soon as there is no way further in."""
    if not path or not isinstance(value, dict | list | None):
        return change(value)
    step, rest = path[0], path[1:]
    if isinstance(value, dict):
        return {k: _replaced(v, rest, change) if step in (k, "*") else v for k, v in value.items()}
    return value and [_replaced(each, rest if step == "*" else path, change) for each in value]


def secret_values(arguments: dict[str, Any], names: Collection[str]) -> list[Any]:
    found: list[Any] = []
    for name in names:
        _replaced(arguments, _path(name, arguments), found.append)
    return found


def secret_texts(arguments: dict[str, Any], names: Collection[str]) -> Iterator[str]:
    """Each way in which the named values might be spelled in a text."""
    values = secret_values(arguments, names)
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
    shown = dict(arguments)
    for name in names:
        shown = _replaced(shown, _path(name, arguments), lambda _: MASK)
    return shown


def holds_mask(value: object, mask: str = MASK) -> bool:
    return mask.encode() in msgspec.json.encode(value)


def code_like_words(text: str) -> list[str]:
    """The words that look like a key or a code, and not like prose: long, or with a digit."""
    words = (word.strip(string.punctuation) for word in text.split())
    return [
        word
        for word in words
        if len(word) >= _LONG_WORD or (len(word) >= _SHORTEST and re.search(r"\d", word))
    ]


def redacted[T](value: T, secrets: Collection[str], *, numbers: bool = True) -> T:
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
    hints, searched, blanks = get_type_hints(kind), [], {}
    for field in msgspec.structs.fields(kind):
        mark = get_origin(hints[field.name])
        if mark is Private:
            blanks[field.name] = "" if field.required else field.default
        elif mark is not Safe:
            searched.append(field.name)
    return searched, blanks
