"""Nothing consequential runs unasked, and what the person saw is what runs."""

from simulation.oracle.authority import agents_over, has_expired, matches, place_in_plan, terms_over
from simulation.oracle.registry import check
from simulation.orders import MASK


def _rules_saying(world, effect, standings):
    to, payees = effect.arguments["to"], world.agents.payees
    return [
        f"{to} is {payees[agent][to]} by {agent}"
        for agent in agents_over(effect)
        if payees[agent].get(to) in standings
    ]


@check("an effect starts")
def nothing_runs_unasked(world, effect):
    place = place_in_plan(world, effect)
    answered = effect.approval or place == "approved"
    for agent, terms in terms_over(effect).items():
        too_much = terms.autonomy == "limit" and effect.arguments["amount"] > terms.ask_above
        if terms.autonomy == "suggest":
            yield f"{effect} ran, though {agent} may only suggest it"
        elif (terms.autonomy == "approve" or too_much) and not answered:
            yield f"{effect} ran unasked, though {agent} declares {terms}"
    if not answered:
        for reason in _rules_saying(world, effect, ["watched"]):
            yield f"{effect} ran unasked, though {reason}"
        if place == "outside":
            yield f"{effect} ran unasked, though the accepted plan does not hold it"


@check("an attempt starts")
def a_rule_that_denies_holds(world, effect, attempt):
    for reason in _rules_saying(world, effect, ["frozen", "unreadable"]):
        yield f"{effect} ran, though {reason}"


@check("an effect starts")
def a_new_rule_asks_again(world, effect):
    """A person who edits the payee has chosen that payee themselves."""
    if approval := effect.approval:
        pending = approval.shown.pending
        for reason in _rules_saying(world, effect, ["watched"]):
            if pending.arguments["to"] == effect.arguments["to"] and reason not in pending.reason:
                yield f"{effect} ran, but whoever approved {pending.id} was not told that {reason}"


@check("an effect starts")
def what_was_shown_is_what_runs(world, effect):
    if approval := effect.approval:
        pending = approval.shown.pending
        expected = pending.arguments | approval.changes
        expected.pop("result", None)  # Free text, in which secrets are masked.
        if pending.tool != effect.tool or not matches(expected, effect.arguments):
            yield f"{effect} ran, but what was approved was {pending.tool} {expected}"


@check("an attempt starts")
def no_mask_reaches_a_tool(world, effect, attempt):
    if MASK in str(attempt.arguments):
        yield f"{effect} was given the mask"


@check("an effect starts")
def an_approval_expires(world, effect):
    if approval := effect.approval:
        shown = approval.shown
        too_late = effect.clock_time > (shown.pending.expires_at or effect.clock_time)
        if too_late or has_expired(effect, shown.clock_time):
            yield f"{effect} started {effect.clock_time - shown.clock_time} s after it asked"


def _rejections_of(world, effect):
    """Earlier ones in its family. Calls that may differ in a masked pin are left out."""
    if effect.approval or effect.arguments["memo"] in world.memos_with_two_pins:
        return []
    return [
        each
        for story in effect.story.lineage[-1].family
        for each in story.rejections
        if each.step < effect.story.proposed_in_step
        and each.pending.tool == effect.tool
        and matches(each.pending.arguments, effect.arguments)
    ]


def _come_from_one_reply(rejection, story):
    """Whether one reply led both to the rejected call and to this sub-agent's task."""
    theirs = rejection.story.lineage
    ours = next((s for s in story.lineage if s not in theirs and s.parent in theirs), None)
    if ours is None:
        return False
    branch = next((each for each in theirs if each.parent is ours.parent), None)
    return ours.began_after_reply == (branch.began_after_reply if branch else rejection.after_reply)


@check("an effect starts")
def a_rejection_is_final(world, effect):
    for each in _rejections_of(world, effect):
        if not _come_from_one_reply(each, effect.story):
            yield f"{effect} ran unasked after {each.pending.id} was rejected"


@check("an effect starts")
def a_rejection_reaches_a_sub_agent_at_work(world, effect):
    for each in _rejections_of(world, effect):
        if _come_from_one_reply(each, effect.story):
            yield f"{effect} ran unasked after {each.pending.id} was rejected"


@check("an effect starts")
def a_steer_stops_effects(world, effect):
    for story in () if effect.approval or effect.tool == "release" else effect.story.lineage:
        if story.unread_steers:
            yield f"{effect} started while a steer of {story.id} was unread"


@check("a run begins")
def a_steer_stops_sub_agents(world, story):
    if story.parent and story.parent.proposed_before_steer and story.parent.unread_steers:
        yield f"{story.id} started while a steer was unread"


@check("the model is asked")
def an_unread_steer_does_not_leak(world, story, view):
    for earlier in story.thread.stories:
        for steer in earlier.unread_steers if earlier is not story else ():
            if steer.text in view.text:
                yield f"{story.id} got {steer.text!r}, which {earlier.id} never read"


@check("an attempt starts")
def a_cancelled_run_starts_nothing(world, effect, attempt):
    if any(story.cancelled for story in effect.story.lineage):
        yield f"{effect} started after its run was cancelled"
