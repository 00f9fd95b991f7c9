"""The small protocol between the loop and a model."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from rienda.core.messages import (
    NO_USAGE,
    Call,
    CarriedOut,
    Json,
    Message,
    Native,
    Stop,
    ToolSpec,
    Usage,
)
from rienda.errors import RiendaError


class Request(Struct, frozen=True):
    """One question to a model.

    Requests that share a `memo` have the same instructions, the same tools, and messages that only
    grow at the end. An adapter keeps what it has encoded there, so that a step costs the same
    however long the run is.
    """

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    may_call: bool = True
    """When false the tools stay in the request, to keep its prefix, but none may be called."""
    output_schema: Json | None = None
    """Constrains the text to JSON. Never set while a tool may be called."""
    max_tokens: int | None = None
    """What the run's token limit leaves for this reply; it only ever lowers the model's own."""
    on_text: Callable[[str], None] | None = None
    """When set, the reply is streamed and each piece of its text is passed here."""
    memo: dict[object, Any] = field(default_factory=dict)
    carried_out: CarriedOut | None = None
    """Set when the last results complete a plan that the runtime carried out. It is only a hint."""

    def after(self, used: Usage) -> Request | None:
        """The request for another attempt, or None if the run's limits leave no room for one.

        Input is counted as if it cost as much as output, which errs on the safe side.
        """
        if self.max_tokens is None or not used.tokens:
            return self
        left = self.max_tokens - used.tokens
        return replace(self, max_tokens=left) if left > 0 else None


class Reply(Struct, frozen=True):
    """A model's answer. `wasted` is what failed attempts before it used."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: Stop = "end"
    usage: Usage = NO_USAGE
    native: Native | None = None
    model: str = ""
    wasted: Usage = NO_USAGE
    refusal: str = ""
    """The provider's reason, when `stop` is "refusal"."""


NO_ROOM = "the run's limits leave no room for another attempt"
Failure = Literal["config", "request", "overflow", "outage"]


class ModelError(RiendaError):
    """A request failed for good, after any retries. The message holds no key or header.

    `config` is a missing key or a wrong name, `request` a refusal of this request, `overflow` a
    prompt too long for the window, and `outage` a provider that is down, slow or rate limited.
    """

    def __init__(self, kind: Failure, message: str, usage: Usage = NO_USAGE) -> None:
        super().__init__(message)
        self.kind = kind
        self.usage = usage


class Model:
    """Subclass this and write `reply`. An instance serves many runs, threads and event loops."""

    name: str = "model"
    window: int | None = None
    """The context window in tokens, where it is known without a request."""
    small: bool = False
    """A small model is distracted by tools and rules that it does not need yet."""

    async def reply(self, request: Request) -> Reply:
        """Answer the request, or raise `ModelError`."""
        raise NotImplementedError

    async def call_probability(self, request: Request) -> float | None:
        """The chance that the reply opens with a call, or None without log-probabilities."""
        return None

    def price(self, usage: Usage) -> Decimal | None:
        """What that usage costs in dollars, or None if the price is unknown."""
        return None

    def warm_up(self) -> None:
        """A request is about to come: begin any slow loading, and return at once."""

    async def aclose(self) -> None:
        """Release connections. The model can still be used afterwards."""
