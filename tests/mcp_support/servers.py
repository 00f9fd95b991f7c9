"""Starting the test servers, and calling their tools as the loop does."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rienda.mcp import McpServer
from rienda.tools import Context

OLD = str(Path(__file__).with_name("old_server.py"))
NEW = str(Path(__file__).with_name("new_server.py"))


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    """Pins and tokens stay out of the user's data folder."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "data"))


def old(*faults, **keywords):
    return McpServer(command=sys.executable, args=[OLD, *faults], **keywords)


def new(**keywords):
    return McpServer(command=sys.executable, args=[NEW], **keywords)


async def by_name(server):
    return {tool.name: tool for tool in await server.tools()}


async def call(server, name, arguments=None, deps=None, run="run", **context):
    tool = (await by_name(server))[name]
    values, _ = tool.parse(arguments or {})
    return await tool.invoke(values, Context(deps, run, "call", "key", **context))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def lines(path):
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, **options):
    """Runs a command until the block ends, which starts once it accepts on that loopback port."""

    def accepts():
        assert process.poll() is None, "the server exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **options) as process:
        try:
            eventually(accepts, 60)
            yield process
        finally:
            process.kill()
