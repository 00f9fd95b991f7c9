"""5,000 runs at once against a slow server, then 100,000 runs in the same process.

Each run makes one call of a blocking tool, with the journal in a file, and its answer is checked.
"""

import asyncio
import gc
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil
import scripted_server

from rienda import Agent, model, tool


@tool(effect="read")
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return f"RESULT: {a + b} " + "x" * 1000


async def batch(agent, runs, at_once):
    async def lane():
        for _ in range(runs // at_once):
            assert (await agent.run("STEPS=1")).output == "done 1"

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(at_once)))
    return time.perf_counter() - began


def report(label):
    gc.collect()
    me = psutil.Process()
    held = f"{me.num_fds()} files, {me.num_threads()} threads, {len(me.children())} children"
    print(f"{label}: {me.memory_info().rss / 2**20:.0f} MB, {held}", flush=True)


async def main(journal, total):
    def agent_at(url):
        return Agent(model("openai-chat:scripted", base_url=url), tools=[add], journal=journal)

    report("At the start")
    with scripted_server.running(latency=1) as url:
        agent = agent_at(url)
        report(f"5,000 at once took {await batch(agent, 5000, 5000):.1f} s")
        await agent.aclose()
    with scripted_server.running() as url:
        agent = agent_at(url)
        for tenth in range(1, 11):
            rate = total / 10 / await batch(agent, total // 10, 50)
            report(f"{tenth * total // 10:,} runs, {rate:.0f} a second")
        await agent.aclose()
    await asyncio.sleep(12)  # Idle threads end after ten seconds.
    report("At rest")


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 20_000), most))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(
            main(Path(folder) / "journal.db", int(sys.argv[1]) if sys.argv[1:] else 100_000)
        )
