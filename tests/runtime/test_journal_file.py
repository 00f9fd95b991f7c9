"""The SQLite file, and the audit's answer to someone who edits it."""

import asyncio
import contextlib
import csv
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest
from runtime.bank import Bank, pay, statuses

from rienda import Cap, Context, Decision, Desk, Limits, audit, tool
from rienda.errors import JournalError
from rienda.journal.sqlite import SqliteJournal
from rienda.testing import call


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("RIENDA_JOURNAL", str(tmp_path / "j.db"))
    return tmp_path / "j.db"


def edit(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def paid(**options):
    agent = Bank().agent(pay(400, "=cmd()"), "ok")
    return agent.run_sync("go", approver=lambda _: Decision("approve", "@ops"), **options)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no mode bits")
def test_only_its_owner_can_read_it(path):
    run = paid()
    assert run.status == "done"
    assert {each.stat().st_mode & 0o077 for each in path.parent.glob("j.db*")} == {0}


@pytest.mark.parametrize("kind", ["garbage", "foreign", "newer"])
def test_a_file_that_it_cannot_read_is_refused_and_left_untouched(path, kind):
    if kind == "garbage":
        path.write_bytes(b"not a database at all" * 500)
    elif kind == "foreign":
        edit(path, "CREATE TABLE customers (name)")
    else:
        SqliteJournal(path).close()
        edit(path, "UPDATE meta SET value = '99' WHERE name = 'format'")
    before = path.read_bytes()
    with pytest.raises(JournalError, match="left untouched"):
        Bank().agent("hi").run_sync("go")
    assert path.read_bytes() == before


@pytest.mark.parametrize("setting", ["max_page_count = 1", "query_only = ON"])
def test_a_full_or_unwritable_journal_stops_the_run_before_the_effect(path, setting):
    def fill_the_disk(request):
        agent.store.connection.execute(f"PRAGMA {setting}")
        return payment

    bank, payment = Bank(), call("transfer", to="ana", amount=5, memo="m" * 50_000)
    agent = bank.agent(fill_the_disk, payment, "paid")
    with pytest.raises(JournalError, match=r"full|readonly"):
        agent.run_sync("go", id="job")
    assert bank.paid == []
    elsewhere = agent.replace(journal=SqliteJournal(path))
    assert elsewhere.resume_sync("job").output == "paid" and len(bank.paid) == 1


def test_the_disk_is_synced_before_an_effect_and_not_for_a_read(path):
    synced = []

    def look() -> int:
        synced.append(agent.store.connection.execute("PRAGMA synchronous").fetchone()[0] == 2)
        return len(synced)

    tools = [tool(look, effect="read"), tool(look, name="act", autonomy="auto")]
    agent = Bank().agent(call("look"), call("act"), "ok", tools=tools)
    agent.run_sync("go")
    assert synced == [False, True]


async def test_concurrent_runs_share_commits_and_each_effect_finds_its_start_on_disk(path):
    statements, found = [], []

    @tool(autonomy="auto", repeatable=True, trusted_output=True, cap=Cap(per_day=25))
    async def act(context: Context) -> int:
        with contextlib.closing(SqliteJournal(path)) as other:
            found.append(Desk(other).get(context.run_id).calls[0].status)
        return 1

    agents = [Bank().agent(call("act"), "ok", tools=[act]) for _ in range(30)]
    agents[0].store.connection.trace_v2(
        apsw.SQLITE_TRACE_STMT, lambda seen: statements.append(seen["sql"])
    )
    runs = await asyncio.gather(*(agent.run("go") for agent in agents[:20]))
    assert statements.count("COMMIT") < 10 and "PRAGMA synchronous = FULL" in statements
    runs += await asyncio.gather(*(agent.run("go") for agent in agents[20:]))
    assert sorted(run.calls[0].status for run in runs) == ["denied"] * 5 + ["done"] * 25
    assert found == ["running"] * 25 and not audit.verify(agents[0].store).faults


async def test_a_cancellation_at_any_turn_of_a_shared_commit_loses_and_invents_nothing(path):
    outcomes, made = set(), []

    @tool(autonomy="auto", repeatable=True, trusted_output=True)
    async def act(context: Context) -> int:
        made.append(context.run_id)
        return 1

    for turns in range(2, 14):
        agents = [Bank().agent(call("act"), "ok", tools=[act]) for _ in range(3)]
        tasks = [asyncio.create_task(a.run("go", id=f"r{turns}-{n}")) for n, a in enumerate(agents)]
        for _ in range(turns):
            await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.wait(tasks)
        await asyncio.sleep(0.02)
        run = agents[0].get(f"r{turns}-0")
        assert [task.result().output for task in tasks[1:]] == ["ok", "ok"] and not run.pending
        assert (statuses(run) == ["done"]) == (run.id in made)
        outcomes.update(statuses(run))
    assert {"refused", "done"} <= outcomes


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE events SET body = CAST(replace(body, '400', '900') AS BLOB)",
        "UPDATE events SET body = replace(body, '@ops', 'someone')",
        "UPDATE events SET at = at + 1 WHERE seq = 3",
        "DELETE FROM events WHERE seq = 5",
        "DELETE FROM events WHERE seq > 5",
        "DELETE FROM runs",
    ],
)
def test_the_audit_finds_tampering(path, tampering):
    paid()
    assert not audit.verify(Desk().store).faults
    edit(path, tampering)
    assert audit.verify(Desk().store).faults


def test_a_tampered_run_is_not_resumed(path):
    bank = Bank()
    agent = bank.agent(pay(400))
    run = agent.run_sync("go")
    agent.approve(run.pending[0].id, by="ops")
    edit(path, "UPDATE events SET body = CAST(replace(body, 'ana', 'eve') AS BLOB)")
    with pytest.raises(JournalError, match="corrupt at event 3"):
        agent.resume_sync(run.id)
    assert bank.paid == []


def test_a_saved_head_outlasts_growth_and_pruning_but_not_deletion(path):
    first, store = paid(), Desk().store
    head = audit.head(store)
    second = paid()
    assert not audit.verify(store, head).faults
    head = audit.head(store)
    edit(path, "DELETE FROM events WHERE run = 1", "DELETE FROM runs WHERE number = 1")
    assert audit.prune(store, 0, "ops") == 1 and second.id in head
    assert audit.verify(store, head).faults == [f"run {first.id} is gone, and was not pruned"]


def test_a_keyed_journal_needs_its_key(path, monkeypatch):
    monkeypatch.setenv("RIENDA_AUDIT_KEY", "k1")
    paid()
    assert audit.verify(Desk().store).keyed
    monkeypatch.setenv("RIENDA_AUDIT_KEY", "")
    with pytest.raises(JournalError, match="RIENDA_AUDIT_KEY"):
        Desk()
    edit(path, "UPDATE meta SET value = '' WHERE name = 'key'")
    assert audit.verify(Desk().store).faults


def test_pruning_keeps_what_is_young_waiting_or_tied_and_todays_cap(path):
    bank = Bank()
    bank.agent(pay(300), pay(300, "b"), pay(300, "c"), "ok").run_sync("old")
    bank.agent("ok").run_sync("tied", conversation="c")
    bank.agent(pay(50), pay(50)).run_sync("waits", conversation="c")
    assert audit.prune(Desk().store, 1, "ops") == 0
    assert audit.prune(Desk().store, 0, "ops") == 1
    assert [run.task for run in bank.agent().runs()] == ["waits", "tied"]
    assert bank.agent(pay(100), "ok").run_sync("new").calls[0].status == "denied"


def test_exports_hold_each_call_and_are_safe_in_a_spreadsheet(path):
    paid()
    lines, table = io.StringIO(), io.StringIO()
    audit.write_jsonl(audit.records(Desk().store), lines)
    audit.write_csv(audit.records(Desk().store), table)
    record, (row,) = json.loads(lines.getvalue()), csv.DictReader(io.StringIO(table.getvalue()))
    assert (record["verdict"], record["decided_by"], record["status"]) == ("ask", "@ops", "done")
    assert (
        record["proposed_at"]
        <= record["decided_at"]
        <= record["started_at"]
        <= record["finished_at"]
    )
    assert row["decided_by"] == "'@ops" and json.loads(row["arguments"])["to"] == "=cmd()"


@pytest.mark.parametrize(
    ("today", "says"),
    [
        ({}, None),
        ({"permissions": {"transfer": {"cap": Cap("amount", ask_above=150)}}}, "ask, because 200"),
        ({"permissions": {"transfer": {"cap": Cap("amount", ask_above=300, per_run=250)}}}, "deny"),
        ({"limits": Limits(steps=2)}, "limit of 2 steps"),
        ({"tools": []}, "no tool 'transfer'"),
    ],
)
def test_replay_reports_the_first_divergence_and_has_no_effect(today, says):
    bank = Bank()
    run = bank.agent(pay(100), pay(200), "ok").run_sync("go")
    report = bank.agent(instructions="New.", **today).replay_sync(run.id)
    assert says in report.divergence.today if says else report.divergence is None
    assert "instructions" in report.changes[0] and len(bank.paid) == 2


def in_another_process(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).strip()


LOOK = "from rienda import Desk; print(len(Desk().runs()), len(Desk().orphans()))"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs OFD locks")


@linux_only
def test_a_process_that_copies_its_journals_folder_loses_no_commit_and_stays_alive(
    path, tmp_path_factory
):
    @tool(effect="write", autonomy="auto")
    def back_up() -> int:
        shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
        seen.append(in_another_process(LOOK))
        return 1

    seen, agent = [], Bank().agent(call("back_up"), "ok", "ok", tools=[back_up])
    agent.run_sync("Back up")
    agent.run_sync("Hello")
    assert seen == ["1 0"] and in_another_process(LOOK) == "2 0"


@linux_only
def test_nor_does_one_that_reads_the_files_while_it_and_another_write(path):
    code = """
import pathlib, sys, threading
from rienda import Agent, Cap, tool
def read():
    while True:
        for each in pathlib.Path(sys.argv[1]).parent.glob("j.db*"):
            each.is_file() and each.open("rb").close()
act = tool(lambda n: n, name="act", autonomy="auto", effect="write", cap=Cap(per_day=300))
agent = Agent(tools=[act])
agent.runs()
threading.Thread(target=read, daemon=True).start()
sys.setswitchinterval(1e-4)
print(sum(agent.call_sync("act", {"n": n}).calls[0].status == "done" for n in range(200)))
"""
    with ThreadPoolExecutor() as pool:
        done = [*pool.map(lambda _: int(in_another_process(code, path)), range(2))]
    assert sum(done) == 300 and len(Desk().runs()) == 400 and not audit.verify(Desk().store).faults


def test_the_last_connection_to_close_leaves_everything_in_the_one_file(path):
    in_another_process("from rienda import Agent; a = Agent('local'); a.submit_sync('Hello')")
    alone = shutil.copy(path, path.with_name("copy.db"))
    assert len(Desk(alone).runs()) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete an open file")
def test_no_effect_starts_once_the_files_have_gone_from_under_it(path):
    bank = Bank()
    agent = bank.agent(lambda _: path.with_name("j.db-wal").unlink() or pay(5))
    with pytest.raises(JournalError, match="deleted or replaced"):
        agent.run_sync("Pay")
    assert bank.paid == []


def test_pruned_text_is_in_none_of_the_files_and_a_running_service_goes_on(path):
    bank = Bank(cap=Cap("amount", 300, per_day=1000, key="to"))
    service = bank.agent(
        pay(400, "marta@example.com"), "Paid Marta." * 900, pay(700, "marta@example.com"), "ok"
    )
    service.run_sync("I am Marta", approver=lambda _: Decision("approve", "ops"))
    in_another_process("from rienda import Desk, audit; audit.prune(Desk().store, 0, 'ops')")
    search = """
import pathlib, sys
files = [each for each in pathlib.Path(sys.argv[1]).rglob("*") if each.is_file()]
print([each.name for each in files if b"marta" in each.read_bytes().lower()])"""
    assert in_another_process(search, path.parent) == "[]"
    assert statuses(service.run_sync("Again")) == ["denied"]


async def test_a_cancellation_is_still_heard_after_a_prune(path):
    working = asyncio.Event()

    @tool(effect="read")
    async def slow() -> None:
        working.set()
        await asyncio.sleep(60)

    for _ in range(20):
        await Bank().agent("ok").run("Old")
    running = asyncio.create_task(Bank().agent(call("slow"), tools=[slow]).run("Go", id="job"))
    await working.wait()
    await asyncio.sleep(0.3)
    assert audit.prune(Desk().store, 0, "ops") == 20
    Desk().cancel("job")
    assert (await asyncio.wait_for(running, 10)).status == "stopped"


def test_a_damaged_run_does_not_keep_the_others_from_the_export(path):
    paid(id="first"), paid(id="second")
    edit(path, "UPDATE events SET at = at + 1 WHERE run = 1")
    lines = io.StringIO()
    with pytest.raises(JournalError, match="lacks 1 damaged"):
        audit.write_jsonl(audit.records(Desk().store), lines)
    assert json.loads(lines.getvalue())["run"] == "second"


def test_the_journal_is_on_a_sqlite_without_the_race_in_its_write_ahead_log(path):
    [(version,)] = Desk().store.select("SELECT sqlite_version()")
    assert tuple(map(int, version.split("."))) >= (3, 51, 3)
