"""Keeps secret arguments out of all that is shown. The journal holds them, to resume the call."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import msgspec

from rienda.core.messages import Json

T = TypeVar("T")
MASK = "[secret]"
_SHORTEST = 3
"""A shorter value is masked as an argument only: in free text it would match by chance."""
_LONG_NUMBER = 8
"""A number with fewer digits is not masked inside another: 125 would hide an amount of 1250."""
_PROSE = frozenset((
    "task", "text", "reason", "note", "output", "message", "summary", "faults", "arguments",
    "value", "structured", "result", "calls", "plan", "goal", "steps", "description", "done_when",
    "questions", "grants", "details", "memo", "event", "charges", "account",
))  # fmt: skip


def secret_texts(arguments: Json, names: Collection[str]) -> Iterator[str]:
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


def masked(arguments: Json | None, names: Collection[str]) -> Json | None:
    return arguments and {key: MASK if key in names else each for key, each in arguments.items()}


def redacted(value: T, secrets: Collection[str]) -> T:
    """A copy of an event, a record or plain JSON with the secrets masked."""
    return _scrub(value, sorted(secrets, key=len, reverse=True)) if secrets else value


def _scrub(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            if len(secret) < _LONG_NUMBER and secret.isdecimal() and secret in value:
                value = re.sub(rf"(?<!\d)(?<!\d\.){secret}(?!\.?\d)", MASK, value)
            else:
                value = value.replace(secret, MASK)
        return value
    if isinstance(value, int | float):
        return MASK if str(value) in secrets else value
    if isinstance(value, dict):
        return {key: _scrub(each, secrets) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_scrub(each, secrets) for each in value)
    if not isinstance(value, msgspec.Struct):
        return value
    fields = msgspec.structs.asdict(value)
    if fields.get("secret"):
        fields["arguments"] = masked(fields["arguments"], fields["secret"])
    changes = {key: _scrub(each, secrets) for key, each in fields.items() if key in _PROSE}
    hidden = {"native": None, "secret_texts": (), "fingerprint": ""}
    changes |= {key: blank for key, blank in hidden.items() if key in fields}
    return msgspec.structs.replace(value, **changes)
