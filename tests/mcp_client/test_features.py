import asyncio
import json

import pytest
from mcp_support.servers import by_name, call, eventually, lines, new, old

from rienda.background import block_on
from rienda.errors import OutcomeUnknown
from rienda.mcp import McpError
from rienda.tools import Answer, Question


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "log"


@pytest.fixture(scope="module")
def server(log):
    server = new(env={"LOG": log}, resources=True)
    yield server
    block_on(server.aclose())


def asking():
    return old(env={"REVISION": "2025-11-25"})


async def question(*arguments, **keywords):
    with pytest.raises(Question) as raised:
        await call(*arguments, **keywords)
    return raised.value


async def test_a_server_that_is_slow_to_start_still_gets_the_newest_revision(server):
    assert (await call(server, "add", {"a": 2, "b": 3})).text == "5"
    assert server.link.shared.session.protocol_version == "2026-07-28"


async def test_progress_is_shown(server):
    shown = []
    await call(server, "work", {"seconds": 0.1}, progress=shown.append)
    assert shown == ["halfway (1/2)"]


async def test_cancelling_stops_the_work(server, log):
    shown = []
    task = asyncio.create_task(call(server, "work", {"seconds": 60}, progress=shown.append))
    await asyncio.to_thread(eventually, lambda: shown)
    task.cancel()
    await asyncio.to_thread(eventually, lambda: lines(log) == ["cancelled"])
    assert (await call(server, "add", {"a": 1})).text == "2"


async def test_a_new_tool_is_noticed(server):
    await call(server, "grow")
    await asyncio.to_thread(eventually, lambda: not server.link.shared.current)
    assert (await call(server, "sprout")).text == "new"


async def test_resources_and_prompts(server):
    assert [each["name"] for each in await server.resources()] == ["today", "on_day"]
    assert (await server.read_resource("notes://today")).text == "Buy milk."
    assert [each["name"] for each in await server.prompts()] == ["greet"]
    assert (await server.prompt("greet", name="Ana")).text == "Greet Ana."
    with pytest.raises(McpError, match="notes://never"):
        await server.read_resource("notes://never")


async def test_a_model_can_use_resources(server):
    assert "notes://day/{day}" in (await call(server, "list_resources")).text
    assert (await call(server, "read_resource", {"uri": "notes://day/2"})).text == "Nothing on 2."
    assert (await by_name(server))["read_resource"].policy.effect == "outbound"


async def test_questions_are_asked_one_by_one_and_outlive_the_server(server):
    first = await question(server, "book")
    assert str(first) == "new_server asks: Which day?"
    answers = (Answer({"day": "Monday"}, first.memo),)
    second = await question(server, "book", answers=answers)
    assert second.schema["properties"]["seats"]["type"] == "integer"
    await server.aclose()
    done = await call(server, "book", answers=(*answers, Answer({}, second.memo)))
    assert done.text == "table 5: [{'day': 'Monday'}, {'seats': 2}]"


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ({"colour": "red"}, {"action": "accept", "content": {"colour": "red"}}),
        (None, {"action": "decline"}),
    ],
)
async def test_an_older_server_waits_with_its_call_open(value, sent):
    async with asking() as server:
        asked = await question(server, "ask", {"message": "Colour?"})
        assert not (await call(server, "echo")).error
        answers = (Answer(value, asked.memo),)
        assert json.loads((await call(server, "ask", answers=answers)).text) == sent
        with pytest.raises(OutcomeUnknown, match="gone"):
            await call(server, "ask", answers=answers)


async def test_a_question_goes_to_the_run_that_caused_it():
    async with asking() as server:
        other = asyncio.create_task(call(server, "sleep", {"seconds": 0.5}, run="ana"))
        asked = await question(server, "ask", {"message": "Bo's PIN?", "after": 0.1}, run="bo")
        assert "Bo's PIN?" in str(asked)
        assert not (await other).error


async def test_questions_that_cannot_be_told_apart_go_to_nobody():
    async with asking() as server:
        asks = (call(server, "ask", {"message": run, "after": 0.3}, run=run) for run in "ab")
        assert all("cannot tell" in output.text for output in await asyncio.gather(*asks))
