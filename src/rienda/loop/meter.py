"""What a run and its sub-agents have used of their limits."""

import time

from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.journal.log import RunLog

OUT_OF_TIME = "it reached its limit of working time (Limits.seconds)"
_CLOCK_SLACK = 1.0


class Meter:
    """One stretch of driving. A sub-agent also spends from the meter of each run above it."""

    def __init__(self, log: RunLog, config: AgentConfig, parent: "Meter | None") -> None:
        self._log, self.config = log, config
        self.chain: list[Meter] = [self, *parent.chain] if parent else [self]
        self.children: dict[str, Meter] = {}
        """The meters of the sub-agents at work, by call."""
        self.in_flight: e.Spend | None = None
        """The request that its model is answering."""
        self._stopwatch_zero = time.monotonic() - log.state.worked

    def spend(self) -> e.Spend:
        """What this run and those below it have used, or are about to."""
        live = {name: child.spend() for name, child in self.children.items()}
        return self._log.state.spend(live | {"": self.in_flight} if self.in_flight else live)

    def start_stopwatch(self) -> None:
        self._stopwatch_zero = time.monotonic() - self._log.state.worked

    def seconds_left(self) -> float | None:
        limited = [each for each in self.chain if each.config.limits.seconds]
        return min(((m.config.limits.seconds or 0) - m._worked() for m in limited), default=None)

    def correct_clock(self) -> None:
        """A jump of the journal's clock must not be stored as work, and use up the limit."""
        state = self._log.state
        by_journal = state.worked + max(0.0, self._log.journal.now() - state.clock)
        if abs(by_journal - self._worked()) > _CLOCK_SLACK:
            self._log.stage(e.ClockJumped(self._worked()))

    def _worked(self) -> float:
        return time.monotonic() - self._stopwatch_zero
