"""All that a person needs beside a pending decision in order to take it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from rienda.console.operations import Operations
from rienda.console.render import spelled
from rienda.console.tokens import Token
from rienda.core import decisions
from rienda.core.caps import EXACT
from rienda.core.events import Charge, Choice
from rienda.core.messages import Json
from rienda.core.pending import KINDS, KindOfDecision, Pending
from rienda.core.state import State
from rienda.errors import ConfigError
from rienda.journal import Journal, family
from rienda.journal.folding import load_state
from rienda.run import CallRecord, Run, record_of
from rienda.text import visible

_SESSION_CALLS = 50
_SHORTEST_QUOTE = 4


@dataclass(frozen=True)
class Allowance:
    charge: Charge
    spent: Decimal
    left: Decimal
    after: Decimal
    """What would be left once this call is made."""


@dataclass(frozen=True)
class Field:
    """A box in a form: an argument to edit, or a part of an answer."""

    name: str
    is_text: bool
    original: str = ""
    label: str = ""
    choices: tuple[Any, ...] = ()

    @property
    def shown(self) -> str:
        return visible(self.original)

    def restored(self, typed: str) -> str:
        """An edit, with the hidden characters that the person left in it as they were."""
        for character in set(self.original):
            if (spelling := visible(character)) not in self.original:
                typed = typed.replace(spelling, character)
        return typed


@dataclass(frozen=True)
class Card:
    pending: Pending
    run: Run
    """The top-level run."""
    served: bool
    barred: bool
    allowances: list[Allowance]
    untrusted: list[CallRecord]
    """Results that came before it, latest first."""
    quoted: set[str]
    """The arguments whose values stand in those results, and not in the user's words."""
    fields: list[Field]

    @property
    def kind(self) -> KindOfDecision:
        return KINDS[self.pending.kind]

    @property
    def choices(self) -> dict[Choice, str]:
        """Those that are open to this person, with their labels."""
        offered = self.kind.offered.items()
        return {
            c: label for c, label in offered if not self.barred or c in decisions.OPEN_TO_AUTHORS
        }


def card(ops: Operations, who: Token, pending: Pending) -> Card:
    journal = ops.journal
    line = family.lineage(journal, pending.run)
    top = line[-1]
    untrusted = [*_untrusted(journal, line, pending)] if pending.untrusted else []
    quoted = {
        name
        for name, value in (pending.arguments or {}).items()
        if len(text := spelled(value)) >= _SHORTEST_QUOTE
        and any(text in each.result for each in untrusted)
        and not any(text in words for words in top.history.words)
    }
    return Card(
        pending,
        Run(journal, top),
        served=ops.runner.agent_for(top.started) is not None,
        barred=ops.separate_approver and decisions.is_author(who.name, (s.gate for s in line)),
        allowances=[*_allowances(journal, line[0].pending.get(pending.id))],
        untrusted=untrusted,
        quoted=quoted,
        fields=fields(pending),
    )


def _allowances(journal: Journal, unmasked: Pending | None) -> Iterator[Allowance]:
    """Only the run's own record names the accounts. It is None if it was decided just now."""
    for charge in unmasked.charges if unmasked else ():
        if charge.kind in ("day", "run") and charge.limit is not None and not charge.secret:
            spent = journal.spent(charge)
            left = EXACT.subtract(charge.limit, spent)
            yield Allowance(charge, spent, left, EXACT.subtract(left, charge.amount))


def _untrusted(journal: Journal, line: list[State], pending: Pending) -> Iterator[CallRecord]:
    started, before = line[-1].started, pending.at
    decided = line[0].history.calls.get(pending.call or "")
    if started.direct_call_key:  # The calls of a session are runs of their own.
        earlier = journal.untrusted_calls(started.conversation, line[-1].started_at, _SESSION_CALLS)
        line = [*line, *(load_state(journal, info.id) for info in earlier)]
    for state in line:
        for call in reversed(state.history.calls.values()):
            if call.finished and not call.finished.trusted and (call.finished_at or 0) <= before:
                yield record_of(state, call, beside=decided)


def fields(pending: Pending) -> list[Field]:
    if KINDS[pending.kind].editable:
        return [
            Field(name, isinstance(value, str), spelled(value))
            for name, value in (pending.arguments or {}).items()
        ]
    properties = (pending.schema or {}).get("properties", {})
    return [
        _asked(name, each if isinstance(each, dict) else {}) for name, each in properties.items()
    ]


def _asked(name: str, schema: Json) -> Field:
    kind, label = schema.get("type"), schema.get("description") or schema.get("title") or ""
    choices = (True, False) if kind == "boolean" else tuple(schema.get("enum", ()))
    return Field(name, kind == "string" and not choices, "", str(label), choices)


def filled(pending: Pending, form: Mapping[str, str]) -> Json:
    """The fields that the person changed. The rest keep their values, hidden characters and all."""
    values = {}
    for number, field in enumerate(fields(pending)):
        typed = form.get(f"field{number}", field.shown).replace("\r\n", "\n")
        if typed != field.shown:
            typed = field.restored(typed)
            try:
                values[field.name] = typed if field.is_text else msgspec.json.decode(typed)
            except msgspec.DecodeError, RecursionError:
                raise ConfigError(
                    f'{field.name} must be written as JSON, such as 12.5, true, "text" or [1, 2]'
                ) from None
    return values
