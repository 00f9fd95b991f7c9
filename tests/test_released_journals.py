"""A journal written by a released version opens, whole, in this one."""

import shutil
import typing
from decimal import Decimal
from pathlib import Path

import pytest
from fixtures import every_event

from rienda import Desk, audit
from rienda.core import events as e

RELEASED = sorted(Path(__file__).with_name("fixtures").glob("format-*.sqlite"))


def kinds_in(store):
    return {type(x.event) for info in store.find("1 = 1") for x in store.entries(info.id)}


def test_the_fixture_writer_covers_every_kind_of_event(tmp_path):
    every_event.write(tmp_path / "new.db")
    assert kinds_in(Desk(tmp_path / "new.db").store) == set(typing.get_args(e.Stored))
    assert RELEASED


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.stem)
def test_it_verifies_reads_and_resumes(released, tmp_path):
    desk = Desk(journal := shutil.copy(released, tmp_path))
    assert audit.verify(desk.store).faults == [] and len(kinds_in(desk.store)) >= 26
    run = desk.get("calls")
    assert (run.output, run.usage.cost) == ("Paid.", Decimal("0.01"))
    assert run.calls[-1].arguments == {"to": "lost", "amount": "400", "pin": "[secret]"}
    assert [each.mark for each in desk.get("plan").progress] == ["done", "done"]
    assert desk.get("cancelled").reason == "cancelled by ops"

    (pending,) = desk.pending()
    desk.approve(pending.id, by="ops")
    clerk = every_event.bank(journal, "Paid.", name="clerk")
    resumed = every_event.bank(journal, "Done.", agents=[clerk]).resume_sync("waiting")
    assert (resumed.output, resumed.children[0].calls[0].result) == ("Done.", "sent 350")
