import json
import sqlite3
import subprocess
import sys

import pytest
from cluster import shop
from cluster.shop import deeds, script, step

from rienda import Conflict, Desk, audit
from rienda.console import Tokens
from rienda.errors import JournalError
from rienda.journal.copy import copy_journal

pytestmark = pytest.mark.real


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv("RIENDA_AUDIT_KEY", "the key")
    return shop.agent.replace(journal=str(tmp_path / "old.db"))


def test_a_copy_keeps_hashes_decisions_and_caps_and_moves_unfinished_runs(old, local):
    old.run_sync(script(step("pay", amount=300), step("pay", amount=200)), conversation="c")
    waiting = old.run_sync(script(step("clerk", task=script(step("pay", amount=400)))))
    [pending] = waiting.pending
    Tokens(old.store).create("ana", "approver")
    command = [sys.executable, "-m", "rienda", "copy-journal", local.journal, "--json"]
    said = subprocess.run([*command, "--journal", old.journal], capture_output=True, text=True)
    assert said.returncode == 0, said.stderr
    assert json.loads(said.stdout).items() >= {"runs": 3, "moved": 2}.items()
    assert audit.head(local.store) == audit.head(old.store)
    assert audit.verify(local.store, audit.head(old.store)).faults == []
    assert local.pending() == [pending]
    facts = "SELECT name, value FROM meta WHERE name <> 'id' ORDER BY name"
    assert len(local.store.select(facts)) > 2 and local.store.select(facts) == old.store.select(
        facts
    )

    with pytest.raises(JournalError, match="goes on only there"):
        old.approve(pending.id, by="ops")
    assert old.run_sync(script(step("look"))).status == "done"
    local.approve(pending.id, by="ops")
    assert local.resume_sync(waiting.id).output == "paid 400"
    over = local.run_sync(script(step("pay", amount=100), step("pay", amount=1)), conversation="c")
    assert [call.status for call in over.calls] == ["done", "denied"]
    with pytest.raises(Conflict, match="already has runs"):
        copy_journal(old.journal, local.journal)


def test_a_copy_that_fails_changes_neither_side(old, local):
    done = old.run_sync(script(step("look")))
    waiting = old.run_sync(script(step("pay", amount=400)))
    with sqlite3.connect(old.journal) as file:
        file.execute("UPDATE events SET at = at + 1 WHERE run = 1 AND seq = 3")
    with pytest.raises(JournalError, match=f"corrupt at event 3 of run {done.id}"):
        copy_journal(old.journal, local.journal)
    assert Desk(local.journal).runs() == []
    old.approve(waiting.pending[0].id, by="ops")
    assert old.resume_sync(waiting.id).status == "done" and len(deeds("pay")) == 1
