"""What reviews by stretch buy, simulated through the real loop and set beside the theory.

    python benchmarks/reviews.py [trials]

A task has 20 steps, and each is right 95% of the time. A reviewer accepts every right stretch and
catches 90% of the wrong ones, which are then redone. The model keeps no count of its own: it works
until its history holds 20 results, and those alone decide whether the task succeeded.
"""

import asyncio
import math
import random
import statistics
import sys
from typing import NamedTuple

from rienda import Agent, Decision, Limits, Pending, Run, tool
from rienda.core.messages import Result
from rienda.models import Model, Reply, Request
from rienda.testing import call

STEPS, RIGHT, CAUGHT = 20, 0.95, 0.9
INTERVALS = (0, 20, 10, 5, 1)


class Figures(NamedTuple):
    success: float
    reviews: float
    steps: float


def theory(every: int) -> tuple[Figures, Figures]:
    """The mean and the standard deviation of each figure in one trial. 0 means no reviews."""
    length = every or STEPS
    stretches, right = STEPS // length, RIGHT**length
    accepted = right + (1 - right) * (1 - CAUGHT) if every else 1
    success = (right / accepted) ** stretches
    attempts, spread = stretches / accepted, math.sqrt(stretches * (1 - accepted)) / accepted
    return (
        Figures(success, attempts if every else 0, attempts * length),
        Figures(math.sqrt(success * (1 - success)), spread, spread * length),
    )


class Worker(Model):
    name = "worker"

    def __init__(self, dice: random.Random) -> None:
        self.dice = dice

    async def reply(self, request: Request) -> Reply:
        results = [each.text for each in request.messages if isinstance(each, Result)]
        if len(results) >= STEPS:
            return Reply("failure" if "wrong" in results else "success")
        right = self.dice.random() < RIGHT
        return Reply(calls=(call("work", step=len(results) + 1, right=right),))


@tool(effect="read", trusted_output=True)
async def work(step: int, right: bool) -> str:
    """Take one step of the task."""
    return "right" if right else "wrong"


async def simulate(every: int, trials: int, seed: int = 1) -> Figures:
    """The mean of each figure over the trials."""
    dice, reviews = random.Random(seed), []

    def reviewer(pending: Pending, run: Run) -> Decision:
        reviews.append(pending.id)
        wrong = any(line.endswith(": wrong") for line in pending.details)
        return Decision("revise" if wrong and dice.random() < CAUGHT else "approve")

    agent = Agent(
        Worker(dice),
        tools=[work],
        review_every=every,
        reviewer=reviewer,
        limits=Limits(steps=10_000),
        journal=":memory:",
    )
    runs = [await agent.run("Do the task") for _ in range(trials)]
    return Figures(
        statistics.fmean(run.output == "success" for run in runs),
        len(reviews) / trials,
        statistics.fmean(run.steps - 1 for run in runs),  # The last reply is the answer.
    )


def deviation(every: int, trials: int, measured: Figures) -> float:
    """How many standard errors the furthest figure is from the theory."""
    return max(
        abs(seen - mean) / (spread / math.sqrt(trials) or sys.float_info.epsilon)
        for seen, mean, spread in zip(measured, *theory(every), strict=True)
    )


def main(trials: int) -> int:
    print(f"{trials} trials a row, with the theory in brackets\n")
    print("| Review every | Success | Reviews | Agent steps | Standard errors off, at most |")
    print("|---|---|---|---|---|")
    furthest = 0.0
    for every in INTERVALS:
        seen, expected = asyncio.run(simulate(every, trials)), theory(every)[0]
        off = deviation(every, trials, seen)
        furthest = max(furthest, off)
        print(
            f"| {every or 'never'} | {seen.success:.1%} ({expected.success:.1%}) "
            f"| {seen.reviews:.1f} ({expected.reviews:.1f}) "
            f"| {seen.steps:.1f} ({expected.steps:.1f}) | {off:.1f} |"
        )
    return int(furthest > 3)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
