"""The command line: a long run, or the replay of one episode."""

import argparse
import itertools
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from simulation.episode import play


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    """For each episode that failed: its seed, the check, and the complaint."""

    def report(self):
        return "\n".join(
            f"seed {seed} fails {check}: {complaint}\n"
            f"  PYTHONPATH=tests python -m simulation --replay {seed}"
            for seed, check, complaint in self.failures
        )


def simulate(steps, first_seed=0, keep_going=False):
    """Play episodes until they have taken that many random steps, or one has failed."""
    outcome, seeds = Outcome(), itertools.count(first_seed)
    while outcome.counts["steps"] < steps and (keep_going or not outcome.failures):
        world = play(seed := next(seeds))
        outcome.counts += world.counts
        outcome.counts["episodes"] += 1
        outcome.counts["closing steps"] += world.step - world.counts["steps"]
        if world.failures:
            outcome.failures.append((seed, *world.failures[0]))
    return outcome


def main():
    parser = argparse.ArgumentParser("python -m simulation")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first episode")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at a failure")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one episode's steps")
    given = parser.parse_args()
    if given.replay is not None:
        world = play(given.replay)
        print(*world.trace, sep="\n")
        return bool(world.failures)
    began = time.monotonic()
    outcome = simulate(given.steps, given.seed, given.keep_going)
    for name, count in sorted(outcome.counts.items()):
        print(f"{count:9,}  {name}")
    seconds = time.monotonic() - began
    print(outcome.report() or f"{outcome.counts['steps']:,} steps passed in {seconds:.0f} s")
    return bool(outcome.failures)


if __name__ == "__main__":
    sys.exit(main())
