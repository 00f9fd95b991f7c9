"""Runs in hosts that close their event loop, drop a stream, or send the next message at once."""

import asyncio
import gc
import threading

import pytest

from rienda import Agent, Conflict, Decision, Desk, audit, tool
from rienda.core.events import TextDelta
from rienda.models import Model, Reply
from rienda.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Talker(Model):
    """Never finishes its answer to "Hello"."""

    async def reply(self, request):
        while request.messages[-1].text == "Hello":
            if request.on_text:
                request.on_text("word")
            await asyncio.sleep(0.005)
        return Reply("Fine.")


@pytest.fixture
def agent(tmp_path):
    return Agent(Talker(), journal=tmp_path / "j.db")


async def words(agent):
    async with agent.stream("Hello", conversation="ana") as stream:
        async for entry in stream:
            if isinstance(entry.event, TextDelta):
                yield entry.event.text


def test_closing_the_loop_under_a_stream_cancels_its_run(agent):
    loop, pieces = asyncio.new_event_loop(), words(agent)
    loop.run_until_complete(anext(pieces))
    loop.close()
    assert [(run.status, run.reason) for run in agent.runs()] == [("stopped", "cancelled")]
    assert agent.run_sync("Never mind", conversation="ana").output == "Fine."
    del loop, pieces
    gc.collect()
    assert [run.status for run in agent.runs()] == ["done", "stopped"]
    assert not audit.verify(agent.store).faults


def test_a_run_on_a_loop_that_nobody_runs_can_be_cancelled(agent):
    loop, pieces = asyncio.new_event_loop(), words(agent)
    loop.run_until_complete(anext(pieces))
    with pytest.raises(Conflict, match="is running"):
        agent.run_sync("Too soon", conversation="ana")
    Desk(agent.store).cancel(agent.runs()[0].id, by="ana")
    assert agent.run_sync("Never mind", conversation="ana").output == "Fine."
    assert agent.runs()[1].reason == "cancelled by ana"

    async def rest():
        return [each async for each in pieces]

    loop.run_until_complete(rest())  # Run again, it finds that its run has ended.
    loop.close()
    assert [run.status for run in agent.runs()] == ["done", "stopped"]


@pytest.mark.parametrize("how", ["break", "drop a generator around it", "cancel"])
async def test_the_next_message_can_follow_at_once(agent, how):
    if how == "break":
        async for entry in agent.stream("Hello", conversation="ana"):
            if isinstance(entry.event, TextDelta):
                break
    else:
        pieces = words(agent)
        await anext(pieces)
        if how == "cancel":
            agent.cancel(agent.runs()[0].id)
        else:
            del pieces
    assert (await agent.run("Never mind", conversation="ana")).output == "Fine."


@pytest.mark.parametrize("blocking", [True, False])
def test_an_effect_of_a_sub_agent_under_a_closed_loop_is_not_lost(tmp_path, blocking):
    started, may_end = threading.Event(), threading.Event()

    def in_thread() -> str:
        started.set()
        may_end.wait(20)
        return "paid"

    async def on_loop() -> str:
        started.set()
        await asyncio.Event().wait()

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.005)

    pay = tool(in_thread if blocking else on_loop, name="pay", autonomy="auto")
    clerk = Agent(ScriptedModel(call("pay")), name="clerk", description="Pays.", tools=[pay])
    model = ScriptedModel(call("clerk", task="Pay"))
    agent = Agent(model, tools=[clerk], journal=tmp_path / "j.db")
    loop = asyncio.new_event_loop()
    task = loop.create_task(agent.run("Pay", id="job"))
    loop.run_until_complete(until(started.is_set))
    loop.close()
    assert not task.done() and agent.get("job").status == "stopped"
    assert [(each.kind, each.tool) for each in agent.pending()] == [("unknown", "pay")]
    may_end.set()
    if blocking:
        asyncio.run(asyncio.wait_for(until(lambda: not agent.pending()), 20))


def test_the_model_is_told_that_a_plan_ended_with_its_turn_and_it_grants_nothing(tmp_path):
    pay = tool(lambda to: "paid", name="pay", trusted_output=True)
    plan = (
        '{"goal": "Pay", "steps": ['
        '{"description": "Pay Ana", "tool": "pay", "arguments": {"to": "ana"}},'
        '{"description": "Pay Bea", "tool": "pay", "arguments": {"to": "bea"}},'
        '{"description": "Report"}]}'
    )
    model = ScriptedModel(
        *(plan, call("pay", to="ana"), call("update_plan", step=1, status="done")),
        *("Shall I go on?", "Shall I go on?"),
        *(call("update_plan", step=3, status="done"), call("pay", to="bea")),
    )
    agent = Agent(model, tools=[pay], journal=tmp_path / "j.db")
    first = agent.run_sync("Pay both", plan=True, approver=lambda _: Decision("approve", "bea"))
    second = agent.run_sync("Go on", conversation=first.conversation)
    told, asked = (each.text for each in model.requests[5].messages[-2:])
    assert "The plan ended" in told and "2. [open] Pay Bea" in told and asked == "Go on"
    assert [each.status for each in second.calls] == ["done", "asking"]
