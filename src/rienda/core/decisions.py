"""Whether a decision may be taken: by whom, until when, and with what value."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from rienda.core import events as e
from rienda.core.arguments import MAX_DEPTH, too_deep
from rienda.core.gate_state import GateState
from rienda.core.pending import KINDS, Decision, Pending
from rienda.core.secrets import MASK, holds_mask
from rienda.core.state import State
from rienda.errors import ConfigError, Conflict, Forbidden
from rienda.text import storable

VERBS: dict[e.Choice, str] = {"happened": "settle", "not_happened": "settle"}
"""The methods and commands whose names are not those of their choices."""
OPEN_TO_AUTHORS: tuple[e.Choice, ...] = ("reject", "revise", "answer")
"""Where duties are separated, what is left to whoever asked for the work."""


def by_person(pending: Pending, decision: Decision, now: float) -> e.Decided:
    """`pending` is the run's own, with its secrets. An edit is merged into its arguments."""
    if not isinstance(decision.by, str) or not decision.by.strip():
        raise ConfigError("a decision needs the name of whoever takes it, in `by`")
    kind = KINDS[pending.kind]
    if decision.choice not in kind.choices:
        verbs = " or ".join(dict.fromkeys(VERBS.get(each, each) for each in kind.choices))
        raise ConfigError(f"{pending.id} is of kind {pending.kind!r}: use {verbs}")
    if is_expired(pending, now):
        raise Conflict(f"{pending.id} has expired, which means no")
    value = _as_json(decision.value)
    if decision.choice == "approve" and value is not None:
        if not kind.editable or not isinstance(value, dict):
            raise ConfigError("only a call can be edited, with an object of arguments")
        value = _edited(pending.arguments or {}, value)
    elif decision.choice == "answer" and value in (None, ""):
        raise ConfigError("the answer is empty: reject the question to decline it")
    elif holds_mask(value):
        raise ConfigError(f"the answer holds the mask {MASK}: give the value that it stands for")
    return e.Decided(pending.id, decision.choice, storable(decision.by), _note(decision), value)


def _note(decision: Decision) -> str:
    if not isinstance(decision.note, str):
        raise ConfigError(f"a decision's note must be text, not {decision.note!r}")
    return storable(decision.note)


def _as_json(value: Any) -> Any:
    try:
        value = msgspec.json.decode(json.dumps(msgspec.to_builtins(value), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"that value cannot be stored as JSON: {error}") from None
    if too_deep(value):
        raise ConfigError(f"that value is nested more than {MAX_DEPTH} levels deep")
    return value


def _edited(arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """An argument that was sent back as its mask keeps its value. No mask reaches the tool."""
    changes = {name: value for name, value in changes.items() if value != MASK}
    changes = {name: _unmasked(value, arguments.get(name)) for name, value in changes.items()}
    for name, value in changes.items():
        if holds_mask(value) and not holds_mask(arguments.get(name)):
            raise ConfigError(
                f"{name} holds the mask {MASK}: give its whole value, or leave it out"
            )
    return arguments | changes


def _unmasked(new: Any, old: Any) -> Any:
    """Each mask gives way to the value in the same place, where that place is beyond doubt."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: _unmasked(each, old[key]) if key in old else each for key, each in new.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [*map(_unmasked, new, old, strict=False)]
    return old if new == MASK else new


def by_reviewer(state: State, pending: Pending, decision: Any, name: str) -> e.Decided | None:
    """None if it is left to a person, as is a plan that was written after untrusted text."""
    if decision is None:
        return None
    choices = KINDS[pending.kind].choices
    if not isinstance(decision, Decision) or decision.choice not in choices:
        raise ConfigError(
            f"a reviewer returns None or a Decision among {choices}, not {decision!r}"
        )
    tainted = pending.kind == "plan" and state.proposal is not None and state.proposal.tainted
    if tainted and decision.choice == "approve":
        return None
    by, value = decision.by or name, _as_json(decision.value)
    return e.Decided(pending.id, decision.choice, by, _note(decision), value, code=True)


def is_expired(pending: Pending, now: float) -> bool:
    return pending.expires_at is not None and now > pending.expires_at


def by_clock(state: State, now: float) -> list[e.Decided]:
    expired = [each for each in state.pending.values() if is_expired(each, now)]
    return [e.Decided(each.id, "expire", "the clock") for each in expired]


def is_author(name: str, gates: Iterable[GateState]) -> bool:
    """Whether their words are in the conversation of a run, or of the runs above it."""
    return any(name.casefold() in gate.authors for gate in gates)


def check_separation(decision: Decision, gates: Iterable[GateState]) -> None:
    if decision.choice not in OPEN_TO_AUTHORS and is_author(decision.by, gates):
        raise Forbidden(f"{decision.by} asked for this run, so someone else must approve it")


def read_only(pending: Pending, run: object) -> Decision | None:
    """A reviewer for tasks that must change nothing: it accepts only plans made of reads."""
    if pending.kind != "plan":
        return None
    if pending.effect == "read":
        return Decision("approve", "read_only")
    return Decision("reject", "read_only", "the task is read-only, and the plan has an effect")
