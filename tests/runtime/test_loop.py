import asyncio
import subprocess
import sys
import threading
import time
from decimal import Decimal

import pytest
from pydantic import BaseModel
from runtime.bank import results, statuses, told

from rienda import Agent, Conflict, Context, Desk, Limits, ask_person, tool
from rienda.core import events as e
from rienda.core.messages import Assistant, Result, Usage, User
from rienda.errors import ConfigError, NotDone
from rienda.models import ModelError, Reply
from rienda.testing import ScriptedModel, call


@tool(effect="read")
def add(a: int, b: int = 1) -> int:
    """Add."""
    return a + b


def test_a_call_and_an_answer():
    with ScriptedModel(call("add", a=2, b=3), "five") as model:
        agent = Agent(model, tools=[add], instructions="Be exact.")
        run = agent.run_sync("2+3?")
    assert (run.status, run.output, run.steps, told(agent)) == ("done", "five", 2, "5")
    assert model.requests[0].instructions == "Be exact."
    assert [(each.id, each.output) for each in agent.runs()] == [(run.id, "five")]


async def test_run_sync_works_inside_a_running_loop_as_in_a_notebook():
    assert Agent(ScriptedModel("hi")).run_sync("hello").output == "hi"


def test_the_scripted_model_fails_on_extra_and_on_unused_turns():
    with pytest.raises(AssertionError, match="asked again"):
        Agent(ScriptedModel(call("add", a=1)), tools=[add]).run_sync("go")
    with pytest.raises(AssertionError, match="never used"), ScriptedModel("a", "b") as model:
        Agent(model).run_sync("go")


def test_importing_rienda_loads_nothing_heavy():
    code = (
        "import sys; from rienda import *; Agent('local');"
        "print([m for m in ('mcp', 'rich', 'xllamacpp', 'numpy') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_conversation_carries_history_between_runs_and_agents_instances():
    first = Agent(ScriptedModel(call("add", a=1), "two"), tools=[add]).run_sync("1+1?")
    later = Agent(ScriptedModel("you asked 1+1"), tools=[add])
    later.run_sync("what did I ask?", conversation=first.conversation)
    kinds = [type(message) for message in later.llm.requests[0].messages]
    assert kinds == [User, Assistant, Result, Assistant, User]
    with pytest.raises(Conflict, match="belongs to the agent agent"):
        later.replace(name="other").run_sync("hi", conversation=first.conversation)


def test_a_long_conversation_reads_only_its_last_turns_and_a_fork_leaves_it_alone(monkeypatch):
    agent = Agent(ScriptedModel(*map(str, range(22))))
    runs = [agent.run_sync(f"q{n}", conversation="chat") for n in range(20)]
    agent.fork_sync(runs[-1].id, 0, "aside")
    entries, read = agent.store.entries, []
    monkeypatch.setattr(agent.store, "entries", lambda *a: read.append(a) or entries(*a))
    agent.run_sync("last", conversation="chat")
    said = [text for n in range(20) for text in (f"q{n}", str(n))]
    assert [each.text for each in agent.llm.requests[-1].messages] == [*said, "last"]
    assert len(read) == 2


async def test_a_stream_also_feeds_its_callers_watcher():
    watched = []
    streamed = [
        each async for each in Agent(ScriptedModel("hi")).stream("go", on_event=watched.append)
    ]
    assert watched == streamed != []


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (call("add", '{"a": "1'), "not valid JSON"),
        (call("add", "[1]"), "must be a JSON object"),
        (call("add", a="x"), "a: Input should be a valid integer"),
        (call("add", a=1, c=2), "c: Extra inputs"),
        (call("add", '{"a": 1e999}'), "out of range"),
        (call("ad", a=1), "Did you mean 'add'? Valid: add"),
        (Reply(calls=(call("add", a=1),), stop="length"), "cut off"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_and_never_runs(bad, says):
    agent = Agent(ScriptedModel(bad, call("add", a=1), "ok"), tools=[add])
    run = agent.run_sync("go")
    error = results(agent.llm.requests[1])[0]
    assert error.error and says in error.text
    assert statuses(run) == ["invalid", "done"] and run.calls[0].started_at is None


@pytest.mark.parametrize("error", [ValueError("boom"), SystemExit("boom"), StopIteration("boom")])
def test_an_exception_is_an_observation(error):
    @tool(effect="read")
    def broken() -> int:
        raise error

    agent = Agent(ScriptedModel(call("broken"), "sorry"), tools=[broken])
    assert agent.run_sync("go").output == "sorry"
    assert "boom" in told(agent)


def test_reads_run_together_and_effects_in_order():
    together, order = threading.Barrier(3, timeout=10), []

    @tool(effect="read")
    def look(n: int) -> int:
        together.wait()
        order.append("look")
        return n

    @tool(effect="write", autonomy="auto")
    async def put(n: int) -> None:
        await asyncio.sleep(0.03 * (3 - n))
        order.append(n)

    turn = [call("put", n=1), call("put", n=2), *(call("look", n=n) for n in range(3))]
    agent = Agent(ScriptedModel([*turn, call("put", n=3)], "ok"), tools=[look, put])
    assert statuses(agent.run_sync("go")) == ["done"] * 6
    assert order == [1, 2, "look", "look", "look", 3]
    assert [r.text for r in results(agent.llm.requests[1])][2:5] == ["0", "1", "2"]


def test_the_context_carries_deps_and_a_key_and_is_hidden_from_the_model():
    seen = []

    @tool(effect="read")
    def whoami(context: Context[dict]) -> int:
        seen.append(context)
        return context.deps["user"]

    agent = Agent(ScriptedModel([call("whoami"), call("whoami", "")], "ok"), tools=[whoami])
    run = agent.run_sync("go", deps={"user": 7, "live": threading.Lock()})
    assert whoami.spec.parameters["properties"] == {} and told(agent) == "7"
    assert {each.call_id for each in seen} == {each.id for each in run.calls}
    assert len({each.idempotency_key for each in seen}) == 2


def test_a_read_that_hangs_times_out():
    release = threading.Event()

    @tool(effect="read", timeout=0.05)
    def slow() -> bool:
        return release.wait(10)

    agent = Agent(ScriptedModel(call("slow"), "gave up"), tools=[slow])
    assert agent.run_sync("go").output == "gave up"
    release.set()
    assert "within 0.05 s" in told(agent)


def test_the_step_limit_is_hard_keeps_the_work_and_can_be_raised():
    agent = Agent(ScriptedModel(*(call("add", a=n) for n in range(60)), "end"), tools=[add])
    run = agent.run_sync("go")
    assert (run.status, len(agent.llm.requests), statuses(run)) == ("stopped", 50, ["done"] * 50)
    with pytest.raises(NotDone, match="limit of 50 steps"):
        _ = run.output
    assert agent.resume_sync(run.id).status == "stopped"
    assert agent.replace(limits=Limits(steps=70)).resume_sync(run.id).output == "end"


@pytest.mark.parametrize(
    ("turns", "says"),
    [
        ([call("add", a=1)] * 50, "Limits.repeats"),
        ([call("add", a=1), call("add", a=2)] * 25, "Limits.repeats"),
        ([call(f"missing{n}") for n in range(50)], "Limits.errors"),
        ([""] * 50, "Limits.errors"),
    ],
)
def test_a_model_that_gets_nowhere_is_stopped_early(turns, says):
    run = Agent(ScriptedModel(*turns), tools=[add]).run_sync("go")
    assert run.status == "stopped" and says in run.reason and run.steps <= 5


def test_the_token_limit_is_never_passed():
    turns = [Reply(calls=(call("add", a=n),), usage=Usage(400, 10)) for n in range(9)]
    agent = Agent(ScriptedModel(*turns), tools=[add], limits=Limits(tokens=1000))
    run = agent.run_sync("go")
    assert "Limits.tokens" in run.reason and run.usage.tokens == 820
    assert agent.llm.requests[-1].max_tokens < 200


def test_a_cost_limit_needs_a_price_and_then_holds():
    class Priced(ScriptedModel):
        def price(self, usage):
            return Decimal(usage.tokens) / 1000

    with pytest.raises(ConfigError, match="no known price"):
        Agent(ScriptedModel("hi"), limits=Limits(cost=1)).run_sync("go")
    assert Desk().runs() == []
    turns = [Reply(calls=(call("add", a=n),), usage=Usage(400, 10)) for n in range(9)]
    run = Agent(Priced(*turns), tools=[add], limits=Limits(cost=1)).run_sync("go")
    assert "Limits.cost" in run.reason and run.usage.cost == Decimal("0.82")


def test_the_time_limit_cuts_a_slow_model_short():
    class Slow(ScriptedModel):
        async def reply(self, request):
            await asyncio.sleep(60)

    assert "Limits.seconds" in Agent(Slow(), limits=Limits(seconds=0.1)).run_sync("go").reason


def test_an_outage_fails_the_run_and_a_resume_goes_on():
    down = ModelError("outage", "the provider is down", Usage(5))
    agent = Agent(ScriptedModel(call("add", a=1), down, "two"), tools=[add])
    run = agent.run_sync("go")
    assert (run.status, run.failure, run.reason) == ("failed", "outage", "the provider is down")
    run = agent.resume_sync(run.id)
    assert (run.output, len(run.calls), run.usage.input_tokens) == ("two", 1, 5)


def test_a_refusal_fails_the_run_and_runs_none_of_its_calls():
    refusal = Reply("no", (call("add", a=1),), "refusal")
    run = Agent(ScriptedModel(refusal), tools=[add]).run_sync("go")
    assert (run.status, statuses(run)) == ("failed", ["invalid"])


async def test_a_stream_shows_each_event_and_the_text():
    stream = Agent(ScriptedModel(call("add", a=1), "two"), tools=[add]).stream("go")
    events = [entry.event async for entry in stream]
    assert [type(each) for each in events] == [
        e.RunStarted, e.Claimed, e.Replied, e.Judged, e.CallStarted, e.CallFinished, e.TextDelta,
        e.Replied, e.RunEnded,
    ]  # fmt: skip
    assert stream.run.output == "two"


def slow_agent(*later, effect="read"):
    working = threading.Event()

    @tool(effect=effect, autonomy="auto")
    async def slow(n: int = 0) -> int:
        working.set()
        await asyncio.sleep(60 if effect == "read" else 0.5)
        return n

    turn = [call("slow"), call("slow", n=1)]
    return Agent(ScriptedModel(turn, *later), tools=[slow]), working


async def test_cancelling_the_task_propagates_and_the_conversation_goes_on():
    agent, working = slow_agent("fine")
    task = asyncio.create_task(agent.run("go", conversation="chat"))
    await asyncio.to_thread(working.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (agent.runs()[0].status, agent.runs()[0].reason) == ("stopped", "cancelled")
    assert (await agent.run("never mind", conversation="chat")).output == "fine"
    assert [r.text[:9] for r in results(agent.llm.requests[1])] == ["Cancelled"] * 2


async def test_cancel_from_elsewhere_stops_a_slow_tool():
    agent, working = slow_agent()
    task = asyncio.create_task(agent.run("go", id="job"))
    await asyncio.to_thread(working.wait)
    with pytest.raises(Conflict, match="live process"):
        await agent.resume("job")
    Desk().cancel("job", by="ops")
    run = await asyncio.wait_for(task, 10)
    assert (run.status, run.reason) == ("stopped", "cancelled by ops")


async def test_an_effect_cut_short_by_a_cancel_is_unknown_until_its_result_comes():
    agent, working = slow_agent(effect="write")
    task = asyncio.create_task(agent.run("go", id="job"))
    while not working.is_set():
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert statuses(agent.get("job")) == ["unknown", "cancelled"]
    while agent.pending():
        await asyncio.sleep(0.05)
    assert statuses(agent.get("job")) == ["done", "cancelled"]


async def test_a_handover_leaves_the_run_for_another_driver():
    leave = asyncio.Event()
    agent = Agent(ScriptedModel(lambda _: leave.set() or call("add", a=1), "two"), tools=[add])
    run = await agent.submit("go")
    assert (await agent.resume(run.id, handover=leave)).status == "running"
    assert [info.id for info in agent.store.due()] == [run.id]
    assert (await agent.resume(run.id)).output == "two" and agent.store.due() == []


def test_a_message_added_to_a_live_run_is_read_before_it_ends():
    def answer(request):
        Desk().steer("job", "in Spanish, please")
        return "two"

    agent = Agent(ScriptedModel(answer, "dos"))
    assert agent.run_sync("1+1?", id="job").output == "dos"
    assert [m.text for m in agent.llm.requests[1].messages] == ["1+1?", "two", "in Spanish, please"]
    with pytest.raises(Conflict):
        agent.steer("job", "too late")


def test_starting_again_under_the_same_id_starts_nothing():
    agent = Agent(ScriptedModel("once"))
    assert [agent.run_sync("go", id="job").output for _ in range(2)] == ["once", "once"]
    with pytest.raises(Conflict, match="another task"):
        agent.run_sync("something else", id="job")


def test_the_agent_can_ask_the_person_and_waiting_is_not_working_time():
    model = ScriptedModel(call("ask_person", question="Which account?"), "ok")
    agent = Agent(model, tools=[ask_person])
    run = agent.run_sync("pay")
    (question,) = run.pending
    assert (question.kind, question.reason) == ("question", "Which account?")
    time.sleep(0.05)
    Desk().answer(question.id, "savings", by="ana")
    done = agent.resume_sync(run.id)
    assert "savings" in told(agent) and not done.untrusted
    assert done.seconds <= done.events()[-1].at - done.started_at - 0.049


class City(BaseModel):
    name: str
    people: int


def test_typed_output_works_with_tools_and_is_repaired():
    good = '```json\n{"name": "Lima", "people": 2}\n```'
    agent = Agent(ScriptedModel(call("add", a=1), "Lima, with 2", good), tools=[add])
    run = agent.run_sync("go", output=City)
    assert run.output == City(name="Lima", people=2)
    first, _, repair = agent.llm.requests
    assert first.output_schema is None and repair.output_schema and not repair.may_call
    assert Desk().get(run.id).output == {"name": "Lima", "people": 2}


def test_repair_is_bounded():
    run = Agent(ScriptedModel(*['{"name": "Lima"}'] * 50), output=City).run_sync("go")
    assert run.status == "stopped" and "people: Field required" in run.reason and run.steps == 5


def test_the_answer_style_reaches_the_final_request_only():
    model = ScriptedModel(call("add", a=1), "The sum is two.", "2")
    assert Agent(model, tools=[add], answer_style="be brief").run_sync("go").output == "2"
    assert ["be brief" in repr(request) for request in model.requests] == [False, False, True]


def test_an_exit_in_a_rule_reaches_the_caller_and_later_runs_work():
    @tool(effect="read")
    def look() -> None: ...

    agent = Agent(ScriptedModel(call("look"), "Hi."), tools=[look], rules=[lambda *_: sys.exit(4)])
    with pytest.raises(SystemExit, match="4"):
        agent.run_sync("Look")
    assert agent.run_sync("Hello").output == "Hi."


def test_a_listed_run_has_its_typed_output():
    class Count(BaseModel):
        units: int

    agent = Agent(ScriptedModel('{"units": 12}'), output=Count)
    run = agent.run_sync("Count")
    assert agent.runs()[0].output == agent.get(run.id).output == Count(units=12)


def test_a_cancel_is_not_lost_to_an_outage_at_the_same_moment():
    def fail(request):
        agent.cancel("job", by="ops")
        return ModelError("unavailable", "the provider is down")

    agent = Agent(ScriptedModel(fail, "It went on."))
    agent.run_sync("Go", id="job")
    assert agent.resume_sync("job").reason == "cancelled by ops"
