"""How the console and `rienda runs` grow with the journal, and what the HTTP API adds to a run.

    python benchmarks/console_scale.py [LARGE]

Two journals hold 1,000 and 100,000 runs, one in twenty of which waits for an approval. A real
`rienda serve` stands on each, and requests go to them in turn. Times are medians.
"""

import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apsw
import psutil
from msgspec.structs import replace

from rienda import Agent, Cap, tool
from rienda.core.messages import Result, Usage
from rienda.journal.log import RunLog
from rienda.journal.sqlite import SqliteJournal
from rienda.models import Model, Reply, Request
from rienda.testing import call

SMALL, STEPS, RUNS = 1000, 10, 200
RIENDA = [sys.executable, "-m", "rienda"]
PATHS = ("/", "/runs", "/runs?status=waiting", "/api/runs", "/api/pending", "/runs?search=nowhere")


@tool(effect="read")
def read_mail(number: int) -> str:
    """A mail."""
    return f"Invoice {number} comes to 640.00 EUR."


@tool(effect="irreversible", cap=Cap(amount="amount", ask_above=300, per_day=1000))
def transfer(to: str, amount: int) -> str:
    """Send money."""
    return "sent"


class Clerk(Model):
    """Answers at once: it reads mail, then pays if the task says so."""

    async def reply(self, request: Request) -> Reply:
        task, done = request.messages[0].text, sum(isinstance(m, Result) for m in request.messages)
        if done < (STEPS - 1 if task == "Read all" else 1):
            return Reply(calls=(call("read_mail", number=done),), usage=Usage(900, 30))
        if task == "Pay":
            return Reply(calls=(call("transfer", to="ana", amount=640),), usage=Usage(950, 30))
        return Reply("It is read.", usage=Usage(950, 10))


agent = Agent(Clerk(), name="clerk", tools=[read_mail, transfer])


def fill(path: Path, count: int) -> None:
    """Copies of two real runs, each folded, hashed and indexed as any run is."""
    journal = SqliteJournal(None)
    runs = [agent.replace(journal=journal).run_sync(task) for task in ("Read", "Pay")]
    scripts = [[entry.event for entry in journal.entries(run.id)] for run in runs]
    for number in range(2, count):
        started, *rest = scripts[number % 20 == 0]
        run, task = f"{number:016x}", f"See to invoice {number} from the supplier"
        RunLog.new(journal, run, replace(started, conversation=run, task=task)).write(*rest)
    with journal.reading() as source, contextlib.closing(apsw.Connection(str(path))) as copy:
        with copy.backup("main", source, "main") as backup:
            backup.step()
        copy.pragma("journal_mode", "WAL")


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        link, _, token = process.stdout.readline().strip().partition("/signin#token=")
        self.process = psutil.Process(process.pid)
        self._address = link.removeprefix("http://")
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self.connect()

    def connect(self) -> None:
        self._connection = http.client.HTTPConnection(self._address)

    def ask(self, path: str, body: Any = None) -> bytes:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        self._connection.request(method, path, data, self._headers)
        response = self._connection.getresponse()
        assert response.status < 300, response.read()
        return response.read()


@contextlib.contextmanager
def serving(journal: Path) -> Iterator[Server]:
    command = [*RIENDA, "serve", f"{__file__}:agent", "--port", "0", "--journal", str(journal)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, encoding="utf-8"
    ) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def in_turn(jobs: list[Callable[[], object]], rounds: int) -> list[float]:
    """Each job's median in milliseconds, after one round to warm up."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            began = time.perf_counter()
            job()
            taken.append(1000 * (time.perf_counter() - began))
    return [statistics.median(taken[1:]) for taken in times]


def row(name: str, first: float, second: float) -> None:
    print(f"{name:28}{first:10.1f}{second:10.1f}{second / first:8.2f}x", flush=True)


def scale(folder: Path, large: int) -> None:
    journals = [folder / "small.db", folder / "large.db"]
    for path, count in zip(journals, (SMALL, large), strict=True):
        fill(path, count)
    print(f"{'milliseconds, with runs':28}{SMALL:10,}{large:10,}")
    with serving(journals[0]) as small, serving(journals[1]) as big:
        for path in PATHS:
            jobs = [lambda s=server, p=path: s.ask(p) for server in (small, big)]
            row(f"GET {path}", *in_turn(jobs, 40))
    commands = [[*RIENDA, "runs", "--journal", str(path)] for path in journals]
    jobs = [lambda c=c: subprocess.run(c, check=True, capture_output=True) for c in commands]
    row("rienda runs", *in_turn(jobs, 9))


def overhead(folder: Path) -> None:
    direct, me = agent.replace(journal=folder / "direct.db"), psutil.Process()
    print(f"\n{'milliseconds a run':28}{'run_sync':>10}{'HTTP':>10}")
    with serving(folder / "served.db") as server:
        for name, task in (("2 steps", "Read"), (f"{STEPS} steps", "Read all")):

            def over_http(task: str = task) -> None:
                run = json.loads(server.ask("/api/runs?wait=60", {"task": task}))
                assert run["status"] == "done"

            jobs = [lambda task=task: direct.run_sync(task).output, over_http]
            row(f"{name}, elapsed", *in_turn(jobs, RUNS))
            used = []
            for job, process in zip(jobs, (me, server.process), strict=True):
                server.connect()  # An idle connection is closed after five seconds.
                before = sum(process.cpu_times()[:2])
                in_turn([job], RUNS - 1)
                used.append(1000 * (sum(process.cpu_times()[:2]) - before) / RUNS)
            row(f"{name}, CPU", *used)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        scale(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 100_000)
        overhead(Path(temporary))
