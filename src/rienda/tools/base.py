"""What the runtime needs of a tool, wherever it comes from."""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Unpack, runtime_checkable

import msgspec

from rienda.core.cap_sources import arguments_read
from rienda.core.declarations import Table, check_table, laid_over
from rienda.core.messages import Json, Media, ToolSpec
from rienda.core.policy import Declarations, Policy
from rienda.errors import ConfigError, nearest
from rienda.tools.secret_paths import has_path

PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass
class Context[Deps]:
    """Given to a tool that has a parameter of this type. The model never sees it."""

    deps: Deps
    run_id: str
    call_id: str
    idempotency_key: str
    """Unique to this call, and the same each time that it is tried."""
    progress: Callable[[str], None] = lambda text: None
    """Shows a line to whoever watches the run. It is not stored."""
    answers: tuple[Answer, ...] = ()
    """What the person said to each `Question` that this call has raised."""


@dataclass(frozen=True)
class Answer:
    """A person's reply: text, or JSON that fits the question's schema. None if they declined."""

    value: Any
    memo: str = ""


@dataclass(frozen=True)
class Output:
    """A result in full, for a tool that returns media or an error that may have had an effect."""

    text: str = ""
    media: tuple[Media, ...] = ()
    error: bool = False
    structured: Any = None
    """JSON kept beside the text for programs. The model reads the text only."""


@dataclass(frozen=True, eq=False)
class Tool:
    """A description for the model, a policy for the gate, and the code behind them."""

    spec: ToolSpec
    policy: Policy
    parse: Callable[[Json], tuple[dict[str, Any], Json]]
    """Validates arguments into values for `invoke` and their JSON, or raises InvalidArguments."""
    invoke: Callable[[dict[str, Any], Context[Any]], Awaitable[Any]]
    undo: Tool | None = None
    function: Callable[..., Any] | None = None
    aliases: tuple[str, ...] = ()
    """Other names under which permissions may refer to it, such as its name on its MCP server."""
    revoked: str = ""
    """Why it must ask, whatever is declared of it: its definition is not the one once allowed."""
    instructions: tuple[str, str] | None = None
    """The name of its server, and what that server tells a model about using all its tools."""
    hands_over: ClassVar[bool] = False
    """Whether it gives a task to a sub-agent."""

    def __post_init__(self) -> None:
        if not PORTABLE_NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a tool: use up to 64 ASCII letters, digits, _ and -"
            )
        policy, known = self.policy, self.argument_names
        for name in (*policy.allow, *policy.secret):
            inside_one = name not in policy.allow and has_path(self.spec.parameters, name)
            if name not in known and not inside_one:
                raise ConfigError(f"{self.name} has no argument {name!r}. {nearest(name, known)}")
        try:
            for source in filter(None, (policy.cap.amount, policy.cap.key) if policy.cap else ()):
                arguments_read(source, known)
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None
        if self.undo and policy.effect != "write":
            raise ConfigError(f"{self.name} names an undo, so its effect must be 'write'")

    @property
    def argument_names(self) -> Collection[str]:
        names: Collection[str] = self.spec.parameters.get("properties", {})
        return names

    @cached_property
    def defaults(self) -> Json:
        """What the schema says of arguments that are left out. A function's are filled in."""
        properties = {} if self.function else self.spec.parameters.get("properties", {})
        described = {name: each for name, each in properties.items() if isinstance(each, dict)}
        return {name: each["default"] for name, each in described.items() if "default" in each}

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def definition(self) -> str:
        """A digest of what a person relies on when they approve a call."""
        parts = (self.name, self.spec.description, self.spec.parameters, self.policy.effect)
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]

    def check_uncached(self) -> None:
        """An effect that a cache answered would be recorded as done, and not have happened."""
        if self.policy.effect == "read" or self.function is None:
            return
        if _has_cache(inspect.unwrap(self.function, stop=_has_cache)):
            raise ConfigError(f"{self.name} has a cache: remove that, or declare effect='read'")

    def declare(self, **declarations: Unpack[Declarations]) -> Tool:
        """A copy with some of its policy changed. A bound that is not named stays in force."""
        check_table(declarations, self.name)
        return self.under([(self.name, declarations)])

    def under(self, entries: Iterable[tuple[str, Table]]) -> Tool:
        """A copy with the declarations of these patterns laid over its own."""
        policy = laid_over(self.policy, entries, self.name)
        if self.revoked and policy.level != "suggest":
            policy = dataclasses.replace(
                policy, autonomy="approve", trusted_output=False, idempotent=False, why=self.revoked
            )
        return dataclasses.replace(self, policy=policy)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function as plain Python. No gate is involved."""
        if self.function is None:
            raise TypeError(f"{self.name} wraps no Python function: use Agent.call")
        return self.function(*args, **kwargs)


def _has_cache(function: object) -> bool:
    return hasattr(function, "cache_clear")


@runtime_checkable
class Toolset(Protocol):
    """A source of tools that needs starting, such as an MCP server."""

    async def tools(self) -> Sequence[Tool]:
        """Start if need be. It is asked before every step: return the same object until a change.

        It may be called from several event loops, and raises a `RiendaError` if it cannot start.
        """

    async def aclose(self) -> None:
        """Stop. A later call of `tools` starts it again."""
