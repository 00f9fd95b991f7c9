"""Pruning a session that has not ended: a run with no text stands in for its calls."""

from collections import defaultdict

from rienda.journal import Journal, RunInfo, pruning
from rienda.runs import direct, sessions

_STAND_IN = "Stand in for the pruned calls of this session"


def is_stand_in(info: RunInfo) -> bool:
    return info.task == _STAND_IN and bool(direct.session_of(info))


def keep_sessions_going(
    journal: Journal, doomed: list[RunInfo], by: str
) -> tuple[list[RunInfo], dict[str, str]]:
    """A session's caller remembers what it read and did, so the gate must too.

    Gives the runs to delete after all, and by conversation the run that stands in for them.
    """
    live: defaultdict[str, list[RunInfo]] = defaultdict(list)
    for info in doomed:
        if direct.session_of(info):
            live[info.conversation].append(info)
    stand_ins, spared = {}, set()
    for conversation, calls in live.items():
        agent, session = calls[0].agent, direct.session_of(calls[0])
        untrusted = journal.untrusted_in(conversation)
        if sessions.has_ended(journal, agent, session):
            continue
        if len(calls) == 1 and is_stand_in(calls[0]):
            spared.add(calls[0].id)
        elif untrusted or pruning.holds_totals_or_effects(journal, conversation):
            note = direct.note_in_session(journal, agent, session, _STAND_IN, by, untrusted)
            stand_ins[conversation] = note
    return [info for info in doomed if info.id not in spared], stand_ins
