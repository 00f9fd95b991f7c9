"""The ordinary ways to run an agent, with a worker doing the driving."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys

import pydantic
import pytest
from cluster import shop
from cluster.servers import Workers, until
from cluster.shop import deeds, script, step
from console.hosting import Site, in_thread
from temporalio.client import Client, WorkflowExecutionStatus

from rienda import Agent, Cap, Decision, Desk, Limits
from rienda.console import Console
from rienda.core import events as e
from rienda.errors import ConfigError
from rienda.evals import Case, evaluate_sync
from rienda.models import ModelError
from rienda.temporal import WorkersUnavailable
from rienda.temporal.worker import serve
from rienda.testing import ScriptedModel

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def shared(postgres, temporal_server, tmp_path_factory):
    """One worker for the module, under a cap that its tests never reach."""
    postgres.start()
    temporal_server.start()
    folder = tmp_path_factory.mktemp("worker")
    settings = {
        "RIENDA_JOURNAL": postgres.create_database(),
        "RIENDA_TEMPORAL": temporal_server.address,
        "SHOP_DEEDS": str(folder / "deeds"),
        "SHOP_PER_DAY": "1000000",
    }
    with Workers(folder, shop.SPEC, "--deps", f"{shop.__file__}:deps_for", **settings) as workers:
        workers.start()
        yield settings


@pytest.fixture
def agent(shared, monkeypatch):
    for name, value in shared.items():
        monkeypatch.setenv(name, value)
    return shop.agent.replace()


def done_by(run):
    return [deed for deed in deeds() if deed.run.startswith(run.id)]


def ends(agent, run, seconds=30):
    return until(lambda: (now := agent.get(run.id)).status == "done" and now, seconds)


async def workflow_of(agent, run):
    client = await Client.connect(agent.workers_address)
    return client.get_workflow_handle(f"rienda/{agent.store.identity}/{run.id}")


def test_a_worker_drives_the_run_with_its_own_deps(agent):
    run = agent.run_sync(script(step("pay", amount=5), step("look")), by="ana")
    assert run.output == "seen with deps of ana"
    assert len(done_by(run)) == 2 and os.getpid() not in {deed.pid for deed in done_by(run)}
    with pytest.raises(ConfigError, match="--deps"):
        agent.run_sync("[]", deps=object())


def test_a_decision_from_a_desk_that_knows_only_the_journal_wakes_the_run(agent):
    run = agent.run_sync(script(step("pay", amount=400)))
    assert run.status == "waiting" and not done_by(run)
    assert agent.resume_sync(run.id).events() == run.events()
    Desk().approve(run.pending[0].id, by="ops")
    assert ends(agent, run).output == "paid 400" and len(done_by(run)) == 1


def test_a_decision_whose_notice_was_lost_still_wakes_the_run(agent, monkeypatch):
    run = agent.run_sync(script(step("pay", amount=400)))
    monkeypatch.setattr(agent.store, "announce", lambda *_: None)
    agent.approve(run.pending[0].id, by="ops")
    assert ends(agent, run).output == "paid 400"


async def test_a_timer_expires_an_approval(agent):
    run = await agent.submit(script(step("reserve")))
    handle = await workflow_of(agent, run)
    await handle.result()
    assert agent.get(run.id).calls[0].status == "expired" and not done_by(run)
    history = (await handle.fetch_history()).events
    assert any(event.HasField("timer_started_event_attributes") for event in history)


async def test_a_stream_shows_sub_agents_and_no_secret_and_the_history_holds_neither(agent):
    inner = script(step("pay", amount=777))
    task = script(step("pay", amount=1, pin="opensesame"), step("clerk", task=inner))
    stream = agent.stream(task, approver=lambda pending: Decision("approve", "ops"))
    seen = [entry async for entry in stream]
    run = stream.run
    assert run.output == "paid 777"
    for each in (run, *run.children):
        stored = [x for x in seen if x.run == each.id and not isinstance(x.event, e.TextDelta)]
        kept = [x.seq for x in each.events() if not isinstance(x.event, e.Decided)]
        assert [x.seq for x in stored if not isinstance(x.event, e.Decided)] == kept
    assert [x.event.text for x in seen if isinstance(x.event, e.TextDelta)] == ["paid 777"] * 2
    assert "opensesame" not in repr([x for x in seen if not isinstance(x.event, e.RunStarted)])

    handle = await workflow_of(agent, run)
    await handle.result()
    history = b"".join(each.SerializeToString() for each in (await handle.fetch_history()).events)
    assert run.id.encode() in history
    assert not [word for word in (b"opensesame", b"amount", b"paid", b"clerk") if word in history]


async def test_cancelling_the_caller_cancels_the_run(agent):
    waiting = asyncio.create_task(agent.run(script(step("look", seconds=200)), id="impatient"))
    await asyncio.to_thread(until, lambda: [d for d in deeds() if d.run == "impatient"])
    waiting.cancel()
    await asyncio.wait([waiting])
    await asyncio.to_thread(until, lambda: agent.get("impatient").status == "stopped")


async def test_cancelling_a_waiting_run_closes_its_workflow(agent):
    run = await agent.run(script(step("pay", amount=400)))
    handle = await workflow_of(agent, run)
    assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    agent.cancel(run.id, by="ops")
    await asyncio.wait_for(handle.result(), 20)
    assert agent.get(run.id).status == "stopped"


async def test_a_worker_leaves_a_run_to_the_live_process_that_drives_it(agent, tmp_path):
    task = script(step("look", until=str(tmp_path / "gate")))
    here = asyncio.create_task(agent.replace(workers="").run(task, id="mine"))
    await asyncio.to_thread(until, lambda: [d for d in deeds() if d.run == "mine"])
    await agent.submit(task, id="mine")
    await asyncio.sleep(1.5)
    (tmp_path / "gate").touch()
    assert (await here).output == "seen with None"


def test_the_command_line_submits_and_decides(agent):
    def rienda(*words):
        command = [sys.executable, "-m", "rienda", *words, "--json"]
        return subprocess.run(command, capture_output=True, text=True)

    said = rienda("run", shop.SPEC, script(step("pay", amount=400)))
    assert said.returncode == 3, said.stderr
    printed = json.loads(said.stdout)
    assert rienda("approve", printed["pending"][0]["id"], "--by", "ops").returncode == 0
    assert ends(agent, agent.get(printed["id"])).output == "paid 400"


def test_an_evaluation_runs_on_the_worker_and_still_pays_nothing(agent):
    cap = Cap("amount", ask_above=shop.ASK_ABOVE, per_day=int(os.environ["SHOP_PER_DAY"]))
    tools = [shop.look, shop.pay.declare(cap=cap)]  # As the worker built them.
    agent = agent.replace(tools=[*tools, shop.reserve, shop.clerk.replace(tools=tools)])
    task, before = script(step("look"), step("pay", amount=400)), len(deeds())
    cases = [
        Case(task, id="approved", approve=True, results={"pay": "as if"}, contains="as if"),
        Case(task, id="refused", contains="paid"),
    ]
    result = evaluate_sync(agent, cases, trials=2)
    assert [trial.passed for trial in result.trials] == [True, True, False, False]
    assert [(d.tool, d.pid != os.getpid()) for d in deeds()[before:]] == [("look", True)] * 4
    with pytest.raises(ConfigError, match="another version of the agent"):
        evaluate_sync(agent.replace(instructions="Be new."), cases, trials=1, concurrency=1)
    with pytest.raises(WorkersUnavailable, match="no worker serves"):
        evaluate_sync(agent.replace(name="unserved"), cases)
    assert not agent.store.select("SELECT name FROM meta WHERE name LIKE ?", "trial/%")


def test_the_http_api_submits(agent):
    console = Console(agent)
    with in_thread(console) as url, contextlib.closing(Site(url, console.tokens)) as site:
        client, task = site.client(), script(step("pay", amount=400))
        started = client.post("/api/runs?wait=30", json={"agent": "shop", "task": task}).json()
        assert started["status"] == "waiting"
        run = agent.get(started["id"])
        decided = client.post(f"/api/pending/{run.pending[0].id}", json={"choice": "approve"})
        assert decided.is_success
        assert ends(agent, run).output == "paid 400"
    assert [deed.pid != os.getpid() for deed in done_by(run)] == [True]


async def test_serve_in_python_with_an_outage_a_resume_and_the_callers_type(remote):
    class Count(pydantic.BaseModel):
        count: int

    class Other(pydantic.BaseModel):
        name: str

    model = ScriptedModel(ModelError("outage", "the provider is down"), '{"count": 3}')
    served = Agent(model, output=Other, workers=remote.workers, limits=Limits(errors=1))
    stop = asyncio.Event()
    serving = asyncio.create_task(serve(served, stop=stop))
    try:
        run = await served.run("Count.", output=Count)
        assert (run.status, run.failure) == ("failed", "outage")
        assert (await served.submit("Count.", id=run.id)).status == "failed"
        assert (await served.resume(run.id, output=Count)).output == Count(count=3)
    finally:
        stop.set()
        await serving


async def test_a_run_that_no_worker_serves_says_so(remote, monkeypatch, caplog):
    monkeypatch.setattr("rienda.temporal.dispatch._STALLED_SECONDS", 1)
    run, handover = await remote.submit("[]"), asyncio.Event()
    following = asyncio.create_task(remote.resume(run.id, handover=handover))
    await asyncio.to_thread(until, lambda: "no worker serves the agent 'shop'" in caplog.text)
    handover.set()
    assert (await following).status == "running"
