"""A server's process tree, from its start to the certainty that it is gone."""

import asyncio
import collections
import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import psutil
from mcp.client.stdio import get_default_environment

from rienda.mcp.endpoint import Endpoint, McpError, log

GRACE = 2
# All servers share one event loop. One that floods its output is read in bursts of this many lines.
FLOOD_LINES, FLOOD_PAUSE_SECONDS = 20, 0.002
# A host that is killed runs no clean-up. This shell sees its pipe close and stops the group.
# On Windows the SDK's job object does the same.
_WATCHDOG = f"read _; sleep {GRACE}; kill -TERM -$0 && sleep {GRACE} && kill -KILL -$0"


def environment(endpoint: Endpoint) -> dict[str, str]:
    """A safe base, the variables passed on by name, and those that are set."""
    passed = {name: os.environ[name] for name in endpoint.pass_env if name in os.environ}
    merged = get_default_environment() | passed | endpoint.env
    return {name.upper() if os.name == "nt" else name: value for name, value in merged.items()}


def executable(endpoint: Endpoint, env: dict[str, str]) -> str:
    """The file that the command names, by the server's own PATH and, on Windows, PATHEXT."""
    if not Path(endpoint.cwd).is_dir():
        raise McpError(f"its folder {endpoint.cwd} does not exist")
    command = endpoint.command
    if Path(command).name != command:
        command = str(Path(endpoint.cwd, Path(command).expanduser()).absolute())
    if found := shutil.which(command, path=env.get("PATH")):
        return found
    raise McpError(f"the command {endpoint.command!r} was not found, or is not executable")


class ServerProcess:
    """Starts and stops a server, and remembers the last things that it said."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._said: collections.deque[str] = collections.deque(maxlen=8)
        self._stderr_closed = threading.Event()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self.child: Any = None

    async def start(self) -> None:
        endpoint, env = self._endpoint, environment(self._endpoint)
        command, cwd = executable(endpoint, env), endpoint.cwd or None
        source, sink = os.pipe()
        threading.Thread(target=self._read_stderr, args=(source,), daemon=True).start()
        with os.fdopen(sink, "w", encoding="utf-8") as stderr:
            if sys.platform == "win32":
                from mcp.os.win32.utilities import create_windows_process

                self.child = await create_windows_process(command, endpoint.args, env, stderr, cwd)
            else:
                self.child = await anyio.open_process(
                    [command, *endpoint.args],
                    env=env,
                    cwd=cwd,
                    stderr=stderr,
                    start_new_session=True,
                )
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG, str(self.child.pid)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.defpath},
                    start_new_session=True,
                )

    def _read_stderr(self, descriptor: int) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as stderr:
            for count, line in enumerate(iter(lambda: stderr.readline(10_000), ""), 1):
                self.note(line.rstrip())
                if count % FLOOD_LINES == 0:
                    time.sleep(FLOOD_PAUSE_SECONDS)
        self._stderr_closed.set()

    def note(self, text: str) -> None:
        if text:
            log.info("%s: %s", self._endpoint.name, text)
            self._said.append(text[:300])

    async def last_words(self) -> str:
        """Its exit code, if it has one, and the end of its output."""
        await _until(lambda: self._stderr_closed.is_set() and self.exited, 0.3)
        code = f" It exited with code {self.child.returncode}." if self.exited else ""
        return code + (" It said:\n" + "\n".join(self._said.copy()) if self._said else "")

    @property
    def exited(self) -> bool:
        return self.child.returncode is not None

    async def stop(self) -> None:
        """Close its input, then terminate and at last kill whatever is left of its tree."""
        strays: list[psutil.Process] = []
        with contextlib.suppress(psutil.Error):  # Some may have left its process group.
            strays = [] if self.exited else psutil.Process(self.child.pid).children(recursive=True)
        with contextlib.suppress(OSError, anyio.BrokenResourceError), anyio.move_on_after(GRACE):
            await self.child.stdin.aclose()
        await _until(lambda: self.exited, GRACE)
        if sys.platform == "win32":
            from mcp.os.win32.utilities import terminate_windows_process_tree

            await terminate_windows_process_tree(self.child)
        else:
            from mcp.os.posix.utilities import terminate_posix_process_tree

            await terminate_posix_process_tree(self.child, GRACE)
        for stray in strays:
            with contextlib.suppress(psutil.Error):
                stray.kill()
        await _until(lambda: self.exited, GRACE)
        with contextlib.suppress(OSError, anyio.BrokenResourceError):
            await self.child.stdout.aclose()
        if self._watchdog:
            self._watchdog.kill()
            self._watchdog.communicate()


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    # Waiting on the process would also wait for every child that holds its pipes.
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
