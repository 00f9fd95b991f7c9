"""What a server's tools are called here, and what the user has declared about them."""

import dataclasses
import difflib
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rienda.core.messages import Example, Json
from rienda.core.policy import Cap, Declarations, Policy
from rienda.errors import ConfigError, nearest
from rienda.mcp.endpoint import log, typed
from rienda.tools.base import PORTABLE_NAME

_PLAIN: Json = {
    "trusted_output": bool,
    "trust_exempt": bool,
    "idempotent": bool,
    "timeout": float,
    "expires_in": float | None,
    "secret": list[str],
    "allow": dict[str, list[Any]],
}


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


def _keys(given: Iterable[str], valid: Collection[str], what: str) -> None:
    for key in given:
        if key not in valid:
            raise ConfigError(f"{what} has no {key!r}. {nearest(key, valid)}")


def _declarations(given: object, what: str) -> Json:
    """Declarations from Python or from a file, in which a cap is a table."""
    declared = dict(typed(given, Json, what))
    _keys(declared, Declarations.__annotations__, what)
    for key in declared.keys() & _PLAIN.keys():
        declared[key] = typed(declared[key], _PLAIN[key], f"{what}, {key}")
    if declared.get("cap") is not None and not isinstance(declared["cap"], Cap):
        cap = typed(declared["cap"], Json, f"{what}, cap")
        _keys(cap, [each.name for each in dataclasses.fields(Cap)], f"{what}, cap")
        declared["cap"] = Cap(**cap)
    Policy(effect=declared.get("effect"))
    return declared


def _hinted(annotations: Json) -> Json:
    """What a trusted server's annotations amount to."""
    if annotations.get("readOnlyHint"):
        # A read that reaches the open world, such as fetching a URL, can carry data out.
        return {"effect": "outbound" if annotations.get("openWorldHint") else "read"}
    effect = "irreversible" if annotations.get("destructiveHint", True) else "write"
    return {"effect": effect, "idempotent": bool(annotations.get("idempotentHint"))}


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
        rules.sort(key=lambda rule: (not _wild(rule[0]), len(re.sub(r"[*?]", "", rule[0]))))
        self._rules = [(key, _declarations(each, f"the entry for {key!r}")) for key, each in rules]
        self._examples = {
            key: tuple(typed(example, Example, f"an example for {key!r}") for example in each)
            for key, each in typed(examples, dict[str, list[Any]], "examples").items()
        }
        self._include = None if include is None else typed(include, list[str], "include")
        self._exclude = typed(exclude, list[str], "exclude")
        self._trust = typed(trust_annotations, bool, "trust_annotations")

    def offers(self, name: str) -> bool:
        wanted = self._include is None or any(fnmatchcase(name, each) for each in self._include)
        return wanted and not any(fnmatchcase(name, each) for each in self._exclude)

    def policy(self, definition: Json, defaults: Json) -> Policy:
        """Every pattern that matches counts, and the more specific has the last word."""
        declared = dict(defaults)
        if self._trust and "annotations" in definition:
            declared |= _hinted(definition["annotations"])
        for pattern, declarations in self._rules:
            if fnmatchcase(definition["name"], pattern):
                declared |= declarations
        return Policy(**declared)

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
            if not _wild(pattern) and difflib.get_close_matches(pattern.lower(), names, cutoff=0.8):
                raise ConfigError(f"{missing} {nearest(pattern, names)}")
            log.info(missing)


def _wild(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")
