"""A Temporal development server and worker processes, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import psycopg
from postgres_server import PostgresServer

ROOT = Path(__file__).parents[2]


def until(condition, seconds=30, every=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class TemporalServer:
    """It keeps its port across restarts and, if `durable`, its data."""

    def __init__(self, folder, durable=True):
        places = f"{ROOT / '.tools/temporal/bin'}{os.pathsep}{os.environ['PATH']}"
        self._program = shutil.which("temporal", path=places)
        assert self._program, "Temporal is not installed: run .ci/temporal.sh"
        self._folder, self._durable, self.process = Path(folder), durable, None
        self.address = f"127.0.0.1:{free_port()}"
        self.metrics_port = free_port()

    def start(self):
        if self.process:
            return
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", self.address.partition(":")[2]]
        command += ["--metrics-port", str(self.metrics_port)]
        for side in ("Read", "Write"):  # Forwarding between partitions only costs, on one node.
            command += ["--dynamic-config-value", f"matching.numTaskqueue{side}Partitions=1"]
        if self._durable:
            command += ["--db-filename", self._folder / "temporal.db"]
            command += ["--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off"]
        with (self._folder / "temporal.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        ready = [self._program, "workflow", "count", "--address", self.address]
        until(lambda: subprocess.run(ready, capture_output=True).returncode == 0, 60, 0.3)

    def stop(self):
        """As a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Workers:
    """`rienda worker` processes. Leaving the `with` block kills those that are left."""

    def __init__(self, folder, *arguments, **environment):
        self._folder, self._arguments, self._environment = Path(folder), arguments, environment
        self._logs = {}

    def start(self, *more, wait=True):
        path = self._folder / f"worker-{len(self._logs) + 1}.log"
        command = [sys.executable, "-m", "rienda", "worker", *self._arguments, *more]
        with path.open("wb") as log:
            environment = os.environ | self._environment
            worker = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        self._logs[worker] = path
        if wait:
            until(lambda: "serving" in self.log(worker) or worker.poll() is not None, 60)
            assert worker.poll() is None, self.log(worker)
        return worker

    def log(self, worker):
        return self._logs[worker].read_text(encoding="utf-8")

    def with_pid(self, pid):
        return next(worker for worker in self._logs if worker.pid == pid)

    def __iter__(self):
        return iter(self._logs)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self:
            worker.kill()
            worker.wait()


@contextlib.contextmanager
def cluster(durable=True):
    """A folder, PostgreSQL and Temporal, which the environment then names. For scripts."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = PostgresServer()
        stack.callback(postgres.remove)
        temporal = TemporalServer(folder, durable)
        stack.callback(temporal.stop)
        postgres.start()
        temporal.start()
        os.environ["RIENDA_JOURNAL"] = postgres.url()
        os.environ["RIENDA_TEMPORAL"] = temporal.address
        os.environ["SHOP_DEEDS"] = str(folder / "deeds")
        yield folder, postgres, temporal


def postmaster(postgres):
    with psycopg.connect(postgres.url()) as connection:
        return psutil.Process(connection.info.backend_pid).parent()


def cpu_seconds(process):
    """What a process and its children, living or not, have used."""
    seconds = 0
    for each in (process, *process.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds
