"""Runs with effects on three workers, while the workers and both servers fail."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
from cluster import shop
from cluster.servers import Workers, until

from rienda import RiendaError, audit

FREEZE_SECONDS = 20


def _task(number):
    """Three payments, of which every fourth run's last needs approval."""
    last = shop.ASK_ABOVE + 1 if number % 4 == 0 else 30
    payments = (shop.step("pay", amount=n, seconds=0.4, invoice=number) for n in (10, 20, last))
    return shop.script(shop.step("look"), *payments)


def _submit(agent, runs, seconds, over):
    for number in range(runs):
        while not over.wait(seconds / runs):
            with contextlib.suppress(RiendaError):  # A server is down: the id makes a retry safe.
                agent.submit_sync(_task(number), id=f"run{number}")
                break


def _approve(agent, over):
    while not over.wait(0.3):
        with contextlib.suppress(RiendaError):
            for pending in agent.pending():
                if pending.kind == "call":
                    agent.approve(pending.id, by="ops")


def _paying(workers, but=None):
    """A worker that has just begun a payment, or any live one if none does soon."""
    seen, deadline = len(shop.deeds("pay")), time.monotonic() + 3
    live = {each.pid: each for each in workers if each.poll() is None and each is not but}
    while time.monotonic() < deadline:
        for deed in shop.deeds("pay")[seen:]:
            if deed.pid in live:
                return live[deed.pid]
        time.sleep(0.02)
    return next(iter(live.values()))


def _havoc(workers, postgres, temporal, kills, seconds):
    frozen = _paying(workers)
    psutil.Process(frozen.pid).suspend()
    thaw = threading.Timer(FREEZE_SECONDS, psutil.Process(frozen.pid).resume)
    thaw.start()
    faults = ["kill"] * kills + ["postgres", "temporal"]
    random.Random(1).shuffle(faults)
    for fault in faults:
        time.sleep(seconds / len(faults) / 3)
        victim = _paying(workers, but=frozen if thaw.is_alive() else None)
        if fault == "kill":
            victim.kill()
            workers.start()
        elif fault == "postgres":
            postgres.restart("immediate")
        else:
            temporal.stop()
            temporal.start()
    thaw.join()


def drill(folder, postgres, url, temporal, *, runs, kills, seconds):
    """Check the promises, and return what happened. `seconds` spreads the submissions."""
    agent = shop.agent.replace(journal=url, workers=temporal.address)
    cap, over = runs * 115, threading.Event()  # The runs would spend about 128 each.
    settings = {"RIENDA_JOURNAL": url, "RIENDA_TEMPORAL": temporal.address}
    with (
        Workers(folder, shop.SPEC, SHOP_PER_DAY=str(cap), **settings) as workers,
        ThreadPoolExecutor() as threads,
    ):
        try:
            for _ in range(3):
                workers.start()
            submitting = threads.submit(_submit, agent, runs, seconds, over)
            approving = threads.submit(_approve, agent, over)
            _havoc(workers, postgres, temporal, kills, seconds)
            submitting.result()
            until(lambda: _at_rest(agent), 90 + runs / 2, 0.5)
        finally:
            over.set()
        approving.result()
        assert sum(each.poll() is None for each in workers) == 3, "a worker gave up"
    return _checked(agent, runs, cap)


def _at_rest(agent):
    return all(each.kind == "unknown" for each in agent.pending()) and not agent.store.due()


def _checked(agent, runs, cap):
    paid = [deed._replace(key=deed.key.rpartition("-")[0]) for deed in shop.deeds("pay")]
    ended = agent.runs()
    calls = {f"{c.run}-{c.id}": c for c in audit.records(agent.store) if c.tool == "pay"}
    keys, spent = Counter(deed.key for deed in paid), sum(deed.amount for deed in paid)
    assert len(ended) == runs
    for run in ended:
        assert run.status == "done" or {each.kind for each in run.pending} == {"unknown"}, run
    assert max(keys.values()) == 1, "an effect was repeated"
    assert max(Counter((deed.run, deed.amount) for deed in paid).values()) == 1
    assert all(calls[key].status in ("done", "unknown") for key in keys), "an effect is unrecorded"
    assert all(key in keys for key, call in calls.items() if call.status == "done")
    assert all(calls[d.key].decided_by == "ops" for d in paid if d.amount > shop.ASK_ABOVE)
    assert spent <= cap
    assert audit.verify(agent.store).faults == []
    return {
        "runs": dict(Counter(run.status for run in ended)),
        "payments": dict(Counter(call.status for call in calls.values())),
        "effects": len(paid),
        "spent": spent,
        "cap": cap,
        "workers that paid": len({deed.pid for deed in paid}),
    }
