"""From a model's text to JSON arguments, and the errors that say what was wrong with them."""

import math
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from rienda.core.messages import Json
from rienda.errors import InvalidArguments

MAX_DEPTH = 64
_MAX_EXPONENT = 400


def _finite(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    try:
        number, digits = float(text), Decimal(text)
    except InvalidOperation:
        number, digits = math.inf, Decimal(0)
    if not math.isfinite(number) or abs(digits.adjusted()) > _MAX_EXPONENT:
        raise ValueError(f"the number {text[:40]} is out of range")
    return number if Decimal(repr(number)) == digits else digits


decode_json = msgspec.json.Decoder(float_hook=_finite).decode


def decode_arguments(text: str) -> Json:
    """The object that the text holds. No text at all, or null, means no arguments."""
    try:
        value = decode_json(text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(f"the arguments are not valid JSON ({error})") from None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidArguments(f"the arguments must be a JSON object, not {type(value).__name__}")
    if text.count("[") + text.count("{") > MAX_DEPTH and too_deep(value):
        raise InvalidArguments(f"the arguments are nested more than {MAX_DEPTH} levels deep")
    return value


def too_deep(value: Any, depth: int = MAX_DEPTH) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [each for items in inside for each in items if isinstance(each, dict | list)]
    return bool(level)


def invalid(faults: Iterable[tuple[Iterable[object], str]]) -> InvalidArguments:
    """One error that names each faulty field by its path."""
    found = tuple((".".join(map(str, path)), why) for path, why in faults)
    error = InvalidArguments(listed_faults(found))
    error.faults = found
    return error


def listed_faults(faults: tuple[tuple[str, str], ...]) -> str:
    lines = [f"{path[:100] or 'arguments'}: {why[:300]}" for path, why in faults[:10]]
    more = f"; and {len(faults) - 10} more" if len(faults) > 10 else ""
    return "; ".join(lines) + more
