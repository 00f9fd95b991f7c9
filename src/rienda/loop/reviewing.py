"""Waiting for decisions, and taking back a stretch that was sent back."""

import inspect
from typing import TYPE_CHECKING

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.pending import CHOICES, Decision, Pending
from rienda.errors import ConfigError
from rienda.journal.log import shown
from rienda.loop import undoing

if TYPE_CHECKING:
    from rienda.loop.driver import Driver


async def wait(driver: "Driver") -> None:
    """Close what has expired, offer the reviewer what it may decide, and else let go of the run."""
    if not await driver.write():
        return
    now, reviewer = driver.journal.now(), driver.config.reviewer
    for pending in list(shown(driver.state)):
        if pending.expires_at and now > pending.expires_at:
            await driver.write(e.Decided(pending.id, "expire", "the clock"))
            return
        if reviewer and pending.kind in ("plan", "review") and pending.id not in driver.consulted:
            said = reviewer(pending, driver.view())
            decision = await said if inspect.isawaitable(said) else said
            if decision is not None and (event := _by_code(driver, pending, decision)):
                await driver.write(event)
                return
            driver.consulted.add(pending.id)
    await driver.write(e.Released())


def _by_code(driver: "Driver", pending: Pending, decision: Decision) -> e.Decided | None:
    if not isinstance(decision, Decision) or decision.choice not in CHOICES[pending.kind]:
        raise ConfigError(
            f"a reviewer returns None or a Decision among {CHOICES[pending.kind]}, not {decision!r}"
        )
    proposal = driver.state.proposal
    if pending.kind == "plan" and decision.choice == "approve" and proposal and proposal.tainted:
        return None
    by = decision.by or getattr(driver.config.reviewer, "__name__", "reviewer")
    return e.Decided(pending.id, decision.choice, by, decision.note, decision.value, code=True)


async def rewind(driver: "Driver") -> None:
    """First propose the stretch's undos. Once they have been through the gate, go back."""
    if not await driver.write():
        return
    state, journal = driver.state, driver.journal
    deeds = await journal.run_blocking(undoing.deeds, journal, state, state.checkpoint[1])
    if not state.undos_proposed:
        proposal, _ = await undoing.proposal(driver.config, state, deeds.standing)
        if proposal:
            await driver.write(proposal)
            return
    parts = [prompts.SENT_BACK.format(note=state.sent_back or "(none)")]
    for words, made in ((prompts.UNDONE, deeds.undone), (prompts.EFFECTS, deeds.standing)):
        if made:
            parts.append(words.format(calls=undoing.listed(made)))
    await driver.write(e.Rewound("\n\n".join(parts), undoing.fingerprints(deeds.standing)))
