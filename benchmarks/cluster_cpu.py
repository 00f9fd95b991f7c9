"""CPU per step on one PostgreSQL server: rienda beside pydantic-ai with DBOS.

The model, the tool and the task are those of `overhead.py`. rienda's tool is an effect under a
daily cap, its dearest kind of step. The contenders take turns, and each figure is a median.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import contenders
import scripted_server

STEPS_IN_ALL = 100


async def rienda(url):
    from rienda import Agent, Cap, Limits, tool

    cap = Cap(amount="b", per_day=10**9)
    add = tool(contenders.add, effect="write", autonomy="auto", trusted_output=True, cap=cap)
    limits = Limits(steps=contenders.MOST)
    agent = Agent("openai-chat:scripted", tools=[add], limits=limits, journal=url)

    async def run(task):
        return (await agent.run(task)).output

    return run


async def pydantic_ai_dbos(url):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(contenders.add)
    run = DBOS.workflow()(await contenders.pydantic_ai(None, step, capabilities=[DBOSDurability()]))
    DBOS.launch()
    return run


async def contend(name, url):
    """For each line read, run that many steps and print the CPU that a step took."""
    run = await globals()[name](url)
    while line := await asyncio.to_thread(sys.stdin.readline):
        steps, began = int(line), time.process_time()
        for _ in range(STEPS_IN_ALL // steps):
            await contenders.checked(run, steps)
        print(time.process_time() - began, flush=True)
    os._exit(0)


def compare(peers, rounds):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from cluster.servers import cpu_seconds, postmaster
    from postgres_server import PostgresServer

    def measure(process, steps):
        before = cpu_seconds(server)
        print(steps, file=process.stdin, flush=True)
        own, count = float(process.stdout.readline()), STEPS_IN_ALL // steps * (steps + 1)
        return own * 1000 / count, (cpu_seconds(server) - before) * 1000 / count

    with contextlib.ExitStack() as stack:
        postgres = PostgresServer()
        stack.callback(postgres.remove)
        postgres.start()
        server, processes = postmaster(postgres), []
        os.environ["OPENAI_BASE_URL"] = stack.enter_context(scripted_server.running())
        os.environ["OPENAI_API_KEY"] = "none"
        for python, name in ((sys.executable, "rienda"), (peers, "pydantic_ai_dbos")):
            command = [python, __file__, "--contend", name, postgres.create_database()]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            measure(processes[-1], 10)  # It warms up.
        print(
            "| Steps a run | rienda, ms (+ server) | pydantic-ai and DBOS | Ratio (with server) |"
        )
        for steps in (10, 50):
            turns = [[measure(each, steps) for each in processes] for _ in range(rounds)]
            ours, theirs = (
                [*map(statistics.median, zip(*side, strict=True))]
                for side in zip(*turns, strict=True)
            )
            cells = (f"{own:.2f} (+ {served:.2f})" for own, served in (ours, theirs))
            ratios = f"{theirs[0] / ours[0]:.1f}× ({sum(theirs) / sum(ours):.1f}×)"
            print(f"| {steps} | {' | '.join(cells)} | {ratios} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contend"]:
        asyncio.run(contend(*sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="a Python that has benchmarks/peers.txt installed")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    compare(given.peers, given.rounds)
