"""What tokens cost: at the user's price, or at the list price from genai-prices."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from yarl import URL

from rienda.core.messages import Usage
from rienda.models.endpoint import Service, is_loopback
from rienda.models.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


def cost(price: Price, usage: Usage) -> Decimal:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return (
        max(0, usage.input_tokens - read - written) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1_000_000


class Listing:
    """A model's entry in the price list.

    The library's own sum takes 0.1 ms, so plain rates are read once a minute (they can depend on
    the date and the hour) and applied here.
    """

    def __init__(self, entry: ModelInfo, tier: str | None, hour_cache: bool) -> None:
        self.window = entry.context_window
        self._entry = entry
        self._context = {"service_tier": tier, "speed": tier} if tier else None
        self._written = "cache_write_1h_mtok" if hour_cache else "cache_write_mtok"
        self._minute = -1.0

    def cost(self, usage: Usage) -> Decimal | None:
        if (minute := time.time() // 60) != self._minute:
            self._listed = listed = self._entry.get_prices(datetime.now(UTC), self._context)
            written = getattr(listed, self._written) or listed.cache_write_mtok
            self._rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, written]
            self._plain = not (listed.requests_kcount or listed.output_reasoning_mtok)
            self._minute = minute
        fresh, output, read, write = (_at(rate, usage.input_tokens) for rate in self._rates)
        if fresh is None or output is None:
            return None
        if self._plain:
            return cost(Price(fresh, output, read, write), usage)
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_reasoning_tokens=min(usage.reasoning_tokens, usage.output_tokens),
        )
        return self._listed.calc_price(counts)["total_price"]


def _at(rate: Any, prompt_tokens: int) -> Decimal | None:
    """A rate, which may step up for the whole request once the prompt passes a size."""
    if rate is None or isinstance(rate, Decimal):
        return rate
    passed = [tier.price for tier in rate.tiers if prompt_tokens > tier.start]
    found: Decimal = passed[-1] if passed else rate.base
    return found


def look_up(service: Service, base: URL, model: str) -> ModelInfo | None:
    """The entry for the service at that URL or, behind a gateway, for the provider's own model."""
    if not service.listed_as:
        return None
    searches: list[tuple[str | None, str | None]] = []
    if base.scheme == "https" and not is_loopback(base.host or ""):
        searches.append((None, str(base.with_user(None))))
    if re.match(service.names, model):
        searches.append((service.listed_as, None))
    return first_listed(model, searches)


def first_listed(model: str, searches: Iterable[tuple[str | None, str | None]]) -> ModelInfo | None:
    """Each search is by a provider's name in the list, or by its address."""
    for provider, url in searches:
        from genai_prices.data_snapshot import get_snapshot  # It takes 0.2 s.

        try:
            return get_snapshot().find_provider_model(model, None, provider, url)[1]
        except LookupError:
            continue
    return None
