"""Read-only access to some tables of a PostgreSQL database.

Privileges are the only limit that holds there: a SELECT can switch roles, and can read a table
that it names in a string. So a role that could reach more than was allowed is refused.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import psycopg

from rienda.errors import ConfigError, ToolError, nearest

_ROLES = "SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')"
_POWERFUL = rf"""SELECT rolname FROM ({_ROLES}) mine
    WHERE rolsuper OR rolreplication OR rolname LIKE 'pg\_%'
        AND rolname NOT IN ('pg_database_owner', 'pg_read_all_data') LIMIT 1"""
_TABLES = rf"""SELECT c.oid::regclass::text, EXISTS (
        SELECT FROM ({_ROLES}) mine WHERE has_any_column_privilege(mine.oid, c.oid, 'SELECT'))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
        AND n.nspname NOT LIKE 'pg\_%' AND n.nspname <> 'information_schema'
        AND NOT EXISTS (SELECT FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY 1"""
_COLUMNS = """SELECT quote_ident(attname) || ' ' || format_type(atttypid, atttypmod)
    FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
        AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY attnum"""
_KEYS = """SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = %(table)s::regclass
    AND (contype = 'p' OR contype = 'f' AND confrelid::regclass::text = ANY(%(allowed)s))
    ORDER BY contype DESC, conname"""


class PostgreSQL:
    dialect = "PostgreSQL"

    def __init__(self, url: str, tables: Sequence[str] | None) -> None:
        self._url = url
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # Its message would quote the password.
            raise ConfigError("the PostgreSQL URL is malformed: percent-encode its parts") from None
        try:
            with closing(self._connect()) as connection:
                readable = dict(connection.execute(_TABLES).fetchall())
                self._restricted = tables is not None
                self._allowed = (
                    [_resolve(connection, name, readable) for name in tables]
                    if tables
                    else [name for name, may in readable.items() if may]
                )
                self._check_role(connection)
                self.schema = {name: self._describe(connection, name) for name in self._allowed}
        except psycopg.Error as error:
            raise ConfigError(f"cannot read the PostgreSQL database: {_said(error)}") from None

    def _connect(self) -> psycopg.Connection[Any]:
        """A new connection, so that no lock or setting outlives a query. It never commits."""
        connection = psycopg.connect(self._url, connect_timeout=10)
        connection.read_only = True
        return connection

    def _describe(self, connection: psycopg.Connection[Any], table: str) -> list[str]:
        names = {"table": table, "allowed": self._allowed}
        columns = [text for (text,) in connection.execute(_COLUMNS, names)]
        if not columns:
            raise ConfigError(f"the role cannot read {table}: GRANT SELECT ON {table} TO it")
        return columns + [text for (text,) in connection.execute(_KEYS, names)]

    def _check_role(self, connection: psycopg.Connection[Any]) -> None:
        reach = [f"act as {role}" for (role,) in connection.execute(_POWERFUL)]
        if self._restricted and not reach:
            tables = connection.execute(_TABLES)
            reach = [f"read {name}" for name, may in tables if may and name not in self._allowed]
        if reach:
            raise ConfigError(
                f"the PostgreSQL role can {', '.join(reach[:3])}, and so could the model. Connect "
                "as one made for it: CREATE ROLE agent LOGIN PASSWORD '…'; GRANT SELECT ON "
                f"{', '.join(self._allowed) or '…'} TO agent;"
            )

    def rows(self, sql: str, count: int, seconds: float) -> Generator[Sequence[Any]]:
        if "\0" in sql:
            raise ToolError("the statement holds a NUL character")
        try:
            with closing(self._connect()) as connection:
                self._check_role(connection)  # Grants change while an agent is up.
                limit = str(max(1, round(seconds * 1000)))
                connection.execute("SELECT set_config('statement_timeout', %s, true)", [limit])
                # DECLARE takes a single query and nothing else.
                with connection.cursor("query") as cursor:
                    cursor.execute(sql.encode())
                    yield [column.name for column in cursor.description or ()]
                    yield from cursor.fetchmany(count)
        except psycopg.errors.QueryCanceled:
            raise TimeoutError from None
        except psycopg.errors.SyntaxError as error:
            raise ToolError(f"{_said(error)}. Send one SELECT: nothing else can run") from None
        except psycopg.Error as error:
            raise ToolError(_said(error)) from None


def _resolve(connection: psycopg.Connection[Any], name: str, known: dict[str, bool]) -> str:
    """The table's name as the server spells it."""
    names = "SELECT coalesce(to_regclass(quote_ident(%(n)s)), to_regclass(%(n)s))::text"
    [(found,)] = connection.execute(names, {"n": name})
    if found is None:
        raise ConfigError(f"the database has no table {name!r}. {nearest(name, known)}")
    return str(found)


def _said(error: psycopg.Error) -> str:
    message = error.diag.message_primary or str(error).partition("\n")[0]
    return f"{message}. {error.diag.message_hint}" if error.diag.message_hint else message
