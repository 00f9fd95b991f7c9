"""Events as the bytes that the journal stores."""

from collections.abc import Callable
from typing import cast

import msgspec

from rienda.core.events import Event, Stored
from rienda.errors import ConfigError

encode = msgspec.json.Encoder().encode
decode: Callable[[bytes], Event] = msgspec.json.Decoder(Stored).decode


def round_trip[E: Event](event: E) -> tuple[E, bytes]:
    """The event as it will be read back, and its bytes. One that could not be is refused."""
    try:
        body = encode(event)
        return cast("E", decode(body)), body
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = str(error).replace("`$.", "`")
        raise ConfigError(f"a value in {type(event).__name__} cannot be stored: {cause}") from None
