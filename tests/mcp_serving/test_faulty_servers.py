"""Whatever one server does, the gateway serves the others."""

import asyncio
import json

import mcp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_support.hosting import both_eras, hosting, said
from mcp_support.servers import eventually, lines, new, old

from rienda.serving import Gateway, names, upstream
from rienda.tools.base import PORTABLE_NAME

READS = {"effects": {"*": "read"}}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(upstream, "HELLO_SECONDS", 0.1)


@pytest.fixture
def hold(tmp_path):
    """A server that is given this file waits for as long as it exists."""
    (file := tmp_path / "hold").touch()
    return file


async def names_at(host):
    return {each.name for each in (await host.list_tools()).tools}


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@both_eras
async def test_a_server_that_hangs_at_its_start_is_announced_when_it_comes(hold, monkeypatch, mode):
    monkeypatch.setattr(upstream, "START_SECONDS", 0.1)
    late, healthy, heard = old(name="late", env={"HOLD": hold}), new(**READS), []

    async def hear(message):
        heard.append(message)

    async with hosting(Gateway([late, healthy]), mode=mode, message_handler=hear) as host:
        await until(lambda: healthy.current)
        assert (await host.call_tool("add", {"a": 2})).structured_content == {"result": 3}
        assert "echo" not in await names_at(host)
        assert [each.name for each in (await host.list_prompts()).prompts] == ["greet"]
        assert late.link.up
        assert not late.link.started
        if mode == "legacy":
            hold.unlink()
            await until(lambda: "tools/list_changed" in str(heard))
        else:
            async with host.listen(tools_list_changed=True) as changes:
                hold.unlink()
                await asyncio.wait_for(anext(changes), 20)
        assert "echo" in await names_at(host)
        assert "waits for approval" in said(await host.call_tool("echo"))


async def test_a_call_does_not_wait_for_another_server_to_start(hold, monkeypatch):
    monkeypatch.setattr(upstream, "START_SECONDS", 600)
    hung = old(name="hung", env={"HOLD": hold}, start_timeout=600)
    async with hosting(Gateway([hung, old(name="up", **READS)])) as host:
        assert not (await host.call_tool("echo")).is_error  # The SDK lists tools as part of it.


async def test_a_host_that_lists_once_gets_the_tools_of_a_slow_server():
    async with hosting(Gateway([old("slow")])) as host:
        assert "echo" in await names_at(host)


async def test_a_resource_is_read_from_its_own_server_though_that_starts_last():
    async with hosting(Gateway([old("library"), new()]), mode="legacy") as host:
        assert (await host.read_resource("notes://day/2")).contents[0].text == "Nothing on 2."


async def test_a_server_that_hangs_on_its_lists_holds_up_no_other(tmp_path):
    hold = tmp_path / "hold"
    stuck = old("library", name="stuck", env={"HOLD_LISTS": hold}, start_timeout=600, **READS)
    async with hosting(Gateway([stuck, healthy := new(**READS)])) as host:
        await until(lambda: healthy.current and stuck.current)
        before = await names_at(host)
        hold.touch()
        await host.call_tool("redefine")
        await until(lambda: not stuck.current)
        assert (await host.call_tool("add", {"a": 2})).structured_content == {"result": 3}
        assert (await host.read_resource("notes://today")).contents
        assert (await host.get_prompt("greet", {"name": "Ana"})).messages
        assert await names_at(host) == before
        assert [each.name for each in (await host.list_prompts()).prompts] == ["greet"]


async def test_a_server_that_floods_reaches_neither_the_host_nor_other_calls():
    heard = []

    async def hear(message):
        heard.append(message)

    gateway = Gateway([old("flood", name="loud"), quiet := new(**READS)])
    async with hosting(gateway, mode="legacy", message_handler=hear) as host:
        await until(lambda: quiet.current)
        for number in range(20):
            result = await host.call_tool("add", {"a": number})
            assert result.structured_content == {"result": number + 1}
        await until(lambda: "prompts/list_changed" in str(heard))


async def test_a_mistake_in_one_servers_entry_costs_no_other(caplog):
    mistyped = old(name="a", declare={"ehco": {"cap": {"per_day": 1}}})
    async with hosting(Gateway([mistyped, old(name="b", include=["sleep"])])) as host:
        assert await names_at(host) == {"sleep"}
    assert "no tool that matches 'ehco'" in caplog.text


async def test_a_lost_call_is_not_sent_again_when_a_namesake_comes_or_goes(tmp_path):
    log, free = tmp_path / "log", {"declare": {"die": {"autonomy": "auto"}}}

    def gateway(*others):
        return Gateway([old(name="a", env={"LOG": log}, **free), *others])

    async with hosting(gateway(old("crash", name="b"))) as host:
        assert "unknown" in said(await host.call_tool("die"))
    async with hosting(gateway(old(name="b", **free))) as host:
        assert {"die", "b__die"} <= await names_at(host)
        assert "unknown" in said(await host.call_tool("die"))
    assert sum('"die"' in line for line in lines(log)) == 1
    others_log = tmp_path / "other"
    servers = [old("crash", name="a"), old(name="b", env={"LOG": others_log}, **free)]
    async with hosting(Gateway(servers)) as host:
        assert "die" not in await names_at(host)
        with pytest.raises(mcp.MCPError, match="'a' is not running") as raised:
            await host.call_tool("die")
    assert "API_KEY" not in str(raised.value)
    assert "tools/call" not in [json.loads(line).get("method") for line in lines(others_log)]


async def test_servers_with_the_same_name_are_told_apart():
    async with hosting(Gateway([old(), old("again")])) as host:
        assert {"old_server__echo", "old_server_2__echo"} <= await names_at(host)


TOOLS = st.lists(st.sampled_from(["x", "y", "a__x", "b__x", "use_tool", "z" * 64]), unique=True)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.fixed_dictionaries({"a": TOOLS, "b": TOOLS}), max_size=4))
def test_a_name_is_legal_and_unique_and_never_changes(starts):
    kept = {}
    for offered in starts:
        assigned = names.assign(kept, offered)
        every = [name for each in assigned.values() for name in each.values()]
        assert len({*every, "use_tool"}) == len(every) + 1
        assert all(map(PORTABLE_NAME.fullmatch, every))
        assert all(assigned[server].keys() >= set(tools) for server, tools in offered.items())
        assert all(assigned[server].items() >= each.items() for server, each in kept.items())
        kept = assigned
