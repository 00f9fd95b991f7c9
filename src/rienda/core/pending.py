"""What waits for a person, and what they may decide."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from rienda.core.events import Charge, Choice
from rienda.core.messages import Json
from rienda.core.plan import Plan
from rienda.core.policy import Effect

Kind = Literal["call", "plan", "review", "question", "unknown"]

CHOICES: dict[Kind, tuple[Choice, ...]] = {
    "call": ("approve", "reject", "expire"),
    "plan": ("approve", "revise", "answer", "reject"),
    "review": ("approve", "revise", "reject"),
    "question": ("answer", "reject"),
    "unknown": ("happened", "not_happened"),
}


class Pending(Struct, frozen=True):
    """A decision that a run waits for. For a question, `reason` is the question."""

    id: str
    run: str
    agent: str
    kind: Kind
    reason: str
    at: float
    tool: str | None = None
    arguments: Json | None = None
    effect: Effect | None = None
    call: str | None = None
    charges: tuple[Charge, ...] = ()
    untrusted: str = ""
    """Where the conversation first met untrusted text, if it has."""
    expires_at: float | None = None
    schema: Json | None = None
    plan: Plan | None = None
    details: tuple[str, ...] = ()
    """For a plan, what accepting each step grants; for a review, the calls under review."""


@dataclass(frozen=True)
class Decision:
    """What an approver or a reviewer returns. `value` is edited arguments, or an answer."""

    choice: Choice
    by: str = ""
    note: str = ""
    value: Any = None


def run_of(pending_id: str) -> str:
    return pending_id.rpartition(".")[0]
