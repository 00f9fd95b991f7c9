"""Read-only access to some tables of a SQLite file.

A statement is first compiled as a view in an empty database that holds only the allowed tables. So
SQLite's grammar decides that it is a SELECT, and its name resolution that it reads nothing else.
An authorizer alone could not allow a view: it cannot tell one from a WITH clause of the same name.
"""

import sqlite3
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from rienda.errors import ConfigError, ToolError, nearest

_MAX_VALUE_BYTES = 50_000_000
_NATIVE_CODE = ("load_extension", "fts3_tokenizer")
_JSON_TABLES = ("json_each", "json_tree")
_TABLES = r"""SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name"""
_COLUMNS = """SELECT c.name, c.type, c.pk, c.hidden = 1, k."table", k."to"
    FROM pragma_table_xinfo(:table) c
    LEFT JOIN pragma_foreign_key_list(:table) k ON k."from" = c.name GROUP BY c.cid"""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _shown(name: str) -> str:
    return name if name.isidentifier() else _quoted(name)


class SQLite:
    dialect = "SQLite"

    def __init__(self, path: str, tables: Sequence[str] | None) -> None:
        self._uri = Path(path).expanduser().resolve().as_uri() + "?mode=ro"
        self.schema: dict[str, list[str]] = {}
        self._outline = ""
        try:
            with closing(sqlite3.connect(self._uri, uri=True)) as connection:
                known = {name.lower(): name for (name,) in connection.execute(_TABLES)}
                allowed = [name.lower() for name in tables or known]
                for name in dict.fromkeys(allowed):
                    if name not in known:
                        raise ConfigError(f"{path} has no table {name!r}. {nearest(name, known)}")
                    self._describe(connection, known[name], allowed)
        except sqlite3.Error as error:
            raise ConfigError(f"cannot read {path}: {error}") from None

    def _describe(self, connection: sqlite3.Connection, table: str, allowed: list[str]) -> None:
        columns = connection.execute(_COLUMNS, {"table": table}).fetchall()
        names = ", ".join(_quoted(name) for name, *_ in columns)
        self._outline += f"CREATE TABLE {_quoted(table)} ({names});"
        shown = self.schema[_shown(table)] = []
        for name, kind, key, hidden, parent, parent_column in columns:
            text = f"{_shown(name)} {kind}".strip() + (" PRIMARY KEY" if key else "")
            if parent and parent.lower() in allowed:
                text += f" REFERENCES {_shown(parent)}"
                text += f"({_shown(parent_column)})" if parent_column else ""
            if not hidden:
                shown.append(text)

    def _check(self, sql: str) -> None:
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(self._outline)
            for table in _JSON_TABLES:  # Their first use writes to the schema.
                empty.execute(f"SELECT * FROM {table}('[]')")
            modules = {name for (name,) in empty.execute("PRAGMA module_list")}
            modules.difference_update(_JSON_TABLES)

            def authorize(action: int, table: Any, function: Any, *_: Any) -> int:
                if action == sqlite3.SQLITE_READ:
                    name = table.lower()
                    denied = name.startswith(("sqlite_", "pragma_")) or name in modules
                elif action == sqlite3.SQLITE_FUNCTION:
                    denied = function.lower() in _NATIVE_CODE
                else:
                    denied = action not in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
                return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK

            try:
                empty.execute(f'CREATE TEMP VIEW "the query" AS {sql}')
            except sqlite3.Error as error:
                raise ToolError(f"{error}. Send one SELECT: nothing else can run") from None
            empty.set_authorizer(authorize)
            try:
                empty.execute('EXPLAIN SELECT * FROM "the query"')
            except sqlite3.Error as error:
                raise ToolError(f"{error}. The tables are: {', '.join(self.schema)}") from None

    def rows(self, sql: str, count: int, seconds: float) -> Generator[Sequence[Any]]:
        deadline = time.monotonic() + seconds
        self._check(sql)
        try:
            with closing(sqlite3.connect(self._uri, timeout=seconds, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                cursor = connection.execute(sql)
                yield [column[0] for column in cursor.description]
                yield from cursor
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise TimeoutError from None
            raise ToolError(str(error)) from None
