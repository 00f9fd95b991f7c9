"""What the gate remembers from one call to the next."""

from dataclasses import dataclass, field

from rienda.core.plan import AcceptedPlan


@dataclass(slots=True)
class GateState:
    """Only the fold changes it. `inheritance.inherit` says how it passes from run to run."""

    user: str = ""
    """Who asked for the run."""
    authors: set[str] = field(default_factory=set)
    """Everyone whose words are in the conversation, in lower case."""

    untrusted: str = ""
    """The first source of untrusted text, if there has been one. It is never cleared."""
    secrets: set[str] = field(default_factory=set)
    """The values of secret arguments, as a text might spell them."""

    cap_scope: str = ""
    """Runs with the same one share their per-run caps."""
    repeat_scope: str = ""
    """The conversation or session within which an identical irreversible call is a repeat."""
    standing: set[str] = field(default_factory=set)
    """Fingerprints of effects that may stand though the model was not shown their results."""

    refused: dict[str, str] = field(default_factory=dict)
    """By fingerprint, why a person's no still holds."""
    refusals: dict[str, int] = field(default_factory=dict)
    """By tool, how many of its calls were refused."""

    plan: AcceptedPlan | None = None
    confined: bool = False
    """It works under another run's plan, which grants it nothing."""
    steered_above: bool = False
    """The user has spoken to a run above it, perhaps to stop this very work."""

    @property
    def under_plan(self) -> bool:
        return self.plan is not None or self.confined

    def saw_untrusted(self, source: str) -> None:
        self.untrusted = self.untrusted or source
