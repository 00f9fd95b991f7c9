"""The gate's check of caps: what a call would spend, and whether that fits."""

import decimal
from collections.abc import Iterator, Sequence
from decimal import Decimal

from msgspec.structs import replace

from rienda.core.cap_sources import arguments_read, read
from rienda.core.case import Denial, Objection
from rienda.core.events import Charge
from rienda.core.policy import Cap, exact
from rienda.core.subject import Subject
from rienda.errors import ConfigError, described
from rienda.text import storable

DAY_SECONDS = 24 * 60 * 60
EXACT = decimal.Context(prec=100)
"""Wide enough to add any amounts that `exact` accepts without rounding."""
_ONE = Decimal(1)


def fits(charge: Charge, spent: Decimal) -> bool:
    return charge.limit is None or EXACT.add(spent, charge.amount) <= charge.limit


def check(
    subject: Subject, alongside: Sequence[Charge] | None
) -> tuple[tuple[Charge, ...], list[Objection]]:
    """The reservations that the call needs, and the caps' reasons to ask. May raise `Denial`.

    `alongside` are the charges of calls that start with it, or None if it is not starting.
    """
    wanted: list[Charge] = []
    objections: list[Objection] = []
    for agent, policy in subject.policies:
        if cap := policy.cap:
            amount, key, secret = _measured(subject, cap)
            owner = f"{agent}/{subject.tool.name}{key}"
            wanted += _charges(cap, amount, secret, owner, subject.case.state.gate.cap_scope)
            if cap.amount and policy.level == "limit" and amount > Decimal(cap.ask_above or 0):
                reason = (
                    f"{'its amount' if secret else amount} is above Cap.ask_above={cap.ask_above}"
                )
                objections.append(Objection("amount", reason))
    if not wanted:
        return (), objections
    charges: dict[str, Charge] = {}
    # Agents of one name share an account. The lowest limit comes last, and so is the one kept.
    for charge in sorted(wanted, key=lambda each: each.limit or 0, reverse=True):
        spent = subject.case.ledger.spent(charge)
        for other in alongside or ():
            spent = EXACT.add(spent, other.amount) if other.account == charge.account else spent
        charge = replace(charge, before=spent)
        if charge.kind != "count":
            _check_fits(charge)
        elif not fits(charge, spent + (_earmarked(subject, charge) if alongside is None else 0)):
            reason = f"the run has made the {charge.limit} calls that Cap.ask_above allows"
            objections.append(Objection("count", reason))
            charge = replace(charge, limit=None)
        charges[charge.account] = charge
    return tuple(charges.values()), objections


def _measured(subject: Subject, cap: Cap) -> tuple[Decimal, str, bool]:
    """The call's amount, its key as part of an account's name, and whether the amount is secret."""
    known, values = subject.tool.argument_names, subject.values
    amount, key, secret = _ONE, "", False
    try:
        if cap.amount is not None:
            names = arguments_read(cap.amount, known) if subject.secret else ()
            secret = names is None or not set(names).isdisjoint(subject.arguments_with_secrets)
            amount = exact(read(cap.amount, known, values), "the amount")
        if cap.key is not None:
            key = f"/{_spelled_key(read(cap.key, known, values))}"
    except Exception as error:
        cause = str(error) if isinstance(error, ConfigError) else described(error)
        cause = "its secret amount or its key is not valid" if secret else cause
        # What a function said as it failed may quote an outsider, so only people are shown it.
        sources = filter(None, (cap.amount, cap.key))
        models_own = all(isinstance(each, str) and subject.is_as_given(each) for each in sources)
        told = "" if models_own else "its cap cannot be applied"
        reason = f"its cap cannot be applied: {subject.without_secrets(cause)[:500]}"
        raise Denial("cap", reason, told=told) from error
    return amount, key, secret


def _spelled_key(key: object) -> str:
    """Spellings of one key share a total, so a change of case is no way round the cap."""
    nameless = type(key).__repr__ is object.__repr__ and type(key).__str__ is object.__str__
    if nameless or callable(key) or isinstance(key, Iterator):  # Its text is a memory address.
        raise ConfigError(f"a {type(key).__name__} cannot be a key: it differs for every call")
    reveal = getattr(key, "get_secret_value", None)
    return "".join(storable(str(reveal() if reveal else key)).split()).casefold()


def _charges(cap: Cap, amount: Decimal, secret: bool, owner: str, scope: str) -> Iterator[Charge]:
    """One charge for each of the cap's totals. `owner` names the agent, the tool and the key."""
    if cap.per_day is not None:
        yield Charge(f"day/{owner}", amount, "day", Decimal(cap.per_day), secret=secret)
    if cap.per_run is not None:
        yield Charge(f"run/{scope}/{owner}", amount, "run", Decimal(cap.per_run), secret=secret)
    if cap.ask_above is not None and cap.amount is None:
        yield Charge(f"count/{scope}/{owner}", _ONE, "count", Decimal(cap.ask_above))


def _check_fits(charge: Charge) -> None:
    if not fits(charge, charge.before):
        bound = f"Cap.per_{charge.kind}={charge.limit}"
        reason = f"{charge.amount} more would pass {bound}, of which {charge.before} is used"
        raise Denial(
            "cap", f"it would pass {bound}" if charge.secret else reason, charges=(charge,)
        )


def _earmarked(subject: Subject, charge: Charge) -> int:
    """How many other calls of this turn are about to charge the account."""
    return sum(
        any(each.account == charge.account for each in other.verdict.charges)
        for other in subject.case.state.open_calls.values()
        if other is not subject.case.call
        and other.phase in ("ready", "asking")
        and other.started_at is None
    )
