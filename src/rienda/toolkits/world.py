"""Tools for facts about the world. None needs a key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rienda.errors import ConfigError, nearest
from rienda.extras import require
from rienda.tools import Tool, tool

_FREE_TEXT = ("ip_location", "cat_fact", "joke")


def world_tools(
    only: Sequence[str] | None = None, *, urls: Mapping[str, str] | None = None, seconds: float = 10
) -> list[Tool]:
    """Country facts, holidays, sun times, weather, exchange rates, IP location and small talk.

    `only` names the tools to keep. `urls` gives a service another address, such as a mirror's, and
    `seconds` is how long to wait for one.
    """
    require("world", "the world toolkit", "astral", "babel", "holidays")
    from rienda.toolkits import places
    from rienda.toolkits.web import Web

    if isinstance(only, str):
        raise ConfigError("only takes a list of tool names, not one string")
    web = Web(urls or {}, seconds)
    offered: list[Callable[..., Any]] = [
        places.country_facts,
        places.public_holidays,
        places.sunrise_sunset,
        web.current_weather,
        web.exchange_rates,
        web.convert_currency,
        web.ip_location,
        web.cat_fact,
        web.joke,
    ]
    functions = {function.__name__: function for function in offered}
    names = list(functions if only is None else only)
    for name in names:
        if name not in functions:
            raise ConfigError(f"the world toolkit has no {name!r}. {nearest(name, functions)}")
    # Each service has a fixed host, so no argument chooses who receives data: these are reads.
    return [
        tool(
            functions[name],
            effect="read",
            trusted_output=name not in _FREE_TEXT,
            timeout=seconds + 20,
        )
        for name in names
    ]
