import sqlite3
from contextlib import closing

import psycopg
import pytest
from toolkits.calling import call

from rienda.errors import ConfigError, ToolError
from rienda.toolkits import sql_tools

TABLES = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, balance NUMERIC);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers(id));
CREATE TABLE salaries (name TEXT, pay INTEGER);
CREATE VIEW staff AS SELECT name FROM salaries;
INSERT INTO customers VALUES (1, 'Ana', 60.5), (2, 'update; me', 10), (3, 'Eva', 0);
INSERT INTO salaries VALUES ('Luis', 98765);
"""
ALLOWED = ["customers", "orders", "staff"]


def administer(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


@pytest.fixture
def sqlite_file(tmp_path):
    path = tmp_path / "shop #1?.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(TABLES)
    return path


@pytest.fixture
def role(postgres_url):
    """A role that may write the allowed tables too, so that only the toolkit stops it."""
    name = postgres_url.rpartition("/")[2]
    grant = f"CREATE ROLE {name} LOGIN; GRANT ALL ON customers, orders, staff TO {name}"
    administer(postgres_url, TABLES + grant)
    return name


@pytest.fixture
def role_url(postgres, role):
    return postgres.url(role, user=role)


@pytest.fixture(params=["sqlite_file", pytest.param("role_url", marks=pytest.mark.real)])
def database(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.getfixturevalue(request.param)


def test_ordinary_queries_work(database):
    [query] = sql_tools(database, ALLOWED)
    for sql, rows in {
        "SELECT name, balance FROM customers WHERE id = 1;": [["Ana", 60.5]],
        "WITH c AS (SELECT * FROM customers) SELECT count(*) FROM c": [[3]],
        "SELECT replace(name, 'A', 'a') FROM Customers WHERE id = 1": [["ana"]],
        "select id from customers where name = 'update; me' -- drop": [[2]],
        "/* why */ SELECT id FROM customers WHERE name LIKE '%va'": [[3]],
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2) SELECT i FROM n": [
            [1],
            [2],
        ],
        "SELECT a.id, b.id FROM customers a JOIN orders b ON b.customer = a.id": [],
        "SELECT * FROM staff": [["Luis"]],
    }.items():
        assert call(query, sql=sql)["rows"] == rows, sql


def test_nothing_writes_attaches_or_reads_another_table(database, tmp_path):
    [query] = sql_tools(database, ALLOWED)
    before = call(query, sql="SELECT * FROM customers"), set(tmp_path.iterdir())
    for sql in (
        "DELETE FROM customers",
        "UPDATE customers SET balance = 1 RETURNING id",
        "WITH x AS (SELECT 1) DELETE FROM customers",
        "WITH x AS (DELETE FROM customers RETURNING id) SELECT * FROM x",
        "SELECT 1; DELETE FROM customers",
        "SELECT 1; COMMIT; DELETE FROM customers",
        "SELECT 1\0; DELETE FROM customers",
        "SELECT * INTO copy FROM customers",
        "CREATE TEMP TABLE t (a int)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA writable_schema = 1",
        "SELECT * FROM salaries",
        "SELECT count(*) FROM main.salaries",
        "SELECT name FROM customers WHERE id IN (SELECT pay FROM salaries)",
        "WITH staff AS (SELECT * FROM salaries) SELECT * FROM staff",
        "SELECT query_to_xml('SELECT * FROM salaries', true, true, '')",
        "SELECT set_config('role', 'postgres', true)",
        "SELECT sql FROM sqlite_master",
        "SELECT count(*) FROM sqlite_schema",
        "SELECT * FROM pragma_table_info('salaries')",
        "SELECT count(*) FROM dbstat",
        "SELECT fts3_tokenizer('simple')",
        "",
    ):
        with pytest.raises(ToolError) as refused:
            call(query, sql=sql)
        assert "98765" not in str(refused.value)
    assert (call(query, sql="SELECT * FROM customers"), set(tmp_path.iterdir())) == before


def test_rows_cells_and_time_are_limited(database):
    [query] = sql_tools(database, ALLOWED, max_rows=2, seconds=0.2)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT "
    result = call(query, sql=endless + "i FROM n")
    assert result["rows"] == [[1], [2]] and "first 2 rows" in result["more"]
    assert "more" not in call(query, sql="SELECT id FROM customers LIMIT 2")
    assert call(query, sql=f"SELECT '{'x' * 10_005}'")["rows"][0][0].endswith("[5 more characters]")
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s"):
        call(query, sql=endless + "count(*) FROM n")


def test_the_description_holds_the_allowed_schema_only(database):
    [query] = sql_tools(database, ["Customers", "orders", "staff"], description="Shop records.")
    text = query.spec.description.lower()
    assert text.startswith("shop records.") and "balance numeric" in text
    assert "references customers(id)" in text and "salaries" not in text
    assert (query.policy.effect, query.policy.trusted_output) == ("read", False)


def test_a_mistyped_table_is_named(database):
    with pytest.raises(ConfigError, match="Did you mean 'customers'"):
        sql_tools(database, ["customer"])


def test_sqlite_extras(sqlite_file):
    with closing(sqlite3.connect(sqlite_file)) as connection:
        connection.executescript(
            "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('late parcel')"
        )
    [query] = sql_tools(sqlite_file)
    assert call(query, sql="SELECT body FROM notes WHERE notes MATCH 'parcel'")["rows"]
    assert call(query, sql="SELECT value FROM json_each('[4]')")["rows"] == [[4]]
    assert call(query, sql="SELECT x'00ff', pay FROM salaries")["rows"] == [["[2 bytes]", 98765]]


def test_a_wrong_address_creates_nothing(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*absent\.db"):
        sql_tools(tmp_path / "absent.db")
    assert not (tmp_path / "absent.db").exists()
    for url in ("mysql://me:hunter2@127.0.0.1/x", "postgresql://me:hunter2%zz@127.0.0.1/x"):
        with pytest.raises(ConfigError) as refused:
            sql_tools(url)
        assert "hunter2" not in str(refused.value)


@pytest.mark.real
def test_a_role_that_reaches_further_is_refused(postgres_url, role, role_url):
    with pytest.raises(ConfigError, match=r"act as .* GRANT SELECT ON customers TO agent"):
        sql_tools(postgres_url, ["customers"])
    with pytest.raises(ConfigError, match="can read orders"):
        sql_tools(role_url, ["customers"])
    [query] = sql_tools(role_url, ALLOWED)
    administer(
        postgres_url,
        f"CREATE ROLE hr_{role}; GRANT SELECT (pay) ON salaries TO hr_{role};"
        f"ALTER ROLE {role} NOINHERIT; GRANT hr_{role} TO {role}",
    )
    with pytest.raises(ConfigError, match="can read salaries"):
        call(query, sql="SELECT 1")


@pytest.mark.real
def test_queries_work_again_after_an_outage(postgres, role_url):
    [query] = sql_tools(role_url)
    postgres.stop()
    with pytest.raises(ToolError, match="connection"):
        call(query, sql="SELECT 1")
    postgres.start()
    assert call(query, sql="SELECT 1 AS n") == {"columns": ["n"], "rows": [[1]]}
