"""Waiting for decisions, and taking back a stretch that was sent back."""

import inspect

from rienda.config import AgentConfig
from rienda.core import decisions, prompts, shown
from rienda.core import events as e
from rienda.core.past_effects import fingerprints, listed
from rienda.core.pending import KINDS
from rienda.gate import RunGate
from rienda.journal import family
from rienda.runs.undo import undo_calls


class ReviewStep:
    def __init__(self, gate: RunGate, config: AgentConfig) -> None:
        self._gate, self._owner, self._config = gate, gate.owner, config
        self._consulted: set[str] = set()

    async def ask(self) -> None:
        state, journal = self._gate.state, self._gate.journal
        lines: list[str] = []
        if state.delegated:
            first = state.checkpoint[1]
            made = await journal.run_blocking(family.past_effects, journal, state, first)
            lines += (
                f"{each.state.started.agent}: {shown.call_line(each.state, each.call)}"
                for each in made.standing
                if each.through
            )
        await self._owner.write(e.ReviewAsked(tuple(lines)))

    async def wait(self) -> None:
        """Offer the agent's reviewer what it may decide, and else wait for a person."""
        if not await self._owner.write():
            return
        state, reviewer = self._gate.state, self._config.reviewer
        for pending in list(state.pending.values()) if reviewer else ():
            if reviewer and KINDS[pending.kind].for_reviewer and pending.id not in self._consulted:
                said = reviewer(shown.pending(state, pending), self._gate.view(state))
                decision = await said if inspect.isawaitable(said) else said
                name = getattr(reviewer, "__name__", "reviewer")
                if event := decisions.by_reviewer(state, pending, decision, name):
                    await self._owner.write(event)
                    return
                self._consulted.add(pending.id)
        await self._gate.wait()

    async def rewind(self) -> None:
        """First propose the stretch's undos. Once they have been through the gate, go back."""
        if not await self._owner.write():
            return
        state, journal = self._gate.state, self._gate.journal
        made = await journal.run_blocking(family.past_effects, journal, state, state.checkpoint[1])
        if not state.undos_proposed:
            proposal, _ = await undo_calls(self._config, state, made.standing, made.undo_tried)
            if proposal:
                await self._owner.write(proposal)
                return
        parts = [prompts.SENT_BACK.format(note=state.sent_back or "(none)")]
        for words, effects in ((prompts.UNDONE, made.undone), (prompts.EFFECTS, made.standing)):
            if effects:
                parts.append(words.format(calls=listed(effects)))
        await self._owner.write(e.Rewound("\n\n".join(parts), fingerprints(made.standing)))
