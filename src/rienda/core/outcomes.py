"""What a tool's return or exception means: whether it acted, and whether its words are trusted."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.arguments import too_deep
from rienda.core.calls import CallState
from rienda.core.encoding import round_trip
from rienda.core.messages import Media
from rienda.core.past_effects import PastEffect, fingerprints, listed
from rienda.core.policy import Policy
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.errors import ConfigError, OutcomeUnknown, Question, ToolError, described
from rienda.text import storable

RESULT_CHARS = 24_000
"""Of a longer result the model is shown a third of this, and can page through the rest."""
_MAX_STRUCTURE_DEPTH = 200


class Returned(Struct, frozen=True):
    """What a tool returned, in the forms that are stored."""

    text: str
    media: tuple[Media, ...] = ()
    structured: Any = None
    error: bool = False
    has_text: bool = True
    """Whether it could carry words. Numbers and dates cannot."""
    trusted: bool | None = None
    """Set for the runtime's own words, and for a stored result that is read again."""
    revealed: str = ""
    secret_texts: tuple[str, ...] = ()
    left_out: str = ""
    """A part that could not be converted. The text has a notice in its place."""


def event_for(
    call: CallState,
    policy: Policy,
    outcome: Returned | BaseException,
    secrets: Collection[str],
    most_chars: int,
) -> e.CallFinished | e.CallLost | e.CallAsked:
    name = call.call.id
    if isinstance(outcome, Question):
        try:
            asked = e.CallAsked(name, storable(str(outcome)), outcome.schema, outcome.memo)
            return round_trip(asked)[0]
        except ConfigError as error:
            outcome = error
    if isinstance(outcome, Returned):
        event = _returned(call, policy, outcome)
    elif _outcome_is_unknown(call, policy, outcome):
        said = described(outcome)
        reason = said.partition(": ")[2] if isinstance(outcome, OutcomeUnknown) else ""
        return e.CallLost(name, redacted(reason or f"it raised {said}", secrets)[:500])
    else:
        event = _raised(call, policy, outcome)
    if event.error and call.losses and call.verdict.idempotent and not call.is_read:
        # This attempt's error says nothing of the earlier one, which may have taken effect.
        said = redacted(event.text, secrets)[:500]
        return e.CallLost(name, f"one attempt was lost, and the next failed ({said})")
    return _clipped(event, most_chars)


def _nothing_happened(policy: Policy, error: BaseException) -> bool:
    named = isinstance(error, (ToolError, *policy.nothing_happened))
    return named and not isinstance(error, OutcomeUnknown)


def _outcome_is_unknown(call: CallState, policy: Policy, error: BaseException) -> bool:
    if call.is_read or _nothing_happened(policy, error):
        return False
    return call.verdict.effect != "outbound" or isinstance(error, OutcomeUnknown | TimeoutError)


def _raised(call: CallState, policy: Policy, error: BaseException) -> e.CallFinished:
    """An author chose the words of a `ToolError`. Any other exception may quote an outsider."""
    text, worded_by_author = described(error), isinstance(error, ToolError)
    message = text.partition(": ")[2]
    return e.CallFinished(
        call.call.id,
        f"Error: {message}" if worded_by_author else text,
        "refused" if _nothing_happened(policy, error) else "failed",
        trusted=not message or (policy.trusted_output and worded_by_author),
    )


def _returned(call: CallState, policy: Policy, result: Returned) -> e.CallFinished:
    """An error result is most often an exception in another process, and is trusted no more."""
    if result.left_out and call.is_read:  # An effect has happened, so the rest of it is kept.
        text = f"Failed: the tool returned {result.left_out}. Its author must convert that."
        return e.CallFinished(call.call.id, text, "failed", trusted=False)
    trusted = result.trusted
    if trusted is None:
        trusted = (policy.trusted_output and not result.error) or not result.has_text
    event = e.CallFinished(call.call.id, result.text, "failed" if result.error else "", trusted)
    if result.revealed:
        event = replace(event, revealed=result.revealed, secret_texts=result.secret_texts)
    if not result.media and result.structured is None:
        return event
    structured = None if too_deep(result.structured, _MAX_STRUCTURE_DEPTH) else result.structured
    try:
        return round_trip(replace(event, media=result.media, structured=structured))[0]
    except ConfigError as error:  # An effect has still happened, and must be recorded.
        text = f"{event.text}\n[Part of the result was lost, since {error}]".lstrip()
        return replace(event, text=text, error="failed" if call.is_read else event.error)


def _clipped(event: e.CallFinished, most_chars: int) -> e.CallFinished:
    return replace(event, shown=most_chars // 3) if len(event.text) > most_chars else event


def sub_agent_event(
    call: CallState, child: State, standing: list[PastEffect], warnings: list[str], most_chars: int
) -> e.CallFinished | e.CallParked:
    """What a sub-agent's run gives its parent. `standing` are its effects, if it did not finish."""
    if (ended := child.ended) is None:
        return e.CallParked(call.call.id, child.spend())
    done = ended.status == "done"
    text = ended.output if done else f"The agent {ended.status}: {ended.reason}"
    if warnings:
        text += prompts.WARNINGS.format(warnings="; ".join(warnings))
    if standing:
        text += "\n" + prompts.EFFECTS.format(calls=listed(standing))
    # A failure is told in an exception's words, or in a provider's.
    tainted = ended.status == "failed" or any(
        gate.untrusted for gate in (child.gate, *(each.state.gate for each in standing))
    )
    event = e.CallFinished(
        call.call.id,
        text,
        "" if done else "failed",
        trusted=not tainted,
        spend=child.spend(),
        standing=fingerprints(standing),
        refused=tuple(child.gate.refused.items()),
    )
    return _clipped(event, most_chars)
