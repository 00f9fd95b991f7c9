"""Putting a server on standard input and output, or on loopback HTTP."""

import asyncio
import contextlib
import hmac
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server import Server

from rienda.errors import ConfigError
from rienda.mcp.endpoint import MAX_MESSAGE

Asgi = Callable[[Any, Any, Any], Awaitable[None]]
MIN_TOKEN = 16


async def over_stdio(server: Server[Any]) -> None:
    """Serve until the host closes our input. What tools print goes to standard error."""
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (read, write):
        with contextlib.redirect_stdout(sys.stderr):
            await server.run(read, write, server.create_initialization_options())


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
