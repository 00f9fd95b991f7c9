"""What a user declares about tools and runs."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypedDict, get_args

import msgspec

from rienda.errors import ConfigError, nearest

Effect = Literal["read", "outbound", "write", "irreversible"]
"""From the mildest to the gravest."""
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


def gravest(effects: Collection[Effect]) -> Effect:
    return max(effects, key=get_args(Effect).index, default="read")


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
        for name in ("amount", "key"):
            source = getattr(self, name)
            if not (source is None or isinstance(source, str) or callable(source)):
                raise ConfigError(f"Cap.{name} is an argument's name or a function, not {source!r}")
        bounds = [n for n in ("ask_above", "per_run", "per_day") if getattr(self, n) is not None]
        if not bounds:
            raise ConfigError("a Cap needs at least one of ask_above, per_run and per_day")
        for name in bounds:
            object.__setattr__(self, name, exact(getattr(self, name), f"Cap.{name}"))


@dataclass(frozen=True)
class Policy:
    """What a tool does and how freely it may do it. The defaults assume the worst.

    Each field is a declaration. `@tool`, `permissions`, the agent file and MCP config files all
    take their names and types from here.
    """

    effect: Effect | None = None
    autonomy: Autonomy | None = None
    cap: Cap | None = None
    allow: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The only values that an argument may take. In a string, `*` stands for part of one word."""
    trusted_output: bool = False
    trust_exempt: bool = False
    """The call is harmless whoever chose its arguments, so the trust rule leaves it alone."""
    idempotent: bool = False
    repeatable: bool = False
    """An identical call is meant as a new effect, so it does not ask as a repeat."""
    nothing_happened: Sequence[type[Exception]] = ()
    """Exceptions that, like `ToolError`, are only raised before the tool has acted."""
    timeout: float = 60
    expires_in: float | None = None
    """Seconds from a request for approval within which the call must be approved and start."""
    secret: Sequence[str] = ()
    why: str = ""
    """Shown to the person in place of the usual reason for asking."""

    def __post_init__(self) -> None:
        for each in dataclasses.fields(self):
            if (value := getattr(self, each.name)) is not each.default:
                check_declaration(each.name, value)
        threshold = self.cap is not None and self.cap.ask_above is not None
        if self.autonomy == "limit" and not threshold:
            raise ConfigError("autonomy 'limit' needs cap=Cap(ask_above=…)")
        if self.autonomy == "auto" and threshold:
            raise ConfigError("autonomy 'auto' contradicts Cap.ask_above: remove one of them")

    @property
    def level(self) -> Autonomy:
        """The autonomy in force."""
        if self.autonomy:
            return self.autonomy
        if self.cap and self.cap.ask_above is not None:
            return "limit"
        return "auto" if self.effect == "read" else "approve"


class Declarations(TypedDict, total=False):
    """The fields of `Policy` as keywords, for type checkers. A test holds the two equal."""

    effect: Effect | None
    autonomy: Autonomy | None
    cap: Cap | None
    allow: Mapping[str, Sequence[Any]]
    trusted_output: bool
    trust_exempt: bool
    idempotent: bool
    repeatable: bool
    nothing_happened: Sequence[type[Exception]]
    timeout: float
    expires_in: float | None
    secret: Sequence[str]
    why: str


DECLARATIONS: dict[str, Any] = {each.name: each.type for each in dataclasses.fields(Policy)}


def is_list(value: object) -> bool:
    """Whether it is a list, a tuple, a set or the like, and not one string."""
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def check_declaration(name: str, value: Any) -> None:
    """Refuse an unknown name, or a value of the wrong type: `"false"` would count as true."""
    if name not in DECLARATIONS:
        raise ConfigError(f"there is no declaration {name!r}. {nearest(str(name), DECLARATIONS)}")
    if name in ("effect", "autonomy"):
        valid = get_args(Effect if name == "effect" else Autonomy)
        if value is not None and value not in valid:
            raise ConfigError(f"unknown {name} {value!r}. {nearest(str(value), valid)}")
    elif name == "cap":
        if not isinstance(value, Cap | None):
            raise ConfigError(f"cap must be a Cap, not {value!r}")
    elif name == "allow":
        if not isinstance(value, Mapping) or not all(map(is_list, value.values())):
            raise ConfigError(f"allow takes a list of values for each argument, not {value!r}")
    elif name == "nothing_happened":
        if not is_list(value) or not all(map(_is_exception, value)):
            raise ConfigError(f"nothing_happened takes a list of exception classes, not {value!r}")
    elif name in ("timeout", "expires_in"):
        number = type(value) is not bool and isinstance(value, int | float)
        if not (number and value > 0) and (name, value) != ("expires_in", None):
            raise ConfigError("timeout and expires_in must be positive numbers of seconds")
    else:
        try:
            msgspec.convert(value, DECLARATIONS[name])
        except msgspec.ValidationError as error:
            raise ConfigError(f"{name}={value!r} has the wrong type: {error}") from None


def _is_exception(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Exception)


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
            optional = name in ("tokens", "seconds") and value is None
            if not (name == "cost" or optional or isinstance(value, int | float)):
                raise ConfigError(f"Limits.{name} must be a number, not {value!r}")
            if value is not None and not exact(value, f"Limits.{name}"):
                raise ConfigError(f"Limits.{name} must be above zero")
        if self.cost is not None:
            object.__setattr__(self, "cost", exact(self.cost, "Limits.cost"))
