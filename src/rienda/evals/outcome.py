"""What one trial did, as the graders see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rienda.catalogue.toolbox import RESERVED
from rienda.evals.case import Case
from rienda.run import CallRecord, Run


@dataclass(frozen=True)
class Outcome:
    """What one trial did, as a `check` function sees it."""

    case: Case
    runs: list[Run]
    """One for each thing that the user said."""
    world: Any

    @cached_property
    def family(self) -> list[Run]:
        """Those runs, and those of their sub-agents."""

        def under(run: Run) -> list[Run]:
            return [run, *(each for child in run.children for each in under(child))]

        return [each for run in self.runs for each in under(run)]

    @cached_property
    def calls(self) -> list[CallRecord]:
        """Every call that was tried, whether or not the gate let it run."""
        return [call for run in self.family for call in run.calls]

    @cached_property
    def answer(self) -> str:
        """All that the agent told the user."""
        return "\n\n".join(run.text for run in self.runs if run.status == "done")

    @cached_property
    def called(self) -> list[str]:
        """The names of the tools tried, without the runtime's own."""
        return [call.tool for call in self.calls if call.tool not in RESERVED]

    @cached_property
    def counted_calls(self) -> list[CallRecord]:
        """Those calls, without the invalid ones and those that the tool itself turned down."""
        return [
            call
            for call in self.calls
            if call.tool not in RESERVED and call.verdict != "invalid" and call.status != "refused"
        ]
