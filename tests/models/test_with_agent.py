"""Every adapter under a real agent and journal, against mocks that refuse an invalid request."""

import asyncio
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pytest
from models import rules
from models.dialects import Turn
from models.provider import KEY, NAMES, Raw, refuse
from pydantic import BaseModel, Field

from rienda import Agent, Limits, Media, model, tool
from rienda.errors import ConfigError

WITH_TEXT_ARGUMENTS = ["openai-chat", "openai", "anthropic"]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool(effect="read", trusted_output=True)
    def add(a: int = 0, b: int = 0) -> int:
        """Add two numbers."""
        ran.append((a, b))
        return a + b

    @tool(effect="read", trusted_output=True)
    def ping() -> str:
        """Say nothing."""
        ran.append("ping")
        return ""

    @tool(effect="irreversible", trusted_output=True)
    def pay(amount: int) -> str:
        """Send money."""
        ran.append(amount)
        return "paid"

    return [add, ping, pay]


def watching(streamed):
    return {"on_event": [].append} if streamed else {}


def adding(a, **more):
    return Turn(calls=[("add", f'{{"a":{a},"b":1}}')], **more)


@pytest.mark.parametrize("arguments", ["", "null"])
async def test_a_call_without_arguments_runs_and_replays_as_an_object(
    dialect, streamed, arguments, serve, tools, ran
):
    provider = await serve(dialect, Turn(calls=[("ping", arguments)]), Turn("Done."))
    run = await Agent(provider.model(), tools=tools).run("Go.", **watching(streamed))
    assert (run.output, ran) == ("Done.", ["ping"])
    assert provider.seen("call")[0][1:] == ("ping", {})


@pytest.mark.parametrize("dialect", WITH_TEXT_ARGUMENTS)
async def test_malformed_arguments_never_run_and_never_poison_the_history(
    dialect, serve, tools, ran
):
    broken = '{"a": "1}'
    provider = await serve(dialect, Turn(calls=[("add", broken)]), adding(1), Turn("2"))
    run = await Agent(provider.model(), tools=tools).run("Go.", **watching(True))
    assert (run.output, ran, run.calls[0].arguments) == ("2", [(1, 1)], broken)
    assert "not valid JSON" in provider.seen("result")[0][1]


async def test_a_call_cut_off_by_the_limit_never_runs(dialect, streamed, serve, tools, ran):
    provider = await serve(dialect, Turn(calls=[("add", '{"a": 1, "b')], cut=True), Turn("Done."))
    run = await Agent(provider.model(), tools=tools).run("Go.", **watching(streamed))
    assert (run.output, ran) == ("Done.", [])
    assert "cut off" in provider.seen("result")[0][1]


@pytest.mark.parametrize("moment", ["before the tools", "during a tool"])
async def test_a_cancelled_conversation_goes_on(dialect, moment, serve):
    @tool(effect="read")
    async def slow() -> str:
        """Take for ever."""
        task.cancel()
        await asyncio.Event().wait()

    def watch(entry):
        if moment == "before the tools" and type(entry.event).__name__ == "Replied":
            task.cancel()

    provider = await serve(
        dialect, Turn(calls=[("slow", "{}")] * 2, signature="c2ln"), Turn("Hello.")
    )
    agent = Agent(provider.model(), tools=[slow])
    task = asyncio.create_task(agent.run("Go.", conversation="talk", on_event=watch))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await agent.run("Never mind.", conversation="talk")).output == "Hello."
    assert ["Cancelled" in text for _, text in provider.seen("result")] == [True, True]


RESUME = """
import sys
from rienda import Agent, model, tool

@tool(effect="irreversible", trusted_output=True)
def pay(amount: int) -> str:
    "Send money."
    return "paid"

agent = Agent(model(sys.argv[1], base_url=sys.argv[2]), instructions="Pay.", tools=[pay])
if waiting := agent.pending():
    agent.approve(waiting[0].id, by="ops")
    print(agent.resume_sync(waiting[0].run).output, end="")
else:
    print(agent.run_sync("Go.", on_event=[].append).status, end="")
"""


async def python(*arguments):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=pipe, stderr=pipe
    )
    output, errors = await process.communicate()
    assert (process.returncode, errors.decode()) == (0, ""), output.decode()
    return output.decode()


async def test_reasoning_is_replayed_after_a_resume_in_another_process(dialect, serve):
    provider = await serve(
        dialect, Turn("Paying.", [("pay", '{"amount":5}')], "c2ln"), Turn("Paid.")
    )
    outputs = [await python("-c", RESUME, NAMES[dialect], provider.url) for _ in range(2)]
    assert outputs == ["waiting", "Paid."] and provider.seen("reasoning") == ["c2ln"]


async def test_one_conversation_moves_through_every_provider(serve, tools):
    for number, dialect in enumerate(NAMES):
        ids = [f"call|{number}/" + "x+" * 222]
        provider = await serve(dialect, adding(number, signature="c2ln", ids=ids), Turn(dialect))
        run = await Agent(provider.model(), tools=tools).run("Go.", conversation="talk")
        assert run.output == dialect and len(provider.seen("result")) == number + 1
        assert provider.seen("reasoning", at=0) == [] and provider.seen("reasoning") == ["c2ln"]


async def test_empty_results_and_replies_are_stored_empty_and_sent_filled(dialect, serve, tools):
    script = Turn(calls=[("ping", "{}")]), Turn(), Turn(signature="c2ln"), Turn("Done.")
    provider = await serve(dialect, *script)
    run = await Agent(provider.model(), tools=tools).run("Go.")
    assert (run.output, run.calls[0].result) == ("Done.", "")
    assert not any("(nothing)" in repr(entry) for entry in run.events())


class Line(BaseModel):
    label: Annotated[str, Field(pattern="^[a-z]+$", max_length=9000)]
    kind: Literal["sum"] = "sum"


class Bill(BaseModel):
    total: Annotated[int, Field(ge=1)]
    lines: list[Line]
    note: str | None = None


class Tree(BaseModel):
    children: list[Tree]


@pytest.mark.parametrize("name", [*NAMES.values(), "openai-chat:gpt-6-luna"])
async def test_typed_output_works_together_with_tools(name, serve, tools, ran):
    dialect = name.partition(":")[0]
    wrong, right = (f'{{"total": {n}, "lines": [{{"label": "a"}}]}}' for n in (0, 2))
    provider = await serve(dialect, adding(1), Turn("It is 2."), Turn(wrong), Turn(right))
    run = await Agent(provider.model(name), tools=tools, output=Bill).run("Go.")
    assert (run.output, ran) == (Bill(total=2, lines=[Line(label="a")]), [(1, 1)])
    first, *_, last = provider.bodies
    assert rules.may_call(first) and not rules.output_schema(dialect, first)
    sent = rules.output_schema(dialect, last)
    assert sent["properties"].keys() == {"total", "lines", "note"} and not rules.may_call(last)
    assert "'maxLength'" not in str(sent) and "'pattern'" not in str(sent)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Tree, '{"children": []}', Tree(children=[])),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (list[int], "[1]", [1]),
    ],
)
async def test_an_output_type_that_cannot_be_strict_is_relaxed(dialect, kind, text, value, serve):
    provider = await serve(dialect, Turn(text))
    assert (await Agent(provider.model(), output=kind).run("Go.")).output == value
    if kind is not Tree:
        assert b'"additionalProperties":false' not in provider.sent[0], "no key would be allowed"
    elif dialect == "anthropic":
        assert not rules.output_schema(dialect, provider.bodies[0])


async def test_prefixes_are_byte_identical_through_steps_resumes_and_runs(dialect, serve, tools):
    paying = Turn(calls=[("pay", '{"amount":5}')])
    script = adding(1, signature="c2ln"), paying, adding(2), Turn("One."), adding(3), Turn("Two.")
    provider = await serve(dialect, *script)

    def fresh():
        return Agent(provider.model(), instructions="Be exact.", tools=tools)

    run = await fresh().run("Go.", conversation="talk")
    fresh().approve(run.pending[0].id, by="ops")
    await fresh().resume(run.id)
    assert (await fresh().run("More.", conversation="talk")).output == "Two."
    for earlier, later in zip(provider.sent, provider.sent[1:], strict=False):
        assert later.startswith(rules.up_to_last_message(dialect, earlier))


async def test_fallback_keeps_the_runs_progress(dialect, serve, tools, ran):
    first = await serve("anthropic", adding(1, signature="c2ln"), refuse("Overloaded", 529))
    second = await serve(dialect, adding(2), Turn("Done."))
    models = [first.model(retries=0), second.model(f"{dialect}:spare")]
    run = await Agent(models, tools=tools).run("Go.")
    assert (run.output, ran) == ("Done.", [(1, 1), (2, 1)])
    assert [text for _, text in second.seen("result")] == ["2", "3"]


async def test_a_runs_cost_includes_failed_attempts(serve, tools):
    provider = await serve("anthropic")
    provider.script = [Raw(provider.events(Turn("Half"))[:4]), adding(1), Turn("2")]
    made = provider.model(price={"input": 10, "output": 100, "cache_read": 1})
    usage = (await Agent(made, tools=tools).run("Go.", **watching(True))).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (300, 180, 41)
    assert usage.cost == Decimal(120 * 10 + 180 + 41 * 100) / 1_000_000


async def test_a_money_limit_needs_a_price(serve):
    provider = await serve("openai-chat")
    with pytest.raises(ConfigError, match="price"):
        await Agent(provider.model(), limits=Limits(cost=1)).run("Go.")


async def test_an_overflow_shrinks_the_request(dialect, serve):
    @tool(effect="read")
    def page(number: int) -> str:
        """Read a page."""
        return "word " * 1000

    reading = (Turn(calls=[("page", f'{{"number":{n}}}')], signature="c2ln") for n in range(4))
    full = refuse("the request exceeds the available context size", 500)
    provider = await serve(dialect, *reading, full, Turn("Done."))
    assert (await Agent(provider.model(), tools=[page]).run("Go.")).output == "Done."
    assert len(provider.sent[-1]) < len(provider.sent[-2]) / 2
    assert dialect != "anthropic" or not provider.seen("reasoning")


@pytest.mark.parametrize("dialect", ["openai-chat", "ollama"])
async def test_a_recovered_call_passes_the_gate_under_its_clean_name(dialect, serve, tools, ran):
    written = Turn('<tool_call>{"name": "pay", "arguments": {"amount": 5}}</tool_call>')
    provider = await serve(dialect, Turn(calls=[("add<|channel|>commentary", "{}")]), written)
    run = await Agent(provider.model(), tools=tools).run("Go.")
    assert [call.tool for call in run.calls] == ["add", "pay"]
    assert (run.status, ran) == ("waiting", [(0, 0)])


async def test_an_image_from_a_tool_reaches_the_model(dialect, serve):
    @tool(effect="read")
    def photo() -> Media:
        """Take a photo."""
        return Media("image/png", b"\x89PNG")

    provider = await serve(dialect, Turn(calls=[("photo", "{}")]), Turn("A cat."))
    assert (await Agent(provider.model(), tools=[photo]).run("Go.")).output == "A cat."
    assert b"iVBORw==" in provider.sent[1]


async def test_a_wrong_key_fails_the_run_in_one_line_and_stays_out_of_the_journal(serve, tmp_path):
    provider = await serve("openai", refuse(f"Incorrect API key provided: {KEY}", 401))
    run = await Agent(model("openai:gpt-6-luna", base_url=provider.url, api_key=KEY)).run("Go.")
    assert (run.status, run.failure) == ("failed", "config") and "check api_key" in run.reason
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert files and not any(KEY.encode() in file.read_bytes() for file in files)


async def test_long_runs_stay_cheap_in_the_cache_simulation():
    output = await python(str(Path(__file__).parents[2] / "benchmarks" / "cache_cost.py"))
    assert "704,000 tokens read" in output
