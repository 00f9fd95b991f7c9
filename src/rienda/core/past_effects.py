"""The effects that runs have had, and which of them have been undone."""

from collections.abc import Sequence
from dataclasses import dataclass

from rienda.core.calls import CallState, spelled
from rienda.core.state import State


@dataclass(frozen=True)
class PastEffect:
    """A call that may have had an effect, and the run that made it."""

    state: State
    call: CallState
    through: tuple[str, ...] = ()
    """The sub-agent tools by which the work reached that run."""


@dataclass(frozen=True)
class PastEffects:
    standing: list[PastEffect]
    undone: list[PastEffect]
    undo_tried: set[str]
    """The keys of calls whose undo may have acted, and so must not be made again."""

    @classmethod
    def among(cls, calls: Sequence[PastEffect]) -> PastEffects:
        """Sort calls, some of which are undos of others."""
        undos = [(each.call.undoing.key, each.call) for each in calls if each.call.undoing]
        gone = {key for key, undo in undos if undo.took_effect}
        made = [each for each in calls if not each.call.undoing]
        return cls(
            standing=[each for each in made if each.call.key not in gone],
            undone=[each for each in made if each.call.key in gone],
            undo_tried={key for key, _ in undos},
        )


def fingerprints(made: Sequence[PastEffect]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.call.verdict.fingerprint for each in made))


def listed(made: Sequence[PastEffect]) -> str:
    return "\n".join(spelled(each.call.tool, each.call.verdict.arguments) for each in made)
