"""What every model behind an HTTP API shares: settings, retries, learnt quirks and cost."""

import asyncio
import os
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Generic

from msgspec.structs import replace
from yarl import URL

from rienda.core.messages import NO_USAGE, Json, Usage
from rienda.errors import ConfigError
from rienda.models import connections, prices
from rienda.models.base import Model, ModelError, Reply, Request
from rienda.models.endpoint import Endpoint, Service, parse_url
from rienda.models.failures import LONGEST_WAIT, Failed
from rienda.models.history import History
from rienda.models.settings import S, parse
from rienda.models.transport import Reader, exchange, guarded

_OURS = ("model", "messages", "input", "contents", "system", "instructions", "tools", "stream")
_REFUSED_REASONING = r"signature|encrypted.content|thinking.{0,20}block|of type 'reasoning'"
_LONGEST_REPLY = 128_000
_SAFE_REPLY = 4096


class Hosted(Model, Generic[S]):
    """An adapter names its service, its `History` and its `Reader`, and adds request fields."""

    provider: ClassVar[str]
    service: ClassVar[Service]
    reader: ClassVar[type[Reader]]
    settings_type: type[S]
    lessons: ClassVar[dict[str, str]] = {}
    """Quirks that a refusal reveals, by its wording. Each is tried once, and kept if it helps."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.model = name.strip()
        self.name = f"{self.provider}:{self.model}"
        self.settings = parse(self.settings_type, settings, self.name)
        if taken := [field for field in _OURS if field in self.settings.extra]:
            raise ConfigError(f"extra cannot set {taken[0]!r} for {self.name}: rienda writes it")
        self.small = self.settings.small
        self._learnt: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    def path(self, streamed: bool) -> str:
        raise NotImplementedError

    def history(self, quirks: frozenset[str], trusted_from: int) -> History:
        raise NotImplementedError

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        """The fields that follow the messages. Those that are None are left out."""
        raise NotImplementedError

    def headers(self) -> dict[str, str]:
        return {}

    def finish(self, request: Request, reader: Reader, sent: int) -> Reply:
        """The reply that the reader has taken in, after `sent` bytes of request."""
        return reader.reply()

    def rescue(self, request: Request, failed: Failed) -> Reply | None:
        """A reply that the provider reported as an error."""
        return None

    def advice(self, request: Request, failed: Failed) -> str:
        if failed.status == 401:
            return self.endpoint.key_hint
        if failed.status == 404:
            return f"check the model name {self.model!r} and the base URL {self.endpoint.shown}"
        return ""

    def listener(self, request: Request) -> Callable[[str], None] | None:
        return request.on_text

    @cached_property
    def base(self) -> URL:
        given = self.settings.base_url or os.environ.get(self.service.url_variable, "").strip()
        return parse_url(given or self.service.url, "base URL")

    @cached_property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.base, self.service, self.settings, self.headers())

    @cached_property
    def _urls(self) -> tuple[URL, URL]:
        return self.endpoint.url(self.path(False)), self.endpoint.url(self.path(True))

    @cached_property
    def _listing(self) -> prices.Listing | None:
        try:
            entry = prices.look_up(self.service, self.base, self.model)
        except Failed:  # The first request will say what is wrong with the URL.
            return None
        hour_cache = getattr(self.settings, "cache", None) == "1h"
        return entry and prices.Listing(entry, self.settings.extra.get("service_tier"), hour_cache)

    @cached_property
    def window(self) -> int | None:  # type: ignore[override]
        return self.settings.window or (self._listing.window if self._listing else None)

    def price(self, usage: Usage) -> Decimal | None:
        if self.settings.price:
            return prices.cost(self.settings.price, usage)
        return self._listing.cost(usage) if self._listing else None

    def max_tokens(self, request: Request, quirks: frozenset[str], own: int = 0) -> int | None:
        """The limit to send. Servers refuse one above their own, which they do not publish."""
        left = request.max_tokens
        if own := self.settings.max_tokens or (own and _SAFE_REPLY if "short" in quirks else own):
            return own if left is None else max(1, min(own, left))
        highest = _SAFE_REPLY if "short" in quirks else _LONGEST_REPLY
        return max(1, left) if left is not None and left <= highest else None

    async def aclose(self) -> None:
        await connections.release()

    async def reply(self, request: Request) -> Reply:
        wasted, failures, quirks = NO_USAGE, 0, self._learnt
        streamed = self.settings.stream
        if streamed is None:
            streamed = request.on_text is not None
        while True:
            on_text = self.listener(request)
            reader = self.reader(self.name, on_text and guarded(on_text))
            try:
                sent = await self.send(request, reader, streamed, quirks)
                reply = self.finish(request, reader, sent)
            except Failed as error:
                failed = error
            else:
                if quirks is not self._learnt:
                    self._learnt |= quirks - {"loose"}
                return replace(reply, usage=self._priced(reply.usage), wasted=wasted)
            if reader.usage.tokens:
                wasted += self._priced(reader.usage)
            if rescued := self.rescue(request, failed):
                return replace(rescued, wasted=wasted)
            if lesson := self._lesson(request, failed, quirks):
                quirks |= {lesson}
            elif not self._forget_reasoning(request, failed):
                pause = failed.pause(failures)
                if not failed.retry or failures >= self.settings.retries or pause > LONGEST_WAIT:
                    raise ModelError(failed.kind, self._line(request, failed, failures), wasted)
                failures += 1
                await asyncio.sleep(pause)

    async def send(
        self, request: Request, reader: Reader, streamed: bool, quirks: frozenset[str], **more: Any
    ) -> int:
        """Make one attempt, and return the size of its body."""
        endpoint = self.endpoint
        history: History | None = request.memo.get(self)
        if not history or history.quirks != quirks or not history.continues(request.messages):
            trusted_from = request.memo.get((self, "trusted from"), 0)
            history = request.memo[self] = self.history(quirks, trusted_from)
        fields = _merged(_given(self.fields(request, streamed, quirks)), self.settings.extra)
        body = history.body(request, fields | more)
        await exchange(endpoint, self._urls[streamed], body, reader, streamed, self.settings)
        return len(body)

    def _priced(self, usage: Usage) -> Usage:
        if usage.cost is not None and not self.settings.price:
            return usage
        cost = self.price(usage)
        return usage if cost is None else replace(usage, cost=cost)

    def _lesson(self, request: Request, failed: Failed, quirks: frozenset[str]) -> str | None:
        if failed.status not in (400, 404, 422, 500):
            return None
        ours = not self.settings.max_tokens and self.max_tokens(request, quirks, 0)
        if ours and ours > _SAFE_REPLY and failed.says("max_?(completion_|output_?)?tokens"):
            return "short"
        if failed.kind == "overflow":
            return None
        shown = (
            q for q, wording in self.lessons.items() if q not in quirks and failed.says(wording)
        )
        return next(shown, None)

    def _forget_reasoning(self, request: Request, failed: Failed) -> bool:
        """Go on without past reasoning that the provider no longer accepts, as after a new key."""
        key, count = (self, "trusted from"), len(request.messages)
        if failed.status != 400 or request.memo.get(key) == count:
            return False
        if not failed.says(_REFUSED_REASONING):
            return False
        request.memo[key] = count
        del request.memo[self]
        return True

    def _line(self, request: Request, failed: Failed, failures: int) -> str:
        if "endpoint" not in vars(self):
            return f"{self.name}: {failed}"
        notes = [str(failed), self.advice(request, failed)]
        if failed.retry and (failed.wait or 0) > LONGEST_WAIT:
            notes.append(f"it asks for a pause of {failed.wait:.0f} s")
        if failures:
            notes.append(f"tried {failures + 1} times")
        return f"{self.name}: {self.endpoint.redact('; '.join(filter(None, notes)))}"


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _merged(ours: Json, theirs: Json) -> Json:
    for name, value in theirs.items():
        both = isinstance(value, dict) and isinstance(ours.get(name), dict)
        ours[name] = _merged(dict(ours[name]), value) if both else value
    return ours
