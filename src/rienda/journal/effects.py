"""The index of effects, by which the gate sees an identical call in any other run."""

from collections.abc import Callable

from rienda.core.case import EarlierCalls
from rienda.core.effect_status import IndexChange
from rienda.errors import Overtaken
from rienda.journal.queries import Queries
from rienda.journal.schema import OPEN
from rienda.journal.sql import Sql

_STARTED_SINCE = """SELECT run FROM effects
    WHERE fingerprint = ? AND number > ? AND run <> ? AND status <> 'waiting' LIMIT 1"""
_EARLIER = f"""SELECT
    (SELECT max(number) FROM effects WHERE fingerprint = ?),
    (SELECT 1 FROM effects WHERE scope = ? AND fingerprint = ? AND call <> ? LIMIT 1),
    (SELECT run FROM effects WHERE fingerprint = ? AND {OPEN} AND call <> ? LIMIT 1),
    ({_STARTED_SINCE}),
    (SELECT 1 FROM effects WHERE scope = ? AND tool = ? AND status = 'failed' LIMIT 1),
    (SELECT 1 FROM writes WHERE fingerprint = ? LIMIT 1)"""
_WRITES = "SELECT driver, run FROM writes WHERE fingerprint = ? AND call <> ?"
_LINE = "scope = ? AND fingerprint = ? AND call = ?"


def earlier_calls(
    journal: Queries,
    alive: Callable[[str], bool],
    run: str,
    call: str,
    tool: str,
    fingerprint: str,
    scope: str,
    seen: int,
) -> EarlierCalls:
    [(latest, in_scope, open_in, since_in, failed, writing)] = journal.select(
        _EARLIER,
        fingerprint,
        *(scope, fingerprint, call),
        *(fingerprint, call),
        *(fingerprint, seen, run),
        *(scope, tool),
        fingerprint,
    )
    cut_off_in = _cut_off_in(journal, alive, fingerprint, call) if writing else ""
    return EarlierCalls(
        latest or 0, bool(in_scope), open_in or "", since_in or "", bool(failed), cut_off_in
    )


def _cut_off_in(journal: Queries, alive: Callable[[str], bool], fingerprint: str, call: str) -> str:
    for line in journal.select(_WRITES, fingerprint, call):
        # Its driver may also have gone because the write has just ended.
        if not alive(line[0]) and line in journal.select(_WRITES, fingerprint, call):
            return str(line[1])
    return ""


def apply(sql: Sql, run: str, scope: str, change: IndexChange) -> None:
    """The caller holds the lock on the fingerprint, so its lines are numbered in order."""
    before, after = change.before, change.after
    if before and before.status == "writing":
        ended = "DELETE FROM writes WHERE fingerprint = ? AND call = ?"
        sql.execute(ended, (before.fingerprint, change.call))
        before = None
    if after and after.status == "writing":
        begun = "INSERT INTO writes (fingerprint, run, call, driver) VALUES (?, ?, ?, ?)"
        sql.execute(begun, (after.fingerprint, run, change.call, change.driver))
        after = None
    if after and change.unless_started_after is not None:
        since = (after.fingerprint, change.unless_started_after, run)
        if sql.execute(_STARTED_SINCE, since).fetchall():
            raise Overtaken(change.call)
    if change.answers_failure:
        answered = (
            "UPDATE effects SET status = 'ended' WHERE scope = ? AND tool = ? AND status = 'failed'"
        )
        sql.execute(answered, (scope, change.tool))
    if before and after and before.fingerprint == after.fingerprint:
        line = (scope, after.fingerprint, change.call)
        sql.execute(f"UPDATE effects SET status = ? WHERE {_LINE}", (after.status, *line))
        return
    if before:
        sql.execute(f"DELETE FROM effects WHERE {_LINE}", (scope, before.fingerprint, change.call))
    if after:
        sql.execute(
            "INSERT INTO effects (fingerprint, scope, tool, run, call, status) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (after.fingerprint, scope, change.tool, run, change.call, after.status),
        )


def share(sql: Sql, run: str, scope: str, other_scope: str) -> None:
    """Make the calls of a run and its sub-agents count as earlier calls in another scope too."""
    sql.execute(
        """INSERT INTO effects (fingerprint, scope, tool, run, call, status)
        SELECT fingerprint, ?, tool, run, call,
            CASE status WHEN 'failed' THEN 'failed' ELSE 'ended' END
        FROM effects AS line
        WHERE scope = ? AND (run = ? OR run IN (SELECT id FROM runs WHERE root = ?))
            AND NOT EXISTS (
                SELECT 1 FROM effects
                WHERE scope = ? AND fingerprint = line.fingerprint AND call = line.call
                    AND (status = 'failed' OR line.status <> 'failed'))""",
        (other_scope, scope, run, run, other_scope),
    )
