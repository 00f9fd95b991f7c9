"""Copying a SQLite journal into PostgreSQL, with its hashes, decisions and cap totals."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.errors import ConfigError, Conflict
from rienda.journal import Journal, RunInfo, chain, locate, open_journal
from rienda.journal.folding import load_state
from rienda.journal.sql import Sql

if TYPE_CHECKING:
    from rienda.journal.connections import Batch

_COLUMNS = {
    "runs": ", ".join(RunInfo.__struct_fields__),
    "events": "run, seq, at, hash, body",
    "pending": "number, id, root, body",
    "ledger": "account, at, run, call, amount, total, moved_from",
    "effects": "number, fingerprint, scope, tool, run, call, status",
    "writes": "fingerprint, run, call, driver",
}
_SEAL = (
    "CREATE TABLE IF NOT EXISTS moved (run INTEGER PRIMARY KEY)",
    """CREATE TRIGGER IF NOT EXISTS moved BEFORE INSERT ON events WHEN new.run IN moved
    BEGIN SELECT raise(ABORT, 'this run was copied to PostgreSQL, and goes on only there'); END""",
)


class Copied(msgspec.Struct, frozen=True):
    target: str
    runs: int
    events: int
    moved: int
    """The runs that could still act, and which the source therefore no longer lets go on."""


def copy_journal(source: str | os.PathLike[str] | None, url: str) -> Copied:
    """Copy all or nothing, verifying every hash. The source is locked meanwhile."""
    place = locate(source)
    if "://" in place or "://" not in url:
        raise ConfigError("a journal is copied from a SQLite file to a postgresql:// URL")
    if not Path(place).expanduser().is_file():
        raise ConfigError(f"there is no journal at {place}")
    old, new = open_journal(place), open_journal(url)
    from rienda.journal.postgres import PostgresJournal

    assert isinstance(new, PostgresJournal)
    with old.transaction(durable=True) as here:
        moving = [(info.number,) for info in old.find("1 = 1") if _may_go_on(old, info)]
        for statement in _SEAL:
            here.execute(statement)
        here.executemany("INSERT OR IGNORE INTO moved (run) VALUES (?)", moving)
        with new.transaction() as there:
            there.hold("SET LOCAL idle_in_transaction_session_timeout = 0")
            there.hold("LOCK runs IN EXCLUSIVE MODE")
            if there.execute("SELECT 1 FROM runs LIMIT 1").fetchall():
                raise Conflict(f"{new.name} already has runs: copy into an empty journal")
            counts = {table: _copy(table, here, there) for table in _COLUMNS}
            there.executemany(  # Such as the console's tokens. The target keeps its own facts.
                "INSERT INTO meta (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING",
                here.execute("SELECT name, value FROM meta"),
            )
    return Copied(new.name, counts["runs"], counts["events"], len(moving))


def _may_go_on(journal: Journal, info: RunInfo) -> bool:
    if info.status == "done":
        for _ in chain.verified(journal.key, info.id, journal.rows(info.number)):
            pass
        return False
    state = load_state(journal, info.id)
    if state.driver and journal.alive(state.driver):
        raise Conflict(f"run {info.id} is being driven now: stop its process, then copy")
    return not (state.ended and state.ended.final) or bool(state.pending)


def _copy(table: str, here: Sql, there: Batch) -> int:
    cursor = there.connection.cursor()
    with cursor.copy(f"COPY {table} ({_COLUMNS[table]}) FROM STDIN".encode()) as stream:
        for row in _rows(table, here):
            stream.write_row(row)
    if _COLUMNS[table].startswith("number"):
        # A verdict remembers the latest effect's number, even if that line has since gone.
        used = here.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
        sequence = f"pg_get_serial_sequence('{table}', 'number')"
        there.execute(
            f"SELECT setval({sequence}, greatest(max(number), ?)) FROM {table}", used or [None]
        )
    return cursor.rowcount


def _rows(table: str, here: Sql) -> Iterator[list[Any]]:
    from rienda.journal.connections import cleaned

    for row in here.execute(f"SELECT {_COLUMNS[table]} FROM {table}"):
        yield [*map(cleaned, row)]
