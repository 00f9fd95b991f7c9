import signal
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from postgres_server import postgres, postgres_url  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep each journal in PostgreSQL.")


@pytest.fixture
def postgres_journal(request):
    """Dropping the schema is quicker than a new database. A new URL gives a new `Journal`."""
    import psycopg

    url = request.getfixturevalue("postgres").url()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET fsync = off")
        connection.execute("SELECT pg_reload_conf(); DROP SCHEMA IF EXISTS rienda CASCADE")
    return f"{url}?application_name={uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def own_journal(request, tmp_path, monkeypatch):
    """No test touches the user's journal or reaches a model that they configured."""
    monkeypatch.setenv("RIENDA_JOURNAL", str(tmp_path / "journal.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    if request.config.getoption("--postgres"):
        monkeypatch.setenv("RIENDA_JOURNAL", request.getfixturevalue("postgres_journal"))
    for name in ("RIENDA_MODEL", "RIENDA_AUDIT_KEY", "RIENDA_TEMPORAL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside test data, which is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data is not beside this checkout, in ../shared/data")
    return folder
