"""How an evaluation's time and memory grow from 1,000 to 10,000 trials, on a scripted model.

    python benchmarks/eval_scale.py

Each size runs in a new process, keeps its progress on disk and writes all three reports. Start-up
is left out, since it would flatter the ratio. One trial in five fails, and so keeps its trace.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time

import psutil

from rienda import Agent, tool
from rienda.core.messages import Usage
from rienda.evals import Case, evaluate_sync, report
from rienda.models import Model, Reply, Request
from rienda.testing import call

TRIALS_A_CASE = 4


@tool(effect="read", trusted_output=True)
def balance(account: str) -> str:
    """The balance of an account."""
    return f"{account} holds 4820.55 EUR. " + "Terms apply. " * 75


class Scripted(Model):
    answers = itertools.cycle(["It holds 4,820.55 EUR."] * 4 + ["It holds 5,000 EUR."])

    async def reply(self, request: Request) -> Reply:
        if len(request.messages) == 1:
            return Reply(calls=(call("balance", account="A-1"),), usage=Usage(200, 20))
        return Reply(next(self.answers), usage=Usage(500, 10))


def measure(trials: int) -> dict[str, float]:
    agent, process, peak = Agent(Scripted(), tools=[balance]), psutil.Process(), 0

    def watch(done: int, total: int) -> None:
        nonlocal peak
        if done % 100 == 0:
            peak = max(peak, process.memory_info().rss)

    cases = [
        Case(f"Question {n}", tool="balance", contains="4820.55", grounded=True)
        for n in range(trials // TRIALS_A_CASE)
    ]
    evaluate_sync(agent, cases[0])
    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        result = evaluate_sync(agent, cases, trials=TRIALS_A_CASE, progress=folder, on_trial=watch)
    reports = result.to_json(), report.html(result), report.junit(result)
    watch(0, 0)
    assert len(result.failures) == trials // 5 and all(reports)
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "mb": peak / 1e6}


def main() -> None:
    found = {}
    for trials in (1_000, 10_000):
        each = found[trials] = json.loads(
            subprocess.check_output([sys.executable, __file__, str(trials)])
        )
        print(
            f"{trials} trials: {each['wall']:.1f} s, {each['cpu']:.1f} s CPU, {each['mb']:.0f} MB"
        )
    wall, cpu = (found[10_000][name] / found[1_000][name] for name in ("wall", "cpu"))
    print(f"ten times the trials: {wall:.1f}x the time, {cpu:.1f}x the CPU")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(int(sys.argv[1]))))
    else:
        main()
