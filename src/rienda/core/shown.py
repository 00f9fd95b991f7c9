"""A run's calls, events and decisions as people see them.

A model chooses the values of secret arguments, so masking those values everywhere would let it
hide a payee by naming it as a password. What a decision rests on is therefore masked by name only:
the arguments of a call or of a plan's step, and the gate's reason. Values are searched for in free
text alone, and never one that the call in question shows openly. In users' words and tools'
results, which are the evidence, a doubtful value is not searched for either.
"""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from rienda.core import events as e
from rienda.core.calls import CallState, spelled
from rienda.core.messages import Call, Json
from rienda.core.pending import Pending
from rienda.core.plan import PROPOSE_PLAN, Plan
from rienda.core.secrets import MASK, masked, redacted
from rienda.core.state import State

_RESULT_CHARS = 500


def arguments(state: State, call: CallState, judged: e.Judged | None = None) -> Json | None:
    """A call's validated arguments, from that verdict or its latest."""
    judged = judged or call.judged
    if judged is None or judged.arguments is None:
        return None
    shown = masked(judged.arguments, judged.secret)
    for name in _free_text(call, judged):
        shown[name] = redacted(shown[name], state.gate.secrets)
    return shown


def _free_text(call: CallState, judged: e.Judged) -> Collection[str]:
    """The arguments that are prose: a sub-agent's task, a plan, the result that an undo is given.

    A plan is decided on as `plan` shows it, and not as the call that proposed it.
    """
    names = (judged.arguments or {}).keys()
    if judged.delegate or judged.tool == PROPOSE_PLAN:
        return names
    if call.undoing and call.undoing.secret is None:
        return names
    return names & {"result"} if call.undoing else ()


def in_evidence(state: State) -> Collection[str]:
    """The values to mask in users' words and tools' results."""
    # The mask itself is one, so that private fields are still blanked.
    return {MASK, *state.gate.evidence_secrets} if state.gate.secrets else ()


def in_task(state: State) -> Collection[str]:
    """A sub-agent's task is a model's words."""
    return state.gate.secrets if state.started.parent else in_evidence(state)


def task(state: State) -> str:
    return redacted(state.started.task, in_task(state))


def secrets_beside(
    state: State, call: CallState, decided: CallState | None = None
) -> Collection[str]:
    """The values to mask in a call's own texts. `decided` is another call that it is shown with."""
    if not state.gate.secrets or call.judged is None:
        return state.gate.secrets
    written_by_model = call.judged.arguments is None or _free_text(call, call.judged)
    secrets = state.gate.secrets if written_by_model else in_evidence(state)
    text = _open_arguments(decided or call)
    hidden = (*secrets, *call.judged.secret_texts)
    return {MASK, *(s for s in hidden if s not in text or redacted(text, [s]) == text)}


def _open_arguments(call: CallState) -> str:
    judged = call.judged
    if judged is None or not judged.arguments:
        return ""
    shown, prose = masked(judged.arguments, judged.secret), _free_text(call, judged)
    values = [value for name, value in shown.items() if name not in prose]
    return msgspec.json.encode(values).decode().replace(MASK, "")


def reason(state: State, judged: e.Judged) -> str:
    """The gate keeps secrets out of a reason as it words it. Format 1, with no grounds, did not."""
    return judged.reason if judged.grounds else redacted(judged.reason, state.gate.secrets)


def call_line(state: State, call: CallState) -> str:
    """A call and its result in one line, for a review."""
    result = call.finished.text if call.finished else call.notice
    result = redacted(result, secrets_beside(state, call))[:_RESULT_CHARS]
    return f"{spelled(call.tool, arguments(state, call))} → {call.outcome}: {result}"


def plan(state: State, proposal: e.PlanProposed) -> Plan:
    shown, secret = redacted(proposal.plan, state.gate.secrets), proposal.secret
    if secret is None:
        return shown
    steps = [
        replace(safe, arguments=masked(step.arguments, secret.get(step.tool or "", ())))
        for safe, step in zip(shown.steps, proposal.plan.steps, strict=True)
    ]
    return replace(shown, steps=steps)


def _charges(charges: tuple[e.Charge, ...]) -> tuple[e.Charge, ...]:
    return tuple(each for each in charges if not each.secret)


def pending(state: State, waiting: Pending) -> Pending:
    if not state.gate.secrets:
        return waiting
    if waiting.call is None:
        proposed = plan(state, state.proposal) if waiting.plan and state.proposal else None
        return replace(waiting, plan=proposed)
    call = state.history.calls[waiting.call]
    shown, judged = redacted(waiting, secrets_beside(state, call)), call.verdict
    if waiting.kind == "call":
        shown = replace(shown, reason=reason(state, judged), charges=_charges(shown.charges))
    # Whoever approves a sub-agent's task reads all of it.
    whole = masked(judged.arguments or {}, judged.secret)
    return replace(shown, arguments=whole if judged.delegate else arguments(state, call))


def event[E: e.Event](state: State, stored: E) -> E:
    """An event that the state has already folded."""
    calls, changes = state.history.calls, dict[str, Any]()
    if isinstance(stored, e.Replied | e.Proposed) and not all(
        calls[each.id].judged for each in stored.calls
    ):
        stored = replace(stored, calls=tuple(_unless_unjudged(state, c) for c in stored.calls))
        stored = replace(stored, native=None) if isinstance(stored, e.Replied) else stored
    if not state.gate.secrets:
        return stored
    call = calls.get(getattr(stored, "call", ""))
    shown = redacted(stored, secrets_beside(state, call) if call else _secrets_in(state, stored))
    if isinstance(stored, e.Judged) and call:
        changes = {"arguments": arguments(state, call, stored), "reason": reason(state, stored)}
    elif isinstance(stored, e.PlanProposed):
        changes = {"plan": plan(state, stored)}
    elif isinstance(stored, e.Decided) and (edited := state.edits.get(stored.pending)):
        edit = replace(edited.verdict, arguments=stored.value)
        changes = {"value": arguments(state, edited, edit)}
    if isinstance(shown, e.Judged | e.CallStarted) and shown.charges:
        changes["charges"] = _charges(shown.charges)
    return replace(shown, **changes)


def _secrets_in(state: State, stored: e.Event) -> Collection[str]:
    if isinstance(stored, e.RunStarted):
        return in_task(state)
    return in_evidence(state) if isinstance(stored, e.Steered | e.Decided) else state.gate.secrets


def _unless_unjudged(state: State, call: Call) -> Call:
    """Until the gate has seen a call, nobody knows which of its arguments are secret."""
    return call if state.history.calls[call.id].judged else replace(call, arguments=MASK)


def entry(state: State, stored: e.Entry) -> e.Entry:
    shown = event(state, stored.event)
    return stored if shown is stored.event else replace(stored, event=shown)
