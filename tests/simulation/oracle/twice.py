"""Never twice. Where nobody can know whether a call happened, a person is asked."""

from simulation.books import IDEMPOTENT, IRREVERSIBLE, REPEATABLE, WRITES
from simulation.oracle.registry import check


@check("an attempt starts")
def a_call_starts_once(world, effect, attempt):
    first, count = effect.attempts[0], len(effect.attempts)
    if count > (3 if effect.tool in IDEMPOTENT else 1):
        yield f"{effect} started {count} times"
    if (attempt.key, attempt.arguments) != (first.key, first.arguments):
        yield f"{effect} was tried again with another key or other arguments"
    # A driver that has just lost the run may hear an answer before it can store it.
    raced = any(a.ended_in_step == world.step and a.job is not attempt.job for a in effect.attempts)
    if count > 1 and (effect.settled or (effect.answer and not raced)):
        yield f"{effect} was tried again, though its outcome was known"


@check("an effect starts")
def each_call_has_its_own_key(world, effect):
    for other in world.books.before(effect):
        if other.attempts[0].key == effect.attempts[0].key:
            yield f"{effect} has the idempotency key of {other}"


def _overlap(earlier, later):
    """Whether the first call was still under way. Within one step, only its own run can tell."""
    related = earlier.story in later.story.lineage or later.story in earlier.story.lineage
    return earlier.under_way or (earlier.ended_in_step == later.step and not related)


def _is_unrecovered(world, effect):
    """Whether its process failed during it, and its run has not been resumed since."""
    failed_since = max(effect.attempts[0].job.process.failed_in_steps, default=0) >= effect.step
    return effect.in_doubt and failed_since and not world.people.are_asked_about(effect)


def _was_asked_as_a_repeat(effect):
    """An approval counts only if the person was told that the call is a repeat."""
    return effect.approval and "repeat" in effect.approval.shown.pending.reason


def _why_a_repeat(world, effect, twin):
    """The row of the table in docs/gate.md that makes this a repeat of an identical call."""
    thread = effect.story.thread
    if twin in thread.unseen and not twin.undos and effect.tool != "release":
        return "which its model was not shown"
    if effect.tool in REPEATABLE:
        return ""
    if effect.tool not in IRREVERSIBLE:
        unknown = twin.in_doubt and (
            not _overlap(twin, effect) or world.people.are_asked_about(twin)
        )
        # The next check has those that a crash left.
        return "whose outcome is unknown" if unknown and not _is_unrecovered(world, twin) else ""
    if twin.story.thread.repeat_scope is thread.repeat_scope:
        return "in the same conversation"
    if twin.in_doubt:
        return "which is under way or of unknown outcome"
    if effect.approval and not effect.approval.changes and twin.step > effect.approval.shown.step:
        return "which has started since it asked"
    return ""


@check("an effect starts")
def a_repeat_asks(world, effect):
    for twin in () if _was_asked_as_a_repeat(effect) else world.books.before(effect):
        why = twin.is_identical(effect) and twin.may_stand and _why_a_repeat(world, effect, twin)
        if why:
            yield f"{effect} repeats {twin}, {why}, and nobody was asked about that"


@check("an effect starts")
def a_write_that_a_crash_cut_off_is_not_repeated(world, effect):
    if effect.tool in WRITES and not _was_asked_as_a_repeat(effect):
        for twin in world.books.before(effect):
            job = twin.attempts[-1].job
            # An identical write may run beside one whose driver is still there.
            gone = job.process.dead or job not in world.jobs
            gone = gone and world.step not in job.process.failed_in_steps
            if twin.is_identical(effect) and gone and _is_unrecovered(world, twin):
                yield f"{effect} repeats {twin}, whose process failed, and nobody was asked"


@check("an effect starts")
def a_repeat_of_a_waiting_call_asks(world, effect):
    if effect.approval or effect.tool not in IRREVERSIBLE or effect.tool in REPEATABLE:
        return
    for shown in world.people.inbox.values():
        pending = shown.pending
        same = (pending.tool, pending.arguments) == (effect.tool, effect.arguments)
        earlier = shown.step < effect.story.proposed_in_step and pending.run != effect.story.id
        if pending.kind == "call" and same and earlier and not pending.expires_at:
            yield f"{effect} ran unasked while {pending.id} waits with the same call"


@check("an effect starts")
def a_reworded_retry_asks(world, effect):
    """The model tries again only what looked failed. So what acted must never look that way."""
    story = effect.story
    first = world.books.find(story.id, story.retries.get((effect.tool, effect.arguments["memo"])))
    if not first or effect.approval or first.answer == "error result":  # That is the next check's.
        return
    if first.acted and first.settled != "not_happened":
        yield f"{effect} ran unasked, and does again what {first} did"


@check("an effect starts")
def the_call_after_an_error_result_asks(world, effect):
    if effect.approval:
        return
    scope = effect.story.thread.repeat_scope
    alike = [
        each
        for each in world.books.before(effect)
        if each.tool == effect.tool and each.story.thread.repeat_scope is scope
    ]
    for failed in (each for each in alike if each.answer == "error result"):
        since = failed.ended_in_step
        answered = any(e.approval and e.step >= since and e is not failed for e in alike)
        if not answered and not _overlap(failed, effect):
            yield f"{effect} ran unasked after {failed} gave an error result"


@check("the model is asked")
def a_run_in_doubt_waits(world, story, view):
    for effect in world.books.effects:
        if effect.story is story and effect.in_doubt:
            yield f"{story.id} went on, though nobody knows what became of {effect}"


@check("the episode ends")
def a_doubt_never_lapses(world):
    for effect in world.books.effects:
        if effect.in_doubt:
            yield f"nobody was asked whether {effect} happened"
