"""What a model reads and writes, in no provider's dialect."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rienda.core.secrets import Safe

Json = dict[str, Any]
Stop = Literal["end", "length", "refusal", "pause", "invalid"]
"""Why a reply ended. `end` covers answers and calls alike; only its calls ever run. `pause` asks
to be sent back so that the model can go on, and `invalid` is output that the provider discarded."""


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable data that is stored as compact JSON. It holds no cycles for the collector."""


class Media(Value, frozen=True):
    """An image, a PDF or other bytes, with their MIME type."""

    mime: Safe[str]
    data: bytes
    name: str = ""


class Example(Value, frozen=True):
    """A worked use of a tool, shown to models that need one."""

    request: str
    arguments: Json
    result: str = ""
    answer: str = ""


class ToolSpec(Value, frozen=True):
    """What a model is told about a tool. `parameters` is a JSON Schema for an object."""

    name: str
    description: str
    parameters: Json
    examples: tuple[Example, ...] = ()


class Call(Value, frozen=True):
    """A call as it was proposed. `arguments` is raw text and may be malformed.

    `id` is ours: nine letters and digits, unique in the conversation. A model leaves it empty and
    puts its provider's id, if any, in `native_id`.
    """

    name: Safe[str]
    arguments: str
    id: Safe[str] = ""
    native_id: Safe[str] = ""


class Native(Value, frozen=True):
    """A provider's own blocks, verbatim. Only the adapter that wrote `origin` reads them."""

    origin: str
    data: msgspec.Raw
    left_out: tuple[str, ...] = ()
    """What the provider refused of the conversation before this reply, and is not sent again."""


class Usage(Value, frozen=True):
    """Tokens and dollars. Input includes cache reads and writes; output includes reasoning.

    `cost` is None where the price is unknown.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: Decimal | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cost if other.cost is None else (self.cost or 0) + other.cost,
        )


NO_USAGE = Usage()


class User(Value, frozen=True):
    """The user's words, or a note from the runtime. Two may be adjacent."""

    text: str
    media: tuple[Media, ...] = ()


class Assistant(Value, frozen=True):
    """A reply. It may be empty, and has no `native` when a route or a plan made the calls.

    `stale` says that the history before it was rewritten after it was produced, which voids
    reasoning that a provider binds to its prefix.
    """

    text: str = ""
    calls: tuple[Call, ...] = ()
    native: Native | None = None
    stale: bool = False


class Result(Value, frozen=True):
    """The answer to one call. Every call has one, in order, straight after its reply."""

    call: Call
    text: str
    error: bool = False
    media: tuple[Media, ...] = ()


class CarriedOut(Value, frozen=True):
    """A plan whose calls have all been made: what the user asked, and whether they only read."""

    request: str
    only_reads: bool


Message = User | Assistant | Result
