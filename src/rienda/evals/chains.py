"""What independent errors predict for a long task, with and without reviews."""

import dataclasses
import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, structs

from rienda.errors import ConfigError
from rienda.evals.results import Evaluation

MAX_STEPS = 10_000
ASSUMPTION = "It assumes independent errors. Real ones cluster, so check it against an evaluation."
_MAX_SIMULATED_ATTEMPTS = 200_000_000


class Forecast(Struct, frozen=True):
    """Expected values for one task. None stands for a figure that has no finite value."""

    success: float
    half_life: float | None
    reviews: float
    agent_steps: float
    tokens_read: float
    tokens_per_success: float | None


@dataclass(frozen=True)
class Chain:
    """A task of `steps` steps, each right with probability `p`.

    After every `review_every` steps, and after a shorter last stretch, a reviewer catches a wrong
    stretch with probability `catch`. It is then redone from the history that it started with.
    """

    p: float = 0.95
    steps: int = 20
    review_every: int = 0
    catch: float = 0.9
    base_tokens: float = 2000
    tokens_per_step: float = 800

    def __post_init__(self) -> None:
        for name in ("p", "catch"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise ConfigError(f"{name} is a probability: write 0.95 for 95%, not {value:g}")
        if not 1 <= self.steps <= MAX_STEPS:
            raise ConfigError(f"steps must lie between 1 and {MAX_STEPS:,}")
        for name in ("review_every", "base_tokens", "tokens_per_step"):
            if not 0 <= getattr(self, name) < 1e12:
                raise ConfigError(f"{name} must be zero or a positive number")

    @classmethod
    def fitted(cls, evaluation: Evaluation) -> Chain:
        """The chain that gives an evaluation's pass rate at its usual length."""
        trials = [trial for trial in evaluation.graded if trial.steps]
        if not trials:
            raise ConfigError("that evaluation records no steps: use one saved by rienda eval")
        # Failed trials stop early or loop, so they say little about the task's length.
        usual = [trial for trial in trials if trial.passed] or trials
        steps = round(statistics.mean(trial.steps or 0 for trial in usual))
        # A trial of n steps reads B + g(n - 1)/2 tokens a step.
        halves = [((trial.steps or 1) - 1) / 2 for trial in trials]
        read = [(trial.input_tokens or 0) / (trial.steps or 1) for trial in trials]
        growth = statistics.linear_regression(halves, read).slope if len(set(halves)) > 1 else 0
        growth = max(growth, 0)
        base = max(statistics.mean(read) - growth * statistics.mean(halves), 0)
        p = evaluation.pass_hat[1].value ** (1 / steps)
        return cls(p, steps, base_tokens=round(base), tokens_per_step=round(growth))

    def _stretches(self) -> Iterator[tuple[int, int, int]]:
        """Runs of equal stretches: their first step, their length and how many there are."""
        length = self.review_every or self.steps
        count, rest = divmod(self.steps, length)
        if count:
            yield 0, length, count
        if rest:
            yield count * length, rest, 1

    def _tokens(self, start: int, end: int) -> float:
        """What the steps from `start` up to `end` read, counting from 0."""
        return (end - start) * (self.base_tokens + self.tokens_per_step * (start + end - 1) / 2)

    def _result(self, success: float, attempts: float, steps: float, tokens: float) -> Forecast:
        half_life = None if self.p == 1 else math.log(0.5) / math.log(self.p) if self.p else 0.0
        each = tokens / success if success else math.inf
        reviews = attempts if self.review_every else 0.0
        return Forecast(
            success, half_life, reviews, steps, tokens, each if each < math.inf else None
        )

    def forecast(self) -> Forecast:
        success, attempts, steps, tokens = 1.0, 0.0, 0.0, 0.0
        for start, length, count in self._stretches():
            right = self.p**length
            accepted = right + (1 - right) * (1 - self.catch) if self.review_every else 1
            if accepted < 1e-200:
                raise ConfigError("no stretch would ever be accepted: review more often")
            success *= (right / accepted) ** count
            attempts += count / accepted
            steps += count * length / accepted
            tokens += self._tokens(start, start + count * length) / accepted
        return self._result(success, attempts, steps, tokens)

    def simulate(self, runs: int = 10_000, seed: int = 0) -> Forecast:
        """The same figures, as means over runs that are played out."""
        expected = max(self.forecast().reviews, 1)
        if not 1 <= runs <= 10**7 or expected * max(runs, 2000) > _MAX_SIMULATED_ATTEMPTS:
            raise ConfigError(f"cannot simulate {runs:,} runs of {expected:,.0f} attempts each")
        draw, catch = random.Random(seed).binomialvariate, self.catch if self.review_every else 0
        right, attempts, steps, tokens = runs, 0, 0, 0.0
        for first, length, count in self._stretches():
            for start in range(first, first + count * length, length):
                # Runs are alike, so they are counted: those right so far, and those already wrong.
                for working, was_right in ((right, True), (runs - right, False)):
                    while working:
                        attempts, steps = attempts + working, steps + working * length
                        tokens += working * self._tokens(start, start + length)
                        wrong = working - draw(working, self.p**length)
                        working = draw(wrong, catch)
                        right -= wrong - working if was_right else 0
        return self._result(right / runs, attempts / runs, steps / runs, tokens / runs)

    def recommend(self, step: float, review: float, failure: float = 0) -> tuple[int, float]:
        """The review interval (0 for never) with the least cost per success, and that cost.

        The arguments are the costs of a step, of a review, and of delivering a wrong result.
        """
        if not all(0 <= each < math.inf for each in (step, review, failure)):
            raise ConfigError("costs must be zero or positive numbers")

        def cost(interval: int) -> float:
            try:
                f = dataclasses.replace(self, review_every=interval).forecast()
            except ConfigError:
                return math.inf
            spent = f.agent_steps * step + f.reviews * review + (1 - f.success) * failure
            return spent / f.success if f.success else math.inf

        best = min(range(self.steps + 1), key=cost)
        if cost(best) == math.inf:
            raise ConfigError("the task never succeeds, whatever the review interval")
        return best, cost(best)


def outlook(
    chain: Chain,
    runs: int,
    seed: int,
    costs: tuple[float, float, float] | None,
    measured: Evaluation | None,
) -> dict[str, Any]:
    """The forecast, with whichever of a simulation, a recommendation and a measurement apply."""
    found = structs.asdict(chain.forecast())
    found |= {"inputs": dataclasses.asdict(chain), "assumption": ASSUMPTION}
    if runs:
        found["simulated"] = chain.simulate(runs, seed)
    if costs:
        interval, cost = chain.recommend(*costs)
        found["recommended"] = {"review_every": interval, "cost_per_success": cost}
    if measured:
        rate, curve = measured.pass_hat[1].value, measured.figures["pass_hat_k"]
        found["measured"] = {
            "success": rate,
            "steps": Chain.fitted(measured).steps,
            "pass_hat_k": curve,
            "pass_hat_k_if_independent": {k: rate**k for k in curve},
        }
    return found
