"""What every model behind an HTTP API shares: settings, retries, learnt quirks and cost."""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace
from yarl import URL

from rienda.core.messages import NO_USAGE, Json, Usage
from rienda.errors import ConfigError
from rienda.models import connections, lessons, prices
from rienda.models.adjusting import Adjuster, Lesson, Memory, recorded_form
from rienda.models.base import NO_ROOM, Model, ModelError, Reply, Request
from rienda.models.endpoint import Endpoint, Service, parse_url
from rienda.models.failures import LONGEST_WAIT, Failed
from rienda.models.history import Form, History
from rienda.models.settings import Settings, parse
from rienda.models.transport import CallbackFault, Reader, exchange

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from rienda.models.clouds.base import Cloud

_OURS = (
    *("model", "messages", "input", "contents", "tools", "stream"),
    *("system", "instructions", "systemInstruction"),
)
_TIER_FIELDS = ("speed", "service_tier", "serviceTier")
_LIMIT_FIELDS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("maxOutputTokens", "num_predict", "n_predict"),
)
_LONGEST_REPLY = 128_000
_SAFE_REPLY = 4096
_log = logging.getLogger("rienda")


class _Learnt:
    """What a model keeps in a request's memo."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.history: History[Any] | None = None


class Hosted[S: Settings](Model):
    """An adapter names its service, its `History` and its `Reader`, and adds request fields."""

    provider: ClassVar[str]
    service: Service
    reader: ClassVar[type[Reader]]
    history: ClassVar[type[History[Any]]]
    settings_type: type[S]
    own_lessons: ClassVar[tuple[Lesson, ...]] = ()
    """What refusals reveal in this API, besides what they do in all of them."""

    def __init__(self, name: str, cloud: Cloud | None = None, /, **settings: Any) -> None:
        self.model, self.cloud = name.strip(), cloud
        self.name = f"{cloud.name if cloud else self.provider}:{self.model}"
        self.origin = f"{self.name} ({self.provider})" if cloud else self.name
        """Marks the reasoning that it can read. On a cloud, the name does not tell the API."""
        others = cloud.settings.__struct_fields__ if cloud else ()
        self.settings = parse(self.settings_type, settings, self.name, others)
        if taken := [field for field in _OURS if field in self.settings.extra]:
            raise ConfigError(f"extra cannot set {taken[0]!r} for {self.name}: rienda writes it")
        if cloud:
            self.service = cloud.service
        self.base_model = self.settings.base_model or self.model
        self.small = self.settings.small
        self._memory = Memory()
        self._listings: dict[str | None, prices.Listing] = {}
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

    def default_limit(self, quirks: frozenset[str]) -> int:
        """The output limit to send when none is set, where the API demands one."""
        return 0

    def streams_unasked(self, request: Request, quirks: frozenset[str]) -> bool:
        return False

    def level(self, asked: str) -> str:
        """The provider's nearest word for a level of reasoning."""
        return asked

    def hunches(self, quirks: frozenset[str]) -> Iterator[Lesson]:
        """What to try when a refusal's wording is not known, from the least loss to the most."""
        if (level := self.effort(quirks)) in lessons.LEVELS:
            yield from lessons.reasoning_hunches(level)
        yield from lessons.OTHER_HUNCHES

    def rescue(self, request: Request, failed: Failed) -> Reply | None:
        """A reply that the provider reported as an error."""
        return None

    def advice(self, request: Request, failed: Failed) -> str:
        if self.cloud and failed.status in (401, 403) and not self.endpoint.has_key:
            return self.cloud.how_to_sign_in
        if failed.status == 401:
            return self.endpoint.key_hint
        if failed.status == 404:
            return f"check the model name {self.model!r} and the base URL {self.endpoint.shown}"
        return ""

    @cached_property
    def base(self) -> URL:
        given = self.settings.base_url or os.environ.get(self.service.url_variable, "").strip()
        usual = self.cloud.address() if self.cloud and not given else self.service.url
        return parse_url(given or usual, "base URL")

    @cached_property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.base, self.service, self.settings, self.headers())

    @cached_property
    def urls(self) -> tuple[URL, URL]:
        """For a whole reply and for a stream. Working out a cloud's may block."""
        paths = self.path(False), self.path(True)
        if self.cloud:
            paths = self.cloud.paths(self.base, self.model, *paths)
        return self.endpoint.url(paths[0]), self.endpoint.url(paths[1])

    @cached_property
    def _entry(self) -> ModelInfo | None:
        if self.cloud:
            return prices.first_listed(self.base_model, [(self.service.listed_as, None)])
        try:
            return prices.look_up(self.service, self.base, self.base_model)
        except Failed:  # The first request will say what is wrong with the URL.
            return None

    @cached_property
    def _asked_tier(self) -> str | None:
        asked = (self.settings.extra.get(field) for field in _TIER_FIELDS)
        return next((each.lower() for each in asked if isinstance(each, str)), None)

    @cached_property
    def window(self) -> int | None:  # type: ignore[override]
        return self.settings.window or (self._entry.context_window if self._entry else None)

    def price(self, usage: Usage, tier: str | None = None) -> Decimal | None:
        if self.settings.price:
            return prices.cost(self.settings.price, usage)
        if self._entry is None:
            return None
        if (tier := tier or self._asked_tier) not in self._listings:
            hour_cache = getattr(self.settings, "cache", None) == "1h"
            self._listings[tier] = prices.Listing(self._entry, tier, hour_cache)
        return self._listings[tier].cost(usage)

    def max_tokens(self, request: Request, quirks: frozenset[str]) -> int | None:
        """The limit to send. Servers refuse one above their own, which they do not publish."""
        own, left = self.settings.max_tokens, request.max_tokens
        if not own:
            own = _SAFE_REPLY if "short" in quirks else self.default_limit(quirks)
        if left is not None and left <= (own or _LONGEST_REPLY):
            return max(1, left)
        return own or None

    def temperature(self, quirks: frozenset[str]) -> float | None:
        return None if "no_temperature" in quirks else self.settings.temperature

    def effort(self, quirks: frozenset[str]) -> str | None:
        """The level of reasoning nearest to the setting, of those that have not been refused."""
        if not (asked := self.settings.reasoning) or "no_thinking" in quirks:
            return None
        levels = map(self.level, lessons.nearest_levels(asked))
        return next((each for each in levels if f"no_level:{each}" not in quirks), None)

    async def aclose(self) -> None:
        await connections.release()

    async def reply(self, request: Request) -> Reply:
        return (await self.ask(request))[0]

    async def ask(self, request: Request, **more: Any) -> tuple[Reply, Reader]:
        """Try until there is a reply, or raise `ModelError`. `more` is added to the body."""
        learnt: _Learnt = request.memo.get(self) or request.memo.setdefault(
            self, _Learnt(recorded_form(request, self.origin))
        )
        known = self.known_quirks(request)
        if self._memory.kept:
            known |= self._memory.quirks(request)
        form = replace(learnt.form, quirks=learnt.form.quirks | known) if known else learnt.form
        adjuster: Adjuster | None = None
        wasted, failures, renewed = NO_USAGE, 0, False
        while True:
            reader = self.reader(self.origin, request)
            try:
                reply = await self.attempt(request, reader, form, more)
                break
            except CallbackFault as carried:
                raise carried.args[0] from None
            except Failed as error:
                failed = error
            if reader.usage.tokens:
                wasted += self._priced(reader.usage, reader.tier)
            if rescued := self.rescue(request, failed):
                reply = rescued
                break
            if not (rest := request.after(reader.usage)):
                line = self._line(request, failed, failures)
                raise ModelError(failed.kind, f"{line}; {NO_ROOM}", wasted)
            request = rest
            if self.cloud and not renewed and (renewed := self.cloud.renew(failed)):
                continue
            adjuster = adjuster or Adjuster(request, form, partial(self._written, request))
            taught = self._lessons(request, failed, form.quirks)
            if not adjuster.adjust(failed, taught, self.hunches):
                pause = failed.pause(failures)
                if not failed.retry or failures >= self.settings.retries or pause > LONGEST_WAIT:
                    raise ModelError(failed.kind, self._line(request, failed, failures), wasted)
                if failed.stream_at_fault:
                    adjuster.add_quirk("no_stream")
                failures += 1
                await asyncio.sleep(pause)
            form = adjuster.form
        if adjuster:  # Only a reply shows that the changes were the right ones.
            learnt.form = replace(form, quirks=form.quirks - known)
            self._memory.keep(adjuster.lessons, request)
            reply = adjuster.record(reply, self.origin)
            for notice in adjuster.notices:
                _log.warning("%s: %s", self.name, self._redacted(notice))
        if reply.stop == "length" and self.default_limit(form.quirks):
            learnt.form = replace(learnt.form, quirks=learnt.form.quirks | {"cut_off"})
        usage = self._priced(reply.usage, reader.tier)
        return replace(reply, usage=usage, wasted=wasted, model=self.name), reader

    async def attempt(self, request: Request, reader: Any, form: Form, more: Json) -> Reply:
        """Send the request once, and return what the reader makes of the answer."""
        learnt: _Learnt = request.memo[self]
        history = learnt.history
        if not history or history.form != form or not history.continues(request.messages):
            history = learnt.history = self._opening(request, form.quirks).twin(form)
        streamed = self._streams(request, form.quirks)
        body = self._body(request, history, streamed, more)
        if self.cloud:
            signing = partial(self._signed, self.cloud, streamed, body)
            headers = await self.cloud.in_thread(signing, self.settings.timeout)
        else:
            headers = self.endpoint.headers
        reader.history, url = history, self.urls[streamed]
        return await exchange(self.endpoint, url, headers, body, reader, streamed, self.settings)

    def _signed(self, cloud: Cloud, streamed: bool, body: bytes) -> Mapping[str, str]:
        url, headers = self.urls[streamed], self.endpoint.headers
        return headers if self.endpoint.has_key else cloud.signed(url, dict(headers), body)

    def _streams(self, request: Request, quirks: frozenset[str]) -> bool:
        if self.settings.stream is not None:
            return self.settings.stream
        wanted = request.on_text is not None or self.streams_unasked(request, quirks)
        return wanted and "no_stream" not in quirks

    def _body(self, request: Request, history: History[Any], streamed: bool, more: Json) -> bytes:
        fields = _given(self.fields(request, streamed, history.quirks))
        extra = _within(self.settings.extra, request.max_tokens)
        return history.body(request, _merged(_merged(fields, extra), more))

    def _written(self, request: Request, form: Form) -> bytes:
        history = self._opening(request, form.quirks).twin(form)
        return self._body(request, history, self._streams(request, form.quirks), {})

    def _opening(self, request: Request, quirks: frozenset[str]) -> History[Any]:
        """An agent's runs all start alike, so its tools are converted and encoded once."""
        key, last = (request.instructions, [*request.tools], quirks), self._last_opening
        if not last or last[0] != key:
            history = self.history(self.origin, self.model, self.settings, quirks, request)
            last = self._last_opening = key, history
        return last[1]

    def _priced(self, usage: Usage, tier: str | None) -> Usage:
        if usage.cost is not None and not self.settings.price:
            return usage
        cost = self.price(usage, tier)
        return usage if cost is None else replace(usage, cost=cost)

    def _lessons(
        self, request: Request, failed: Failed, quirks: frozenset[str]
    ) -> Iterator[Lesson]:
        """What that refusal might teach. Nothing in `extra`, and no limit, is ever taken away."""
        if failed.kind != "overflow":
            yield from lessons.about_tools(request, failed)
            yield from self.own_lessons
            yield lessons.NO_TEMPERATURE
            if (level := self.effort(quirks)) in lessons.LEVELS:
                yield from lessons.about_reasoning(level, failed)
        if (self.max_tokens(request, quirks) or 0) > _SAFE_REPLY:
            yield lessons.SHORT_REPLIES

    def _redacted(self, text: str) -> str:
        return self.endpoint.redact(text, self.cloud.secrets if self.cloud else ())

    def _line(self, request: Request, failed: Failed, failures: int) -> str:
        if "endpoint" not in vars(self):
            return f"{self.name}: {failed}"
        notes = [str(failed), self.advice(request, failed)]
        if failed.retry and (failed.wait or 0) > LONGEST_WAIT:
            notes.append(f"it asks for a pause of {failed.wait:.0f} s")
        if failures:
            notes.append(f"tried {failures + 1} times")
        return f"{self.name}: {self._redacted('; '.join(filter(None, notes)))}"


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def given(**fields: Any) -> Json | None:
    """A nested group of fields without those that are None, or None if that leaves it empty."""
    return _given(fields) or None


def _within(extra: Json, left: int | None) -> Json:
    """With any limit on the reply lowered to what the run has left. A negative one means none."""
    if left is None:
        return extra
    lowered = dict(extra)
    for name, value in extra.items():
        if isinstance(value, dict):
            lowered[name] = _within(value, left)
        elif name in _LIMIT_FIELDS and isinstance(value, int) and not 0 < value <= left:
            lowered[name] = left
    return lowered


def _merged(ours: Json, theirs: Json) -> Json:
    for name, value in theirs.items():
        both = isinstance(value, dict) and isinstance(ours.get(name), dict)
        ours[name] = _merged(dict(ours[name]), value) if both else value
    return ours
