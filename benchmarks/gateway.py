"""What the gateway adds to a read: the same call made directly and through it, in turns.

The host is the official SDK's client on stdio, the server is the bank demo's, and the gateway's
journal is a file. On a busy machine waiting for a core flatters the ratio of times, so the CPU of
all the processes on each path is compared too.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import mcp
import psutil

BANK = ["-m", "rienda.demos.bank_server"]
TARGET = 1.6


class Route:
    """A host, the processes behind it, and what its calls took."""

    def __init__(self, host: mcp.Client, processes: set[psutil.Process]) -> None:
        self.host, self.processes = host, processes
        self.times: list[float] = []
        self.host_cpu = 0.0
        self.cpu_before = self.servers_cpu()

    def servers_cpu(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    async def call(self) -> None:
        start, cpu = time.perf_counter(), time.process_time()
        result = await self.host.call_tool("get_customer", {"customer_id": "IB-1001"})
        self.times.append(time.perf_counter() - start)
        self.host_cpu += time.process_time() - cpu
        assert not result.is_error, result

    def milliseconds(self) -> dict[str, float]:
        cpu = self.host_cpu + self.servers_cpu() - self.cpu_before
        return {"time": 1000 * statistics.median(self.times), "CPU": 1000 * cpu / len(self.times)}


async def measure(folder: Path, mode: str, calls: int) -> list[dict[str, float]]:
    config = folder / "mcp.json"
    bank = {"command": sys.executable, "args": BANK, "effects": {"get_*": "read"}, "pin": False}
    config.write_text(json.dumps({"mcpServers": {"bank": bank}}), encoding="utf-8")
    gateway = ["-m", "rienda", "mcp", "gateway", str(config), f"--journal={folder / 'journal.db'}"]
    routes: list[Route] = []
    async with contextlib.AsyncExitStack() as stack:
        for args in (BANK, gateway):
            others = set(psutil.Process().children(recursive=True))
            command = mcp.StdioServerParameters(command=sys.executable, args=args)
            host = await stack.enter_async_context(mcp.Client(command, mode=mode))
            await host.list_tools()
            routes.append(Route(host, set(psutil.Process().children(recursive=True)) - others))
        for _ in range(calls):
            for route in routes:
                await route.call()
        return [route.milliseconds() for route in routes]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a read, directly and through the gateway.")
    parser.add_argument("--calls", type=int, default=1000)
    calls = parser.parse_args().calls
    print(f"{calls} calls each, on {os.cpu_count()} cores. Target: {TARGET}x or less.")
    for revision, mode in (("2025-11-25", "legacy"), ("2026-07-28", "auto")):
        with tempfile.TemporaryDirectory() as folder:
            direct, through = asyncio.run(measure(Path(folder), mode, calls))
        for name in direct:
            print(
                f"Host on {revision}, {name:>4}: direct {direct[name]:.2f} ms, through the gateway "
                f"{through[name]:.2f} ms, {through[name] / direct[name]:.2f}x"
            )


if __name__ == "__main__":
    main()
