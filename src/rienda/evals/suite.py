"""Cases: what to ask an agent, how the world answers it, and what counts as right."""

import dataclasses
import difflib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from rienda.errors import ConfigError, nearest
from rienda.evals.records import Layout, parse_json, parse_yaml, truth
from rienda.evals.results import NO_TOOL

Check = Callable[[Any], Any]
"""A function of a trial's `Outcome`."""


@dataclass(frozen=True)
class Case:
    """One task. A trial passes if its run ends with an answer and meets every expectation."""

    question: str = ""
    id: str = ""
    tags: Sequence[str] = ()

    tool: str | Sequence[str] = ()
    """The tools that must be called, or "none" if no tool may be."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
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

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _READERS[name](value, name))
        if not (self.question or self.customer):
            raise ConfigError("the question is missing")
        tools = tuple(NO_TOOL if each.lower() in _NO_TOOL_WORDS else each for each in self.tool)
        object.__setattr__(self, "tool", tools)
        object.__setattr__(self, "id", self.id or self.question or self.customer)
        if NO_TOOL in tools and len(tools) > 1:
            raise ConfigError("tool is either 'none' or a list of tools")
        if self.arguments and (len(tools) != 1 or NO_TOOL in tools):
            raise ConfigError("arguments need exactly one expected tool")
        try:
            re.compile(self.matches)
        except (re.error, OverflowError, RecursionError) as error:
            raise ConfigError(f"matches is not a valid regular expression: {error}") from None


def _text(value: Any, name: str) -> str:
    if isinstance(value, dict | list | tuple):
        raise ConfigError(f"{name} must be text: put quotes around it")
    return str(value)


def _texts(value: Any, name: str) -> tuple[str, ...]:
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = parse_yaml(value, name)
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(_text(each, name) for each in items if each not in (None, ""))


def _names(value: Any, name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", " ".join(_texts(value, name))))


def _mapping(value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = parse_json(value, name)
        except ConfigError:
            value = parse_yaml(value, name)
    if not isinstance(value, Mapping):
        raise ConfigError(f'{name} must map names to values, like {{"id": 7}}')
    return {str(key): each for key, each in value.items()}


def _approve(value: Any, name: str) -> bool | tuple[str, ...]:
    try:
        return truth(value, name)
    except ConfigError:
        return _names(value, name)


_NO_TOOL_WORDS = (NO_TOOL, "ninguna", "-")
_READERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("question", "id", "matches", "judge", "customer"), _text),
    **dict.fromkeys(("tags", "tool", "forbid"), _names),
    **dict.fromkeys(("contains", "excludes"), _texts),
    **dict.fromkeys(("arguments", "state", "results"), _mapping),
    "grounded": truth,
    "approve": _approve,
    "check": lambda value, name: value if value is None or callable(value) else _text(value, name),
}
_FIELDS = {each.name: "" for each in dataclasses.fields(Case)} | {
    "question": "input prompt task pregunta",
    "id": "name case",
    "tags": "tag",
    "tool": "tools expected_tool expected_tools herramienta",
    "arguments": "args expected_arguments expected_args",
    "forbid": "forbidden",
    "contains": "answer expected expected_answer",
    "notes": "note comment comments description",
}
_EXPECTING = ("expect", "must", "should", "assert", "not_", "target", "correct", "gold", "output")
"""An unknown field that starts so was meant to be graded, and ignoring it would pass bad trials."""
_CASES = Layout(_FIELDS, required="question", listed_under="cases")


def distinct(cases: Iterable[tuple[str, Case]]) -> list[Case]:
    """The cases, given with their places, if no two have one id."""
    found: dict[str, Case] = {}
    for where, case in cases:
        if found.setdefault(case.id, case) is not case:
            raise ConfigError(f"{where}: there is already a case {case.id!r}. Give each its own id")
    if not found:
        raise ConfigError("the suite has no cases")
    return list(found.values())


def load_suite(path: str | os.PathLike[str]) -> list[Case]:
    """Read cases from YAML, JSON, JSON Lines or CSV. `demo:bank` names the packaged suite."""
    if path == "demo:bank":
        path = str(files("rienda") / "demos" / "bank_suite.yaml")
    beside, records = _CASES.read(path)
    defaults = _CASES.fields(f"{path}, defaults", beside.pop("defaults", {}))
    for key in beside.keys() - {"id", "title", "notes"}:
        raise ConfigError(f"{path}: unknown key {key!r}. {nearest(key, ('cases', 'defaults'))}")

    ignored: set[str] = set()

    def case(where: str, given: dict[str, Any]) -> tuple[str, Case]:
        fields = defaults | given
        for key in fields.keys() - _FIELDS.keys() - ignored:
            if key.startswith(_EXPECTING) or difflib.get_close_matches(key, _FIELDS, cutoff=0.75):
                raise ConfigError(f"{where}: unknown field {key!r}. {nearest(key, _FIELDS)}")
            ignored.add(key)
        fields = {k: value for k, value in fields.items() if k != "notes" and k not in ignored}
        if isinstance(check := fields.get("check"), str) and ".py:" in check:
            fields["check"] = str(Path(path).parent / check)
        try:
            return where, Case(**fields)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None

    cases = distinct(case(*record) for record in records)
    if ignored:
        warnings.warn(f"{path}: no grader reads {sorted(ignored)}", stacklevel=2)
    return cases
