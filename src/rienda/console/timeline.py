"""A run's events as a story, and its spending as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, pairwise

from rienda.catalogue.builtins import update_plan
from rienda.core import events as e
from rienda.core import shown
from rienda.core.calls import child_id
from rienda.core.messages import NO_USAGE, Usage
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.journal import Journal
from rienda.journal.queries import opening
from rienda.run import CallRecord, Run

EARLIER_TURNS = 20
_BARS = 60
_ASKING = (e.PlanProposed, e.ReviewAsked, e.CallAsked)
_DECIDED = {
    "approve": "accepted it",
    "reject": "rejected it",
    "revise": "sent it back",
    "answer": "answered",
}


@dataclass(frozen=True)
class Item:
    """`kind` is words, reply, answer, call, plan, decision, note or fault."""

    key: str
    kind: str
    at: float
    text: str = ""
    by: str = ""
    call: CallRecord | None = None
    proposal: e.PlanProposed | None = None
    child: Run | None = None
    inner: list[Item] = field(default_factory=list)


def story(run: Run, entries: Sequence[e.Entry]) -> list[Item]:
    calls = {call.id: call for call in run.calls}
    children = {child.id: child for child in run.children}
    asked = {f"{run.id}.{x.seq}" for x in entries if isinstance(x.event, _ASKING)}
    items: list[Item] = []
    for entry in entries:
        event, key = entry.event, f"e-{run.id}-{entry.seq}"
        if isinstance(event, e.Decided) and event.pending not in asked:
            continue  # A decision on a call is shown with the call.
        if isinstance(event, e.RunEnded) and items and items[-1].text == event.output != "":
            items.pop()  # The last reply is the answer.
        if told := _told(event):
            proposal = event if isinstance(event, e.PlanProposed) else None
            items.append(Item(key, told[0], entry.at, *told[1:], proposal=proposal))
        for made in event.calls if isinstance(event, e.Replied | e.Proposed) else ():
            if _only_marks(calls[made.id]):
                continue
            child = children.get(child_id(run.id, made.id))
            inner = story(child, child.events())[1:] if child else []
            call = calls[made.id]
            items.append(
                Item(f"{key}-{made.id}", "call", entry.at, "", "", call, None, child, inner)
            )
    return items


def _only_marks(call: CallRecord) -> bool:
    """The checklist shows what these calls did."""
    marks = call.tool == update_plan.name and call.effect == "read"
    return marks and call.status in ("ready", "running", "done")


def _told(event: e.Event) -> tuple[str, str, str] | None:
    """The kind, text and author of the item for an event, if it has one."""
    match event:
        case e.RunStarted(task=text, by=by) | e.Steered(text=text, by=by):
            return "words", text, by
        case e.Replied(text=text) if text.strip():
            return "reply", text, ""
        case e.PlanProposed():
            return "plan", "", ""
        case e.ReviewAsked():
            return "note", "Asked for a review of its latest steps", ""
        case e.CallAsked(text=text):
            return "reply", text, ""
        case e.Decided(choice=choice):
            said = event.note or (str(event.value) if choice == "answer" else "")
            return "decision", _DECIDED[choice] + f": {said}" * bool(said), event.by
        case e.ModelFailed(message=text) | e.PlanFaulted(faults=text):
            return "fault", text, ""
        case e.Compacted():
            return "note", "The history was shortened to fit the context", ""
        case e.Rewound():
            return "note", "Went back to the last accepted review", ""
        case e.RunEnded(status="done"):
            return "answer", event.output or event.reason or "Done.", ""
        case e.RunEnded():
            return "fault", f"{event.status.capitalize()}: {event.reason}", ""
    return None


def earlier_turns(journal: Journal, state: State) -> list[tuple[str, str, str]]:
    """The id, task and outcome of the runs that this one continues, oldest first."""
    turns: list[tuple[str, str, str]] = []
    after = state.started.after
    while after and len(turns) < EARLIER_TURNS:
        entries = journal.entries(after[0])[: after[1]]
        started = opening(entries)
        ends = [
            x.event.output or x.event.reason for x in entries if isinstance(x.event, e.RunEnded)
        ]
        task = redacted(started.task, shown.in_task(state))
        turns.append((after[0], task, redacted("".join(ends[-1:]), state.gate.secrets)))
        after = started.after
    return turns[::-1]


@dataclass(frozen=True)
class Bar:
    """Heights are shares of the chart's, from 0 to 100."""

    label: str
    usage: Usage
    cached: float
    read: float
    total: float
    cost: float
    """The running total."""


def chart(entries: Sequence[e.Entry]) -> list[Bar]:
    """A bar for each request to the model or, in a long run, for each few."""
    usages = [usage for entry in entries if (usage := _usage(entry.event)).tokens]
    width = -(-len(usages) // _BARS) or 1
    spans = list(pairwise([*range(0, len(usages), width), len(usages)]))
    groups = [sum(usages[start:end], NO_USAGE) for start, end in spans]
    costs = list(accumulate(usage.cost or Decimal(0) for usage in groups))
    scale = 100 / max((usage.tokens for usage in groups), default=1)
    return [
        Bar(
            f"Request {end}" if end == start + 1 else f"Requests {start + 1} to {end}",
            usage,
            usage.cache_read_tokens * scale,
            usage.input_tokens * scale,
            usage.tokens * scale,
            float(100 * cost / (costs[-1] or 1)),
        )
        for (start, end), usage, cost in zip(spans, groups, costs, strict=True)
    ]


def _usage(event: e.Event) -> Usage:
    usage: Usage = getattr(event, "usage", NO_USAGE)
    return usage + event.wasted if isinstance(event, e.Replied) else usage
