"""Undoing a run that has ended, in a run of its own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rienda.config import AgentConfig
from rienda.core.state import State
from rienda.errors import Conflict, NotFound
from rienda.journal import Journal
from rienda.journal.log import RunLog
from rienda.loop import starting, undoing
from rienda.run import CallRecord, Run, record_of


@dataclass(frozen=True)
class Undo:
    run: Run | None
    """The run of the undos, which may wait for approval. None if there was nothing to undo."""
    cannot: list[tuple[CallRecord, str]]
    """The effects that stand, each with the reason."""


def _attempts(journal: Journal, origin: State) -> list[RunLog]:
    logs: list[RunLog] = []
    try:
        while True:
            logs.append(RunLog.load(journal, f"{origin.id}~undo{len(logs) + 1}"))
    except NotFound:
        return logs


async def undo_run(
    config: AgentConfig, origin: RunLog, by: str, drive: Callable[[RunLog], Awaitable[Run]]
) -> Undo:
    """Attempts are numbered, so two processes cannot both begin the next one."""
    state, journal = origin.state, origin.journal
    if not state.ended:
        raise Conflict(f"run {state.id} is {state.status}: let it end, or cancel it, first")
    attempts = await journal.run_blocking(_attempts, journal, state)
    unfinished = attempts.pop() if attempts and not attempts[-1].state.ended else None
    deeds = await journal.run_blocking(
        undoing.deeds, journal, state, 0, [log.state for log in attempts]
    )
    run = f"{state.id}~undo{len(attempts) + 1}"
    started = starting.opening(
        config,
        f"Undo run {state.id}",
        run,
        by=by,
        untrusted=state.history.untrusted,
        secret_texts=tuple(sorted(state.history.secrets)),
        modelless=True,
        review_every=0,
        output_schema=None,
    )
    log = RunLog.new(journal, run, started)
    proposal, left = await undoing.proposal(config, log.state, deeds.standing, [*deeds.tried])
    cannot = [(record_of(deed.state, deed.call), why) for deed, why in left]
    if unfinished:
        return Undo(await drive(unfinished), cannot)
    if proposal is None:
        return Undo(None, cannot)
    log.stage(proposal)
    return Undo(await drive(log), cannot)
