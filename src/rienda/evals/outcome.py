"""What one trial did, as the graders see it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rienda.catalogue.toolbox import RESERVED
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.evals.case import Case
from rienda.journal import Journal
from rienda.journal.folding import load_state
from rienda.run import CallRecord, Run


@dataclass(frozen=True)
class Outcome:
    """What one trial did, as a `check` function sees it."""

    case: Case
    runs: list[Run]
    """One for each thing that the user said."""
    world: Any
    journal: Journal = field(repr=False)
    """Runs and calls mask secrets, so graders read the true values from here."""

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
    def _states(self) -> dict[str, State]:
        return {run.id: load_state(self.journal, run.id) for run in self.family}

    @cached_property
    def answer(self) -> str:
        """All that the agent told the user, as the model wrote it: secrets are not masked."""
        endings = (self._states[run.id].ended for run in self.runs)
        return "\n\n".join(each.output for each in endings if each and each.status == "done")

    def true_arguments(self, call: CallRecord) -> Any:
        """A call's arguments, with the secret ones too."""
        judged = self._states[call.run].history.calls[call.id].judged
        return judged.arguments if judged else None

    def masked(self, text: str) -> str:
        """Without any secret of this trial."""
        return redacted(text, {s for state in self._states.values() for s in state.gate.secrets})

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
