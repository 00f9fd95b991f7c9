"""Calls that a request's wording triggers before any model is asked."""

import re
from dataclasses import dataclass, field

from rienda.core.messages import Json
from rienda.errors import ConfigError


@dataclass(frozen=True)
class Route:
    """If `pattern` is found in the request, in any case, its named groups become arguments."""

    pattern: str
    tool: str
    arguments: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ConfigError(
                f"the route {self.pattern!r} is not a valid pattern: {error}"
            ) from None

    def match(self, request: str) -> Json | None:
        found = re.search(self.pattern, request, re.IGNORECASE)
        if found is None:
            return None
        return self.arguments | {k: v for k, v in found.groupdict().items() if v is not None}
