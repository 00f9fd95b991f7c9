"""One pool of connections for each event loop, shared by every model and closed with the loop."""

import asyncio
import atexit
import contextlib
import os
import sys
from collections.abc import AsyncGenerator

import aiohttp


def _most_connections() -> int:
    """No ceiling but the system's: past it, requests queue and files can still be opened."""
    if sys.platform == "win32":
        return 0
    import resource

    return max(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)


class Pool:
    """A session, and how many requests are using it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_most_connections(), keepalive_timeout=50),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        )
        self.busy = 0
        self.process = os.getpid()
        self.life = self._live(loop)

    async def _live(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop has no closing hook, but `asyncio.run` does finish its suspended generators."""
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.session.close()

    async def close(self) -> None:
        await self.life.aclose()


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


async def pool(loop: asyncio.AbstractEventLoop) -> Pool:
    found = _pools.get(loop)
    if found is None:
        found = _pools[loop] = Pool(loop)
        await anext(found.life)
        for ended in [other for other in list(_pools) if other.is_closed()]:
            if left := _pools.pop(ended, None):
                await left.close()
    return found


async def release() -> None:
    """Close this loop's connections, unless a request is using them."""
    found = _pools.get(asyncio.get_running_loop())
    if found and not found.busy:
        await found.close()


@atexit.register
def _close_all() -> None:
    for loop, left in list(_pools.items()):
        if left.process != os.getpid():
            continue
        with contextlib.suppress(TimeoutError):
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(left.close(), loop).result(timeout=1)
            elif loop.is_closed():
                asyncio.run(left.close())
            else:
                loop.run_until_complete(left.close())
