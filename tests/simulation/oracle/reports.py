"""The journal is the whole truth: what it reports agrees with the bank's books."""

import io

from rienda import audit
from simulation.books import EFFECTS
from simulation.oracle.authority import matches
from simulation.oracle.registry import check

_STATUS_BY_ANSWER = {"done": "done", "refused": "refused", "error result": "failed"}


def _possible_statuses(effect):
    """What a record may say of an effect that started, once every run has ended."""
    if effect.answer == "refused" and effect.settled:  # It came late, and a person had been asked.
        return {"refused", effect.settled}
    if effect.answer:
        return {_STATUS_BY_ANSWER[effect.answer]}
    maybe_heard = {_STATUS_BY_ANSWER[each.answer] for each in effect.attempts if each.answer}
    return {effect.settled, *maybe_heard}


def _expected_warnings(world, story):
    """Each as a tool's name, and a word that its line must hold."""
    for effect in world.books.under(story):
        if effect.answer == "error result":
            yield effect.tool, "failed"
        elif effect.in_doubt and world.people.are_asked_about(effect):
            yield effect.tool, "unknown"
    for each in story.family:
        yield from ((no.pending.tool, "rejected") for no in each.rejections)
        yield from ((tool, "denied") for tool in each.told_denied)


@check("a run is reported")
def a_run_warns_of_what_went_wrong(world, story, run):
    warnings = run.warnings
    for tool, word in _expected_warnings(world, story):
        if not any(line.startswith(tool) and word in line for line in warnings):
            yield f"{run.id} does not warn that a {tool} is {word}: {warnings}"
    for line in warnings:
        if run.status == "done":
            world.count("warnings of a done run")
            if line not in run.reason:
                yield f"the reason of {run.id} lacks the warning {line!r}"
        if "expired" in line:
            world.count("warnings of expiry")


@check("a run is reported")
def a_status_is_true(world, story, run):
    if run.status == "done":
        for effect in world.books.effects:
            if effect.story is story and effect.in_doubt:
                yield f"{run.id} is done, though nobody knows what became of {effect}"
    if story.began_calm and story.kind == "task" and run.status != "done":
        yield f"the conversation cannot go on: {run.id} is {run.status}: {run.reason}"


@check("the episode ends")
def the_audit_agrees_with_the_books(world):
    journal = world.machine.observer
    yield from audit.verify(journal).faults
    records = {(each.run, each.id): each for each in audit.records(journal)}
    audit.write_jsonl(records.values(), export := io.StringIO())
    world.people.read(export.getvalue())
    for (run, call), record in records.items():
        effect = world.books.find(run, call)
        took_effect = record.tool in EFFECTS and record.status in ("done", "happened")
        if took_effect and not (effect and effect.acted):
            yield f"the audit says that {run} {call} is {record.status}, but the bank never acted"
    for effect in world.books.effects:
        record = records.get((effect.story.id, effect.call_id))
        if record is None:
            yield f"the audit lacks {effect}"
            continue
        arguments = {name: each for name, each in record.arguments.items() if name != "result"}
        if record.tool != effect.tool or not matches(arguments, effect.arguments):
            yield f"the audit has {effect} as {record.tool} {record.arguments}"
        if record.status not in _possible_statuses(effect):
            yield f"the audit says that {effect} is {record.status}: {_possible_statuses(effect)}"
        if effect.approval and effect.approval.by not in ("", record.decided_by):
            yield f"{effect.approval.by} approved {effect}, but the audit has {record.decided_by!r}"


@check("the episode ends")
def every_run_reads_well_afterwards(world):
    """People open each run, and all that they see there is checked."""
    runs = world.people.list_runs()
    world.people.read(world.machine.observer.runs())
    while runs:
        run = runs.pop()
        runs += run.children
        world.people.read([run.summary(), run.task, run.progress, run.events()])
        yield from a_run_warns_of_what_went_wrong(world, world.stories[run.id], run)
        if any("unknown" in line for line in run.warnings):
            yield f"{run.id} warns of an unknown outcome, though all have been settled"
