"""pass^k, pass@k and paired differences. Tasks, not trials, are the independent units."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, quantiles

from msgspec import Struct

from rienda.errors import ConfigError

Tally = tuple[int, int]
"""A task's successes and its trials."""
_Z = 1.959964
_RESAMPLES = 10_000


class Estimate(Struct, frozen=True):
    """A rate with its 95% interval, and the number of tasks behind it."""

    value: float
    low: float
    high: float
    tasks: int


def wilson(rate: float, size: float) -> tuple[float, float]:
    """The 95% score interval of a proportion."""
    pull = _Z**2 / size
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return max(0.0, min(low, rate)), min(1.0, max(high, rate))


def _estimate(values: list[tuple[float, int]], draws: float) -> Estimate:
    """The mean of per-task values, each given with how many tasks have it.

    The interval is Wilson's at the effective sample size, which lies between the number of tasks
    (their trials always agree) and `draws` (they are independent). One imagined task of the
    greatest variance keeps a few alike tasks from passing for independence.
    """
    tasks = sum(count for _, count in values)
    mean = min(1.0, sum(value * count for value, count in values) / tasks)
    greatest = mean * (1 - mean)
    variance = (greatest + sum(count * (value - mean) ** 2 for value, count in values)) / tasks
    size = max(tasks, min(draws, tasks * greatest / variance)) if variance else tasks
    return Estimate(mean, *wilson(mean, size), tasks)


def _all_of_k(tallies: Iterable[Tally]) -> Iterator[Estimate]:
    """For each k, the mean of C(c, k) / C(n, k) over the tasks that have k trials."""
    counts = Counter(tallies)
    chances, k = dict.fromkeys(counts, 1.0), 0
    while chances := {
        (c, n): p * max(c - k, 0) / (n - k) for (c, n), p in chances.items() if n > k
    }:
        k += 1
        draws = sum(n * counts[c, n] for c, n in chances) / k
        yield _estimate([(chance, counts[tally]) for tally, chance in chances.items()], draws)


def pass_hat(tallies: Iterable[Tally]) -> dict[int, Estimate]:
    """The chance that all of k trials of a task pass."""
    return dict(enumerate(_all_of_k(tallies), 1))


def pass_at(tallies: Iterable[Tally]) -> dict[int, Estimate]:
    """The chance that at least one of k trials of a task passes."""
    failing = enumerate(_all_of_k((n - c, n) for c, n in tallies), 1)
    return {k: Estimate(1 - e.value, 1 - e.high, 1 - e.low, e.tasks) for k, e in failing}


class Comparison(Struct, frozen=True):
    """Two pass rates on the tasks that both evaluations have."""

    tasks: int
    unpaired: int
    before: float
    after: float
    difference: float
    low: float
    high: float
    p_value: float
    """How often chance alone would give a difference this large."""
    better: list[str]
    worse: list[str]


def _resampled_mean(changes: Counter[float], dice: random.Random) -> float:
    """The mean of a resample. Equal changes are drawn together, so more tasks cost no more."""
    size = draws = pool = changes.total()
    total = 0.0
    for change, count in changes.items():
        drawn = dice.binomialvariate(draws, count / pool)
        total, draws, pool = total + change * drawn, draws - drawn, pool - count
    return total / size


def _flipped_sum(changes: Counter[float], dice: random.Random) -> float:
    return sum(change * (2 * dice.binomialvariate(n) - n) for change, n in changes.items())


def compare(before: Mapping[str, Tally], after: Mapping[str, Tally]) -> Comparison:
    """A paired sign-flip test and a paired bootstrap interval, both seeded."""
    shared = [task for task in after if task in before]
    if not shared:
        raise ConfigError("the two evaluations have no task in common")
    old, new = ({task: t[task][0] / t[task][1] for task in shared} for t in (before, after))
    change = {task: new[task] - old[task] for task in shared}
    changes, dice = Counter(sorted(change.values())), random.Random(0)
    low, *_, high = quantiles((_resampled_mean(changes, dice) for _ in range(_RESAMPLES)), n=40)
    observed = abs(sum(change.values())) - 1e-9
    as_large = sum(abs(_flipped_sum(changes, dice)) >= observed for _ in range(_RESAMPLES))
    return Comparison(
        tasks=len(shared),
        unpaired=len(before.keys() ^ after.keys()),
        before=fmean(old.values()),
        after=fmean(new.values()),
        difference=fmean(change.values()),
        low=low,
        high=high,
        p_value=(as_large + 1) / (_RESAMPLES + 1),
        better=[task for task in shared if change[task] > 0],
        worse=[task for task in shared if change[task] < 0],
    )
