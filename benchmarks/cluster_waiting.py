"""A worker's memory as waiting runs pile up."""

import argparse
import asyncio
import sys
import time
from pathlib import Path

import psutil
from temporalio.client import Client

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cluster import shop
from cluster.servers import Workers, cluster

BATCH = 20
TASK = shop.script(shop.step("pay", amount=shop.ASK_ABOVE + 1))


async def measure(worker: psutil.Process, address: str, runs: int) -> None:
    """The first 300 runs end, so that the baseline is a warm worker with none waiting."""

    async def add(task: str, count: int) -> None:
        for _ in range(count // BATCH):
            await asyncio.gather(*(shop.agent.submit(task) for _ in range(BATCH)))
            await fewer_running_than(BATCH)
        await fewer_running_than(1)

    async def fewer_running_than(most: int) -> None:
        while len(shop.agent.runs(status="running", limit=most)) == most:
            await asyncio.sleep(0.2)

    client, began = await Client.connect(address), time.monotonic()
    print("| Waiting runs | Open workflows | Worker's resident memory, MB | Seconds |")
    await add(shop.script(shop.step("look")), 300)
    for waiting in range(0, runs + 1, 1000):
        await add(TASK, 1000 if waiting else 0)
        await asyncio.sleep(2)
        query = "WorkflowType = 'rienda.run' AND ExecutionStatus = 'Running'"
        workflows, memory = (await client.count_workflows(query)).count, worker.memory_info().rss
        seconds = time.monotonic() - began
        assert len(shop.agent.pending()) == waiting
        print(f"| {waiting:,} | {workflows:,} | {memory / 1e6:.1f} | {seconds:.0f} |", flush=True)
    oldest = shop.agent.pending(limit=1)[0]
    shop.agent.approve(oldest.id, by="ops")
    began = time.monotonic()
    while shop.agent.get(oldest.run).status != "done":
        await asyncio.sleep(0.01)
    print(f"The oldest ended {time.monotonic() - began:.2f} s after its approval.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    runs = parser.parse_args().runs
    with cluster(durable=False) as (folder, _, temporal), Workers(folder, shop.SPEC) as workers:
        asyncio.run(measure(psutil.Process(workers.start().pid), temporal.address, runs))
