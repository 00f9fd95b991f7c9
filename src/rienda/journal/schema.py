"""The journal's tables, written once for every database.

`events` is the truth. `runs`, `pending`, `ledger` and `effects` are indexes of it, kept in the same
transaction, so that lists and the gate never fold another run.
"""

import hashlib
from typing import NamedTuple

from rienda.errors import JournalError
from rienda.journal.sql import Sql

FORMAT = 2
OPEN = "status IN ('waiting', 'running', 'unknown')"
"""The condition on `effects` for a call that has not come to a known end."""
EFFECTS = (
    """CREATE TABLE effects (
        number {ever_rising}, fingerprint TEXT NOT NULL, scope TEXT NOT NULL, tool TEXT NOT NULL,
        run TEXT NOT NULL, call TEXT NOT NULL, status TEXT NOT NULL)""",
    "CREATE INDEX effects_fingerprint ON effects (fingerprint, number)",
    "CREATE INDEX effects_scope ON effects (scope, fingerprint)",
    f"CREATE INDEX effects_open ON effects (fingerprint) WHERE {OPEN}",
    "CREATE INDEX effects_failed ON effects (scope, tool) WHERE status = 'failed'",
    # Writes come and go, so they have a table that is cheap to change.
    """CREATE TABLE writes (
        fingerprint TEXT NOT NULL, run TEXT NOT NULL, call TEXT NOT NULL, driver TEXT NOT NULL,
        PRIMARY KEY (fingerprint, call)) {stored_by_key}""",
)
DIRECT_CALLS = (
    "CREATE INDEX runs_direct_call ON runs (direct_call_key) WHERE direct_call_key IS NOT NULL"
)
MOVED_CHARGES = (
    "CREATE INDEX ledger_moved ON ledger (account, moved_from) WHERE moved_from IS NOT NULL"
)
_TABLES = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE runs (
        number {serial}, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, conversation TEXT NOT NULL,
        turn BIGINT, root TEXT, follows TEXT, started DOUBLE PRECISION NOT NULL, task TEXT NOT NULL,
        status TEXT NOT NULL, due DOUBLE PRECISION, untrusted TEXT, direct_call_key TEXT,
        updated DOUBLE PRECISION NOT NULL, warnings TEXT)""",
    "CREATE UNIQUE INDEX runs_turn ON runs (conversation, turn)",
    "CREATE INDEX runs_agent ON runs (agent, number)",
    "CREATE INDEX runs_status ON runs (status, number)",
    "CREATE INDEX runs_root ON runs (root) WHERE root IS NOT NULL",
    "CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL",
    "CREATE INDEX runs_untrusted ON runs (conversation) WHERE untrusted IS NOT NULL",
    DIRECT_CALLS,
    """CREATE TABLE events (
        run BIGINT NOT NULL, seq BIGINT NOT NULL, at BIGINT NOT NULL, hash {binary} NOT NULL,
        body {binary} NOT NULL, PRIMARY KEY (run, seq))""",
    """CREATE TABLE pending (
        number {serial}, id TEXT NOT NULL UNIQUE, root TEXT NOT NULL, body {binary} NOT NULL)""",
    "CREATE INDEX pending_root ON pending (root)",
    """CREATE TABLE ledger (
        account TEXT NOT NULL, at BIGINT NOT NULL, run BIGINT NOT NULL, call TEXT NOT NULL,
        amount TEXT NOT NULL, total TEXT NOT NULL, moved_from BIGINT, PRIMARY KEY (account, at))""",
    "CREATE INDEX ledger_call ON ledger (run, call)",
    MOVED_CHARGES,
    *EFFECTS,
)


class Dialect(NamedTuple):
    """The words in which databases differ."""

    serial: str
    ever_rising: str
    """A serial key that never gives out a deleted row's number again."""
    binary: str
    stored_by_key: str = ""
    """Keeps a table in its primary key's index, so that a change writes one page and not two."""


def create(sql: Sql, dialect: Dialect, key: bytes) -> None:
    for statement in _TABLES:
        sql.execute(statement.format(**dialect._asdict()))
    facts = [("format", str(FORMAT)), ("key", _key_check(key))]
    sql.executemany("INSERT INTO meta (name, value) VALUES (?, ?)", facts)


def checked_format(sql: Sql, name: str, key: bytes) -> int:
    """The journal's format, unless it is a newer one or the key is wrong."""
    facts = dict(sql.execute("SELECT name, value FROM meta WHERE name IN ('format', 'key')"))
    if facts.get("format") not in [str(each) for each in range(1, FORMAT + 1)]:
        raise JournalError(
            f"{name} has format {facts.get('format')}, and this rienda reads up to format "
            f"{FORMAT}: upgrade rienda. The journal was left untouched"
        )
    if facts.get("key") != _key_check(key):
        fix = "set RIENDA_AUDIT_KEY to the key that it was created with"
        if not facts.get("key"):
            fix = "it has no key, so unset RIENDA_AUDIT_KEY or name a new journal"
        raise JournalError(f"cannot open {name}: {fix}")
    return int(facts["format"])


def _key_check(key: bytes) -> str:
    return hashlib.sha256(b"rienda key check" + key).hexdigest() if key else ""
