"""Reviews by stretch, through the real loop, give what the theory says."""

import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

reviews = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/reviews.py"))
)

TRIALS = 60
TABLE = {
    0: (0.358, 0, 20),
    20: (0.848, 2.4, 47.3),
    10: (0.878, 3.1, 31.3),
    5: (0.891, 5.0, 25.1),
    1: (0.900, 20.9, 20.9),
}


@pytest.mark.parametrize("every", TABLE)
def test_the_theory_gives_the_table(every):
    success, count, steps = reviews.theory(every)[0]
    assert (round(success, 3), round(count, 1), round(steps, 1)) == TABLE[every]


@pytest.mark.parametrize("every", TABLE)
async def test_the_loop_is_within_three_standard_errors_of_the_theory(every):
    measured = await reviews.simulate(every, TRIALS)
    assert reviews.deviation(every, TRIALS, measured) < 3, measured


@pytest.mark.parametrize("every", [10, 5, 1])
async def test_the_loop_gives_exactly_what_the_same_dice_give_without_it(every):
    dice, trials, attempts, successes = random.Random(7), 10, 0, 0
    for _ in range(trials):
        accepted = []
        while len(accepted) < 20:
            stretch = [dice.random() < 0.95 for _ in range(every)]
            attempts += 1
            if all(stretch) or dice.random() >= 0.9:
                accepted += stretch
        successes += all(accepted)
    expected = (successes / trials, attempts / trials, attempts * every / trials)
    assert await reviews.simulate(every, trials, seed=7) == pytest.approx(expected)
