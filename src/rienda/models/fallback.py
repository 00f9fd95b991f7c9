"""Several models, of which the first that works answers."""

import logging
import time
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

from msgspec.structs import replace

from rienda.core.messages import NO_USAGE, Usage
from rienda.errors import ConfigError
from rienda.models.base import NO_ROOM, Model, ModelError, Reply, Request

_REST_SECONDS = 60
_log = logging.getLogger("rienda")


class Fallback(Model):
    """Sends the same conversation to the next model when one fails or refuses to answer.

    A model that failed goes to the back for a minute, so that not every step waits for its retries.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        if not models:
            raise ConfigError("the list of models is empty: name at least one")
        self.models = tuple(models)
        self.name = ", ".join(each.name for each in models)
        self.small = models[0].small
        self._resting_until = [0.0] * len(models)

    @cached_property
    def window(self) -> int | None:  # type: ignore[override]
        return min(filter(None, (each.window for each in self.models)), default=None)

    def price(self, usage: Usage) -> Decimal | None:
        """The highest of the prices, since any of the models may answer."""
        prices = [each.price(usage) for each in self.models]
        return None if None in prices else max(filter(None, prices), default=Decimal(0))

    def _order(self) -> list[int]:
        now = time.monotonic()
        return sorted(range(len(self.models)), key=lambda n: self._resting_until[n] > now)

    def _for(self, number: int, request: Request) -> Request:
        return replace(request, memo=request.memo.setdefault((self, number), {}))

    async def reply(self, request: Request) -> Reply:
        wasted, order = NO_USAGE, self._order()
        errors: list[ModelError] = []
        refused: Reply | None = None
        summary = "every model failed"
        for number in order:
            if not (rest := request.after(wasted + refused.usage if refused else wasted)):
                summary = NO_ROOM
                break
            if errors:
                _log.warning("%s. Falling back to %s.", errors[-1], self.models[number].name)
            try:
                reply = await self.models[number].reply(self._for(number, rest))
            except ModelError as error:
                wasted += error.usage
                if error.kind == "overflow":  # The loop shortens the conversation and asks again.
                    raise ModelError("overflow", str(error), wasted) from None
                if error.kind != "request":
                    self._resting_until[number] = time.monotonic() + _REST_SECONDS
                errors.append(error)
            else:
                self._resting_until[number] = 0
                name = reply.model or self.models[number].name
                if reply.stop != "refusal":
                    wasted += reply.wasted + (refused.usage if refused else NO_USAGE)
                    return replace(reply, wasted=wasted, model=name)
                wasted += reply.wasted + reply.usage if refused else reply.wasted
                refused = refused or replace(reply, model=name)
                errors.append(ModelError("request", f"{name} refused, saying {reply.refusal!r}"))
        if refused:
            return replace(refused, wasted=wasted)
        kind = "outage" if any(error.kind == "outage" for error in errors) else errors[0].kind
        raise ModelError(kind, f"{summary}: {' | '.join(map(str, errors))}", wasted)

    async def call_probability(self, request: Request) -> float | None:
        number = self._order()[0]
        return await self.models[number].call_probability(self._for(number, request))

    async def aclose(self) -> None:
        for each in self.models:
            await each.aclose()
