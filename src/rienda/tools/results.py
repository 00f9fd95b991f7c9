"""From what a tool returned to what is stored."""

import contextlib
import dataclasses
import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from rienda.core.messages import Media
from rienda.core.outcomes import Returned
from rienda.core.secrets import PYDANTIC_MASK, secret_texts
from rienda.text import storable
from rienda.tools.base import Output

_NOT_TEXT = (int, float, Decimal, datetime.date, datetime.time, datetime.timedelta, type(None))


def _plain(value: Any) -> Any:
    dump = getattr(value, "model_dump", None)
    return dump() if dump else str(value)


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def as_returned(value: Any, for_undo: bool = False) -> Returned:
    """Text stays as it is, media is attached, and anything else becomes JSON."""
    if isinstance(value, Returned):
        return value
    if isinstance(value, Media):
        return Returned("", (value,))
    if not isinstance(value, Output):
        returned = Returned(_as_text(value), has_text=has_text(value))
        return _with_secrets(returned, value) if for_undo else returned
    text = "" if value.text is None else _as_text(value.text)
    return Returned(text, value.media, value.structured, bool(value.error), has_text(value))


def _with_secrets(returned: Returned, value: Any) -> Returned:
    """An undo needs the values that pydantic's secret types keep out of the text."""
    if PYDANTIC_MASK not in returned.text:
        return returned
    found: list[Any] = []

    def reveal(each: Any) -> Any:
        if not hasattr(each, "get_secret_value"):
            return _plain(each)
        secret = each.get_secret_value()
        found.append(secret.decode(errors="replace") if isinstance(secret, bytes) else secret)
        return found[-1]

    encoder = msgspec.json.Encoder(enc_hook=reveal, decimal_format="number")
    text = _as_text(reveal(value) if hasattr(value, "get_secret_value") else value, encoder.encode)
    secrets = tuple(map(storable, secret_texts({"found": found}, ["found"])))
    return msgspec.structs.replace(returned, revealed=text, secret_texts=secrets)


def _as_text(value: Any, encode: Callable[[Any], bytes] = _encode) -> str:
    if isinstance(value, str):
        return storable(str.__str__(value))
    try:
        return encode(value).decode()
    except Exception:  # The effect has happened, so some record of it must be kept.
        with contextlib.suppress(Exception):
            return storable(repr(value))
    return f"<{type(value).__name__}>"


def has_text(value: Any) -> bool:
    """Whether a value could carry words. Numbers, dates and declared field names cannot."""
    try:
        return _has_text(value)
    except Exception:  # It refers to itself, or cannot be dumped.
        return True


def _has_text(value: Any) -> bool:
    if isinstance(value, _NOT_TEXT):
        return False
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_has_text, value))
    if isinstance(value, dict):
        return _has_text([*value, *value.values()])
    if isinstance(value, Output):
        return bool(value.text or value.media)
    if dataclasses.is_dataclass(value):
        return _has_text([getattr(value, each.name) for each in dataclasses.fields(value)])
    if hasattr(value, "model_dump"):
        return bool(value.model_extra) or _has_text([*value.model_dump().values()])
    return bool(value != "") if isinstance(value, str) else True
