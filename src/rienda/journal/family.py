"""A run together with the runs that belong to it: its sub-agents' and its undos'."""

import contextlib
import itertools
from collections.abc import Iterator

from rienda.core import events as e
from rienda.core import fold
from rienda.core.past_effects import PastEffect, PastEffects
from rienda.core.state import State
from rienda.errors import Conflict, NotFound
from rienda.journal.folding import load_state
from rienda.journal.log import RunLog
from rienda.journal.queries import RunInfo
from rienda.journal.store import Journal


def lineage(journal: Journal, run: str) -> list[State]:
    """The run, and then each run above it."""
    states = [load_state(journal, run)]
    while parent := states[-1].started.parent:
        states.append(load_state(journal, parent))
    return states


def below(journal: Journal, state: State) -> list[RunInfo]:
    """The runs of its sub-agents, and of theirs."""
    return [info for info in journal.descendants(state.root) if info.id.startswith(f"{state.id}~")]


def warnings(journal: Journal, state: State) -> list[str]:
    """The run's warnings, with those of its sub-agents as they stand now."""
    handed_over = any(call.judged and call.judged.delegate for call in state.calls)
    others = below(journal, state) if handed_over else []
    return [
        *state.warnings,
        *(line for info in others for line in (info.warnings or "").splitlines()),
    ]


def refusals_elsewhere(journal: Journal, state: State) -> dict[str, str]:
    """What people have refused in the rest of its family. A refused effect leaves a warning."""
    refused: dict[str, str] = {}
    for info in journal.with_warnings(state.root):
        if info.id != state.id:
            refused |= load_state(journal, info.id).gate.refused
    return refused


def cancel(journal: Journal, run: str, by: str, *, itself: bool = True) -> None:
    """Cancel a run and its sub-agents. A live driver ends its own run; the rest end here.

    Nobody resumes a run that has ended, so each ends after those below it: a crash in between
    would else leave them open for ever.
    """

    def ask(state: State) -> Iterator[e.Event]:
        if not state.ended and (by or not (state.ending and state.ending.final)):
            yield e.CancelAsked(by)

    def is_driven(state: State) -> bool:
        return bool(state.driver) and journal.alive(state.driver)

    log, asked = RunLog.load(journal, run), []
    if itself:
        log.update(ask)
    for info in below(journal, log.state):
        if info.status in ("running", "waiting"):
            asked.append(RunLog.load(journal, info.id))
            asked[-1].update(ask)
    # Unless this run's own driver is there to end it, any driver below is one that was replaced.
    left_to_drivers = itself and is_driven(log.state)

    def end(state: State) -> Iterator[e.Event]:
        if not state.ended and not (left_to_drivers and is_driven(state)):
            yield state.ending or fold.cancelled(by)

    for each in reversed(asked):
        each.update(end)
    if itself and not left_to_drivers:
        log.update(end)


def steer(journal: Journal, run: str, message: str, by: str) -> None:
    """Add a message to a run, and hold its sub-agents' effects until that can be read."""

    def steering(state: State) -> list[e.Event]:
        if state.ended:
            raise Conflict(f"run {run} is {state.status}: start another in its conversation")
        return [e.Steered(message, by)]

    log = RunLog.load(journal, run)
    log.update(steering)
    for info in below(journal, log.state):
        if info.status in ("running", "waiting"):
            RunLog.load(journal, info.id).update(lambda state: [e.SteeredAbove()])


def was_steered(journal: Journal, state: State) -> bool:
    """Whether its sub-agents are held, by a message that its driver may not have seen yet."""
    newer = (entry.event for entry in journal.entries(state.id, state.seq))
    known = state.history.unread_steers or state.gate.steered_above
    return bool(known) or any(isinstance(each, e.Steered | e.SteeredAbove) for each in newer)


def undo_id(root: str, attempt: int) -> str:
    """Attempts are numbered for the whole family, so two processes cannot both begin the next."""
    return f"{root}~undo{attempt}"


def undo_attempts(journal: Journal, root: str) -> list[State]:
    attempts = []
    with contextlib.suppress(NotFound):
        for number in itertools.count(1):
            attempts.append(load_state(journal, undo_id(root, number)))
    return attempts


def past_effects(journal: Journal, state: State, first: int = 0) -> PastEffects:
    """The effects of a run and its sub-agents, in order, from its call number `first`."""
    calls = [*_acting_calls(journal, state, first, ())]
    elsewhere = undo_attempts(journal, state.root) if calls else []
    if calls and state.started.parent:  # A run above it undoes what a review sends back.
        elsewhere += lineage(journal, state.started.parent)
    for other in elsewhere:
        calls += (PastEffect(other, c) for c in other.calls if c.undoing and c.may_have_acted)
    return PastEffects.among(calls)


def _acting_calls(
    journal: Journal, state: State, first: int, through: tuple[str, ...]
) -> Iterator[PastEffect]:
    for call in state.calls[first:]:
        if call.judged and call.judged.delegate and call.started_at is not None:
            with contextlib.suppress(NotFound):
                child = load_state(journal, state.child_id(call))
                yield from _acting_calls(journal, child, 0, (*through, call.tool))
        elif call.may_have_acted:
            yield PastEffect(state, call, through)
