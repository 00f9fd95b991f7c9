"""What a long run's prompts cost on Anthropic: a simulation, not a bill.

    python benchmarks/cache_cost.py

A real agent, journal and adapter talk to a loopback mock of the Messages API, where a token is four
characters of a block's JSON. The mock applies Anthropic's documented rules:

- The prompt is the tools, the system blocks and the messages, in that order.
- At each of up to four marks the prefix is cached, if it has 1,024 tokens. A top-level
  `cache_control` marks the last block.
- A request reads the longest cached prefix that ends within 20 blocks before one of its marks.
- A change of `tool_choice` invalidates the messages, but not what comes before them.
- Reads cost 0.1 of the input price and writes 1.25. Nothing expires, as in a run whose steps are
  less than five minutes apart.
- A thinking block is refused if anything before it has changed.
"""

import asyncio
import hashlib
import itertools
import json
import sys
from typing import NamedTuple

from aiohttp import web

from rienda import Agent, Limits, model, tool

BASE, GROWTH = 2000, 800
SMALLEST, LOOK_BACK, READ, WRITE = 1024, 20, 0.1, 1.25


class Prompt(NamedTuple):
    tokens: int
    read: int
    written: int

    @property
    def billed(self) -> float:
        """In tokens at the plain input price."""
        return self.tokens - self.read - self.written + self.read * READ + self.written * WRITE


class Simulator:
    """Asks for `steps - 1` pages, thinking before each, and then answers."""

    def __init__(self, steps: int) -> None:
        self.steps, self.step = steps, 0
        self.cache: set[str] = set()
        self.prompts: list[Prompt] = []
        self.at_step: dict[int, int] = {}

    async def handle(self, request: web.Request) -> web.Response:
        body = await request.json()
        start = [*body.get("tools", ()), *body.get("system", ())]
        blocks = start + [block for message in body["messages"] for block in message["content"]]
        marks = [n for n, block in enumerate(blocks) if block.pop("cache_control", None)]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        running, keys, sizes = hashlib.sha256(), [], []
        for n, block in enumerate(blocks):
            if len(marks) > 4 or block.get("signature") not in (None, running.hexdigest()):
                refusal = {"error": {"message": "too many marks, or thinking out of its place"}}
                return web.json_response(refusal, status=400)
            text = json.dumps(block)
            running.update(text.encode())
            keys.append(running.hexdigest() + str(n >= len(start) and body.get("tool_choice")))
            sizes.append(len(text) // 4)
        prompt = self._charge(keys, list(itertools.accumulate(sizes)), marks)
        usage = {
            "input_tokens": prompt.tokens - prompt.read - prompt.written,
            "cache_read_input_tokens": prompt.read,
            "cache_creation_input_tokens": prompt.written,
            "output_tokens": 50,
        }
        return web.json_response(self._answer(body, running.hexdigest()) | {"usage": usage})

    def _charge(self, keys: list[str], ends: list[int], marks: list[int]) -> Prompt:
        near = (n for mark in marks for n in range(max(0, mark - LOOK_BACK + 1), mark + 1))
        read = max((ends[n] for n in near if keys[n] in self.cache), default=0)
        kept = [mark for mark in marks if ends[mark] >= SMALLEST]
        self.cache.update(keys[mark] for mark in kept)
        self.prompts.append(Prompt(ends[-1], read, max((ends[m] for m in kept), default=0) - read))
        return self.prompts[-1]

    def _answer(self, body: dict[str, object], signature: str) -> dict[str, object]:
        if "tool_choice" not in body:
            self.step += 1
            self.at_step[self.step] = len(self.prompts)
        if "tool_choice" in body or self.step == self.steps:
            return {
                "content": [{"type": "text", "text": "Noted. " * 200}],
                "stop_reason": "end_turn",
            }
        thinking = {"type": "thinking", "thinking": "", "signature": signature}
        call = {
            "id": f"toolu_{self.step:04}",
            "name": "page",
            "input": {"number": 1000 + self.step},
        }
        return {"content": [thinking, {"type": "tool_use", **call}], "stop_reason": "tool_use"}


async def simulate(steps: int, base: int, growth: int, cache: bool = True) -> Simulator:
    """A run whose instructions and results are padded with that many tokens."""

    @tool(effect="read", trusted_output=True)
    def page(number: int) -> str:
        """Read one page of the report."""
        return f"{number}" + "word" * growth

    simulator, app = Simulator(steps), web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/messages", simulator.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    agent = Agent(
        model("anthropic:claude-sonnet-5-6", base_url=url, api_key="none", cache=cache),
        instructions="Read" + "word" * base,
        tools=[page],
        limits=Limits(steps=2 * steps),
        journal=":memory:",
    )
    try:
        run = await agent.run("Read the report.")
    finally:
        await runner.cleanup()
    if run.status != "done" or run.usage.input_tokens != sum(p.tokens for p in simulator.prompts):
        sys.exit(f"the run is {run.status}, or miscounted its tokens: {run.reason}")
    return simulator


def totals(prompts: list[Prompt]) -> tuple[int, float]:
    return sum(prompt.tokens for prompt in prompts), sum(prompt.billed for prompt in prompts)


async def main() -> None:
    first, second = (await simulate(2, 0, 0)).prompts
    padding = BASE - first.tokens, GROWTH - (second.tokens - first.tokens)
    print(f"A simulation: {BASE:,} tokens at first, and {GROWTH} more with each step.\n")
    shares = {}
    for cache in (False, True):
        read, billed = totals((await simulate(40, *padding, cache)).prompts)
        shares[cache] = billed / read
        name = "the default" if cache else "cache=False"
        print(
            f"40 steps, {name}: {read:,} tokens read, billed as {billed:,.0f} ({billed / read:.1%})"
        )

    long = await simulate(400, *padding)
    print(f"\n{'steps':>9} {'tokens read':>12} {'billed as':>10} {'uncompacted':>12}")
    hundreds = []
    for last in range(100, 401, 100):
        read, billed = totals(long.prompts[long.at_step.get(last - 100, 0) : long.at_step[last]])
        whole = sum(BASE + GROWTH * step for step in range(last - 100, last))
        hundreds.append(read)
        print(f"{last - 99:>5}-{last} {read:>12,} {billed:>10,.0f} {whole:>12,}")
    read, billed = totals(long.prompts)
    largest = max(prompt.tokens for prompt in long.prompts)
    print(f"\n400 steps: {read:,} read, {billed / read:.1%} billed, largest prompt {largest:,}")
    if shares[True] > 0.2 or max(hundreds[2:]) > 1.15 * hundreds[1]:
        sys.exit("missed: at most a fifth for 40 steps, and linear growth past the budget")


if __name__ == "__main__":
    asyncio.run(main())
