"""The child process, its port and its cache of prefixes."""

import asyncio
import os
import signal
import subprocess
import sys
import types

import aiohttp
import psutil
import pytest
from models.local.tiny import checkpoint

from rienda.core.messages import Assistant, User
from rienda.models import ModelError, Request, model
from rienda.models.local import engine
from rienda.models.local.prefixes import Prefixes

RULES = "Be brief. " * 30
ASK = Request(RULES, [User("Hello")], max_tokens=5)


def only_engine():
    (found,) = engine._engines.values()
    return found


def child():
    return psutil.Process(only_engine()._process._child.pid)


async def test_the_prefix_is_reused_across_steps_runs_and_processes(tiny, cache):
    local = tiny()
    first = await local.reply(ASK)
    assert first.usage.cache_read_tokens == 0
    step = await local.reply(
        Request(RULES, [*ASK.messages, Assistant("Hi"), User("Bye")], max_tokens=1)
    )
    assert step.usage.cache_read_tokens >= first.usage.input_tokens
    only_engine()._process.stop()
    again = await local.reply(ASK)
    assert again.usage.cache_read_tokens > len(RULES)
    assert again.text == first.text
    only_engine()._process.stop()
    edited = await local.reply(Request(RULES + "Be kind.", ASK.messages, max_tokens=1))
    assert edited.usage.cache_read_tokens > len(RULES)
    if os.name == "posix":
        assert (cache / "prefixes").stat().st_mode & 0o077 == 0


async def test_a_damaged_prefix_is_computed_again(tiny, cache):
    local = tiny()
    first = await local.reply(ASK)
    only_engine()._process.stop()
    (state,) = (cache / "prefixes").glob("*.state")
    whole = state.read_bytes()
    state.write_bytes(whole[: len(whole) // 2])
    assert (await local.reply(ASK)).text == first.text
    assert state.stat().st_size == len(whole)


def test_the_prefixes_used_longest_ago_are_dropped(tmp_path):
    prefixes = Prefixes(tmp_path, "model", limit=250)
    for number in (1, 2, 3):
        scratch = prefixes.scratch()
        scratch.write_bytes(bytes(100))
        os.utime(scratch, (number, number))
        prefixes.add(scratch, [number])
        prefixes.used(prefixes.path([1]))
    assert [prefixes.nearest([number]) for number in (1, 2, 3)] == [[1], [], [3]]
    assert len(list(tmp_path.iterdir())) == 4


async def test_the_context_grows_and_keeps_what_it_had(tiny, monkeypatch):
    monkeypatch.setattr(engine, "_FIRST_SIZE", 256)
    local = tiny()
    short = [User("a" * 150)]
    await local.reply(Request("", short, max_tokens=1))
    reply = await local.reply(Request("", [*short, Assistant("b"), User("c" * 500)], max_tokens=1))
    assert reply.usage.cache_read_tokens > 150
    assert only_engine()._process.size == 1024


async def test_two_models_of_one_file_share_a_process(tiny):
    local = tiny()
    await asyncio.gather(local.reply(ASK), model(local.name, temperature=1).reply(ASK))
    assert child().is_running()


async def test_the_port_serves_nothing_without_the_secret(tiny):
    await tiny().reply(ASK)
    (port,) = [c.laddr for c in child().net_connections() if c.status == psutil.CONN_LISTEN]
    assert port.ip == "127.0.0.1"
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port.port}") as http:
        for route in ("/", "/health", "/v1/models", "/props", "/slots"):
            assert (await http.get(route)).status in (401, 404)
        assert (await http.post("/completion", json={"prompt": "a"})).status in (401, 404)


async def test_cancelling_stops_the_writing_and_frees_the_model(tiny):
    local, started = tiny(), asyncio.Event()
    task = asyncio.create_task(
        local.reply(Request("", ASK.messages, on_text=lambda _: started.set()))
    )
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    await local.reply(Request("", ASK.messages, max_tokens=1))
    assert task.cancelled()
    assert only_engine().evaluated < 200


async def test_a_crash_is_reported_and_the_next_reply_recovers(tiny):
    local = tiny()
    await local.reply(ASK)
    doomed = child()
    with pytest.raises(ModelError, match="crashed") as caught:
        await local.reply(
            Request(
                "",
                ASK.messages,
                on_text=lambda _: doomed.terminate() if doomed.is_running() else None,
            )
        )
    assert caught.value.kind == "outage"
    assert (await local.reply(ASK)).text


async def test_too_little_memory_is_said_before_loading(tiny, monkeypatch):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: types.SimpleNamespace(total=9, available=9)
    )
    with pytest.raises(ModelError, match="not enough memory"):
        await tiny().reply(ASK)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_llama_cpp_ends_with_its_parent(tmp_path, cache, name):
    script = (
        "import sys, time; from rienda.background import block_on\n"
        "from rienda.models import Request, model; from rienda.core.messages import User\n"
        "def show(text): print(flush=True); time.sleep(0.02)\n"
        "block_on(model(sys.argv[1], threads=1).reply(Request('', [User('a')], on_text=show)))"
    )
    command = [sys.executable, "-c", script, f"local:{checkpoint(tmp_path / 'tiny')}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        assert any(each.cmdline()[-1].endswith("serve.py") for each in children)
        parent.send_signal(getattr(signal, name))
        assert parent.wait(20) != 0
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 10)[1])
