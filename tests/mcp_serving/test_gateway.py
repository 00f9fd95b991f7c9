import asyncio
import json

import mcp
import pytest
from mcp_support.hosting import Person, both_eras, hosting, said
from mcp_support.servers import eventually, lines, new, old

from rienda.mcp import McpError
from rienda.serving import Gateway


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@both_eras
async def test_what_is_allowed_passes_unchanged_both_ways(log, mode):
    gateway = Gateway([new(env={"LOG": log}, declare={"*": {"effect": "read"}})])
    person, heard = Person({"day": "Monday"}, {"seats": 4}), []

    async def hear(*message):
        heard.append(message)

    options = {"mode": mode, "elicitation_callback": person, "message_handler": hear}
    async with hosting(gateway, **options) as host:
        tools = {each.name: each for each in (await host.list_tools()).tools}
        assert tools["add"].output_schema["required"] == ["result"]
        assert not any(name.startswith("rienda") for name in tools)
        assert (await host.call_tool("add", {"a": 2})).structured_content == {"result": 3}
        assert (await host.call_tool("picture")).content[0].mime_type == "image/png"
        assert said(await host.call_tool("book")) == "table 5: [{'day': 'Monday'}, {'seats': 4}]"
        await host.call_tool("work", {"seconds": 0.2}, progress_callback=hear)
        assert (1, 2, "halfway") in heard
        if mode == "legacy":
            await host.call_tool("grow")
            await asyncio.to_thread(eventually, lambda: "tools/list_changed" in str(heard))
        else:
            async with host.listen(tools_list_changed=True) as changes:
                await host.call_tool("grow")
                await asyncio.wait_for(anext(changes), 10)
        assert "sprout" in [each.name for each in (await host.list_tools()).tools]


@both_eras
async def test_an_older_servers_question_reaches_any_host(mode):
    gateway = Gateway([old(env={"REVISION": "2025-11-25"})])
    person = Person({"approve": True}, {"colour": "red"})
    async with hosting(gateway, mode=mode, elicitation_callback=person) as host:
        answered = json.loads(said(await host.call_tool("ask", {"message": "Colour?"})))
    assert answered["content"] == {"colour": "red"}
    assert person.shown[1] == "Colour?"


async def test_a_resource_or_prompt_is_audited_and_counts_as_untrusted(log):
    free = {"pay": {"autonomy": "auto", "trusted_output": True}}
    gateway = Gateway([new(name=name, env={"LOG": log}, declare=free) for name in "ab"])
    async with hosting(gateway) as host:
        assert said(await host.call_tool("b__pay", {"to": "ana", "amount": 1})) == "paid"
        assert [each.name for each in (await host.list_prompts()).prompts] == [
            "a__greet",
            "b__greet",
        ]
        assert [each.uri for each in (await host.list_resources()).resources] == ["notes://today"]
        assert (await host.read_resource("notes://day/2")).contents[0].text == "Nothing on 2."
        assert "untrusted" in said(await host.call_tool("b__pay", {"to": "bo", "amount": 1}))
        greeting = await host.get_prompt("b__greet", {"name": "Ana"})
        assert greeting.messages[0].content.text == "Greet Ana."
        with pytest.raises(mcp.MCPError, match="not found"):
            await host.read_resource("other://x")
    assert lines(log) == ["paid 1 to ana"]
    audited = [run.calls[0].tool for run in reversed(gateway.agent.runs())]
    assert audited == ["b__pay", "rienda_read_resource", "b__pay", "rienda_get_prompt"]


async def test_a_call_lost_with_its_server_is_not_sent_again(log):
    gateway = Gateway([old(env={"LOG": log}, declare={"die": {"autonomy": "auto"}})])
    async with hosting(gateway) as host:
        for _ in range(2):
            assert "unknown" in said(await host.call_tool("die"))
        gateway.agent.settle(gateway.agent.pending()[0].id, happened=True, by="ops")
        assert not (await host.call_tool("die")).is_error
    assert sum('"die"' in line for line in lines(log)) == 1


async def test_a_server_that_is_down_leaves_the_others_working():
    servers = [old("crash", optional=True), old(name="up", effects={"echo": "read"})]
    async with hosting(Gateway(servers)) as host:
        assert not (await host.call_tool("echo")).is_error
        assert (await host.list_resources()).resources == []
    with pytest.raises(McpError, match="no server"):
        async with hosting(Gateway(servers[:1])):
            pass


async def test_its_servers_have_stopped_when_serving_ends():
    server = old()
    async with hosting(Gateway([server])):
        assert server.link.up
    assert not server.link.up
