import multiprocessing
import os

import pytest
from runtime import drill

from rienda import Desk
from rienda.core import events as e
from rienda.testing import call

pytestmark = pytest.mark.timeout(600)


def test_a_kill_at_every_boundary(tmp_path):
    points, settled = drill.at_every_boundary(tmp_path)
    assert points > 60 and settled > 5


def test_kills_at_random_moments(tmp_path):
    jobs, _ = drill.at_random_moments(tmp_path, kills=40)
    assert jobs > 5


def test_eight_processes_racing_on_one_approval_give_one_effect(tmp_path):
    drill.bank(tmp_path, [[call("transfer", to="a", amount=450)]]).run_sync("Pay", id="job")
    drill.together(8, drill.race_on_one_approval, tmp_path)
    run = Desk(tmp_path / "journal.db").get("job")
    assert len(drill.lines(tmp_path / "effects")) == 1 and run.status == "done"
    kinds = [type(entry.event) for entry in run.events()]
    assert (kinds.count(e.Decided), kinds.count(e.Claimed)) == (1, 2)


def test_200_transfers_from_four_processes_stay_under_the_daily_cap(tmp_path):
    drill.together(4, drill.fifty_transfers, tmp_path)
    assert len(drill.lines(tmp_path / "effects")) == 1000 // 30
    assert [run.status for run in Desk(tmp_path / "journal.db").runs()] == ["done"] * 200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_agent_already_in_use_works_in_a_forked_child(tmp_path):
    agent = drill.bank(tmp_path, [[call("transfer", to="a", amount=1)]])
    agent.run_sync("Pay")
    child = multiprocessing.get_context("fork").Process(target=agent.run_sync, args=("Pay",))
    child.start()
    child.join(60)
    agent.run_sync("Pay")
    assert [run.status for run in agent.runs()] == ["done"] * 3
