"""Keyless web services: weather, exchange rates, IP location, a cat fact and a joke.

Weather and rates count as trusted, so no word that a service sends may reach their results or
their errors: only numbers, dates and currency codes do.
"""

import datetime as dt
import re
import time
from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from pydantic import Field, IPvAnyAddress

from rienda.errors import ConfigError, ToolError, nearest
from rienda.toolkits.places import Latitude, Longitude

Currency = Annotated[str, Field(pattern="^[A-Za-z]{3}$", description="ISO code, such as EUR")]

SERVICES = {
    "weather": ("Open-Meteo", "https://api.open-meteo.com"),
    "rates": ("ExchangeRate-API", "https://open.er-api.com"),
    "ip": ("ip-api", "http://ip-api.com"),
    "cat": ("Cat Facts", "https://catfact.ninja"),
    "joke": ("Official Joke API", "https://official-joke-api.appspot.com"),
}
_MAX_BYTES = 1_000_000
_RATES_KEPT_SECONDS = 3600
_RATES_CREDIT = "Rates By Exchange Rate API, https://www.exchangerate-api.com"
_DECIMALS = Context(prec=60, rounding=ROUND_HALF_UP)
_WMO_CODES = {
    (0,): "clear",
    (1,): "mainly clear",
    (2,): "partly cloudy",
    (3,): "overcast",
    (45, 48): "fog",
    (51, 53, 55): "drizzle",
    (56, 57, 66, 67): "freezing rain",
    (61, 63, 65): "rain",
    (71, 73, 75, 77, 85, 86): "snow",
    (80, 81, 82): "showers",
    (95, 96, 99): "thunderstorm",
}


class _Current(Struct):
    time: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d$")]
    temperature_2m: float
    relative_humidity_2m: float | None = None
    wind_speed_10m: float | None = None
    weather_code: int | None = None


class _Forecast(Struct):
    current: _Current


class _Latest(Struct):
    time_last_update_unix: int = 0
    rates: dict[str, Decimal] = msgspec.field(default_factory=dict)
    error: str = msgspec.field(default="", name="error-type")


class Weather(Struct):
    time_utc: str
    temperature_c: float
    conditions: str | None
    humidity_percent: float | None
    wind_kmh: float | None
    source: str


class Rates(Struct):
    base: str
    date: dt.date
    rates: dict[str, Decimal]
    source: str


class Conversion(Struct):
    amount: Decimal
    currency: str
    rate: Decimal
    date: dt.date
    source: str


class Location(Struct):
    country: str
    region: str
    city: str
    latitude: float | None
    longitude: float | None
    timezone: str


class _Located(Struct):
    status: str
    message: str = ""
    country: str = ""
    region: str = msgspec.field(default="", name="regionName")
    city: str = ""
    lat: float | None = None
    lon: float | None = None
    timezone: str = ""


class CatFact(Struct):
    fact: str


class Joke(Struct):
    setup: str
    punchline: str


class Web:
    """The tools are its public methods. They share addresses and a cache of rates."""

    def __init__(self, urls: Mapping[str, str], seconds: float) -> None:
        for name in urls.keys() - SERVICES.keys():
            raise ConfigError(f"urls has no service {name!r}. {nearest(name, SERVICES)}")
        self._urls = urls
        self._seconds = seconds
        self._rates: dict[str, tuple[float, Rates]] = {}

    async def _get[T](self, service: str, path: str, kind: type[T], **query: Any) -> T:
        import aiohttp

        title, home = SERVICES[service]
        url = self._urls.get(service, home).rstrip("/") + path
        timeout, body = aiohttp.ClientTimeout(self._seconds), bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
                session.get(url, params=query, allow_redirects=False) as response,
            ):
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_BYTES:
                        raise ToolError(f"{title} sent a reply that is too large")
        except TimeoutError:
            raise ToolError(f"could not reach {title}: no reply in {self._seconds:g} s") from None
        except aiohttp.ClientError:
            raise ToolError(f"could not reach {title}: the connection failed") from None
        if response.status == 429:
            raise ToolError(f"{title} has had too many requests: do not try again now")
        try:
            # The rates service explains an unknown currency in the body of a 404.
            if response.status == 200 or (service, response.status) == ("rates", 404):
                return msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError:
            pass
        raise ToolError(f"{title} gave no usable answer (HTTP {response.status})")

    async def current_weather(self, latitude: Latitude, longitude: Longitude) -> Weather:
        """Use this for the temperature and weather right now at a place, given its coordinates."""
        wanted = ",".join(_Current.__struct_fields__[1:])
        place = {"latitude": latitude, "longitude": longitude}
        now = (
            await self._get("weather", "/v1/forecast", _Forecast, current=wanted, **place)
        ).current
        sky = next((text for codes, text in _WMO_CODES.items() if now.weather_code in codes), None)
        credit = "Weather data by Open-Meteo.com"
        return Weather(
            now.time, now.temperature_2m, sky, now.relative_humidity_2m, now.wind_speed_10m, credit
        )

    async def _latest(self, base: str) -> Rates:
        if base in self._rates and self._rates[base][0] > time.time():
            return self._rates[base][1]
        latest = await self._get("rates", f"/v6/latest/{base}", _Latest)
        if latest.error == "unsupported-code":
            raise ToolError(f"there is no rate for {base}: give an ISO currency code")
        rates = {
            code: rate
            for code, rate in latest.rates.items()
            if re.fullmatch("[A-Z]{3}", code) and rate.is_finite() and rate > 0
        }
        if not rates:
            raise ToolError(f"{SERVICES['rates'][0]} gave no rates")
        day = dt.datetime.fromtimestamp(latest.time_last_update_unix, dt.UTC).date()
        found = Rates(base, day, rates, _RATES_CREDIT)
        self._rates[base] = (time.time() + _RATES_KEPT_SECONDS, found)
        return found

    async def exchange_rates(self, base: Currency, currencies: list[Currency]) -> Rates:
        """Use this for today's price of one unit of the base currency in other currencies."""
        latest = await self._latest(base.upper())
        wanted = [code.upper() for code in currencies] or list(latest.rates)
        if unknown := [code for code in wanted if code not in latest.rates]:
            raise ToolError(f"there is no rate for {', '.join(unknown)}: give ISO currency codes")
        return msgspec.structs.replace(latest, rates={code: latest.rates[code] for code in wanted})

    async def convert_currency(
        self,
        amount: Annotated[Decimal, Field(max_digits=30)],
        from_currency: Currency,
        to_currency: Currency,
    ) -> Conversion:
        """Use this to convert an amount of money to another currency at today's rate."""
        from babel.numbers import get_currency_precision

        latest = await self.exchange_rates(from_currency, [to_currency])
        [(currency, rate)] = latest.rates.items()
        smallest = Decimal(1).scaleb(-get_currency_precision(currency))
        converted = _DECIMALS.quantize(_DECIMALS.multiply(amount, rate), smallest)
        return Conversion(converted, currency, rate, latest.date, latest.source)

    async def ip_location(self, ip: IPvAnyAddress) -> Location:
        """Use this for the approximate country, city and coordinates of an IP address."""
        if not ip.is_global or "%" in str(ip):
            raise ToolError(f"{ip} is a private or reserved address, so it has no location")
        found = await self._get("ip", f"/json/{ip}", _Located)
        if found.status != "success":
            raise ToolError(f"{ip} could not be located: {found.message[:100]}")
        return Location(
            found.country, found.region, found.city, found.lat, found.lon, found.timezone
        )

    async def cat_fact(self) -> CatFact:
        """Use this when asked for a fact about cats."""
        return await self._get("cat", "/fact", CatFact)

    async def joke(self) -> Joke:
        """Use this when asked for a joke."""
        return await self._get("joke", "/jokes/random", Joke)
