"""Putting a server on standard input and output, or on loopback HTTP."""

import asyncio
import contextlib
import hmac
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from rienda.errors import ConfigError
from rienda.mcp.endpoint import MAX_MESSAGE
from rienda.mcp.transports import Stream, as_line

Asgi = Callable[[Any, Any, Any], Awaitable[None]]
MIN_TOKEN = 16


class _Stdio:
    """The process's real input and output. The SDK's own goes to a worker thread three times for
    each request, and the one that reads keeps an interrupted process from exiting."""

    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, os.fdopen(sink, "wb", closefd=False)

    async def __aiter__(self) -> AsyncIterator[str]:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            with contextlib.suppress(OSError), os.fdopen(os.dup(self._source), "rb") as source:
                for line in source:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read, name="rienda-stdin", daemon=True).start()
        while line := await lines.get():
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # The host has gone, and our input is about to end.
            self._sink.write(text.encode())
            self._sink.flush()

    async def flush(self) -> None:
        pass


class _Replies(Stream):
    def __init__(self, stdio: _Stdio) -> None:
        self._stdio = stdio

    async def send(self, item: SessionMessage) -> None:
        await self._stdio.write(as_line(item))


@contextlib.contextmanager
def _diverted(standard: int, elsewhere: int) -> Iterator[int]:
    """A private copy of a standard descriptor, which tools and their children no longer reach."""

    def point_at(target: int) -> None:
        os.dup2(target, standard)
        if sys.platform == "win32":
            from mcp.os.win32.utilities import rebind_std_handle_to_fd

            rebind_std_handle_to_fd(standard)

    private = os.dup(standard)
    point_at(elsewhere)
    try:
        yield private
    finally:
        point_at(private)


async def over_stdio(server: Server[Any]) -> None:
    """Serve until the host closes our input. What tools print goes to standard error."""
    with (
        Path(os.devnull).open("rb") as nothing,
        _diverted(0, nothing.fileno()) as source,
        _diverted(1, 2) as sink,
        contextlib.redirect_stdout(sys.stderr),
    ):
        stdio: Any = _Stdio(source, sink)
        # The SDK's writer is left only its answers to malformed requests.
        async with stdio_server(stdio, stdio) as (read, write), write:
            await server.run(read, _Replies(stdio), server.create_initialization_options())


def http_app(server: Server[Any], token: str) -> Asgi:
    """An ASGI app at /mcp that wants this bearer token, and a loopback Host and Origin."""
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse

    if len(token) < MIN_TOKEN:
        raise ConfigError(f"the token must have at least {MIN_TOKEN} characters")
    inner = server.streamable_http_app(max_request_body_size=MAX_MESSAGE)
    refusal = PlainTextResponse(
        "Send the server's token as 'Authorization: Bearer …'.", 401, {"WWW-Authenticate": "Bearer"}
    )

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode(), token.encode()
            ):
                return await refusal(scope, receive, send)
        return await inner(scope, receive, send)

    return app


def bind(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on port {port}: {error}") from None


async def over_http(app: Asgi, listener: socket.socket) -> None:
    """Serve until cancelled."""
    import uvicorn

    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
