"""Graded trials, and the figures that they add up to."""

import os
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rienda.errors import ConfigError
from rienda.evals import peer_results, statistics
from rienda.evals.records import Layout, truth
from rienda.evals.spelling import identifier
from rienda.evals.statistics import Comparison, Estimate, Tally

NO_TOOL = "none"
_NO_ERROR = ("no", "none", "null", "false", "0", "-", "n/a", "nan", "[]")
_UNFINISHED = ("error", "failed", "timeout", "cancelled", "skipped", "waiting", "running")


class Line(Struct, frozen=True):
    """One line of a trial's trace."""

    kind: Literal["user", "reply", "call", "gate", "person", "result", "error"]
    text: str


class Trial(Struct, frozen=True, omit_defaults=True):
    task: str
    trial: int | str
    passed: bool
    outage: bool = False
    """A provider was down, so the trial counts neither for nor against the agent."""
    faults: tuple[str, ...] = ()
    choices: tuple[tuple[str, str], ...] = ()
    """Each tool that was expected, with the one that was called in its place."""
    stood_in: tuple[str, ...] = ()
    steps: int | None = None
    approvals: int | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: Decimal | None = None
    trace: tuple[Line, ...] = ()
    """Kept for the trials that did not pass."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "task", identifier(str(self.task)))


_TRIALS = Layout(
    {"task": "task_id case case_id", "trial": "attempt epoch", "passed": "pass success reward"},
    header_has=["passed"],
    listed_under=["trials"],
)


@dataclass(frozen=True, repr=False)
class Evaluation:
    trials: list[Trial]
    agent: str = ""
    model: str = ""
    suite: str = ""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Evaluation:
        """Read a saved evaluation, or trials graded elsewhere: `task`, `trial` and `passed`."""
        if Path(path).suffix == ".eval":
            raise ConfigError(
                f"{path}: convert it first, with `inspect log dump {path} > log.json`"
            )
        beside, records = _TRIALS.read(path)
        records = peer_results.trials(os.fspath(path), beside) or records
        trials: dict[tuple[str, str], Trial] = {}
        counts: Counter[str] = Counter()
        for where, written in records:
            fields = _TRIALS.fields(where, written)
            for name in {"task", "passed"} - fields.keys():
                raise ConfigError(f"{where}: {name!r} is missing")
            task = fields["task"] = identifier(str(fields["task"]))
            number = fields["trial"] = _number(fields.get("trial", counts[task] + 1))
            counts[task] += 1
            for name in fields.keys() & {"passed", "outage"}:
                fields[name] = truth(fields[name], f"{where}: {name}")
            if fields["passed"] and (why := _went_wrong(fields)):
                raise ConfigError(f"{where}: the trial is marked as passed, but has {why}")
            if isinstance(fields.get("seconds"), Decimal):
                fields["seconds"] = float(fields["seconds"])
            if (task, str(number)) in trials:
                raise ConfigError(f"{where}: trial {number} of task {task} is there twice")
            try:
                trials[task, str(number)] = msgspec.convert(fields, Trial, strict=False)
            except msgspec.ValidationError as error:
                raise ConfigError(f"{where}: {error}") from None
        if not trials:
            raise ConfigError(f"{path} holds no trials")
        about = {"suite": Path(path).name} | beside
        return cls(
            [*trials.values()], *(str(about.get(k, "")) for k in ("agent", "model", "suite"))
        )

    @cached_property
    def graded(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.outage]

    @cached_property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.graded if not trial.passed]

    @property
    def outages(self) -> int:
        return len(self.trials) - len(self.graded)

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        runs = Counter(trial.task for trial in self.graded)
        failed = Counter(trial.task for trial in self.failures)
        return {task: (count - failed[task], count) for task, count in runs.items()}

    @cached_property
    def pass_hat(self) -> dict[int, Estimate]:
        return statistics.pass_hat(self.tallies.values())

    @cached_property
    def pass_at(self) -> dict[int, Estimate]:
        return statistics.pass_at(self.tallies.values())

    @cached_property
    def confusion(self) -> dict[str, dict[str, int]]:
        """Counts by the tool that was expected, then by the one that was called."""
        pairs = Counter(pair for trial in self.graded for pair in trial.choices)
        names = sorted({name for pair in pairs for name in pair}, key=lambda n: (n == NO_TOOL, n))
        expected = {name for name, _ in pairs}
        return {a: {b: pairs[a, b] for b in names} for a in names if a in expected}

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Every figure, as JSON. One that was not measured on every graded trial is None."""
        passed = len(self.graded) - len(self.failures)

        def per(count: int, *fields: str) -> float | None:
            values = [getattr(trial, name) for trial in self.graded for name in fields]
            return float(sum(values)) / count if count and None not in values else None

        times = sorted(trial.seconds for trial in self.graded if trial.seconds is not None)
        figures: dict[str, Any] = {
            "tasks": len(self.tallies),
            "passed": passed,
            "failed": len(self.failures),
            "outages": self.outages,
        }
        for name, curve in (("pass_hat_k", self.pass_hat), ("pass_at_k", self.pass_at)):
            figures[name] = {k: each.value for k, each in curve.items()}
            figures[f"{name}_interval"] = {k: [each.low, each.high] for k, each in curve.items()}
        return figures | {
            "confusion": self.confusion,
            "steps_per_trial": per(len(self.graded), "steps"),
            "approvals_per_trial": per(len(self.graded), "approvals"),
            "seconds_median": times[(len(times) - 1) // 2] if times else None,
            "seconds_p95": times[(len(times) * 95 - 1) // 100] if times else None,
            "tokens_per_trial": per(len(self.graded), "input_tokens", "output_tokens"),
            "tokens_per_success": per(passed, "input_tokens", "output_tokens"),
            "cost_per_trial": per(len(self.graded), "cost"),
            "cost_per_success": per(passed, "cost"),
            "stood_in": sorted({name for trial in self.trials for name in trial.stood_in}),
        }

    def compare(self, before: Evaluation) -> Comparison:
        """How this evaluation differs from an earlier one, task by task."""
        return statistics.compare(before.tallies, self.tallies)

    def shortfall(self, rate: float, k: int = 1) -> str:
        """Why pass^k is not shown to reach that rate. Empty if it is."""
        if not 0 <= rate <= 1:
            raise ConfigError(f"a pass rate lies between 0 and 1, so {rate:g} is not one")
        tasks = len({trial.task for trial in self.trials})
        measured = self.pass_hat[k].tasks if k in self.pass_hat else 0
        if measured < tasks:
            return (
                f"pass^{k} is unknown: {tasks - measured} of {tasks} tasks have fewer than {k} "
                f"graded trials ({self.outages} were lost to outages)"
            )
        value = self.pass_hat[k].value
        return f"pass^{k} is {value:.3f}, under {rate:g}" if value < rate - 1e-9 else ""

    def require(self, rate: float = 1, k: int = 1) -> None:
        """Fail a test, naming the faults, unless pass^k reaches that rate."""
        __tracebackhide__ = True
        if why := self.shortfall(rate, k):
            faults = dict.fromkeys(f"{t.task}: {'; '.join(t.faults)}" for t in self.failures)
            raise AssertionError("\n  ".join([why, *list(faults)[:20]]))

    def to_json(self, comparison: Comparison | None = None) -> str:
        """The figures and the trials. `load` reads this back."""
        about = {"agent": self.agent, "model": self.model, "suite": self.suite}
        compared = {"comparison": comparison} if comparison else {}
        return msgspec.json.encode(
            about | self.figures | compared | {"trials": self.trials}
        ).decode()

    def __repr__(self) -> str:
        counts = (f"{self.figures[name]} {name}" for name in ("passed", "failed", "outages"))
        return f"<Evaluation: {', '.join(counts)}>"


def _went_wrong(fields: dict[str, Any]) -> str:
    """The field, if any, which says that a trial had a fault or never ended."""
    for name in ("faults", "error"):
        if str(fields.get(name) or "no").lower() not in _NO_ERROR:
            return f"{name} {fields[name]!r:.80}"
    status = str(fields.get("status", "")).lower()
    return f"the status {status!r}" if status in _UNFINISHED else ""


def _number(value: object) -> int | str:
    text = identifier(str(value))
    return int(text) if text.isdecimal() and len(text) < 10 else text
