"""How a run takes over the gate state of the run that it comes from."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from rienda.core.events import CallFinished, Event, RunStarted, SecretsNamed
from rienda.core.gate_state import GateState
from rienda.core.past_effects import PastEffect, fingerprints

Relation = Literal["turn", "fork", "undo", "sub-agent", "session"]


def inherit(earlier: GateState, relation: Relation, made: Sequence[PastEffect] = ()) -> GateState:
    """The gate state that a new run starts with. No plan's grants ever pass on.

    `made` are effects of the earlier run and its sub-agents: for an undo, those to reverse, and
    otherwise those that the new run's model will not have seen.
    """
    gate = GateState(
        untrusted=earlier.untrusted,
        secrets=set(earlier.secrets),
        evidence_secrets=set(earlier.evidence_secrets),
        cap_scope=earlier.cap_scope,
        repeat_scope=earlier.repeat_scope,
        standing=set(earlier.standing),
    )
    match relation:
        case "turn":
            gate.cap_scope, gate.authors = "", set(earlier.authors)
            gate.standing.update(fingerprints(made))
        case "fork":
            gate.untrusted = ""  # It has read only what the history that it keeps has read.
            gate.confined = earlier.under_plan
            gate.standing.update(fingerprints(made))
        case "sub-agent":
            gate.user, gate.refused = earlier.user, dict(earlier.refused)
            gate.confined = earlier.under_plan
        case "undo":
            for effect in made:  # Their arguments become the undo's.
                gate.saw_untrusted(effect.state.gate.untrusted)
                gate.add_secrets(effect.state.gate.secrets, effect.state.gate.evidence_secrets)
        case "session":
            pass
    return gate


def recorded(started: RunStarted, gate: GateState) -> RunStarted:
    """The run's first event, with an inherited state written into it."""
    return replace(
        started,
        by=started.by or gate.user,
        cap_scope=gate.cap_scope,
        repeat_scope=gate.repeat_scope,
        untrusted=gate.untrusted,
        standing=tuple(sorted(gate.standing)),
        refused=tuple(gate.refused.items()),
        confined=gate.confined,
        secret_texts=tuple(sorted(gate.secrets)),
        evidence_secrets=tuple(sorted(gate.evidence_secrets)) if gate.secrets else None,
    )


def opening_state(run: str, started: RunStarted, earlier: GateState) -> GateState:
    """What the history that a run continues gives it, with what its first event records."""
    gate = inherit(earlier, "turn")
    gate.user = started.by
    gate.authors.add(started.by.casefold())
    gate.cap_scope = started.cap_scope or run
    gate.repeat_scope = (
        started.repeat_scope or gate.repeat_scope or started.cap_scope or started.conversation
    )
    gate.saw_untrusted(started.untrusted or ("an attachment" if started.media else ""))
    gate.standing.update(started.standing)
    gate.refused.update(started.refused)
    gate.confined = started.confined
    gate.add_secrets(started.secret_texts, started.evidence_secrets)
    return gate


def secrets_handed_up(
    child: GateState, coming: Sequence[Event], parent: GateState
) -> SecretsNamed | None:
    """What a parent lacks of its sub-agent's secrets, with those of events about to be stored."""
    known = GateState(untrusted=child.untrusted)
    known.add_secrets(child.secrets, child.evidence_secrets)
    for event in coming:
        if isinstance(event, SecretsNamed | CallFinished):
            known.add_secrets(event.secret_texts, getattr(event, "evidence_secrets", None))
        else:
            new = set(getattr(event, "secret_texts", ())) - child.secrets
            known.add_secrets_named_by_model(new, valid=False)
    texts = sorted(known.secrets - parent.secrets)
    in_evidence = sorted(known.evidence_secrets - parent.evidence_secrets)
    return SecretsNamed(tuple(texts), tuple(in_evidence)) if texts or in_evidence else None
