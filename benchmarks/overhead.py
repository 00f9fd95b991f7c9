"""rienda beside its peers, on one scripted server in one run. `make bench` sets it up (Linux).

A step is one request and a tool result of 1 KB. Contenders take turns, each measurement in a new
process, and each figure is the median of the rounds. Every answer is checked.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import scripted_server

PLAIN = ["agno", "pydantic_ai", "openai_agents", "langchain", "smolagents"]
DURABLE = ["langgraph_sqlite", "langgraph_delta", "pydantic_ai_dbos"]
CONCURRENT_STEPS = 5
ROWS = [  # The title, the measurement and its steps, the figure, ours, theirs, and the target.
    ("CPU ms per step, 10 steps", "steps", 10, "cpu", "rienda", PLAIN, None),
    ("CPU ms per step, 50 steps", "steps", 50, "cpu", "rienda", PLAIN, 5),
    ("CPU ms per step, 200 steps", "steps", 200, "cpu", "rienda", PLAIN, 10),
    ("Runs a second, 200 at once", "concurrent", CONCURRENT_STEPS, "rate", "rienda", PLAIN, 8),
    (
        "The same for a bare loop",
        "concurrent",
        CONCURRENT_STEPS,
        "rate",
        "bare_aiohttp",
        PLAIN,
        None,
    ),
    ("Peak MB, 200 at once", "concurrent", CONCURRENT_STEPS, "memory", "rienda", PLAIN, 1),
    ("Seconds to a first answer", "start", 1, "seconds", "rienda", PLAIN, 3),
    ("CPU ms per synced write", "steps", 50, "cpu", "rienda_writes", DURABLE, 5),
    ("Bytes for 200 steps", "steps", 200, "bytes", "rienda_writes", DURABLE, 2),
]


def measure(python, url, name, kind, steps):
    environment = {
        key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"
    }
    environment |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "LANGSMITH_TRACING": "false"}
    script = Path(__file__).with_name("contenders.py")
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [python, script, name, kind, str(steps), folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1]) | {"seconds": time.perf_counter() - began}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="a Python that has benchmarks/peers.txt installed")
    parser.add_argument("--only", nargs="+", choices=PLAIN + DURABLE, default=PLAIN + DURABLE)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    rows = [(*row[:5], [n for n in row[5] if n in given.only], row[6]) for row in ROWS]
    rows = [row for row in rows if row[5]]
    jobs = list(dict.fromkeys((n, r[1], r[2]) for r in rows for n in (r[4], *r[5])))
    results = defaultdict(list)
    with scripted_server.running() as url:
        warm_up = [(name, "start", 1) for name in dict.fromkeys(job[0] for job in jobs)]
        for index, job in enumerate(warm_up + jobs * given.rounds):  # Bytecode is compiled first.
            result = measure(given.peers if job[0] in given.only else sys.executable, url, *job)
            results[job] += [result] * (index >= len(warm_up))
    print("| Measure | rienda | Peers | Against the best | Target |\n|---|---|---|---|---|")
    for title, kind, steps, figure, ours, theirs, target in rows:
        medians = {
            name: statistics.median(each[figure] for each in results[name, kind, steps])
            for name in (ours, *theirs)
        }
        mine = medians.pop(ours)
        ratio = mine / max(medians.values()) if figure == "rate" else min(medians.values()) / mine
        peers = ", ".join(f"{name} {number(value)}" for name, value in medians.items())
        verdict = f"{target}×{'' if ratio >= target else ', missed'}" if target else ""
        print(f"| {title} | {number(mine)} | {peers} | **{ratio:.1f}×** | {verdict} |")


if __name__ == "__main__":
    main()
