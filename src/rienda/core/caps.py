"""What a call would spend under its caps."""

import decimal
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from rienda.core.cap_sources import read
from rienda.core.events import Charge
from rienda.core.policy import Cap, exact
from rienda.errors import ConfigError

DAY_SECONDS = 24 * 60 * 60
EXACT = decimal.Context(prec=100)
"""Wide enough to add any amounts that `exact` accepts without rounding."""
ONE = Decimal(1)


def amount_of(cap: Cap, known: Collection[str], values: Mapping[str, Any]) -> Decimal:
    return ONE if cap.amount is None else exact(read(cap.amount, known, values), "the amount")


def charges_of(
    cap: Cap, amount: Decimal, values: Mapping[str, Any], owner: str, purse: str
) -> Iterator[Charge]:
    """One charge for each of the cap's totals. `owner` names the agent and the tool."""
    if cap.key is not None:
        owner += "/" + _spelled_key(read(cap.key, values, values))
    if cap.per_day is not None:
        yield Charge(f"day/{owner}", amount, "day", Decimal(cap.per_day))
    if cap.per_run is not None:
        yield Charge(f"run/{purse}/{owner}", amount, "run", Decimal(cap.per_run))
    if cap.ask_above is not None and cap.amount is None:
        yield Charge(f"count/{purse}/{owner}", ONE, "count", Decimal(cap.ask_above))


def _spelled_key(key: object) -> str:
    """Spellings of one key share a total, so a change of case is no way round the cap."""
    nameless = type(key).__repr__ is object.__repr__ and type(key).__str__ is object.__str__
    if nameless or callable(key) or isinstance(key, Iterator):  # Its text is a memory address.
        raise ConfigError(f"a {type(key).__name__} cannot be a key: it differs for every call")
    return "".join(str(key).split()).casefold()


def fits(charge: Charge, spent: Decimal) -> bool:
    return charge.limit is None or EXACT.add(spent, charge.amount) <= charge.limit
