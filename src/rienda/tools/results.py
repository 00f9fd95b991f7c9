"""From what a tool returned to what is stored."""

from typing import Any

from msgspec.structs import replace

from rienda.core.messages import Media
from rienda.core.outcomes import Returned
from rienda.core.prompts import STAND_IN
from rienda.core.secrets import secret_texts
from rienda.text import storable
from rienda.tools.base import Output
from rienda.tools.conversion import (
    Conversion,
    TwoForms,
    encode_for_undo,
    encode_shown,
    text_or_media,
)


def as_returned(value: Any, for_undo: bool = False) -> Returned:
    """Text stays as it is, media is attached, and anything else becomes JSON.

    An iterator inside the value is run to its end here, so this may raise `OutcomeUnknown`.
    """
    if isinstance(value, Returned):
        return value
    if isinstance(value, bytes) and isinstance(text := text_or_media(value), str):
        value = text
    if isinstance(value, str):
        return Returned(storable(str.__str__(value)), has_text=value != "")
    if isinstance(value, Media):
        return Returned("", (value,))
    if not isinstance(value, Output):
        return _as_json(value, for_undo)
    inner = as_returned("" if value.text is None else value.text)
    return replace(
        inner,
        media=(*inner.media, *value.media) if inner.media else value.media,
        structured=value.structured,
        error=bool(value.error),
        has_text=bool(inner.has_text or value.media),
    )


def _as_json(value: Any, for_undo: bool) -> Returned:
    conversion = Conversion(for_undo)
    try:
        data = conversion.convert(value)
        text = encode_shown(data).decode()
    except RecursionError:
        lost = f"a {type(value).__name__} that holds itself, or is nested too deeply"
        return Returned(f"{STAND_IN}{lost}]", left_out=lost)
    returned = Returned(text, tuple(conversion.media), has_text=conversion.has_text)
    if conversion.left_out:
        returned = replace(returned, left_out=conversion.left_out[0])
    if not (for_undo and conversion.differs_for_undo):
        return returned
    whole = data.for_undo if isinstance(data, TwoForms) else data
    revealed = whole if isinstance(whole, str) else encode_for_undo(whole).decode()
    secrets = secret_texts({"found": conversion.secrets}, ["found"])
    return replace(returned, revealed=revealed, secret_texts=tuple(secrets))
