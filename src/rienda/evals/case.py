"""A case: what to ask an agent, how the world answers it, and what counts as right."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rienda.errors import ConfigError
from rienda.evals.assertions import Assertion, assertion, pattern
from rienda.evals.records import parse_json, parse_yaml, truth
from rienda.evals.results import NO_TOOL
from rienda.evals.spelling import identifier

Check = Callable[[Any], Any]
"""A function of a trial's `Outcome`."""
EXPECTATIONS = (
    "target", "contains", "excludes", "matches", "tool", "arguments", "forbid", "grounded",
    "state", "judge", "check", "assertions",
)  # fmt: skip


@dataclass(frozen=True)
class Case:
    """One task. A trial passes if its run ends with an answer and meets every expectation."""

    question: str = ""
    id: str = ""
    tags: Sequence[str] = ()

    tool: str | Sequence[str] = ()
    """The tools that must be called, named once for each call, or "none" if no tool may be."""
    arguments: Mapping[str, Any] | Sequence[Mapping[str, Any]] = field(default_factory=dict)
    """Values for every expected call of one tool, or a list with those of each expected call."""
    forbid: Sequence[str] = ()
    contains: Sequence[str] = ()
    excludes: Sequence[str] = ()
    matches: str = ""
    grounded: bool = False
    """Each figure in the answer must come from a tool, the user or the instructions."""
    state: Mapping[str, Any] = field(default_factory=dict)
    judge: str = ""
    check: Check | str | None = None

    approve: bool | Sequence[str] = False
    """The tools whose calls the approver accepts, or True for all. It refuses the rest."""
    results: Mapping[str, Any] = field(default_factory=dict)
    """What a stand-in returns in place of each tool: a value, or a function of the arguments."""
    customer: str = ""
    """Instructions for a second model, which then plays the user."""

    target: Sequence[str] = ()
    """The right answer, or several of which any will do. It is looked for as whole words."""
    assertions: Sequence[Any] = ()
    """Each a mapping with a `type` and a `value`, as in promptfoo."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _READERS[name](value, name))
        if not identifier(self.question or self.customer):
            raise ConfigError("the question is missing")
        tools = tuple(NO_TOOL if each.lower() in _NO_TOOL_WORDS else each for each in self.tool)
        object.__setattr__(self, "tool", tools)
        object.__setattr__(
            self, "id", identifier(self.id) or identifier(self.question or self.customer)
        )
        if NO_TOOL in tools and len(tools) > 1:
            raise ConfigError("tool is either 'none' or a list of tools")
        if isinstance(self.arguments, tuple):
            if len(self.arguments) != len(tools) or NO_TOOL in tools:
                raise ConfigError("a list of arguments needs one entry for each expected call")
        elif self.arguments and (len(set(tools)) != 1 or NO_TOOL in tools):
            raise ConfigError("arguments need exactly one expected tool, or else are a list")

    @property
    def gradable(self) -> bool:
        return any(getattr(self, name) for name in EXPECTATIONS)

    @property
    def expected_calls(self) -> list[tuple[str, Mapping[str, Any]]]:
        if isinstance(self.arguments, Mapping):
            return [(tool, self.arguments) for tool in self.tool]
        return list(zip(self.tool, self.arguments, strict=True))


def numbered(name: str, used: Counter[str]) -> str:
    """An id for a case that has none of its own: the name, then `name (2)` and so on."""
    name = identifier(name)
    used[name] += 1
    return f"{name} ({used[name]})" if used[name] > 1 else name


def _text(value: Any, name: str) -> str:
    if isinstance(value, Mapping | list | tuple | set):
        raise ConfigError(f"{name} must be text: put quotes around it")
    return "" if value is None else str(value)


def _expected_text(value: Any, name: str) -> str:
    if (text := _text(value, name)) and not identifier(text):
        raise ConfigError(f"{name} is blank, so it checks nothing")
    return text


def _items(value: Any, name: str) -> tuple[str, ...]:
    if value in (None, ""):
        return ()
    listed = value if isinstance(value, list | tuple | set) else [value]
    texts = tuple(_expected_text(each, name) for each in listed)
    if "" in texts:
        raise ConfigError(f"{name} has an empty item, which checks nothing")
    return texts


def _texts(value: Any, name: str) -> tuple[str, ...]:
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = parse_yaml(value, name)
    return _items(value, name)


def _names(value: Any, name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", identifier(" ".join(_texts(value, name)))))


def _pattern(value: Any, name: str) -> str:
    text = _expected_text(value, name)
    try:
        return text and pattern(text)
    except ConfigError as error:
        raise ConfigError(f"{name} {error}") from None


def structured(value: Any, name: str) -> Any:
    """A list or a mapping may come as text, from one cell of a table."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value, name)
    except ConfigError:
        return parse_yaml(value, name)


def _mapping(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value := structured(value, name), Mapping):
        raise ConfigError(f'{name} must map names to values, like {{"id": 7}}')
    return {str(key): each for key, each in value.items()}


def _arguments(value: Any, name: str) -> dict[str, Any] | tuple[dict[str, Any], ...]:
    if isinstance(value := structured(value, name), list | tuple):
        return tuple(_mapping(each, name) for each in value)
    return _mapping(value, name)


def _assertions(value: Any, name: str) -> tuple[Assertion, ...]:
    value = structured(value, name)
    return tuple(map(assertion, value if isinstance(value, list | tuple) else [value]))


def _approve(value: Any, name: str) -> bool | tuple[str, ...]:
    try:
        return truth(value, name)
    except ConfigError:
        return _names(value, name)


_NO_TOOL_WORDS = (NO_TOOL, "ninguna", "-")
_READERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("question", "id", "customer"), _text),
    **dict.fromkeys(("tags", "tool", "forbid"), _names),
    **dict.fromkeys(("contains", "excludes"), _texts),
    **dict.fromkeys(("state", "results"), _mapping),
    "target": _items,
    "matches": _pattern,
    "judge": _expected_text,
    "arguments": _arguments,
    "assertions": _assertions,
    "grounded": truth,
    "approve": _approve,
    "check": lambda value, name: value if callable(value) else _expected_text(value, name) or None,
}
