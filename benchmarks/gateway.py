"""What the gateway adds to a read: the same call made directly and through it, in turns.

The host is the official SDK's client on stdio, the server is the bank demo's, and the gateway's
journal is a file.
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

BANK = ["-m", "rienda.demos.bank_server"]
TARGET = 2.5


async def measure(folder: Path, mode: str, calls: int) -> list[float]:
    """The median milliseconds of a direct call, and of one through the gateway."""
    config = folder / "mcp.json"
    bank = {"command": sys.executable, "args": BANK, "effects": {"get_*": "read"}, "pin": False}
    config.write_text(json.dumps({"mcpServers": {"bank": bank}}), encoding="utf-8")
    gateway = ["-m", "rienda", "mcp", "gateway", str(config), f"--journal={folder / 'journal.db'}"]
    times: list[list[float]] = [[], []]
    async with contextlib.AsyncExitStack() as stack:
        hosts = []
        for args in (BANK, gateway):
            command = mcp.StdioServerParameters(command=sys.executable, args=args)
            hosts.append(await stack.enter_async_context(mcp.Client(command, mode=mode)))
        for _ in range(calls):
            for host, taken in zip(hosts, times, strict=True):
                start = time.perf_counter()
                result = await host.call_tool("get_customer", {"customer_id": "IB-1001"})
                taken.append(time.perf_counter() - start)
                assert not result.is_error, result
    return [1000 * statistics.median(taken) for taken in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    calls = parser.parse_args().calls
    print(f"Median of {calls} calls each, on {os.cpu_count()} cores. Target: {TARGET}x or less.")
    for revision, mode in (("2025-11-25", "legacy"), ("2026-07-28", "auto")):
        with tempfile.TemporaryDirectory() as folder:
            direct, through = asyncio.run(measure(Path(folder), mode, calls))
        print(
            f"Host on {revision}: direct {direct:.2f} ms, through the gateway {through:.2f} ms, "
            f"{through / direct:.2f}x"
        )


if __name__ == "__main__":
    main()
