"""What waits for a person, and what they may decide."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from rienda.core.events import Charge, Choice
from rienda.core.messages import Json
from rienda.core.plan import Plan
from rienda.core.policy import Effect
from rienda.core.secrets import Safe

Kind = Literal["call", "plan", "review", "question", "unknown"]


@dataclass(frozen=True)
class KindOfDecision:
    """All that the fold, the terminal and the console know of one kind of pending decision."""

    title: str
    offered: dict[Choice, str]
    """The choices that are put to a person, each with its label."""
    also: tuple[Choice, ...] = ()
    """Choices that are accepted too."""
    editable: bool = False
    for_reviewer: bool = False
    """Whether an agent's `reviewer` may decide it."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return (*self.offered, *self.also)


KINDS: dict[Kind, KindOfDecision] = {
    "call": KindOfDecision(
        "Approve a call", {"approve": "Approve", "reject": "Reject"}, editable=True
    ),
    "plan": KindOfDecision(
        "Accept a plan",
        {"approve": "Accept", "revise": "Send back", "reject": "Reject"},
        also=("answer",),
        for_reviewer=True,
    ),
    "review": KindOfDecision(
        "Review the steps so far",
        {"approve": "Accept", "revise": "Send back"},
        also=("reject",),
        for_reviewer=True,
    ),
    "question": KindOfDecision("Answer a question", {"answer": "Answer", "reject": "Decline"}),
    "unknown": KindOfDecision(
        "Did this happen?", {"happened": "It happened", "not_happened": "It did not happen"}
    ),
}


class Pending(Struct, frozen=True):
    """A decision that a run waits for. For a question, `reason` is the question."""

    id: Safe[str]
    run: Safe[str]
    agent: Safe[str]
    kind: Safe[Kind]
    reason: str
    at: Safe[float]
    tool: Safe[str | None] = None
    arguments: Json | None = None
    effect: Safe[Effect | None] = None
    call: Safe[str | None] = None
    charges: tuple[Charge, ...] = ()
    untrusted: Safe[str] = ""
    """Where the conversation first met untrusted text, if it has."""
    expires_at: Safe[float | None] = None
    schema: Safe[Json | None] = None
    plan: Plan | None = None
    details: Safe[tuple[str, ...]] = ()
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
