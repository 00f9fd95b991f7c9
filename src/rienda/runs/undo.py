"""Undoing effects: the calls that would reverse them, the run that makes those, and the news."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import msgspec

from rienda.catalogue.sub_agents import undo_of
from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import prompts
from rienda.core.calls import CallState, spelled
from rienda.core.history import History
from rienda.core.inheritance import inherit, recorded
from rienda.core.messages import Call
from rienda.core.past_effects import PastEffect
from rienda.core.secrets import masked
from rienda.core.state import State
from rienda.errors import Conflict
from rienda.journal import Journal, family
from rienda.journal.folding import load_state
from rienda.journal.log import RunLog
from rienda.run import CallRecord, Run, record_of
from rienda.runs.start import opening

_SPELLED_CHARS = 200


@dataclass(frozen=True)
class Undo:
    run: Run | None
    """The run of the undos, which may wait for approval. None if there was nothing to undo."""
    cannot: list[tuple[CallRecord, str]]
    """The effects that stand, each with the reason."""


async def undo_calls(
    config: AgentConfig,
    state: State,
    standing: Sequence[PastEffect],
    undo_tried: Collection[str],
    through: tuple[str, ...] = (),
) -> tuple[e.Proposed | None, list[tuple[PastEffect, str]]]:
    """The undos for a run to make, latest effect first, and each effect that has none, with why.

    `through` leads from this agent to the run whose effects they are.
    """
    calls: list[Call] = []
    targets, left = [], []
    for effect in reversed(standing):
        call, judged = effect.call, effect.call.verdict
        target = e.Undoing(
            key=call.key,
            agent=effect.state.started.agent,
            tool=call.tool,
            through=through + effect.through,
            secret=judged.secret,
            spelled=spelled(call.tool, masked(judged.arguments or {}, judged.secret))[
                :_SPELLED_CHARS
            ],
        )
        tool, _ = await undo_of(config, target)
        if tool is None:
            left.append((effect, "its tool declares no undo"))
        elif call.key in undo_tried:
            left.append((effect, "its undo was tried, and may have acted"))
        elif not call.took_effect:
            left.append((effect, "it is not known to have taken effect"))
        else:
            known = dict(judged.arguments or {})
            if call.finished:
                known["result"] = call.finished.revealed or call.finished.text
            arguments = {name: known[name] for name in known if name in tool.argument_names}
            text = msgspec.json.encode(arguments).decode()
            calls.append(Call(tool.name, text, state.next_call_id(len(calls))))
            targets.append(target)
    return (e.Proposed("undo", tuple(calls), tuple(targets)) if calls else None), left


async def undo_run(
    journal: Journal, config: AgentConfig, run: str, by: str
) -> tuple[RunLog | None, Callable[[State | None], list[tuple[CallRecord, str]]]]:
    """The run that undoes this one and its sub-agents, new or unfinished.

    With it comes a function that says what stands, given how far that run has got.
    """
    lineage = await journal.run_blocking(family.lineage, journal, run)
    target, root = lineage[0], lineage[-1]
    if not root.ended:
        raise Conflict(f"run {root.id} is {root.status}: let it end, or cancel it, first")
    attempts = await journal.run_blocking(family.undo_attempts, journal, root.id)
    unfinished = attempts.pop() if attempts and not attempts[-1].ended else None
    if unfinished and (unfinished.started.undoes or root.id) != run:
        raise Conflict(
            f"the undo {unfinished.id} is {unfinished.status}: finish or cancel it first"
        )
    effects = await journal.run_blocking(family.past_effects, journal, target)
    started = opening(
        config,
        f"Undo run {run}",
        root.gate.repeat_scope,
        by=by,
        deps=root.started.deps,
        undoes=run,
        modelless=True,
    )
    started = recorded(started, inherit(target.gate, "undo", effects.standing))
    log = RunLog.new(journal, family.undo_id(root.id, len(attempts) + 1), started)
    proposal, left = await undo_calls(
        config, log.state, effects.standing, effects.undo_tried, _way_down(lineage)
    )
    cannot = partial(_left_standing, effects.standing, {each.call.key: why for each, why in left})
    if unfinished:
        return await journal.run_blocking(RunLog.load, journal, unfinished.id), cannot
    if proposal is None:
        return None, cannot
    log.stage(proposal)
    return log, cannot


def _left_standing(
    effects: Sequence[PastEffect], without_undo: dict[str, str], undo: State | None
) -> list[tuple[CallRecord, str]]:
    too_late = "it became known after this undo began: undo the run again"
    reasons = {each.call.key: too_late for each in effects} | without_undo
    for call in undo.calls if undo else ():
        if call.undoing and call.outcome and not call.took_effect:
            reasons[call.undoing.key] = f"its undo ended as {call.outcome}"
        elif call.undoing and (call.took_effect or call.undoing.key not in without_undo):
            reasons.pop(call.undoing.key, None)
    left = [each for each in reversed(effects) if each.call.key in reasons]
    return [(record_of(each.state, each.call), reasons[each.call.key]) for each in left]


def _way_down(lineage: Sequence[State]) -> tuple[str, ...]:
    """The sub-agent tools that lead from the top run to the first of these."""
    return tuple(
        call.tool
        for child, parent in reversed([*pairwise(lineage)])
        for call in parent.calls
        if parent.child_id(call) == child.id
    )


def may_have_news(state: State) -> bool:
    """Only a run that had ended can have been undone, so most runs need never look."""
    acted = state.history.runs_that_acted
    return bool(acted) and (state.reopened or len(acted) > 1 or state.id not in acted)


def unreported_undos(journal: Journal, state: State) -> list[e.UndoReported]:
    """What undos have done to this conversation's effects since its model last heard."""
    history, reports = state.history, []
    for info in journal.undos_in(state.gate.repeat_scope):
        ours = info.id.rpartition("~undo")[0] in history.runs_that_acted
        if ours and journal.last_seq(info) != history.undos_reported.get(info.id):
            undo = load_state(journal, info.id)
            reports.append(_report(undo, _lines(undo.calls), undo.started.untrusted))
    for run in sorted(history.forked_from & history.runs_that_acted):
        heard = history.undos_reported.get(run)
        if journal.last_seq(journal.info(run)) != heard:
            origin = load_state(journal, run)
            lines = _undone_by_reviews(origin, history)
            if heard and lines == _undone_by_reviews(load_state(journal, run, heard), history):
                lines = ""
            reports.append(_report(origin, lines, origin.gate.untrusted))
    return reports


def _undone_by_reviews(origin: State, history: History) -> str:
    """What a forked run has undone, after the fork's place, of the effects that the fork holds."""
    held = {call.key for call in history.calls.values()}
    shared = [call for call in origin.calls if call.key in held]
    below = tuple(origin.child_id(call) + mark for call in shared for mark in "-~")
    return _lines(
        call
        for call in origin.calls[len(shared) :]
        if call.undoing and (call.undoing.key in held or call.undoing.key.startswith(below))
    )


def _lines(calls: Iterable[CallState]) -> str:
    undos = [(call.undoing, _fate(call)) for call in calls if call.undoing]
    return "\n".join(f"{target.spelled or target.tool}: {fate}" for target, fate in undos)


def _report(undoer: State, lines: str, untrusted: str) -> e.UndoReported:
    text = prompts.UNDO_NEWS.format(calls=prompts.delimited(lines) if untrusted else lines)
    secrets = tuple(sorted(each for each in undoer.gate.secrets if each in lines))
    return e.UndoReported(undoer.id, undoer.seq, text if lines else "", untrusted, secrets)


def _fate(undo: CallState) -> str:
    if undo.took_effect:
        return "undone"
    if undo.may_have_acted:
        return "may or may not have been undone"
    return "not undone, so it stands" if undo.outcome else "to be undone, and stands until then"
