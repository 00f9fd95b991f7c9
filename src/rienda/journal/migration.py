"""Bringing a journal of format 1 up to date. No event changes: only the indexes beside them."""

import re
from typing import Any

from rienda.core import shown
from rienda.core.effect_status import IndexChange
from rienda.core.encoding import encode
from rienda.core.state import State
from rienda.errors import IllegalEvent, JournalError
from rienda.journal import effects, ledger, schema
from rienda.journal.folding import InOrder
from rienda.journal.queries import Queries, RunInfo
from rienda.journal.sql import Sql

_STATEMENTS = (
    "DROP INDEX runs_ticket",
    "ALTER TABLE runs RENAME COLUMN ticket TO direct_call_key",
    schema.DIRECT_CALLS,
    "ALTER TABLE runs ADD COLUMN warnings TEXT",
    "ALTER TABLE ledger ADD COLUMN moved_from BIGINT",
    schema.MOVED_CHARGES,
    "DELETE FROM ledger WHERE call = ''",  # These marked repeats, as `effects` now does.
    *schema.EFFECTS,
    "UPDATE meta SET value = '2' WHERE name = 'format'",
)


class _Within(Queries):
    """The journal as one transaction sees it."""

    def __init__(self, journal: Queries, sql: Sql) -> None:
        super().__init__(journal.name, journal.key)
        self._sql = sql

    def select(self, query: str, *parameters: Any) -> list[Any]:
        return list(self._sql.execute(query, parameters).fetchall())


def migrate(journal: Queries, sql: Sql, dialect: schema.Dialect) -> None:
    """Inside the caller's transaction, which keeps other processes out: so all or nothing."""
    if schema.checked_format(sql, journal.name, journal.key) == schema.FORMAT:
        return  # Another process came first.
    for statement in _STATEMENTS:
        sql.execute(statement.format(**dialect._asdict()))
    within = _Within(journal, sql)
    for (account,) in within.select("SELECT DISTINCT account FROM ledger"):
        if not re.fullmatch("[0-9a-f]{64}", account):  # In PostgreSQL, long names were digests.
            renamed = (ledger.stored_name(account), account)
            sql.execute("UPDATE ledger SET account = ? WHERE account = ?", renamed)
    folder = InOrder(within)
    for info in within.every_run():
        try:
            state, _ = folder.fold(info, within.rows(info.number))
        except JournalError, IllegalEvent:
            continue  # A damaged run must not lock the rest away. The audit reports it.
        _index(within, sql, info, state)


def _index(journal: Queries, sql: Sql, info: RunInfo, state: State) -> None:
    if state.warnings:
        warnings = "\n".join(state.warnings)
        sql.execute("UPDATE runs SET warnings = ? WHERE number = ?", (warnings, info.number))
    for pending in state.pending.values():
        body = encode(shown.pending(state, pending))
        sql.execute("UPDATE pending SET body = ? WHERE id = ?", (body, pending.id))
    undone = info.id.rpartition("~undo")[0]
    if undone and not info.root:  # This is where the conversation looks for news of its undos.
        sql.execute(
            "UPDATE runs SET conversation = coalesce("
            "(SELECT conversation FROM runs AS undone WHERE undone.id = ?), conversation) "
            "WHERE number = ?",
            (undone, info.number),
        )
    scope = state.gate.repeat_scope
    if info.root and state.ended and not state.pending:
        # A sub-agent's run did not record its conversation. One that can still change must keep
        # the scope under which it will look for its lines.
        scope = journal.info(info.root).conversation if scope == info.root else scope
    for call in state.calls:
        if call.indexed:
            effects.apply(sql, info.id, scope, IndexChange(call.key, call.tool, None, call.indexed))
