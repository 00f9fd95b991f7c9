"""A long run stays folded while it waits, and that changes nothing but the cost."""

from runtime.bank import Bank, pay, statuses, yes

from rienda import Desk, Limits
from rienda.core import fold
from rienda.journal.log import RunLog


def paying(count):
    turns = [pay(n) for n in range(count)]
    return Bank(cap=None).agent(*turns, "ok", limits=Limits(steps=count + 1))


def test_a_decision_folds_only_what_is_new(monkeypatch):
    folded, apply = [], fold.apply
    monkeypatch.setattr(fold, "apply", lambda *given: (folded.append(1), apply(*given)))

    def work(count, inline):
        agent = paying(count)
        folded.clear()
        run = agent.run_sync("Pay", approver=yes if inline else None)
        while run.pending:
            Desk().approve(run.pending[0].id, by="ops")
            run = agent.resume_sync(run.id)
        assert run.output == "ok"
        return len(folded)

    for inline in (True, False):
        assert work(80, inline) <= 4 * work(20, inline)


def test_a_view_keeps_its_moment_and_another_writers_event_is_seen():
    agent = paying(30)
    run = agent.run_sync(
        "Pay", approver=lambda p: yes(p) if p.arguments["amount"] != "20" else None
    )
    stale = RunLog.load(agent.store, run.id)
    agent.reject(run.pending[0].id, by="elsewhere")  # It finds nothing kept, as another process.
    stale.keep()
    later = agent.resume_sync(run.id, approver=yes)
    assert statuses(later) == ["done"] * 20 + ["rejected"] + ["done"] * 9
    assert statuses(run) == ["done"] * 20 + ["asking"] and run.steps == 21
