"""A tool that runs the model's SELECT statements, on SQLite or PostgreSQL."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, Protocol, Unpack

from rienda.core.policy import Declarations
from rienda.errors import ConfigError, ToolError
from rienda.extras import require
from rienda.tools import Tool, schema_tool

MAX_CELL = 10_000
_PARAMETERS = {
    "type": "object",
    "properties": {"sql": {"type": "string", "description": "One SELECT statement"}},
    "required": ["sql"],
    "additionalProperties": False,
}


class Database(Protocol):
    dialect: str
    schema: dict[str, list[str]]
    """The readable tables, each with the definitions of its columns."""

    def rows(self, sql: str, count: int, seconds: float) -> Generator[Sequence[Any]]:
        """The column names, then at least `count` rows if there are so many.

        Raises `ToolError` for a statement that is wrong, and `TimeoutError` for a slow one.
        """


def sql_tools(
    database: str | os.PathLike[str],
    tables: Sequence[str] | None = None,
    *,
    name: str = "query_database",
    description: str = "",
    max_rows: int = 100,
    seconds: float = 10,
    **declarations: Unpack[Declarations],
) -> list[Tool]:
    """A read-only query tool for a SQLite file or a `postgresql://` URL.

    `tables` are the tables and views that it may read: by default, all. `description` says what
    the data is good for; the schema is added to it. The other keywords are those of `Policy`.
    """
    if isinstance(tables, str) or (tables is not None and not tables):
        raise ConfigError("tables takes a list of one or more names")
    if max_rows < 1 or not seconds > 0:
        raise ConfigError("max_rows and seconds must be above zero")
    source = _open(os.fspath(database), tables)
    if not source.schema:
        raise ConfigError(f"the {source.dialect} database has no table to read")

    def query(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            with closing(source.rows(arguments["sql"], max_rows + 1, seconds)) as found:
                columns = next(found)
                rows = [list(map(_cell, row)) for row in islice(found, max_rows + 1)]
        except TimeoutError:
            raise ToolError(f"the query was stopped after {seconds:g} s: narrow it") from None
        result: dict[str, Any] = {"columns": columns, "rows": rows[:max_rows]}
        if len(rows) > max_rows:
            result["more"] = f"only the first {max_rows} rows are shown: filter or aggregate"
        return result

    text = "\n".join(
        (
            description or "Use this to look up facts in the database.",
            f"Runs one read-only {source.dialect} SELECT and returns up to {max_rows} rows.",
            *(f"{table}({', '.join(columns)})" for table, columns in source.schema.items()),
        )
    )
    defaults: Declarations = {"effect": "read", "timeout": seconds + 20}
    return [schema_tool(name, text, _PARAMETERS, query, **(defaults | declarations))]


def _open(address: str, tables: Sequence[str] | None) -> Database:
    scheme, is_url, _ = address.partition("://")
    if not is_url:
        from rienda.toolkits.sqlite import SQLite

        return SQLite(address, tables)
    if scheme not in ("postgresql", "postgres"):
        raise ConfigError(f"give a SQLite file's path or a postgresql:// URL, not {scheme}://")
    require("postgres", "PostgreSQL", "psycopg")
    from rienda.toolkits.postgres import PostgreSQL

    return PostgreSQL(address, tables)


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"[{len(value)} bytes]"
    if isinstance(value, str) and len(value) > MAX_CELL:
        return f"{value[:MAX_CELL]}[{len(value) - MAX_CELL} more characters]"
    return value
