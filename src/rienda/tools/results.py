"""From what a tool returned to what is stored."""

from typing import Any

from msgspec.structs import replace

from rienda.core.messages import Media
from rienda.core.outcomes import Returned
from rienda.core.secrets import secret_texts
from rienda.text import storable
from rienda.tools.base import Output
from rienda.tools.conversion import Conversion, encode_masked, encode_revealed


def as_returned(value: Any, for_undo: bool = False) -> Returned:
    """Text stays as it is, media is attached, and anything else becomes JSON.

    An iterator inside the value is run to its end here, so this may raise what the tool would.
    """
    if isinstance(value, Returned):
        return value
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
    conversion = Conversion()
    try:
        data = conversion.convert(value)
        text = encode_masked(data).decode()
    except RecursionError:
        lost = f"a {type(value).__name__} that holds itself, or is nested too deeply"
        return Returned(f"[{lost}, was left out]", left_out=lost)
    returned = Returned(text, tuple(conversion.media), has_text=conversion.has_text)
    if conversion.left_out:
        returned = replace(returned, left_out=f"a {conversion.left_out[0]}, which has no JSON form")
    if not (for_undo and conversion.secrets):
        return returned
    # An undo needs the values that pydantic's secret types keep out of the text.
    found = {"found": [each.value for each in conversion.secrets]}
    whole = data.value if data in conversion.secrets else data
    revealed = whole if isinstance(whole, str) else encode_revealed(whole).decode()
    return replace(returned, revealed=revealed, secret_texts=(*secret_texts(found, ["found"]),))
