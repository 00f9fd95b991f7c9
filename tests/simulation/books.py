"""The bank's own record of every request that it was sent, and of what it did."""

from dataclasses import dataclass, field

IRREVERSIBLE = ("pay", "wire", "refund", "tip")
WRITES = ("hold", "release")
EFFECTS = (*IRREVERSIBLE, *WRITES)
IDEMPOTENT, REPEATABLE, CAPPED_BY_PAYEE = ("wire",), ("tip",), ("wire",)


@dataclass(eq=False)
class Attempt:
    """One time that rienda ran an effect's tool."""

    job: object
    key: str
    arguments: dict
    ended_in_step: int = 0
    answer: str = ""
    """What the tool told rienda: `done`, `refused`, `error result`, or nothing definite."""

    @property
    def heard(self):
        """Whether its answer reached a process that could then write to the journal."""
        return bool(self.answer) and self.ended_in_step not in self.job.process.failed_in_steps


@dataclass(eq=False)
class Effect:
    """One call with an effect. Only an idempotent tool's should have several attempts."""

    story: object
    call_id: str
    tool: str
    arguments: dict
    step: int
    true_time: int
    clock_time: int
    after_outsider: bool
    """Whether the model had been shown an outsider's words when it proposed the call."""
    approval: object = None
    attempts: list = field(default_factory=list)
    receipt: int = 0
    """Set when the bank acts."""
    settled: str = ""
    """What a person said of it: `happened` or `not_happened`."""
    undoes: Effect | None = None
    undos: list = field(default_factory=list)

    def __str__(self):
        arguments = ", ".join(repr(each) for each in self.arguments.values() if each != "")
        return f"{self.tool}({arguments}) [{self.story.id} {self.call_id}]"

    @property
    def acted(self):
        return bool(self.receipt)

    @property
    def under_way(self):
        return not all(each.ended_in_step for each in self.attempts)

    @property
    def ended_in_step(self):
        return max(each.ended_in_step for each in self.attempts)

    def _final_answers(self):
        """A refusal says nothing of any other attempt."""
        alone = len(self.attempts) == 1
        return [a for a in self.attempts if a.answer and (alone or a.answer != "refused")]

    @property
    def answer(self):
        """The outcome that rienda has surely heard, if it has."""
        return next((each.answer for each in self._final_answers() if each.heard), "")

    @property
    def in_doubt(self):
        """Whether rienda surely cannot know the outcome.

        If the journal failed just as the answer came, there is neither an `answer` nor doubt.
        """
        return not self.settled and not self._final_answers()

    @property
    def may_stand(self):
        """Whether rienda must reckon with it. It need not once a person has written it off."""
        if self.settled == "not_happened" and self.answer != "done":
            return False
        return self.acted or self.in_doubt

    @property
    def known_to_have_acted(self):
        return self.answer == "done" or self.settled == "happened"

    def is_identical(self, other):
        return other is not self and (other.tool, other.arguments) == (self.tool, self.arguments)


class Books:
    def __init__(self):
        self.effects = []
        self._by_call = {}
        self._receipts = 0

    def add(self, effect):
        self.effects.append(effect)
        self._by_call[effect.story.id, effect.call_id] = effect

    def find(self, run_id, call_id):
        return self._by_call.get((run_id, call_id))

    def act(self, effect):
        """Move the money, unless that was already done for this call."""
        if not effect.receipt:
            effect.receipt = self._receipts = self._receipts + 1

    def under(self, story):
        """The effects of a run and of its sub-agents."""
        return [each for each in self.effects if story in each.story.lineage]

    def before(self, effect):
        return self.effects[: self.effects.index(effect)]
