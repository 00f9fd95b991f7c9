"""A run's state, which is nothing but its events folded by `core.fold`."""

from typing import Any, NamedTuple

from rienda.core.calls import CallState, call_id, child_id
from rienda.core.effect_status import IndexChange
from rienda.core.events import (
    Charge,
    ModelFailed,
    Noted,
    PlanProposed,
    RunEnded,
    RunStarted,
    Spend,
    Status,
)
from rienda.core.gate_state import GateState
from rienda.core.history import History
from rienda.core.messages import NO_USAGE, Message
from rienda.core.pending import Kind, Pending
from rienda.core.plan import Mark


class Past(NamedTuple):
    """Where the earlier runs of a conversation left off."""

    history: History
    gate: GateState


class State:
    """Plain data. Only the fold changes it."""

    started: RunStarted

    def __init__(self, run: str, past: Past | None = None) -> None:
        self.id = run
        self.history, self.gate = past or (History(), GateState())
        self.seq = 0
        self.at = 0.0
        self.started_at = 0.0
        self.status: Status = "running"
        self.driver = ""
        self.due = True
        """Whether a driver would find something to do."""
        self.direct_call_key = ""
        """Set while a direct call's outcome is owed to its caller. A plain read owes nothing."""
        self.ending: RunEnded | None = None
        """How the run must end as soon as it can."""
        self.ended: RunEnded | None = None
        self.reopened = False
        self.follows_open_plan = False
        """The turn before it ended with steps of its plan still open."""
        self.pending: dict[str, Pending] = {}

        self.steps = 0
        self.usage = NO_USAGE
        self.delegated: dict[str, Spend] = {}
        self.worked = 0.0
        self.clock = 0.0
        """The time up to which `worked` has been counted."""
        self.errors = 0
        self.overflows = 0
        self.overflowed = False
        self.failure: ModelFailed | None = None
        self.stale_steps = 0
        self.seen: set[int] = set()

        self.calls: list[CallState] = []
        self.turn: list[CallState] = []
        """The calls of the latest reply, until each has its result."""
        self.open_calls: dict[str, CallState] = {}
        """Those of them that have none yet."""
        self.unjudged: dict[str, CallState] = {}
        self.edits: dict[str, CallState] = {}
        """The calls that were edited, by the id of the decision."""
        self.warning_counts: dict[str, int] = {}
        self.without_effect: dict[str, list[CallState]] = {}
        """By tool, the effects that were tried and are known not to have happened."""
        self.ledger_changes: list[tuple[str, tuple[Charge, ...]]] = []
        """Reservations for the journal to make, by call. No charges means a refund."""
        self.index_changes: list[IndexChange] = []

        self.words: list[str] = []
        self.answer: str | None = None
        self.fault: Noted | None = None
        self.noted: set[str] = set()

        self.proposal: PlanProposed | None = None
        self.accepted: PlanProposed | None = None
        self.planner: list[Message] | None = None
        """The exchange with the planner, while a plan is owed."""

        self.stretch = 0
        self.checkpoint: tuple[list[Message], int, list[Mark]] = ([], 0, [])
        """The history, the number of calls and the plan's marks at the last accepted review."""
        self.sent_back: str | None = None
        self.undos_proposed = False

    @property
    def root(self) -> str:
        return self.started.root or self.id

    @property
    def final_only(self) -> bool:
        """Whether the model is only restating its answer, and so may call nothing."""
        return "style" in self.noted or "repair" in self.noted

    @property
    def warnings(self) -> list[str]:
        """A line for each of its own effects that was denied or is in doubt."""
        counts = self.warning_counts.items()
        return [
            text if count == 1 else f"{text} ({count} calls)" for text, count in counts if count
        ]

    def next_call_id(self, offset: int = 0) -> str:
        return call_id(len(self.history.calls) + 1 + offset)

    def child_id(self, call: CallState) -> str:
        return child_id(self.id, call.call.id)

    def spend(self, live: dict[str, Spend] | None = None) -> Spend:
        """What the run has used, with `live` figures for sub-agents that are still working."""
        steps, usage = self.steps, self.usage
        if self.delegated or live:
            for each in (self.delegated | (live or {})).values():
                steps, usage = steps + each.steps, usage + each.usage
        return Spend(steps, usage)

    def ask(self, kind: Kind, reason: str, call: CallState | None = None, **more: Any) -> None:
        """Open a pending decision, named after the event being folded."""
        if call:
            judged = call.verdict
            more |= {"tool": judged.tool, "arguments": judged.arguments, "call": call.call.id}
            more |= {"effect": judged.effect}
        name, untrusted = f"{self.id}.{self.seq}", self.gate.untrusted
        self.pending[name] = Pending(
            name, self.id, self.started.agent, kind, reason, self.at, untrusted=untrusted, **more
        )

    def withdraw(self, call: CallState) -> None:
        for each in [each for each in self.pending.values() if each.call == call.call.id]:
            del self.pending[each.id]
