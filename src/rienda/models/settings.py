"""What a user can set on a hosted model. Every value can be written in TOML."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rienda.errors import ConfigError, nearest

Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Cached tokens cost the same as input unless they are given."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        for rate in msgspec.structs.astuple(self):
            if rate is not None and not (rate.is_finite() and rate >= 0):
                raise ValueError("a price is a number of dollars, zero or more")


class Settings(Struct, frozen=True, kw_only=True):
    """The settings that every adapter takes. docs/models.md explains them."""

    base_url: str | None = None
    api_key: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    proxy: str | None = None
    ca_file: str | None = None
    timeout: Seconds = 600
    stall_timeout: Seconds = 300
    retries: Annotated[int, Meta(ge=0)] = 3
    stream: bool | None = None
    max_tokens: Positive | None = None
    temperature: float | None = None
    reasoning: str | None = None
    base_model: str | None = None
    window: Positive | None = None
    small: bool = False
    price: Price | None = None
    extra: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(…)"  # Several fields may hold a secret.


def parse[S: Struct](
    kind: type[S], given: Mapping[str, Any], model: str, others: Sequence[str] = ()
) -> S:
    """The settings, or a `ConfigError` that names the wrong one and never shows its value.

    `others` are the names of settings that the model takes apart from these.
    """
    for name in given:
        if name not in kind.__struct_fields__:
            hint = nearest(name, (*kind.__struct_fields__, *others))
            raise ConfigError(f"{model} has no setting {name!r}. {hint}")
    plain = {name: str(v) if hasattr(v, "__fspath__") else v for name, v in given.items()}
    try:
        msgspec.json.encode(plain.get("extra"))
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(f"wrong setting for {model}: {str(error).replace('$.', '')}") from None
