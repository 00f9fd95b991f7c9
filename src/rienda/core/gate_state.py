"""What the gate remembers from one call to the next."""

from collections.abc import Collection
from dataclasses import dataclass, field

from rienda.core.plan import AcceptedPlan
from rienda.core.secrets import code_like_words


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
    evidence_secrets: set[str] = field(default_factory=set)
    """What is masked in the evidence that a person decides on: users' words and tools' results."""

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

    def add_secrets(self, texts: Collection[str], in_evidence: Collection[str] | None) -> None:
        """`in_evidence` is None if they are all masked there too."""
        self.secrets.update(texts)
        self.evidence_secrets.update(texts if in_evidence is None else in_evidence)

    def add_secrets_named_by_model(self, texts: Collection[str], valid: bool) -> None:
        """A model that has read an injection could name that very text, in order to hide it."""
        for text in texts:
            doubtful = self.untrusted and (not valid or len(text.split()) > 1)
            self.add_secrets([text], code_like_words(text) if doubtful else None)
