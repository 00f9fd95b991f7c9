"""The connection that the journal's queries are written for."""

from collections.abc import Sequence
from typing import Any, Protocol


class Sql(Protocol):
    """A connection that takes `?` placeholders."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, parameters: Sequence[Sequence[Any]], /) -> Any: ...
