"""Laying declarations over one another, so that none is lost without a word."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rienda.core.policy import Cap, Policy, check_declaration
from rienda.errors import ConfigError

Table = Mapping[str, Any]
"""Some of the fields of `Policy`."""


def check_table(table: object, where: str) -> None:
    if not isinstance(table, Mapping):
        raise ConfigError(f"{where} must be a table of declarations, not {table!r}")
    try:
        for name, value in table.items():
            check_declaration(name, value)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def is_wildcard(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def specificity(pattern: str) -> tuple[bool, int]:
    """An exact name is the most specific, and then the longer pattern."""
    return not is_wildcard(pattern), len(re.sub(r"[*?]", "", pattern))


def laid_over(policy: Policy, entries: Iterable[tuple[str, Table]], tool: str) -> Policy:
    """The policy with each pattern's declarations laid over it, in order.

    What an entry does not name stays in force. An entry may change what another has set only if
    its pattern is the more specific.
    """
    fields = dict(vars(policy))
    set_by: dict[str, tuple[str, Any]] = {}
    capped_by = ""
    for pattern, table in entries:
        for name, value in _settings(table):
            other, earlier = set_by.get(name, (pattern, value))
            if earlier != value and specificity(pattern) <= specificity(other):
                raise ConfigError(
                    f"{other!r} and {pattern!r} both match {tool}, and disagree on {name}: put "
                    "the more specific pattern last, or name the tool exactly"
                )
            set_by[name] = pattern, value
        if cap := table.get("cap"):
            if capped_by and fields["cap"] and not _same_totals(fields["cap"], cap):
                raise ConfigError(
                    f"{capped_by!r} and {pattern!r} both give {tool} a cap, but on different "
                    "amounts or keys, and a tool has one cap: keep one of them"
                )
            capped_by = pattern
        fields |= _merged(fields, table)
    return Policy(**fields)


def _settings(table: Table) -> Iterator[tuple[str, Any]]:
    """What a table sets, part by part. Lists that only ever add up are left out."""
    for name, value in table.items():
        if name == "cap" and value:
            yield from ((f"cap.{part}", bound) for part, bound in _named(value).items())
        elif name == "allow":
            yield from ((f"allow.{argument}", values) for argument, values in value.items())
        elif name not in ("secret", "nothing_happened"):
            yield name, value


def _named(cap: Cap) -> dict[str, Any]:
    return {name: value for name, value in vars(cap).items() if value is not None}


def _same_totals(below: Cap, above: Cap) -> bool:
    has_totals = above.per_run is not None or above.per_day is not None
    same_key = above.key == below.key or (above.key is None and not has_totals)
    return same_key and above.amount in (None, below.amount)


def _merged(fields: Table, table: Table) -> Table:
    merged = dict(table)
    below, above = fields["cap"], table.get("cap")
    if below and above and above.amount in (None, below.amount):
        named = _named(above)
        if table.get("autonomy") == "auto":
            named.setdefault("ask_above", None)
        merged["cap"] = dataclasses.replace(below, **named)
    if "allow" in table:
        merged["allow"] = {**fields["allow"], **table["allow"]}
    for name in table.keys() & {"secret", "nothing_happened"}:
        merged[name] = tuple(dict.fromkeys((*fields[name], *table[name])))
    return merged
