"""What a user declares about tools and runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Literal, TypedDict, get_args

from rienda.errors import ConfigError, nearest

Effect = Literal["read", "outbound", "write", "irreversible"]
Autonomy = Literal["suggest", "approve", "limit", "auto"]
Number = Decimal | int | float | str

_MAX_DIGITS = 30


def exact(value: object, what: str) -> Decimal:
    """A finite, non-negative decimal with at most 30 digits on each side of the point."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise ConfigError(f"{what} must be a number, not {value!r}") from None
    if not number.is_finite() or number < 0:
        raise ConfigError(f"{what} must be finite and not negative, but is {value}")
    if number.adjusted() >= _MAX_DIGITS or int(number.as_tuple().exponent) < -_MAX_DIGITS:
        raise ConfigError(f"{what} has more than {_MAX_DIGITS} digits on one side of the point")
    return number


@dataclass(frozen=True)
class Cap:
    """Bounds on what a tool may spend, or on how often it may be called.

    `amount` and `key` are each an argument's name or a function of the arguments, by name or as
    one mapping. Without `amount` the cap counts calls, and `ask_above` is the number that a run may
    make unasked. With `key`, each of its values has its own totals.
    """

    amount: str | Callable[..., Number] | None = None
    ask_above: Number | None = None
    per_run: Number | None = None
    per_day: Number | None = None
    key: str | Callable[..., object] | None = None

    def __post_init__(self) -> None:
        bounds = [n for n in ("ask_above", "per_run", "per_day") if getattr(self, n) is not None]
        if not bounds:
            raise ConfigError("a Cap needs at least one of ask_above, per_run and per_day")
        for name in bounds:
            object.__setattr__(self, name, exact(getattr(self, name), f"Cap.{name}"))


class Declarations(TypedDict, total=False):
    """The keywords of `Policy`, for functions that pass them on."""

    effect: Effect | None
    autonomy: Autonomy | None
    cap: Cap | None
    allow: Mapping[str, Sequence[object]]
    trusted_output: bool
    trust_exempt: bool
    idempotent: bool
    timeout: float
    expires_in: float | None
    secret: Sequence[str]
    why: str


@dataclass(frozen=True)
class Policy:
    """What a tool does and how freely it may do it. The defaults assume the worst."""

    effect: Effect | None = None
    autonomy: Autonomy | None = None
    cap: Cap | None = None
    allow: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The only values that an argument may take. In a string, `*` stands for part of one word."""
    trusted_output: bool = False
    trust_exempt: bool = False
    """The call is harmless whoever chose its arguments, so the trust rule leaves it alone."""
    idempotent: bool = False
    timeout: float = 60
    expires_in: float | None = None
    """Seconds after which an unanswered request for approval counts as refused."""
    secret: Sequence[str] = ()
    why: str = ""
    """Shown to the person in place of the usual reason for asking."""

    def __post_init__(self) -> None:
        for name, kind in (("effect", Effect), ("autonomy", Autonomy)):
            value = getattr(self, name)
            if value is not None and value not in get_args(kind):
                raise ConfigError(
                    f"unknown {name} {value!r}. {nearest(str(value), get_args(kind))}"
                )
        threshold = self.cap is not None and self.cap.ask_above is not None
        if self.autonomy == "limit" and not threshold:
            raise ConfigError("autonomy 'limit' needs cap=Cap(ask_above=…)")
        if self.autonomy == "auto" and threshold:
            raise ConfigError("autonomy 'auto' contradicts Cap.ask_above: remove one of them")
        seconds = (self.timeout, 1 if self.expires_in is None else self.expires_in)
        if not all(isinstance(each, int | float) and each > 0 for each in seconds):
            raise ConfigError("timeout and expires_in must be positive numbers of seconds")
        if any(isinstance(names, str) for names in (self.secret, *self.allow.values())):
            raise ConfigError("secret and each entry of allow take a list, not one string")

    @property
    def level(self) -> Autonomy:
        """The autonomy in force."""
        if self.autonomy:
            return self.autonomy
        if self.cap and self.cap.ask_above is not None:
            return "limit"
        return "auto" if self.effect == "read" else "approve"


@dataclass(frozen=True)
class Limits:
    """When a run stops. Sub-agents spend from the same steps, tokens and cost."""

    steps: int = 50
    """Requests to the model."""
    repeats: int = 3
    """Steps in a row that may bring only calls and results already seen."""
    errors: int = 5
    """Replies in a row that may be unusable: empty, cut off, or with no valid call."""
    tokens: int | None = None
    cost: Number | None = None
    """Dollars paid to the model's provider."""
    seconds: float | None = None
    """Working time. Waiting for a person does not count."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("steps", "repeats", "errors") and not isinstance(value, int | float):
                raise ConfigError(f"Limits.{name} must be a number, not {value!r}")
            if value is not None and not exact(value, f"Limits.{name}"):
                raise ConfigError(f"Limits.{name} must be above zero")
        if self.cost is not None:
            object.__setattr__(self, "cost", exact(self.cost, "Limits.cost"))
