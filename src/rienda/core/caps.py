"""What a call would spend under its caps."""

import decimal
import inspect
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from rienda.core.events import Charge
from rienda.core.policy import Cap, exact

DAY_SECONDS = 24 * 60 * 60
EXACT = decimal.Context(prec=100)
"""Wide enough to add any amounts that `exact` accepts without rounding."""
ONE = Decimal(1)


def _pick(source: str | Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """A function gets the arguments that its parameters name, or else the mapping of them all."""
    if isinstance(source, str):
        return values.get(source)
    parameters = inspect.signature(source).parameters if inspect.isfunction(source) else None
    if parameters and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return source(**values)
    if parameters and parameters.keys() <= values.keys():
        return source(**{name: values[name] for name in parameters})
    return source(values)


def amount_of(cap: Cap, values: Mapping[str, Any]) -> Decimal:
    return ONE if cap.amount is None else exact(_pick(cap.amount, values), "the amount")


def charges_of(
    cap: Cap, amount: Decimal, values: Mapping[str, Any], owner: str, purse: str
) -> Iterator[Charge]:
    """One charge for each of the cap's totals. `owner` names the agent and the tool."""
    if cap.key is not None:
        # Spellings of one key share a total, so a change of case is no way round the cap.
        owner += "/" + "".join(str(_pick(cap.key, values)).split()).casefold()
    if cap.per_day is not None:
        yield Charge(f"day/{owner}", amount, "day", Decimal(cap.per_day))
    if cap.per_run is not None:
        yield Charge(f"run/{purse}/{owner}", amount, "run", Decimal(cap.per_run))
    if cap.ask_above is not None and cap.amount is None:
        yield Charge(f"count/{purse}/{owner}", ONE, "count", Decimal(cap.ask_above))


def fits(charge: Charge, spent: Decimal) -> bool:
    return charge.limit is None or EXACT.add(spent, charge.amount) <= charge.limit
