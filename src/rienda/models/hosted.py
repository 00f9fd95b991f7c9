"""What every model behind an HTTP API shares: settings, retries, learnt quirks and cost."""

import asyncio
import os
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

from msgspec.structs import replace
from yarl import URL

from rienda.core.messages import NO_USAGE, Json, Usage
from rienda.errors import ConfigError
from rienda.models import connections, prices
from rienda.models.base import Model, ModelError, Reply, Request
from rienda.models.endpoint import Endpoint, Service, parse_url
from rienda.models.failures import LONGEST_WAIT, Failed
from rienda.models.history import History
from rienda.models.settings import Settings, parse
from rienda.models.transport import CallbackFault, Reader, exchange

_OURS = (
    *("model", "messages", "input", "contents", "tools", "stream"),
    *("system", "instructions", "systemInstruction"),
)
_UNWANTED = (
    r"unsupported|not (be )?(support|allow|permit)|deprecated|unknown|unrecogni|extra.(input|forb)"
)
_REFUSED_REASONING = r"signature|encrypted.content|thinking.{0,20}block|of type 'reasoning'"
_LONGEST_REPLY = 128_000
_SAFE_REPLY = 4096


def unwanted(field: str) -> str:
    """The wordings in which servers refuse a field that they do not know."""
    return f"({field}).{{0,120}}({_UNWANTED})|({_UNWANTED}).{{0,120}}({field})"


class _Learnt:
    """What a model keeps in a request's memo."""

    history: History[Any] | None = None
    quirks: frozenset[str] = frozenset()
    trusted_from = 0

    def forget_reasoning(self, request: Request, failed: Failed) -> bool:
        """Go on without past reasoning that the provider no longer accepts, as after a new key."""
        count = len(request.messages)
        if (
            failed.status != 400
            or self.trusted_from == count
            or not failed.says(_REFUSED_REASONING)
        ):
            return False
        self.trusted_from, self.history = count, None
        return True


class Hosted[S: Settings](Model):
    """An adapter names its service, its `History` and its `Reader`, and adds request fields."""

    provider: ClassVar[str]
    service: ClassVar[Service]
    reader: ClassVar[type[Reader]]
    history: ClassVar[type[History[Any]]]
    settings_type: type[S]
    lessons: ClassVar[dict[str, str]] = {}
    """Quirks that a refusal reveals, by its wording. The request is then sent without them."""
    needs_limit: ClassVar[int] = 0
    """The output limit to send by default, where the API demands one."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.model = name.strip()
        self.name = f"{self.provider}:{self.model}"
        self.settings = parse(self.settings_type, settings, self.name)
        if taken := [field for field in _OURS if field in self.settings.extra]:
            raise ConfigError(f"extra cannot set {taken[0]!r} for {self.name}: rienda writes it")
        self.small = self.settings.small
        self._last_opening: tuple[object, History[Any]] | None = None

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    def path(self, streamed: bool) -> str:
        raise NotImplementedError

    def known_quirks(self, request: Request) -> frozenset[str]:
        """The quirks that need no refusal to reveal them."""
        return frozenset()

    def fields(self, request: Request, streamed: bool, quirks: frozenset[str]) -> Json:
        """The fields that follow the messages. Those that are None are left out."""
        raise NotImplementedError

    def headers(self) -> dict[str, str]:
        return {}

    def rescue(self, request: Request, failed: Failed) -> Reply | None:
        """A reply that the provider reported as an error."""
        return None

    def advice(self, request: Request, failed: Failed) -> str:
        if failed.status == 401:
            return self.endpoint.key_hint
        if failed.status == 404:
            return f"check the model name {self.model!r} and the base URL {self.endpoint.shown}"
        return ""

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
        if entry is None:
            return None
        hour_cache = getattr(self.settings, "cache", None) == "1h"
        return prices.Listing(entry, self.settings.extra.get("service_tier"), hour_cache)

    @cached_property
    def window(self) -> int | None:  # type: ignore[override]
        return self.settings.window or (self._listing.window if self._listing else None)

    def price(self, usage: Usage) -> Decimal | None:
        if self.settings.price:
            return prices.cost(self.settings.price, usage)
        return self._listing.cost(usage) if self._listing else None

    def max_tokens(self, request: Request, quirks: frozenset[str]) -> int | None:
        """The limit to send. Servers refuse one above their own, which they do not publish."""
        own, left = self.settings.max_tokens, request.max_tokens
        if not own:
            own = _SAFE_REPLY if "short" in quirks else self.needs_limit
        if left is not None and left <= (own or _LONGEST_REPLY):
            return max(1, left)
        return own or None

    def temperature(self, quirks: frozenset[str]) -> float | None:
        return None if "no_temperature" in quirks else self.settings.temperature

    async def aclose(self) -> None:
        await connections.release()

    async def reply(self, request: Request) -> Reply:
        return (await self.ask(request))[0]

    async def ask(self, request: Request, **more: Any) -> tuple[Reply, Reader]:
        """Try until there is a reply, or raise `ModelError`. `more` is added to the body."""
        wasted, failures = NO_USAGE, 0
        learnt: _Learnt = request.memo.get(self) or request.memo.setdefault(self, _Learnt())
        while True:
            quirks = self.known_quirks(request) | learnt.quirks
            reader = self.reader(self.name, request)
            try:
                reply = await self.attempt(request, reader, quirks, more)
                return replace(reply, usage=self._priced(reply.usage), wasted=wasted), reader
            except CallbackFault as carried:
                raise carried.args[0] from None
            except Failed as error:
                failed = error
            if reader.usage.tokens:
                wasted += self._priced(reader.usage)
            if rescued := self.rescue(request, failed):
                return replace(rescued, wasted=wasted), reader
            if lesson := self._lesson(request, failed, quirks):
                learnt.quirks |= {lesson}
            elif not learnt.forget_reasoning(request, failed):
                pause = failed.pause(failures)
                if not failed.retry or failures >= self.settings.retries or pause > LONGEST_WAIT:
                    raise ModelError(failed.kind, self._line(request, failed, failures), wasted)
                failures += 1
                await asyncio.sleep(pause)

    async def attempt(
        self, request: Request, reader: Any, quirks: frozenset[str], more: Json
    ) -> Reply:
        """Send the request once, and return what the reader makes of the answer."""
        endpoint, settings, learnt = self.endpoint, self.settings, request.memo[self]
        streamed = request.on_text is not None if settings.stream is None else settings.stream
        history = learnt.history
        if not history or history.quirks != quirks or not history.continues(request.messages):
            history = learnt.history = self._opening(request, quirks).twin(learnt.trusted_from)
        fields = _given(self.fields(request, streamed, quirks))
        body = history.body(request, _merged(_merged(fields, settings.extra), more))
        reader.history = history
        await exchange(endpoint, self._urls[streamed], body, reader, streamed, settings)
        reply: Reply = reader.reply()
        return reply

    def _opening(self, request: Request, quirks: frozenset[str]) -> History[Any]:
        """An agent's runs all start alike, so its tools are converted and encoded once."""
        key, last = (request.instructions, [*request.tools], quirks), self._last_opening
        if not last or last[0] != key:
            last = self._last_opening = key, self.history(self.name, self.settings, quirks, request)
        return last[1]

    def _priced(self, usage: Usage) -> Usage:
        if usage.cost is not None and not self.settings.price:
            return usage
        cost = self.price(usage)
        return usage if cost is None else replace(usage, cost=cost)

    def _lesson(self, request: Request, failed: Failed, quirks: frozenset[str]) -> str | None:
        if failed.status not in (400, 404, 422, 500):
            return None
        if failed.kind != "overflow":
            lessons = self.lessons
            if self.settings.temperature is not None:
                lessons = lessons | {"no_temperature": unwanted("temperature")}
            for quirk, wording in lessons.items():
                if quirk not in quirks and failed.says(wording):
                    return quirk
        ours = 0 if self.settings.max_tokens else self.max_tokens(request, quirks) or 0
        too_long = ours > _SAFE_REPLY and failed.says("max_?(completion_|output_?)?tokens")
        return "short" if too_long else None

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


def given(**fields: Any) -> Json | None:
    """A nested group of fields without those that are None, or None if that leaves it empty."""
    return _given(fields) or None


def _merged(ours: Json, theirs: Json) -> Json:
    for name, value in theirs.items():
        both = isinstance(value, dict) and isinstance(ours.get(name), dict)
        ours[name] = _merged(dict(ours[name]), value) if both else value
    return ours
