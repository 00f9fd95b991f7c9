"""Real workers and servers, killed, frozen and restarted."""

import time
from datetime import timedelta

import psutil
import pytest
from cluster.drill import drill
from cluster.servers import until
from cluster.shop import deeds, script, step

from rienda.core import events as e
from rienda.temporal import WorkersUnavailable

pytestmark = pytest.mark.real


def ends(agent, run, status="done", seconds=30):
    until(lambda: agent.get(run.id).status == status, seconds)
    return agent.get(run.id)


@pytest.mark.timeout(300)
def test_the_promises_hold_through_the_drill(tmp_path, postgres, postgres_url, temporal):
    seen = drill(tmp_path, postgres, postgres_url, temporal, runs=40, kills=2, seconds=12)
    assert seen["effects"] > 60 and seen["workers that paid"] >= 3


def test_the_runs_of_a_dead_worker_and_a_frozen_one_move_within_30_seconds(
    remote, workers, tmp_path
):
    gate = str(tmp_path / "gate")
    frozen = workers.start("--concurrency", "1")
    stalled = remote.submit_sync(script(step("pay", amount=1, until=gate), step("pay", amount=2)))
    until(deeds)
    dead = workers.start()
    reading = remote.submit_sync(script(step("look", until=gate), step("pay", amount=3)))
    paying = remote.submit_sync(script(step("pay", amount=4, until=gate)))
    until(lambda: len(deeds()) == 3)
    heir = workers.start()

    dead.kill()
    psutil.Process(frozen.pid).suspend()
    began = time.monotonic()
    (tmp_path / "gate").touch()
    ends(remote, reading)
    for run in (paying, stalled):
        assert [each.kind for each in ends(remote, run, "waiting").pending] == ["unknown"]
    print(f"moved in {time.monotonic() - began:.1f} s")
    assert time.monotonic() - began < 30

    psutil.Process(frozen.pid).resume()  # It may give its result, and start nothing more.
    assert ends(remote, stalled).output == "paid 2"
    assert sorted(deed.amount for deed in deeds("pay")) == [1, 2, 3, 4]
    assert [deed.pid for deed in deeds("look")] == [dead.pid, heir.pid]


def test_sigterm_finishes_the_effect_under_way_and_hands_the_run_over(remote, workers, tmp_path):
    first = workers.start()
    gate = tmp_path / "gate"
    run = remote.submit_sync(script(step("pay", amount=1, until=str(gate)), step("pay", amount=2)))
    until(deeds)
    second = workers.start()
    first.terminate()
    until(lambda: "draining" in workers.log(first))
    time.sleep(0.3)
    gate.touch()
    assert first.wait(20) == 0
    assert [call.status for call in ends(remote, run, seconds=12).calls] == ["done", "done"]
    assert [deed.pid for deed in deeds()] == [first.pid, second.pid]
    assert "Traceback" not in workers.log(first)


def test_an_outage_of_temporal_is_named_and_a_decision_taken_in_it_is_kept(
    remote, workers, temporal, monkeypatch, capfd
):
    monkeypatch.setattr("rienda.temporal.link._PATIENCE", timedelta(seconds=3))
    workers.start()
    run = remote.run_sync(script(step("pay", amount=400)))
    temporal.stop()
    remote.approve(run.pending[0].id, by="ops")
    with pytest.raises(WorkersUnavailable, match=f"Temporal is unavailable at {temporal.address}"):
        remote.run_sync(script(step("pay", amount=1)))
    assert [each.id for each in remote.runs()] == [run.id] and not deeds()
    assert not capfd.readouterr().out
    temporal.start()
    ended = ends(remote, run, seconds=45)
    assert ended.output == "paid 400" and len(deeds()) == 1
    assert sum(isinstance(entry.event, e.Claimed) for entry in ended.events()) == 2
