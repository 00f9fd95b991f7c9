"""The SQLite file, and the audit's answer to someone who edits it."""

import asyncio
import contextlib
import csv
import io
import json
import os
import sqlite3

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
    agents[0].store.connection.set_trace_callback(statements.append)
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
