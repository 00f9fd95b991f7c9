"""What a user can set on the embedded model."""

from typing import Annotated

from msgspec import Meta, Struct

from rienda.models.settings import Positive


class Settings(Struct, frozen=True, kw_only=True):
    """docs/local-model.md explains them."""

    max_tokens: Positive = 1024
    temperature: Annotated[float, Meta(ge=0)] = 0
    window: Positive | None = None
    threads: Positive | None = None
    small: bool = True
