"""The streams that carry a session: a child's pipes, Streamable HTTP, or the older HTTP+SSE."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self

import anyio
import httpx2
from mcp.shared.message import SessionMessage

from rienda.mcp.endpoint import MAX_MESSAGE, Endpoint, McpError, Trace
from rienda.mcp.framing import read_line
from rienda.mcp.process import FLOOD_LINES, FLOOD_PAUSE_SECONDS, ServerProcess

Streams = tuple[Any, Any]


def as_line(item: SessionMessage) -> str:
    return item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"


class Stream:
    """What the SDK asks of a read or write stream, beyond `receive` and `send`."""

    async def receive(self) -> Any:
        raise NotImplementedError

    async def aclose(self) -> None:
        """The transport's owner closes what lies underneath."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Pipes(Stream):
    """Unlike the SDK's, it finds a reply that is glued to a banner and keeps what else was said."""

    def __init__(self, process: ServerProcess) -> None:
        self._process = process
        self._ready: collections.deque[SessionMessage] = collections.deque()
        self._partial = bytearray()
        self._lines: collections.deque[bytes] = collections.deque()
        self._lines_in_a_row = 0
        self._writing = anyio.Lock(fast_acquire=True)

    async def receive(self) -> SessionMessage:
        while not self._ready:
            messages, noise = read_line(await self._line())
            self._ready.extend(map(SessionMessage, messages))
            self._process.note(noise)
        return self._ready.popleft()

    async def _line(self) -> bytes:
        if self._lines:  # It writes faster than it is read.
            self._lines_in_a_row += 1
            if self._lines_in_a_row % FLOOD_LINES == 0:
                await asyncio.sleep(FLOOD_PAUSE_SECONDS)
        while not self._lines:
            try:
                *ends, rest = (await self._process.child.stdout.receive()).split(b"\n")
            except anyio.EndOfStream, anyio.BrokenResourceError, OSError:
                if not self._partial:
                    raise anyio.EndOfStream from None
                ends, rest = [b""], b""
            for end in ends:
                self._lines.append(bytes(self._partial + end))
                self._partial.clear()
            self._partial += rest
            if len(self._partial) > MAX_MESSAGE:
                self._process.note(f"(a message of more than {MAX_MESSAGE >> 20} MB)")
                raise anyio.EndOfStream
        return self._lines.popleft()

    async def send(self, item: SessionMessage) -> None:
        async with self._writing:
            try:
                await self._process.child.stdin.send(as_line(item).encode())
            except OSError as error:
                raise anyio.BrokenResourceError from error


@contextlib.asynccontextmanager
async def pipes(process: ServerProcess) -> AsyncIterator[Streams]:
    async def end_with_the_process() -> None:
        while not process.exited:
            await asyncio.sleep(0.5)
        await asyncio.sleep(0.2)
        await process.child.stdout.aclose()  # A child of its own may hold the pipe open.

    await process.start()
    watcher = asyncio.create_task(end_with_the_process())
    try:
        stream = _Pipes(process)
        yield stream, stream
    finally:
        watcher.cancel()
        await process.stop()


@contextlib.asynccontextmanager
async def http(
    endpoint: Endpoint,
    headers: dict[str, str],
    sse: bool,
    on_response: Callable[[httpx2.Response], Awaitable[None]],
) -> AsyncIterator[Streams]:
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    from rienda.mcp.oauth import authorization

    client = httpx2.AsyncClient(
        headers=_checked(endpoint.headers | headers),
        auth=await authorization(endpoint),
        timeout=httpx2.Timeout(30, read=None, pool=None),  # A tool has its own timeout.
        event_hooks={"response": [on_response]},
    )
    if sse:
        async with sse_client(
            endpoint.url,
            httpx_client_factory=lambda *_, **__: client,
            max_sse_event_size=MAX_MESSAGE,
        ) as streams:
            yield streams
    else:
        async with (
            client,
            streamable_http_client(
                endpoint.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def _checked(headers: dict[str, str]) -> dict[str, str]:
    """The HTTP library would refuse these too, but with the secret in its message."""
    trimmed = {name: str(value).strip() for name, value in headers.items()}
    for name, value in trimmed.items():
        if not (value.isascii() and value.isprintable()):
            raise McpError(f"the header {name} must be one line of ASCII")
    return trimmed


class Traced(Stream):
    """One of a session's streams, with each message shown to `trace`."""

    def __init__(self, inner: Any, trace: Trace) -> None:
        self._inner, self._trace = inner, trace

    @property
    def last_context(self) -> Any:
        return getattr(self._inner, "last_context", None)

    async def receive(self) -> Any:
        item = await self._inner.receive()
        if isinstance(item, SessionMessage):
            self._trace("received", item.message.model_dump(by_alias=True, exclude_unset=True))
        return item

    async def send(self, item: SessionMessage) -> None:
        self._trace("sent", item.message.model_dump(by_alias=True, exclude_unset=True))
        await self._inner.send(item)

    async def aclose(self) -> None:
        await self._inner.aclose()
