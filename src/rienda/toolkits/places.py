"""Countries, their holidays and the sun, all offline."""

import csv
import datetime as dt
import functools
import unicodedata
import zoneinfo
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated

from msgspec import Struct
from pydantic import Field

from rienda.errors import ToolError, nearest

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]

_LANGUAGES = ("en", "es", "fr", "de", "pt", "it", "nl", "ca", "pl", "tr", "ru", "ar", "zh", "ja")
_ALIASES = {
    "GB": ("UK", "Great Britain"),
    "US": ("United States of America", "EE. UU."),
    "CZ": ("Czech Republic", "República Checa"),
    "NL": ("Holland", "Holanda"),
    "AE": ("UAE",),
}


class Country(Struct, omit_defaults=True):
    name: str
    code: str
    currencies: list[str]
    languages: list[str]
    capital: str | None = None
    capital_latitude: float | None = None
    capital_longitude: float | None = None
    capital_timezone: str | None = None


class Holidays(Struct):
    country: str
    holidays: dict[dt.date, str]


class Sun(Struct, omit_defaults=True):
    date: dt.date
    sunrise: dt.datetime | None = None
    sunset: dt.datetime | None = None
    note: str | None = None


def _plain(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


@functools.cache
def _countries() -> dict[str, dict[str, str]]:
    table = files("rienda.toolkits").joinpath("capitals.csv").read_text(encoding="utf-8")
    return {row["code"]: row for row in csv.DictReader(table.splitlines())}


@functools.cache
def _names(language: str) -> dict[str, str]:
    from babel import Locale

    local = Locale(language).territories
    return {
        _plain(name): code
        for code, row in _countries().items()
        for name in (code, row["code3"], row["name"], local[code], *_ALIASES.get(code, ()))
    }


def _find(country: str) -> dict[str, str]:
    name = _plain(country.lower().removeprefix("the "))
    for language in _LANGUAGES:
        if code := _names(language).get(name):
            return _countries()[code]
    hint = nearest(country, (row["name"].lower() for row in _countries().values()))
    raise ToolError(
        f"no country is called {country!r}. {hint.partition('Valid:')[0]}"
        "Give its English name or its ISO code"
    )


def country_facts(country: str) -> Country:
    """Use this for a country's currency, languages, capital, and the capital's coordinates.

    Args:
        country: Its name or ISO code
    """
    from babel import Locale, languages, numbers

    row, english = _find(country), Locale("en")
    spoken = languages.get_official_languages(row["code"], de_facto=True)
    facts = Country(
        english.territories[row["code"]],
        row["code"],
        list(numbers.get_territory_currencies(row["code"], dt.date.today())),
        [english.languages.get(code.partition("_")[0], code) for code in spoken],
    )
    if row["capital"]:
        facts.capital, facts.capital_timezone = row["capital"], row["timezone"]
        facts.capital_latitude = float(row["latitude"])
        facts.capital_longitude = float(row["longitude"])
    return facts


def public_holidays(country: str, year: int | None = None, region: str | None = None) -> Holidays:
    """Use this for the public holidays of a country in a year.

    Args:
        country: Its name or ISO code
        year: This year, if left out
        region: A state or region, to add its holidays to the national ones
    """
    import holidays

    row, year = _find(country), dt.date.today().year if year is None else year
    try:
        national = holidays.country_holidays(row["code"])
    except NotImplementedError:
        raise ToolError(f"no holidays are known for {row['name']}") from None
    if not national.start_year <= year <= national.end_year:
        raise ToolError(f"holidays are known from {national.start_year} to {national.end_year}")
    regions = {_plain(code): code for code in national.subdivisions}
    regions |= {_plain(name): code for name, code in national.subdivisions_aliases.items()}
    if region and _plain(region) not in regions:
        valid = ", ".join(national.subdivisions_aliases or national.subdivisions) or "none"
        raise ToolError(f"{row['name']} has no region {region!r}. Valid: {valid}")
    days = holidays.country_holidays(
        row["code"], regions[_plain(region)] if region else None, year, language="en_US"
    )
    return Holidays(row["name"], dict(sorted(days.items())))


def sunrise_sunset(
    latitude: Latitude,
    longitude: Longitude,
    date: dt.date | None = None,
    timezone: str | None = None,
) -> Sun:
    """Use this for the times of sunrise and sunset at a place.

    Args:
        date: Today, if left out
        timezone: Such as Europe/Madrid; without it the times are in UTC
    """
    from astral import Observer, sun

    try:
        zone = zoneinfo.ZoneInfo(timezone) if timezone else None
    except LookupError, ValueError, OSError:
        raise ToolError(f"{timezone!r} is no time zone: write one like Europe/Madrid") from None
    # Days are counted where the place is: in UTC, a date's sunset may precede its sunrise.
    solar, place = dt.timezone(dt.timedelta(hours=longitude / 15)), Observer(latitude, longitude)
    day = date or dt.datetime.now(zone or solar).date()
    noon = dt.datetime.combine(day, dt.time(12), zone or solar).astimezone(solar)

    def moment(event: Callable[..., dt.datetime]) -> dt.datetime | None:
        try:
            return (
                event(place, noon.date(), solar).astimezone(zone or dt.UTC).replace(microsecond=0)
            )
        except ValueError:
            return None

    times = Sun(day, moment(sun.sunrise), moment(sun.sunset))
    if not (times.sunrise or times.sunset):
        up = sun.elevation(place, sun.noon(place, noon.date(), solar)) > 0
        times.note = "the sun stays up all day" if up else "the sun stays down all day"
    return times
