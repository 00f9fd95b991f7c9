"""Settings and their errors. No server is needed."""

import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
from cluster import shop
from cluster.servers import free_port
from hypothesis import given
from hypothesis import strategies as st

from rienda import Desk, RiendaError
from rienda.errors import ConfigError, JournalUnavailable
from rienda.journal import open_journal
from rienda.journal.copy import copy_journal

LOOK = shop.script(shop.step("look"))
PASSWORD = "hunter2"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ana:{password}@127.0.0.1:{port}/shop",
        " Postgres://ana:{password}@127.0.0.1:{port}/shop\r\n",
        "postgresql+psycopg://ana@127.0.0.1:{port}/shop?password={password}",
    ],
)
def test_an_unreachable_database_is_named_without_its_password(url):
    port = free_port()
    agent = shop.agent.replace(journal=url.format(password=PASSWORD, port=port))
    with pytest.raises(JournalUnavailable) as caught:
        agent.run_sync(LOOK)
    name = f"postgresql://ana@127.0.0.1:{port}/shop"
    assert str(caught.value) == f"PostgreSQL is unavailable at {name}: Connection refused"
    assert PASSWORD not in repr(agent) + "".join(traceback.format_exception(caught.value))
    assert not shop.deeds()


@given(st.text("@/:?%#&=[], a1", max_size=5), st.booleans())
def test_no_spelling_of_a_password_reaches_a_name_or_an_error(odd, encoded):
    password = f"{PASSWORD}{quote(odd, safe='') if encoded else odd}{PASSWORD}"
    try:
        shown = open_journal(f"postgresql://ana:{password}@127.0.0.1/shop").name
    except ConfigError as error:
        shown = str(error)
        assert not encoded
    assert PASSWORD not in shown


def test_another_kind_of_url_is_refused_and_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        Desk(f"mysql://ana:{PASSWORD}@127.0.0.1/shop")
    assert PASSWORD not in str(caught.value) and not [*tmp_path.iterdir()]


def test_workers_need_an_address_and_a_shared_journal(tmp_path):
    on_file = shop.agent.replace(journal=tmp_path / "one.db", workers="127.0.0.1:7233")
    with pytest.raises(ConfigError, match="set RIENDA_JOURNAL to a postgresql:// URL"):
        on_file.run_sync(LOOK)
    with pytest.raises(ConfigError, match="host:port"):
        on_file.replace(workers="http://127.0.0.1:7233/").submit_sync(LOOK)
    assert on_file.runs() == []


def test_a_memory_journal_a_direct_call_and_an_empty_setting_stay_in_the_process(monkeypatch):
    monkeypatch.setenv("RIENDA_TEMPORAL", f"127.0.0.1:{free_port()}")
    assert shop.agent.replace(journal=":memory:").run_sync(LOOK).status == "done"
    assert shop.agent.replace(workers="").run_sync(LOOK).status == "done"
    assert shop.agent.replace().call_sync("look", {}).status == "done"


def test_a_copy_needs_a_file_and_a_url(tmp_path):
    with pytest.raises(RiendaError, match="there is no journal at"):
        copy_journal(tmp_path / "typo.db", "postgresql://127.0.0.1/shop")
    with pytest.raises(RiendaError, match="from a SQLite file to a postgresql:// URL"):
        copy_journal("postgresql://127.0.0.1/shop", str(tmp_path / "new.db"))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("missing", "words", "extra"),
    [
        ("temporalio", ["worker", "demo:cinema"], "temporal"),
        ("psycopg", ["runs", "--journal", "postgresql://127.0.0.1/shop"], "postgres"),
    ],
)
def test_a_missing_extra_is_one_line(missing, words, extra):
    program = f"import sys; sys.modules['{missing}'] = None; from rienda.cli import main; main()"
    said = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    [line] = said.stderr.splitlines()
    assert said.returncode == 2 and line.endswith(f"pip install 'rienda[{extra}]'")
