"""The effects that a run has had, and the calls that would reverse them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core.calls import CallState, spelled
from rienda.core.messages import Call
from rienda.core.state import State
from rienda.errors import NotFound
from rienda.journal import Journal
from rienda.journal.log import RunLog
from rienda.loop import judging


@dataclass(frozen=True)
class Deed:
    """A call that may have had an effect, and the run that made it."""

    state: State
    call: CallState


@dataclass(frozen=True)
class Deeds:
    standing: list[Deed]
    undone: list[Deed]
    tried: set[str]
    """The keys of calls whose undo may have acted, and so must not be made again."""


def _all(journal: Journal, state: State, first: int = 0) -> Iterator[Deed]:
    for call in state.calls[first:]:
        if call.judged and call.judged.delegate and call.started_at is not None:
            with contextlib.suppress(NotFound):
                yield from _all(journal, RunLog.load(journal, state.child_id(call)).state)
        elif call.may_have_acted:
            yield Deed(state, call)


def deeds(journal: Journal, state: State, first: int = 0, later: Sequence[State] = ()) -> Deeds:
    """The effects of a run and its sub-agents, in order, from its call number `first`.

    `later` are runs that may have undone some of them.
    """
    every = [*_all(journal, state, first), *(d for each in later for d in _all(journal, each))]
    undos = [(deed.call.undoing.key, deed.call.outcome) for deed in every if deed.call.undoing]
    gone = {key for key, outcome in undos if outcome in ("done", "happened")}
    made = [deed for deed in every if not deed.call.undoing]
    made.sort(key=lambda deed: deed.call.started_at or 0)
    return Deeds(
        [deed for deed in made if deed.call.key not in gone],
        [deed for deed in made if deed.call.key in gone],
        {key for key, _ in undos},
    )


def fingerprints(made: Sequence[Deed]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(deed.call.verdict.fingerprint for deed in made))


def listed(made: Sequence[Deed]) -> str:
    return "\n".join(spelled(deed.call.tool, deed.call.verdict.arguments) for deed in made)


async def proposal(
    config: AgentConfig, state: State, standing: Sequence[Deed], tried: Sequence[str] = ()
) -> tuple[e.Proposed | None, list[tuple[Deed, str]]]:
    """The undos, latest effect first, and each effect that has none, with the reason."""
    calls: list[Call] = []
    targets, left = [], []
    for deed in reversed(standing):
        call = deed.call
        target = e.Undoing(call.key, deed.state.started.agent, call.tool)
        tool = await judging.undo_tool(config, target)
        if tool is None:
            left.append((deed, "its tool declares no undo"))
        elif call.key in tried:
            left.append((deed, "its undo was tried, and may have acted"))
        elif call.outcome not in ("done", "happened"):
            left.append((deed, "it is not known to have taken effect"))
        else:
            known = dict(call.verdict.arguments or {})
            if call.finished:
                known["result"] = call.finished.text
            wanted = tool.spec.parameters.get("properties", {})
            arguments = {name: value for name, value in known.items() if name in wanted}
            text = msgspec.json.encode(arguments).decode()
            calls.append(Call(tool.name, text, state.next_call_id(len(calls))))
            targets.append(target)
    return (e.Proposed("undo", tuple(calls), tuple(targets)) if calls else None), left
