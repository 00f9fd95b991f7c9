"""What a run and its sub-agents have used of their limits."""

import time

from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.journal.log import RunLog

OUT_OF_TIME = "it reached its limit of working time (Limits.seconds)"
_CLOCK_SLACK = 1.0


class Meter:
    """One stretch of driving. A sub-agent also spends from the meter of each run above it."""

    def __init__(self, log: RunLog, config: AgentConfig, parent: Meter | None) -> None:
        self._log, self.config = log, config
        self.above: list[Meter] = [parent, *parent.above] if parent else []
        self.children: dict[str, Meter] = {}
        """The meters of the sub-agents at work, by call."""
        self.in_flight: e.Spend | None = None
        """The request that its model is answering."""
        self._stopwatch_zero = 0.0
        self._timed: bool = bool(config.limits.seconds) or (parent is not None and parent._timed)

    def spend(self) -> e.Spend:
        """What this run and those below it have used, or are about to."""
        live = {name: child.spend() for name, child in self.children.items()}
        return self._log.state.spend(live | {"": self.in_flight} if self.in_flight else live)

    def start_stopwatch(self) -> None:
        self._stopwatch_zero = time.monotonic() - self._log.state.worked

    def seconds_left(self) -> float | None:
        if not self._timed:
            return None
        limits = [(each, each.config.limits.seconds) for each in (self, *self.above)]
        return min(seconds - each._worked() for each, seconds in limits if seconds)

    def correct_clock(self) -> None:
        """A jump of the journal's clock must not be stored as work, and use up the limit."""
        state = self._log.state
        by_journal = state.worked + max(0.0, self._log.journal.now() - state.clock)
        if abs(by_journal - self._worked()) > _CLOCK_SLACK:
            self._log.stage(e.ClockJumped(self._worked()))

    def _worked(self) -> float:
        return time.monotonic() - self._stopwatch_zero
