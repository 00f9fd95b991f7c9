"""One HTTP exchange with a provider, whole or streamed."""

import asyncio
import io
from collections.abc import Collection, Mapping
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from rienda.core.messages import NO_USAGE, Call, Usage
from rienda.models import connections
from rienda.models.base import Reply, Request
from rienda.models.endpoint import Endpoint
from rienda.models.failures import Failed, garbled, refusal
from rienda.models.history import History
from rienda.models.settings import Settings

LARGEST_REPLY = 256 << 20
_GRACE_SECONDS = 1
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LARGE_BODY = 1 << 20  # aiohttp wants anything larger as a stream, to send it in pieces.


class CallbackFault(Exception):
    """Carries a fault in the caller's `on_text` past the handlers for network faults."""


class Reader:
    """Builds one reply from a provider's dialect. `usage` is what has been billed so far."""

    usage: Usage = NO_USAGE
    ended = False
    """Whether the stream's last event has come."""
    streamed = False
    """Whether the reply came as a stream, whose events may be lost, repeated or out of order."""
    tier: str | None = None
    """The speed or service tier that the provider says it used, which sets the price."""
    history: History[Any]
    """What was sent."""

    def __init__(self, origin: str, request: Request) -> None:
        self.origin = origin
        self.request = request
        self.pieces: list[str] = []

    def say(self, text: str | None) -> None:
        """Take a piece of the reply's text."""
        if text:
            self.pieces.append(text)
            if self.request.on_text:
                self.show(text)

    def show(self, text: str) -> None:
        if text and self.request.on_text:
            try:
                self.request.on_text(text)
            except Exception as error:
                raise CallbackFault(error) from None

    def whole(self, body: bytes) -> None:
        """Take a reply that was not streamed."""
        raise NotImplementedError

    def event(self, data: bytes) -> bool:
        """Take one event of a stream. False for a keep-alive, which is no progress."""
        raise NotImplementedError

    def reply(self) -> Reply:
        """The finished reply. Raises `Failed` if its end never came."""
        raise NotImplementedError


def is_unbroken(indexes: Collection[int], first: int) -> bool:
    """Whether no index is missing from a set that should begin at `first`, or before it."""
    return not indexes or (min(indexes) <= first and max(indexes) - min(indexes) < len(indexes))


class WholeCalls:
    """The calls of a dialect in which each one comes whole, inside one event of a stream."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._earlier: set[tuple[Call, int | None]] = set()
        self._latest: list[tuple[Call, int | None]] = []

    def next_event(self) -> None:
        if self._latest:
            self._earlier.update(self._latest)
            self._latest.clear()

    def add(self, call: Call, index: int | None = None) -> bool:
        """False for a repeat. Without an id, it could as well be the model calling twice."""
        if (call, index) in self._earlier:
            if not call.native_id:
                raise garbled()
            return False
        self._latest.append((call, index))
        self.calls.append(call)
        return True


class Events:
    """Splits a stream into the data of its server-sent events, or into its lines of JSON."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        split_break = self._after_return and chunk.startswith(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk[split_break:].splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        events, data = [], self._data
        for line in lines:
            if not line:
                if event := b"\n".join(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:", b"error:")):
                field, _, value = line.partition(b":")
                data.append(b'{"error":%b}' % value if field == b"error" else value)
            elif line.startswith(b"{"):
                events.append(line)
        return events


async def exchange(
    endpoint: Endpoint,
    url: URL,
    headers: Mapping[str, str],
    body: bytes,
    reader: Reader,
    streamed: bool,
    settings: Settings,
) -> Reply:
    """Send the body and return what the reader makes of the answer, or raise `Failed`."""
    loop = asyncio.get_running_loop()
    pool = await connections.pool(loop)
    pool.busy += 1
    progress, failure = loop.time(), None
    try:
        async with (
            asyncio.timeout_at(progress + settings.timeout) as deadline,
            pool.session.post(
                url,
                data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                headers=headers,
                proxy=endpoint.proxy,
                ssl=endpoint.tls,
                allow_redirects=False,
            ) as response,
        ):
            kind = response.headers.get("Content-Type", "")
            if response.status >= 300:
                raise _refused(response, await _read(response))
            if "event-stream" in kind or (streamed and "application/json" not in kind):
                reader.streamed = True
                await _follow(response, reader, deadline, settings)
            else:
                reader.whole(await _read(response))
    except (aiohttp.ClientError, OSError) as error:
        if not reader.ended:  # Otherwise the reply is whole, however badly the server hung up.
            failure = _unreachable(endpoint, error, loop.time() - progress)
    except _UNREADABLE as error:
        failure = _not_a_reply(endpoint, error)
    finally:
        pool.busy -= 1
    if failure:
        raise failure  # Out here it has no context: aiohttp's errors hold the request's headers.
    try:
        return reader.reply()
    except _UNREADABLE as error:
        raise _not_a_reply(endpoint, error) from None


def _not_a_reply(endpoint: Endpoint, error: Exception) -> Failed:
    cause = f"{endpoint.shown} sent something that is not a reply of this API ({error})"
    return Failed("outage", cause, retry=True)


async def _read(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        size = _counted(size, chunk)
    return b"".join(chunks)


async def _follow(
    response: aiohttp.ClientResponse, reader: Reader, deadline: asyncio.Timeout, settings: Settings
) -> None:
    clock, events, size = asyncio.get_running_loop().time, Events(), 0
    progress = clock()
    while chunk := await response.content.readany():
        size = _counted(size, chunk)
        now = clock()
        for data in events.feed(chunk):
            if reader.event(data):
                progress = now
        patience = _GRACE_SECONDS if reader.ended else settings.timeout
        deadline.reschedule(min(progress + patience, now + settings.stall_timeout))
    for data in events.feed(b"\n\n"):
        reader.event(data)


def _counted(size: int, chunk: bytes) -> int:
    if (size := size + len(chunk)) > LARGEST_REPLY:
        raise Failed("outage", f"the reply passed {LARGEST_REPLY >> 20} MB and was dropped")
    return size


def _refused(response: aiohttp.ClientResponse, body: bytes) -> Failed:
    if response.status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        cause = f"the server redirects to {target}; keys never follow one, so set base_url to it"
        return Failed("config", cause)
    return refusal(response.status, body, response.headers)


def _unreachable(endpoint: Endpoint, error: Exception, waited: float) -> Failed:
    if isinstance(error, aiohttp.ClientSSLError):
        cause = f"TLS to {endpoint.shown} failed; for a private authority set ca_file ({error})"
        return Failed("config", cause)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy refused to connect to {endpoint.shown} (HTTP {error.status})"
        passing = error.status >= 500
        return Failed("outage" if passing else "config", cause, retry=passing)
    if isinstance(error, TimeoutError):
        cause = f"{endpoint.shown} stalled, and timed out after {waited:.3g} s"
    elif isinstance(error, aiohttp.ClientConnectorError):
        via = " through the proxy" if endpoint.proxy else ""
        cause = f"cannot connect to {endpoint.shown}{via}: {error.os_error}"
    else:
        cause = f"the connection to {endpoint.shown} broke ({type(error).__name__})"
    return Failed("outage", cause, retry=True)
