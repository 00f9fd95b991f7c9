"""The crash drill: processes do a job with approvals, parallel calls and a cap, and are killed.

Run it at full size with `python tests/runtime/drill.py 1000`.
"""

import asyncio
import gc
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import psutil

from rienda import Agent, Cap, Conflict, Context, Desk, audit, tool
from rienda.core import events as e
from rienda.core.messages import Assistant
from rienda.journal.log import RunLog
from rienda.journal.store import Journal
from rienda.models import Model, Reply
from rienda.testing import call

FORKING = "forkserver" in multiprocessing.get_all_start_methods()
processes = multiprocessing.get_context("forkserver" if FORKING else "spawn")
processes.set_forkserver_preload(
    ["rienda.demos.cinema", "rienda.audit", "rienda.journal.sqlite", "psutil", "pytest"]
)

STORY = [
    [call("balance", account="a"), call("balance", account="b")],
    [call("transfer", to="a", amount=200), call("transfer", to="b", amount=450)],
    [call("stamp", text="paid"), call("transfer", to="refused", amount=310)],
    [call("transfer", to=to, amount=290) for to in "cde"],
]


class Story(Model):
    def __init__(self, turns):
        self.turns = turns

    async def reply(self, request):
        step = sum(isinstance(message, Assistant) for message in request.messages)
        return Reply(calls=tuple(self.turns[step])) if step < len(self.turns) else Reply("done")


def append(path, line):
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def lines(path):
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return [line.split() for line in text.splitlines()]


def bank(folder, turns=STORY, point=lambda: None, pause=0.002, repeatable=False):
    @tool(effect="read")
    def balance(account: str) -> int:
        point()
        return 100

    cap = Cap(amount="amount", ask_above=300, per_day=1000)

    @tool(effect="irreversible", trusted_output=True, cap=cap, repeatable=repeatable)
    def transfer(to: str, amount: Decimal, context: Context) -> str:
        point()
        time.sleep(pause)
        append(folder / "effects", f"{context.run_id} {context.call_id} {amount}")
        time.sleep(pause)
        point()
        return "sent"

    @tool(effect="write", autonomy="auto", idempotent=True)
    def stamp(text: str, context: Context) -> None:
        append(folder / "stamps", context.idempotency_key)
        point()

    return Agent(Story(turns), tools=[balance, transfer, stamp], journal=folder / "journal.db")


def life(folder, die_at=None, ready=None):
    """Carry the job on from wherever it is, as both the agent's host and the person."""
    points = itertools.count()
    gc.freeze()  # Collecting what it inherits from the test process would outlast the whole job.

    def point():
        if next(points) == die_at:
            psutil.Process().kill()

    def followed_by_a_point(function):
        return lambda *args: (function(*args), point())[0]

    RunLog.stage = followed_by_a_point(RunLog.stage)
    Journal.commit = followed_by_a_point(Journal.commit)
    agent = bank(folder, point=point)
    if ready:
        ready.send(None)
    while (run := agent.run_sync("Pay everyone", id="job")).status == "waiting":
        for pending in run.pending:
            if pending.kind == "unknown":
                paid = any(line[1] == pending.call for line in lines(folder / "effects"))
                agent.settle(pending.id, happened=paid, by="ops")
            elif pending.arguments["to"] == "refused":
                agent.reject(pending.id, by="ops")
            else:
                agent.approve(pending.id, by="ops")
            append(folder / "decisions", pending.id)


def check(folder):
    """Assert every promise, and return how many outcomes a person had to settle."""
    desk = Desk(folder / "journal.db")
    run, effects = desk.get("job"), lines(folder / "effects")
    assert run.status == "done", run.reason
    transfers = [each for each in run.calls if each.tool == "transfer"]
    recorded = [each.id for each in transfers if each.status in ("done", "happened")]
    assert [line[1] for line in effects] == recorded, "an effect was repeated, or has no record"
    assert sum(Decimal(line[2]) for line in effects) <= 1000, "the cap was passed"
    for each in transfers:
        if each.started_at and int(each.arguments["amount"]) > 300:
            assert each.decided_by == "ops" and each.arguments["to"] != "refused"
    decided = Counter(x.event.pending for x in run.events() if isinstance(x.event, e.Decided))
    assert all(decided[line[0]] == 1 for line in lines(folder / "decisions")), "a decision was lost"
    assert len({line[0] for line in lines(folder / "stamps")}) <= 1, "an idempotency key changed"
    assert not audit.verify(desk.store).faults
    desk.store.close()
    return sum(bool(each.settled_by) for each in transfers)


def lived(folder, die_at=None, kill_after=None):
    """Run one process, and say whether it reached the end."""
    waiting, ready = processes.Pipe()
    process = processes.Process(target=life, args=(folder, die_at, ready))
    process.start()
    if kill_after is not None:
        assert waiting.poll(60)
        process.join(kill_after)
        process.kill()
    process.join()
    assert process.exitcode != 1, "the process failed by itself"
    return process.exitcode == 0


def at_every_boundary(root):
    """Kill after each event, each commit, and on each side of each effect."""
    settled = 0
    for point in itertools.count():
        (folder := root / f"point{point}").mkdir()
        if lived(folder, die_at=point):
            break
        assert lived(folder)
        settled += check(folder)
    return point, settled


def at_random_moments(root, kills, seed=7):
    """Kill at seeded moments, each job up to seven times, recoveries included."""
    chance, jobs, killed, settled = random.Random(seed), 0, 0, 0
    (folder := root / "timed").mkdir()
    assert lived(folder)
    events = Desk(folder / "journal.db").get("job").events()
    longest = events[-1].at - events[0].at
    while killed < kills:
        jobs += 1
        (folder := root / f"job{jobs}").mkdir()
        enough = min(kills, killed + 7)  # On a busy machine, one job could take every kill.
        while killed < enough and not lived(folder, kill_after=chance.uniform(0, longest)):
            killed += 1
        assert lived(folder)
        settled += check(folder)
    return jobs, settled


def race_on_one_approval(folder, start):
    agent = bank(folder, [[call("transfer", to="a", amount=450)]], pause=0.3)
    (pending,) = agent.pending()
    start.wait()
    for attempt in (lambda: agent.approve(pending.id, by="ops"), lambda: agent.resume_sync("job")):
        try:
            attempt()
            append(folder / "wins", str(os.getpid()))
        except Conflict:
            pass


def fifty_transfers(folder, start):
    agent = bank(folder, [[call("transfer", to="a", amount=30)]], repeatable=True)

    async def all_at_once():
        await asyncio.gather(*(agent.run("Pay") for _ in range(50)))

    start.wait()
    asyncio.run(all_at_once())


def together(count, function, folder):
    start = processes.Barrier(count)
    group = [processes.Process(target=function, args=(folder, start)) for _ in range(count)]
    for process in group:
        process.start()
    for process in group:
        process.join()
    assert [process.exitcode for process in group] == [0] * count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        points, settled = at_every_boundary(Path(root))
        print(f"{points} boundaries: every promise held; {settled} unknown outcomes settled")
        jobs, settled = at_random_moments(Path(root), kills := int(sys.argv[1]))
        print(f"{kills} random kills in {jobs} jobs: every promise held; {settled} settled")
