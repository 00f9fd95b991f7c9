"""One framework doing one measurement, in a process of its own. `overhead.py` starts it.

Every contender has the same tool, async where it can be, and the same server. Telemetry, tracing
and console output are off. rienda has its defaults, but for its step limit.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

MOST = 10_000


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return f"RESULT: {a + b} " + "x" * 1000


async def rienda(folder, **declarations):
    from rienda import Agent, Limits, tool

    tools = [tool(add, **declarations or {"effect": "read"})]
    agent = Agent(
        "openai-chat:scripted", tools=tools, limits=Limits(steps=MOST), journal=folder / "rienda.db"
    )

    async def run(task):
        return (await agent.run(task)).output

    return run


async def rienda_writes(folder):
    return await rienda(folder, effect="write", autonomy="auto", trusted_output=True)


async def bare_aiohttp(folder):
    """No framework at all: no validation, gate, retries or journal. It shows the ceiling."""
    import aiohttp
    import msgspec

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

    async def run(task):
        messages = [{"role": "user", "content": task}]
        while True:
            async with session.post(url, data=msgspec.json.encode({"messages": messages})) as reply:
                said = msgspec.json.decode(await reply.read())["choices"][0]["message"]
            if not said.get("tool_calls"):
                return said["content"]
            arguments = msgspec.json.decode(said["tool_calls"][0]["function"]["arguments"])
            messages += [said, {"role": "tool", "content": await add(**arguments)}]

    return run


async def agno(folder):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    agent = Agent(model=OpenAIChat(id="scripted"), tools=[add], telemetry=False)

    async def run(task):
        return (await agent.arun(task)).content

    return run


async def pydantic_ai(folder, tool=add, **settings):
    from pydantic_ai import Agent, UsageLimits

    agent = Agent("openai-chat:scripted", name="bench", tools=[tool], **settings)

    async def run(task):
        return (await agent.run(task, usage_limits=UsageLimits(request_limit=MOST))).output

    return run


async def pydantic_ai_dbos(folder):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    database = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
    run = await pydantic_ai(folder, DBOS.step()(add), capabilities=[DBOSDurability()])
    workflow = DBOS.workflow()(run)
    DBOS.launch()
    return workflow


async def openai_agents(folder):
    import agents

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")
    model = agents.OpenAIProvider().get_model("scripted")
    agent = agents.Agent(name="bench", model=model, tools=[agents.function_tool(add)])

    async def run(task):
        return (await agents.Runner.run(agent, task, max_turns=MOST)).final_output

    return run


async def langchain(folder, **settings):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="scripted"), tools=[add], **settings)
    durable = {"durability": "sync"} if settings else {}

    async def run(task):
        config = {"recursion_limit": MOST, "configurable": {"thread_id": os.urandom(8).hex()}}
        state = await agent.ainvoke({"messages": [("user", task)]}, config, **durable)
        return state["messages"][-1].content

    return run


async def langgraph_sqlite(folder, **settings):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = AsyncSqliteSaver(await aiosqlite.connect(folder / "langgraph.db"))
    return await langchain(folder, checkpointer=saver, **settings)


async def langgraph_delta(folder):
    """Its beta channel, which stores each message once and not the whole list at every step."""
    from typing import Annotated

    from langchain.agents import AgentState
    from langchain_core.messages import convert_to_messages
    from langgraph.channels import DeltaChannel

    def extend(messages, writes):
        return [*messages, *(each for write in writes for each in convert_to_messages(write))]

    class State(AgentState):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]

    return await langgraph_sqlite(folder, state_schema=State)


async def smolagents(folder):
    from concurrent.futures import ThreadPoolExecutor

    import smolagents

    class Add(smolagents.Tool):
        name, description, output_type = "add", "Add two numbers.", "string"
        inputs = {name: {"type": "integer", "description": name} for name in "ab"}  # noqa: RUF012

        def forward(self, a, b):
            return f"RESULT: {a + b} " + "x" * 1000

    model, threads = smolagents.OpenAIModel("scripted"), ThreadPoolExecutor(200)

    def blocking(task):  # It has no async loop, and an agent holds one run at a time.
        return smolagents.ToolCallingAgent([Add()], model, max_steps=MOST, verbosity_level=-1).run(
            task
        )

    return lambda task: asyncio.get_running_loop().run_in_executor(threads, blocking, task)


async def checked(run, steps):
    answer = await run(f"STEPS={steps}")
    assert answer == f"done {steps}", answer


def stored(folder):
    """The bytes that the databases hold, once their logs are folded in."""
    import sqlite3

    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return sum(sqlite3.connect(path).execute(pages).fetchone()[0] for path in folder.glob("*.db"))


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def measure(name, measure, steps, folder):
    run = await globals()[name](folder)
    await checked(run, 1)
    if measure == "start":
        return {}
    await checked(run, 3)
    before, cpu, wall = stored(folder), time.process_time(), time.perf_counter()
    if measure == "concurrent":
        await asyncio.gather(*(checked(run, steps) for _ in range(200)))
        return {"rate": 200 / (time.perf_counter() - wall), "memory": peak_megabytes()}
    runs = max(1, 200 // steps)
    for _ in range(runs):
        await checked(run, steps)
    cpu = (time.process_time() - cpu) * 1000 / runs / (steps + 1)
    return {"cpu": cpu, "bytes": (stored(folder) - before) / runs}


async def main(name, kind, steps, folder):
    print(json.dumps(await measure(name, kind, int(steps), Path(folder))), flush=True)
    os._exit(0)  # Shutting down is not measured, and some peers leave threads running.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
