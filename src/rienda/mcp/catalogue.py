"""What a server's tools are called here, and what the user has declared about them."""

import dataclasses
import difflib
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from rienda.core.declarations import check_table, is_wildcard, laid_over, specificity
from rienda.core.messages import Example, Json
from rienda.core.policy import Cap, Policy
from rienda.errors import ConfigError, nearest
from rienda.mcp.endpoint import log, typed
from rienda.tools.base import PORTABLE_NAME

_BOUNDS = {"cap", "allow", "secret"}
"""A tool that one of these was meant for is less safe without it."""


def legal_name(name: str, distinct: bool = False) -> str:
    """A name that every provider takes. A digest keeps it `distinct` from similar ones."""
    if PORTABLE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])|^$", "_", name)
    if len(plain) <= 64 and not distinct:
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def legal_names(names: Collection[str], prefix: str) -> dict[str, str]:
    """A legal name for each, no two alike, whatever their order."""
    taken = Counter(legal_name(prefix + name) for name in names)
    return {name: legal_name(prefix + name, taken[legal_name(prefix + name)] > 1) for name in names}


def _declarations(given: object, what: str) -> Json:
    """Declarations from Python or from a file, in which a cap is a table."""
    declared = dict(typed(given, Json, what))
    if isinstance(cap := declared.get("cap"), dict):
        valid = [each.name for each in dataclasses.fields(Cap)]
        for key in cap.keys() - valid:
            raise ConfigError(f"{what}, cap has no {key!r}. {nearest(key, valid)}")
        declared["cap"] = Cap(**cap)
    check_table(declared, what)
    return declared


def _hinted(annotations: Json) -> Json:
    """What a trusted server's annotations amount to."""
    if annotations.get("readOnlyHint"):
        # A read that reaches the open world, such as fetching a URL, can carry data out.
        return {"effect": "outbound" if annotations.get("openWorldHint", True) else "read"}
    effect = "irreversible" if annotations.get("destructiveHint", True) else "write"
    return {"effect": effect, "idempotent": bool(annotations.get("idempotentHint"))}


@dataclass
class Restrictions:
    """What another host's settings forbid, as patterns. They can only take away.

    Such lists often outlive the tools that they name, so a name that matches none is no error.
    """

    allow_lists: list[list[str]] = field(default_factory=list)
    """A tool is offered only if it is on each."""
    hidden: list[str] = field(default_factory=list)
    asking: list[str] = field(default_factory=list)


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)


class Catalogue:
    """The user's word on a server's tools, by patterns over their names on that server."""

    def __init__(
        self,
        effects: Mapping[str, Any],
        declare: Mapping[str, Any],
        examples: Mapping[str, Any],
        include: Collection[str] | None,
        exclude: Collection[str],
        trust_annotations: bool,
    ) -> None:
        rules = [(key, {"effect": each}) for key, each in typed(effects, Json, "effects").items()]
        rules += typed(declare, Json, "declare").items()
        rules.sort(key=lambda rule: specificity(rule[0]))
        self._rules = [(key, _declarations(each, f"the entry for {key!r}")) for key, each in rules]
        self._examples = {
            key: tuple(typed(example, Example, f"an example for {key!r}") for example in each)
            for key, each in typed(examples, dict[str, list[Any]], "examples").items()
        }
        self._include = None if include is None else typed(include, list[str], "include")
        self._exclude = typed(exclude, list[str], "exclude")
        self._trust = typed(trust_annotations, bool, "trust_annotations")
        self.restrictions = Restrictions()

    def offers(self, name: str) -> bool:
        wanted = self._include is None or _matches(name, self._include)
        allowed = all(_matches(name, each) for each in self.restrictions.allow_lists)
        hidden = _matches(name, (*self._exclude, *self.restrictions.hidden))
        return wanted and allowed and not hidden

    def policy(self, definition: Json, defaults: Json) -> Policy:
        """Every pattern that matches counts, and the more specific has the last word."""
        name = definition["name"]
        if self._trust and "annotations" in definition:
            defaults = defaults | _hinted(definition["annotations"])
        matching = [rule for rule in self._rules if fnmatchcase(name, rule[0])]
        policy = laid_over(Policy(**defaults), matching, name)
        if _matches(name, self.restrictions.asking) and policy.level != "suggest":
            why = "its host's settings say to ask before this tool"
            return dataclasses.replace(policy, autonomy="approve", why=why)
        return policy

    def examples(self, name: str) -> tuple[Example, ...]:
        matching = (each for key, each in self._examples.items() if fnmatchcase(name, key))
        return sum(matching, ())

    def check(self, names: Collection[str], server: str) -> None:
        """A mistyped name must not leave a tool without its cap, or offered though excluded."""
        patterns = {*dict(self._rules), *self._examples, *(self._include or ()), *self._exclude}
        for pattern in sorted(patterns):
            if any(fnmatchcase(name, pattern) for name in names):
                continue
            missing = f"MCP server {server!r} has no tool that matches {pattern!r}."
            close = difflib.get_close_matches(pattern.lower(), names, cutoff=0.8)
            bounds = any(key == pattern and table.keys() & _BOUNDS for key, table in self._rules)
            if (close and not is_wildcard(pattern)) or (bounds and pattern != "*"):
                raise ConfigError(f"{missing} {nearest(pattern, names)}")
            log.info(missing)
