"""What PostgreSQL adds to the journal's contract: outages, many processes and its own clock."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import psycopg
import pytest
from cluster.servers import ROOT, until
from cluster.shop import Literal, deeds, script, step

from rienda import Agent, Cap, Conflict, audit, tool
from rienda.core import events as e
from rienda.errors import JournalError, JournalUnavailable
from rienda.journal import connections
from rienda.journal.log import RunLog
from rienda.journal.postgres import PostgresJournal
from rienda.testing import ScriptedModel, call

pytestmark = pytest.mark.real


def elsewhere(agent):
    """The agent with connections and a lease of its own, as another machine would have."""
    return agent.replace(journal=PostgresJournal(agent.journal))


async def paying(agent, gate):
    """A task whose run is in the middle of its first payment."""
    task = script(step("pay", amount=1, until=str(gate)), step("pay", amount=2))
    running = asyncio.create_task(agent.run(task, id="r"))
    await asyncio.to_thread(until, deeds)
    return running


@pytest.mark.timeout(400)
def test_the_runtimes_tests_pass_on_postgresql():
    """Those left out name a journal of their own."""
    names = ("crashes", "journal_file", "properties", "review_simulation")
    ignored = [f"--ignore=tests/runtime/test_{name}.py" for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "--postgres", "tests/runtime", *ignored]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


def test_a_cap_and_an_approval_hold_across_machines_that_start_at_once(local):
    machines = [elsewhere(local) for _ in range(6)]
    with ThreadPoolExecutor(12) as threads:
        tasks = [script(step("pay", amount=150, invoice=number)) for number in range(12)]
        list(threads.map(Agent.run_sync, machines * 2, tasks))
        assert sum(deed.amount for deed in deeds()) == 900
        run = local.run_sync(script(step("pay", amount=1), step("pay", amount=1)))

        def approve_and_resume(agent):
            with contextlib.suppress(Conflict):
                agent.approve(pending.id, by="ops")
                approvals.append(agent)
            with contextlib.suppress(Conflict):
                agent.resume_sync(run.id)

        [pending], approvals = run.pending, []
        list(threads.map(approve_and_resume, machines))
    assert len(approvals) == 1 and local.get(run.id).status == "done"
    assert sum(deed.amount for deed in deeds()) == 902


def test_of_identical_calls_on_many_machines_at_once_one_runs(local, tmp_path):
    task = script(step("pay", amount=1, until=str(tmp_path / "gate")))
    with ThreadPoolExecutor(6) as threads:
        runs = [threads.submit(elsewhere(local).run_sync, task) for _ in range(6)]
        until(lambda: len(local.pending()) == 5)
        (tmp_path / "gate").touch()
    assert sorted(run.result().status for run in runs) == ["done"] + ["waiting"] * 5
    assert len(deeds()) == 1


def test_times_come_from_the_database(local, monkeypatch):
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 10**15)
    monkeypatch.setattr(time, "time", lambda: real() / 1e9 + 10**6)
    run = local.run_sync(script(step("look")))
    assert abs(run.started_at - real() / 1e9) < 30
    times = [entry.at for entry in run.events()]
    assert times == sorted(times)


async def test_a_fenced_driver_gives_its_result_and_starts_nothing(local, tmp_path):
    running, other = await paying(local, tmp_path / "gate"), elsewhere(local)
    with pytest.raises(Conflict, match="live"):
        await other.resume("r")
    taken = await other.resume("r", takeover=True)
    assert [each.kind for each in taken.pending] == ["unknown"]
    (tmp_path / "gate").touch()
    await asyncio.wait([running])
    running.exception()
    await asyncio.to_thread(until, lambda: not other.pending())
    assert len(deeds()) == 1
    assert (await other.resume("r")).output == "paid 2" and len(deeds()) == 2


async def test_a_result_outlasts_a_crash_of_the_server_and_its_driver_stays_alive(
    local, postgres, tmp_path
):
    gate, later = tmp_path / "gate", tmp_path / "later"
    task = script(step("pay", amount=1, until=str(gate)), step("look", until=str(later)))
    running = asyncio.create_task(local.run(task, id="r"))
    await asyncio.to_thread(until, deeds)
    await asyncio.to_thread(postgres.stop, "immediate")
    gate.touch()
    await asyncio.sleep(0.5)
    await asyncio.to_thread(postgres.start)
    with pytest.raises(Conflict, match="live"):
        await elsewhere(local).resume("r")
    later.touch()
    assert [call.status for call in (await running).calls] == ["done", "done"]
    assert len(deeds("pay")) == 1


async def test_a_cancellation_made_while_nobody_listened_is_heard(local):
    running = asyncio.create_task(local.run(script(step("look", seconds=200)), id="r"))
    await asyncio.to_thread(until, deeds)
    quiet = elsewhere(local)
    quiet.store.announce = lambda *_: None
    quiet.cancel("r")
    quiet.store.select(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    assert (await asyncio.wait_for(running, 20)).status == "stopped"


def test_no_effect_starts_while_the_server_is_down_and_the_error_says_so(
    local, postgres, monkeypatch
):
    monkeypatch.setattr("rienda.journal.postgres.CALL_PATIENCE_SECONDS", 0.3)

    def stop_after_the_look(entry):
        if isinstance(entry.event, e.CallFinished):
            postgres.stop("immediate")

    monkeypatch.setattr("rienda.journal.postgres.PATIENCE_SECONDS", 0.3)
    task = script(step("look"), step("pay", amount=1))
    with pytest.raises(JournalUnavailable, match=r"PostgreSQL is unavailable at .*refused"):
        local.run_sync(task, id="r", on_event=stop_after_the_look)
    assert not deeds("pay")
    monkeypatch.setattr("rienda.journal.postgres.PATIENCE_SECONDS", 20)
    postgres.start()
    assert elsewhere(local).resume_sync("r").output == "paid 1"


@pytest.fixture
def after_each_commit(monkeypatch):
    """Loses the answer to every commit that the server has stored, after calling these."""
    commit, hooks = connections.Batch.commit, []

    def unanswered(batch):
        commit(batch)
        for hook in hooks if not busy.locked() else ():
            with busy:
                hook()
        if not busy.locked():
            batch.connection.close()
            raise psycopg.OperationalError("server closed the connection unexpectedly")

    def install(journal):
        assert journal.identity
        monkeypatch.setattr(connections.Batch, "commit", unanswered)
        return hooks

    busy = threading.Lock()
    return install


def test_a_commit_whose_answer_was_lost_counts_once(local, after_each_commit):
    after_each_commit(local.store)
    run = local.run_sync(script(step("pay", amount=600), step("pay", amount=299)))
    local.steer(run.id, "[]")
    local.approve(run.pending[0].id, by="ops")
    kinds = [type(entry.event) for entry in local.get(run.id).events()]
    assert kinds.count(e.Steered) == kinds.count(e.Decided) == kinds.count(e.RunStarted) == 1
    run = local.run_sync(script(step("pay", amount=300), step("pay", amount=299)))
    assert [call.status for call in run.calls] == ["done", "done"] and len(deeds()) == 2
    assert local.store.spent(e.Charge("day/shop/pay", 0, "day")) == 599
    assert audit.verify(local.store).faults == []


def test_a_start_that_is_confirmed_only_after_a_takeover_starts_nothing(local, after_each_commit):
    def take_over_once_started():
        log = RunLog.load(local.store, "r")
        if any(call.phase == "running" for call in log.state.turn):
            log.write(e.Claimed("other:1"), e.Released())

    after_each_commit(local.store).append(take_over_once_started)
    run = local.run_sync(script(step("pay", amount=1)), id="r")
    assert [each.kind for each in run.pending] == ["unknown"] and not deeds()


async def test_a_result_is_kept_if_a_takeover_also_interrupts_its_write(local, monkeypatch):
    @tool(autonomy="auto")
    async def act() -> int:
        RunLog.load(local.store, "r").write(e.Claimed("other:1"), e.Released())
        return 1

    def interrupted(*arguments):
        loop.call_soon_threadsafe(running.cancel)
        time.sleep(0.1)
        catch_up(*arguments)

    loop, catch_up = asyncio.get_running_loop(), RunLog._restage_facts
    monkeypatch.setattr(RunLog, "_restage_facts", interrupted)
    monkeypatch.setattr(local.store.watchers, "tell", lambda run, seq: None)
    running = asyncio.create_task(local.replace(tools=[act]).run(script(step("act")), id="r"))
    await asyncio.wait([running])
    assert local.get("r").calls[0].status == "done"


def test_text_that_postgresql_cannot_index_still_works_under_a_cap(local):
    @tool(effect="write", autonomy="auto", trusted_output=True, cap=Cap(per_day=1, key="to"))
    def send(to: str) -> str:
        """Send."""
        return f"%s ? ' \\ {to[:9]}"

    odd = ["a\0b", os.urandom(4000).hex(), "100%'; -- ?"]
    task = script(*(step("send", to=to) for to in odd * 2))
    run = Agent(Literal(), tools=[send]).run_sync(task, conversation="it's 100% ?")
    assert [call.status for call in run.calls] == ["done"] * 3 + ["denied"] * 3
    assert local.get(run.id).calls[0].result == "%s ? ' \\ a\0b"


def test_it_shares_a_database_with_other_tables_and_needs_only_its_schema(postgres, postgres_url):
    role = f"role_{os.urandom(4).hex()}"
    url = postgres_url.replace("postgres@", f"{role}@")
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE TABLE events (mine TEXT); CREATE ROLE {role} LOGIN")
        with pytest.raises(JournalError, match="permission denied"):
            PostgresJournal(url).runs()
        admin.execute(f"CREATE SCHEMA rienda AUTHORIZATION {role}")
    assert PostgresJournal(url).runs() == []
    with pytest.raises(JournalError, match="it has no key"):
        PostgresJournal(url, "a key").runs()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_connections_alone(local):
    assert local.run_sync(script(step("look"))).status == "done"
    backend = local.store.select("SELECT pg_backend_pid()")
    if not (child := os.fork()):
        os._exit(local.run_sync(script(step("look"))).status != "done")
    assert os.waitpid(child, 0)[1] == 0
    assert len(local.runs()) == 2
    assert local.store.select("SELECT 1 FROM pg_stat_activity WHERE pid = ?", backend[0][0])


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_host_that_cancels_every_wait_still_frees_the_conversation(postgres_url, streamed):
    async def slow():
        scope.cancel()
        await asyncio.Event().wait()

    clerk = Agent(ScriptedModel(call("slow")), name="clerk", tools=[tool(slow, effect="read")])
    model = ScriptedModel(call("clerk", task="Look"), "Fine.")
    agent = Agent(model, tools=[clerk], journal=postgres_url)
    with anyio.CancelScope() as scope:  # As Starlette's, when a client goes away.
        if streamed:
            async with agent.stream("Go", conversation="ana") as stream:
                async for _ in stream:
                    pass
        else:
            await agent.run("Go", conversation="ana")
    assert (await agent.run("Never mind", conversation="ana")).output == "Fine."
    assert [info.status for info in agent.store.find("1 = 1")].count("stopped") == 2
