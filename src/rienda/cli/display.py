"""How runs look in a terminal. Whatever a model, a tool or a user wrote is escaped here."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from typer import style

from rienda.core import events as e
from rienda.core.calls import child_id
from rienda.core.messages import Usage
from rienda.core.pending import KINDS, Pending
from rienda.core.plan import Mark
from rienda.run import CallRecord, Run
from rienda.text import inert, visible
from rienda.times import moment

MARKS: dict[Mark, str] = {"open": "[ ]", "done": "[x]", "failed": "[!]", "dropped": "[-]"}
COLOURS = {"done": "green", "waiting": "yellow", "running": "cyan"}
_LINE = 300
_COMMANDS: dict[e.Choice, str] = {
    "approve": "approve {}",
    "reject": "reject {} --reason TEXT",
    "revise": "revise {} NOTE",
    "answer": "answer {} TEXT",
    "happened": "settle {} --happened",
    "not_happened": "settle {} --not-happened",
}


def line(text: str, most: int | None = _LINE) -> str:
    """One line, so that the text cannot pass itself off as ours."""
    cut = most is not None and len(text) > most
    return visible(text[:most], keep="") + f"… ({len(text):,} characters)" * cut


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def signature(tool: str, arguments: Any, most: int | None = _LINE) -> str:
    if isinstance(arguments, dict):
        arguments = ", ".join(f"{name}={_json(value)}" for name, value in arguments.items())
    return f"{style(line(tool), bold=True)}({line(arguments or '', most)})"


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment(at).timestamp()))


def status(name: str, width: int = 0) -> str:
    return style(name.ljust(width), fg=COLOURS.get(name, "red"))


def warning(text: str) -> str:
    return style(f"Warning: {line(text)}", fg="yellow")


def spending(run: Run) -> str:
    usage: Usage = run.usage
    parts = [f"{run.steps} step{'s' * (run.steps != 1)}", f"{run.seconds:.1f} s"]
    if usage.tokens:
        cached = f" ({usage.cache_read_tokens:,} cached)" * bool(usage.cache_read_tokens)
        parts.append(f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out")
    return ", ".join([*parts, f"${usage.cost:.4f}"] if usage.cost else parts)


def pending_lines(pending: Pending) -> Iterator[str]:
    """All that a person needs to decide. Nothing here is cut short."""
    title = f"{pending.kind} {pending.id}"
    yield f"{style(title, fg='yellow', bold=True)}  {line(pending.agent)}, {when(pending.at)}"
    if pending.kind in ("call", "unknown"):
        yield f"  {style(line(pending.tool or ''), bold=True)} ({pending.effect})"
        for name, value in (pending.arguments or {}).items():
            yield f"    {line(name, None)} = {line(_json(value), None)}"
    asker = f"{line(pending.tool or '')} asks" if pending.kind == "question" else "Why"
    yield f"  {asker}: {line(pending.reason, None)}"
    if pending.schema:
        yield f"  The answer's fields: {line(_json(pending.schema.get('properties')), None)}"
    for charge in pending.charges:
        if charge.kind in ("day", "run") and charge.limit is not None:
            left = charge.limit - charge.before
            yield f"  Cap per {charge.kind}: {left} of {charge.limit} was left when it asked"
    if plan := pending.plan:
        yield f"  Goal: {line(plan.goal, None)}"
        for number, (step, grant) in enumerate(zip(plan.steps, pending.details, strict=True), 1):
            yield f"  {number}. {line(step.description, None)}"
            yield f"     Done when: {line(step.done_when, None)}"
            yield f"     {style(line(grant, None), bold=True)}"
        yield from (f"  Question: {line(each, None)}" for each in plan.questions)
    else:
        yield from (f"  - {line(each, None)}" for each in pending.details)
    if pending.expires_at:
        yield f"  Expires: {when(pending.expires_at)}"


def commands_for(pending: Pending) -> list[str]:
    return [_COMMANDS[choice].format(pending.id) for choice in KINDS[pending.kind].offered]


def _call_lines(call: CallRecord, planned: bool) -> Iterator[str]:
    place = f"step {call.step}" if call.step else "unplanned" * planned
    by = call.decided_by and f"{'edited' if call.edited else 'decided'} by {line(call.decided_by)}"
    settled = call.settled_by and f"settled by {line(call.settled_by)}"
    facts = ", ".join(filter(None, (call.status, place, by, settled)))
    yield f"→ {signature(call.tool, call.arguments, None)}  {style(facts, dim=True)}"
    yield style(f"  {call.verdict}: {line(call.reason)}", dim=True)
    if call.result:
        yield f"  ← {line(call.result)}" + style("  untrusted", dim=True) * (not call.trusted)


def run_lines(run: Run) -> Iterator[str]:
    yield f"{style(run.id, bold=True)}  {run.agent}  {status(run.status)}  {when(run.started_at)}"
    yield f"Task: {line(run.task, 2000)}"
    calls, children = run.calls, {child.id: child for child in run.children}
    if plan := run.plan:
        yield f"Plan: {line(plan.goal)}"
        for number, each in enumerate(run.progress, 1):
            made = [f"{c.tool} {c.status}" for c in calls if c.id in each.calls]
            after = "; ".join(filter(None, (*made, line(each.note))))
            yield f"  {MARKS[each.mark]} {number}. {line(each.step.description)}  {after}"
    for call in calls:
        own = call.tool in ("update_plan", "propose_plan")
        yield from _call_lines(call, planned=plan is not None and not own)
        if child := children.get(child_id(run.id, call.id)):
            yield from (f"    {each}" for each in run_lines(child))
    if run.status == "done":
        yield f"Answer: {inert(run.text)}"
    if run.reason:
        yield f"Note: {line(run.reason, 2000)}"
    if run.status != "done":  # The reason of a run that is done already has them.
        yield from map(warning, run.warnings)
    yield style(spending(run), dim=True)


def checklist(descriptions: Sequence[str], marks: dict[int, Mark]) -> Iterator[str]:
    for number, description in enumerate(descriptions, 1):
        yield f"{MARKS[marks.get(number, 'open')]} {number}. {line(description)}"


def event_lines(event: e.Event) -> Iterator[str]:
    """What is worth showing of an event while the run goes on."""
    match event:
        case e.Judged(tool=tool) if tool not in ("update_plan", "propose_plan"):
            yield f"{style('→', fg='cyan')} {signature(tool, event.arguments)}"
            if event.verdict != "allow":
                word = {"ask": "needs approval", "suggest": "only suggested"}.get(event.verdict)
                text = f"  {word or 'refused'}: {line(event.reason)}"
                yield style(text, fg="yellow" if word else "red")
        case e.CallFinished():
            arrow = style("←", fg="red" if event.error else "green")
            yield f"{arrow} {line(event.text) or ', '.join(line(m.mime) for m in event.media)}"
        case e.CallLost():
            yield style(f"? {line(event.reason)}", fg="yellow")
        case e.Progress():
            yield style(f"  {line(event.text)}", dim=True)
        case e.PlanFaulted():
            yield style(f"The plan was sent back: {line(event.faults)}", dim=True)
        case e.Compacted():
            yield style("Older history was compacted.", dim=True)
        case e.Rewound():
            yield style("Back at the last checkpoint.", dim=True)
