"""Each surface at a usual size and at ten times that: nothing may grow faster than its job.

Figures are CPU time of this process, with the journal in a file. Name surfaces to run only those.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from functools import partial
from pathlib import Path

import scripted_server
from contenders import add

from rienda import Agent, Cap, Limits, McpServer, audit, model, schema_tool, tool
from rienda.core.events import Charge
from rienda.journal.sqlite import SqliteJournal
from rienda.models import Model, Reply
from rienda.testing import call

LONG = Limits(steps=100_000)


class Counting(Model):
    """Makes `count` steps of calls, and then answers."""

    def __init__(self, count, calls):
        self.left, self.calls = iter(range(count)), calls

    async def reply(self, request):
        if not request.may_call:
            return Reply("A summary.")
        step = next(self.left, None)
        return Reply("done") if step is None else Reply(calls=tuple(self.calls(step)))


async def timed(work, units, repeats=1):
    """Milliseconds of CPU for each unit of the work."""
    began = time.process_time()
    for _ in range(repeats):
        await work()
    return (time.process_time() - began) * 1000 / units / repeats


async def stepping(agent, steps, streamed=False):
    async def work():
        run = await agent.run(f"STEPS={steps}", on_event=(lambda entry: None) if streamed else None)
        assert run.output == f"done {steps}"

    await work()
    return await timed(work, steps + 1, 400 // steps)


async def adapter(provider, streamed, url, journal, steps):
    base = url if provider.startswith("openai") else url.removesuffix("/v1")
    llm = model(f"{provider}:scripted", base_url=base, api_key="none", window=200_000)
    agent = Agent(llm, tools=[tool(add, effect="read")], limits=LONG, journal=journal)
    return await stepping(agent, steps, streamed)


async def blocking_tool(url, journal, steps):
    def blocking(a: int, b: int) -> str:
        return f"RESULT: {a + b} " + "x" * 1000

    llm, tools = (
        model("openai-chat:scripted", base_url=url),
        [tool(blocking, name="add", effect="read")],
    )
    return await stepping(Agent(llm, tools=tools, limits=LONG, journal=journal), steps)


async def many_tools(url, journal, count):
    schema = {
        "type": "object",
        "properties": {"key": {"type": "string", "description": "Which one"}},
    }
    tools = [
        schema_tool(f"look_{n}", f"Look up thing {n}. " * 5, schema, repr) for n in range(count)
    ]
    llm, tools = model("openai-chat:scripted", base_url=url), [*tools, tool(add, effect="read")]
    return await stepping(Agent(llm, tools=tools, limits=LONG, journal=journal), 20)


async def mcp_calls(url, journal, steps):
    arguments = ["-m", "rienda.demos.bank_server"]
    server = McpServer(command=sys.executable, args=arguments, effects={"*": "read"}, pin=False)
    llm = Counting(
        steps, lambda n: [call("mortgage_payment", principal=n + 1, years=9, rate_percent=3)]
    )
    async with server:
        agent = Agent(llm, tools=[server], limits=LONG, journal=journal)
        return await timed(partial(agent.run, "go"), steps)


async def parallel_calls(url, journal, count):
    llm = Counting(1, lambda _: [call("add", a=n, b=1) for n in range(count)])
    agent = Agent(llm, tools=[tool(add, effect="read")], journal=journal)
    return await timed(partial(agent.run, "go"), count)


async def resuming(url, journal, steps):
    llm = Counting(steps, lambda n: [call("add" if n < steps - 1 else "ask", a=n, b=1)])
    tools = [tool(add, effect="read"), tool(add, name="ask")]
    agent = Agent(llm, tools=tools, limits=LONG, journal=journal)
    run = await agent.run("go")
    agent.approve(run.pending[0].id, by="bench")
    elsewhere = agent.replace(
        journal=SqliteJournal(journal)
    )  # As a new process, with nothing kept.
    return await timed(partial(elsewhere.resume, run.id), steps)


async def conversation(url, journal, turns):
    llm = model("openai-chat:scripted", base_url=url, api_key="none")
    agent = Agent(llm, journal=journal)
    return await timed(partial(agent.run, "STEPS=0", conversation="chat"), 1, turns)


async def filled(journal, events):
    """A journal of runs that each make 100 capped calls in 324 events."""
    cap = Cap("a", per_day=10**12)
    tools = [tool(lambda a: 1, name="spend", effect="read", cap=cap)]
    for _ in range(events // 324):
        llm = Counting(20, lambda n: [call("spend", a=5 * n + k) for k in range(5)])
        await (agent := Agent(llm, tools=tools, journal=journal)).run("go")
    return agent.store


async def cap_and_audit(url, journal, events):
    store = await filled(journal, events)
    charge = Charge("day/agent/spend", Decimal(1), "day")
    assert store.spent(charge) == events // 324 * sum(range(100))
    check = await timed(partial(store.run_blocking, store.spent, charge), 1, 2000)
    print(f"| A cap check at {events:,} events: {check:.3g} ms | | | |")

    async def verify():
        assert not audit.verify(store).faults

    return await timed(verify, events)


SURFACES = {
    f"{provider}, {'streamed' if streamed else 'whole'}": (
        partial(adapter, provider, streamed),
        20,
        "steps",
        "step",
    )
    for provider in ("openai-chat", "openai", "anthropic", "gemini", "ollama")
    for streamed in (False, True)
} | {
    "blocking tool": (blocking_tool, 20, "steps", "step"),
    "tools": (many_tools, 100, "tools", "step"),
    "mcp": (mcp_calls, 100, "calls", "call"),
    "parallel": (parallel_calls, 100, "calls in a turn", "call"),
    "resume": (resuming, 200, "steps", "step resumed"),
    "conversation": (conversation, 40, "turns", "turn"),
    "audit": (cap_and_audit, 100_000, "events", "event"),
}


def commands(folder):
    """Whole processes, against one that only imports typer."""
    environment = os.environ | {"RIENDA_JOURNAL": str(folder / "commands.db")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    rienda = str(Path(sys.executable).with_name("rienda"))
    contenders = [[sys.executable, "-c", "import typer"], [rienda, "--help"], [rienda, "pending"]]
    times = [[] for _ in contenders]
    for _ in range(21):
        for command, seen in zip(contenders, times, strict=True):
            began = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            seen.append(time.perf_counter() - began)
    floor, *ours = map(statistics.median, times)
    for command, seconds in zip(contenders[1:], ours, strict=True):
        print(
            f"rienda {command[1]}: {seconds * 1000:.0f} ms, {seconds / floor:.1f}× importing typer"
        )


async def main(folder, wanted):
    print("| Surface | Usual size | Ten times that | Growth per unit |\n|---|---|---|---|")
    with scripted_server.running() as url:
        for index, (name, (measure, size, what, unit)) in enumerate(SURFACES.items()):
            if not wanted or name.partition(",")[0] in wanted:
                small, large = [
                    await measure(url, folder / f"{index}-{n}.db", n) for n in (size, size * 10)
                ]
                first = f"{small:.3g} ms a {unit}, {size:,} {what}"
                print(f"| {name} | {first} | {large:.3g} ms | {large / small:.2f}× |", flush=True)
    if not wanted or "commands" in wanted:
        commands(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), sys.argv[1:]))
