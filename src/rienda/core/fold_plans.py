"""The fold's transitions for plans and for reviews by stretch."""

import msgspec

from rienda.core import events as e
from rienda.core import prompts, shown
from rienda.core.messages import Assistant, Usage, User
from rienda.core.plan import AcceptedPlan
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.errors import IllegalEvent


def proposed(state: State, event: e.PlanProposed) -> None:
    if state.ended or any(each.kind == "plan" for each in state.pending.values()):
        raise IllegalEvent("the run has ended, or another plan awaits review")
    state.proposal = event
    if event.author == "caller":
        state.gate.add_secrets(event.secret_texts, None)
        _accept(state, event, person="", note="")
        return
    state.gate.add_secrets_named_by_model(event.secret_texts, valid=True)
    if event.author == "planner":
        _planner_spoke(state, msgspec.json.encode(event.plan).decode(), event.usage)
        state.errors = 0
    reason = "the agent proposes a plan"
    if event.tainted:
        reason += ", written after it read untrusted text, so only a person can accept it"
    effect = "write" if event.changes else "read"
    state.ask("plan", reason, plan=event.plan, details=event.grants, effect=effect)


def _planner_spoke(state: State, text: str, usage: Usage) -> None:
    state.steps += 1
    state.usage += usage
    state.planner = [*(state.planner or ()), Assistant(text)]


def faulted(state: State, event: e.PlanFaulted) -> None:
    state.gate.add_secrets_named_by_model(event.secret_texts, valid=False)
    _planner_spoke(state, event.text, event.usage)
    state.planner = [*(state.planner or ()), User(prompts.PLAN_FAULTS.format(faults=event.faults))]
    state.errors += 1


def plan_decided(state: State, event: e.Decided) -> None:
    proposal = state.proposal
    assert proposal is not None
    if event.choice == "approve":
        if event.code and proposal.tainted:
            raise IllegalEvent("a plan written after untrusted text needs a person")
        _accept(state, proposal, "" if event.code else event.by, event.note)
    elif event.choice == "reject":
        note = f": {event.note}" if event.note else ""
        state.ending = e.RunEnded("stopped", f"{event.by} refused the plan{note}")
    else:
        note = event.note or str(event.value)
        text = prompts.PLAN_CHANGES.format(note=note)
        if state.planner is None:
            state.history.inbox.append(text)
            return
        state.planner.append(User(text))
        if not event.code:
            state.words.append(note)
            state.history.inbox.append(note)


def _accept(state: State, proposal: e.PlanProposed, person: str, note: str) -> None:
    plan = AcceptedPlan(proposal.plan, proposal.definitions, proposal.spelled_out, person, state.at)
    state.gate.plan, state.accepted, state.planner = plan, proposal, None
    state.noted.discard("open_steps")
    if plan.automatic and not note:
        return
    plan.automatic = False
    state.history.inbox.append(
        prompts.PLAN_ACCEPTED.format(
            note=f" It was accepted with this note: {note}" if note else "",
            goal=proposal.plan.goal,
            checklist=plan.checklist(),
        )
    )


def marked(state: State, event: e.StepMarked) -> None:
    if not state.gate.plan or not 1 <= event.step <= len(state.gate.plan.progress):
        raise IllegalEvent(f"the accepted plan has no step {event.step}")
    progress = state.gate.plan.progress[event.step - 1]
    progress.mark, progress.note = event.mark, event.note


def checkpoint(state: State) -> None:
    marks = [each.mark for each in state.gate.plan.progress] if state.gate.plan else []
    state.checkpoint = (list(state.history.messages), len(state.calls), marks)
    state.stretch = 0


def review_asked(state: State, event: e.ReviewAsked) -> None:
    if state.turn or state.pending:
        raise IllegalEvent("calls or decisions are still open")
    details = [shown.call_line(state, call) for call in state.calls[state.checkpoint[1] :]]
    details += event.effects_below
    if state.answer is not None:
        details.append(f"answer: {redacted(state.answer, state.gate.secrets)}")
    state.ask("review", f"{state.stretch} steps await review", details=tuple(details))


def review_decided(state: State, event: e.Decided) -> None:
    if event.choice == "approve":
        checkpoint(state)
    else:
        state.sent_back, state.undos_proposed = event.note, False


def rewound(state: State, event: e.Rewound) -> None:
    if state.sent_back is None or state.turn:
        raise IllegalEvent("no stretch was sent back, or its undos are still open")
    messages, _, marks = state.checkpoint
    # What the user added meanwhile still holds. What is unread is still to be delivered.
    parts = [*(text for text in state.words[1:] if text not in state.history.inbox), event.text]
    if plan := state.gate.plan:
        for index, progress in enumerate(plan.progress):
            progress.mark = marks[index] if len(marks) == len(plan.progress) else "open"
        plan.automatic = False
        parts.append(prompts.PLAN_STATE.format(checklist=plan.checklist()))
    state.history.rewrite([*messages, User("\n\n".join(parts))])
    state.history.undos_reported.clear()  # The news of them may have been in that stretch.
    state.gate.standing.update(event.standing)
    state.sent_back = state.answer = None
    state.seen, state.stale_steps, state.noted = set(), 0, set()
    if state.started.modelless:
        state.ending = e.RunEnded("stopped", "the flow was sent back, and has no model to redo it")
    checkpoint(state)
