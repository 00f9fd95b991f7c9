"""The official SDK's client, as the host of one of rienda's servers."""

import asyncio
import concurrent.futures
import contextlib

import mcp
import mcp_types as types
import pytest
from mcp.client.oauth import BearerAuth

TOKEN = "a-token-of-some-length"
both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@contextlib.asynccontextmanager
async def served(server):
    """The URL of the server, which listens until the block ends."""
    url = concurrent.futures.Future()
    serving = asyncio.create_task(server.http(0, TOKEN, url.set_result))
    await asyncio.wait([serving, asyncio.wrap_future(url)], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        serving.result()
    try:
        yield url.result()
    finally:
        serving.cancel()
        await asyncio.wait([serving])
        await server.agent.aclose()


@contextlib.asynccontextmanager
async def hosting(server, **options):
    async with served(server) as url, mcp.Client(url, auth=BearerAuth(TOKEN), **options) as host:
        yield host


class Person:
    """Answers a host's forms in turn: with their content, or with an action."""

    def __init__(self, *answers):
        self.answers, self.shown = list(answers), []

    async def __call__(self, context, params):
        self.shown.append(params.message)
        answer = self.answers.pop(0)
        if isinstance(answer, str):
            return types.ElicitResult(action=answer)
        return types.ElicitResult(action="accept", content=answer)


def said(result):
    return "\n".join(block.text for block in result.content)
