"""Starting llama.cpp in a child process, and talking to it."""

import asyncio
import os
import re
import secrets
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import aiohttp
import msgspec
import psutil

from rienda.background import in_thread
from rienda.models.base import ModelError
from rienda.models.local.facts import Facts


def default_threads() -> int:
    """One thread for each physical core that this process may use."""
    me = psutil.Process()
    allowed = len(me.cpu_affinity()) if hasattr(me, "cpu_affinity") else os.cpu_count()
    return min(psutil.cpu_count(logical=False) or 4, allowed or 4, 8)


class Process:
    """A llama.cpp server with room for `size` tokens, on a loopback port that needs a secret."""

    def __init__(self, facts: Facts, size: int, threads: int, states: Path) -> None:
        _check_memory(facts, size)
        self.size, self.gpu = size, False
        self._facts, self._secret, self._url = facts, secrets.token_hex(24), ""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            # Threads that spin while they wait are several times slower on a busy machine.
            env={"GOMP_SPINCOUNT": "10000", **os.environ},
        )
        self.stop = weakref.finalize(self, _stop, self._child, self._log, os.getpid())
        settings = {"path": facts.path, "size": size, "threads": threads, "secret": self._secret}
        assert self._child.stdin
        self._child.stdin.write(msgspec.json.encode(settings | {"states": f"{states}{os.sep}"}))
        self._child.stdin.write(b"\n")

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    async def ready(self) -> None:
        """Wait until the model is loaded."""
        assert self._child.stdout
        try:
            line = await in_thread(self._child.stdout.readline)
            if not line:
                raise ModelError("config", await self._last_words("cannot load"))
        except BaseException:
            self.stop()
            raise
        hello = msgspec.json.decode(line)
        self._url, self.gpu = f"{hello['address']}/{self._secret}", hello["gpu"]

    async def post(self, http: aiohttp.ClientSession, route: str, **body: Any) -> Any:
        headers = {"Authorization": f"Bearer {self._secret}"}
        data = msgspec.json.encode(body)
        try:
            async with http.post(self._url + route, data=data, headers=headers) as response:
                answer = msgspec.json.decode(await response.read())
        except aiohttp.ClientError:
            message = await self._last_words("crashed while running")
            self.stop()
            raise ModelError("outage", message) from None
        if "error" in answer:
            raise ModelError("request", f"llama.cpp refused: {answer['error'].get('message')}")
        return answer

    async def _last_words(self, what: str) -> str:
        for _ in range(20):
            if self.alive:
                await asyncio.sleep(0.05)
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if "unknown model architecture" in log:
            cause = f"this version does not support the architecture {self._facts.architecture!r}"
        elif re.search("failed to allocate|out of memory|bad_alloc", log) or (
            self._child.returncode == -9
        ):
            cause = "it ran out of memory or was killed. Use a smaller model or `window`"
        else:
            cause = log.strip().partition("\n")[0] or f"exit code {self._child.returncode}"
        return f"llama.cpp {what} {self._facts.path}: {cause}"


def _check_memory(facts: Facts, size: int) -> None:
    """The weights are mapped, so they need room in the machine but need not be free now."""
    memory = psutil.virtual_memory()
    context = size * facts.bytes_per_token
    needed = Path(facts.path).stat().st_size + context
    if context > memory.available or needed > memory.total:
        import xllamacpp

        if not any("GPU" in device["type"].name for device in xllamacpp.get_device_info()):
            raise ModelError(
                "config",
                f"not enough memory: {Path(facts.path).name} needs {needed / 1e9:.1f} GB for "
                f"{size:,} tokens, and {memory.available / 1e9:.1f} GB are free. "
                "Use a smaller model or `window`",
            )


def _stop(child: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with child, log:
            child.kill()
