"""Who has a say in an effect, and what a plan grants it. Several checks need to know."""

from simulation.orders import MASK


def agents_over(effect):
    """The agent that makes the call and those above it. For an undo, those of what it undoes."""
    story = effect.undoes.story if effect.undoes else effect.story
    return [each.agent for each in story.lineage if not each.agent.endswith("-mcp")]


def terms_over(effect):
    """By agent, its terms for the tool in the process that started the effect."""
    terms = effect.attempts[0].job.terms
    return {agent: terms[agent, effect.tool] for agent in agents_over(effect)}


def has_expired(effect, since):
    limits = [each.expires_in for each in terms_over(effect).values() if each.expires_in]
    return any(effect.clock_time - since > seconds for seconds in limits)


def matches(shown, arguments):
    """Whether a call has the arguments that were shown. Only a pin may be shown as its mask."""
    return all(
        arguments.get(name) == value or (name, value) == ("pin", MASK)
        for name, value in shown.items()
    )


def place_in_plan(world, effect):
    """What the run's plan does for the call, by the table in docs/plans.md.

    One of `approved`, `trusted` (freed from the trust rule), `agrees`, `outside`, or None if there
    is no plan.
    """
    story, accepted = effect.story, effect.story.plan
    if effect.tool == "release" or not any(each.plan for each in story.lineage):
        return None
    if accepted is None:
        return "outside"  # Under a parent's plan, a sub-agent's effects ask.
    fixed = bound = 0
    agrees = False
    for step in accepted.plan.steps:
        given = {name: each for name, each in step.arguments.items() if not isinstance(each, dict)}
        if step.tool != effect.tool or not matches(given, effect.arguments):
            continue
        if any(value and name not in step.arguments for name, value in effect.arguments.items()):
            agrees = True
        elif given == step.arguments:
            fixed += step.times
        else:
            agrees = True
            source = accepted.plan.steps[step.arguments["to"]["$from"] - 1]
            saved = source.tool == "saved_payee" and source.arguments["name"]
            bound += step.times * (saved == effect.arguments["to"])
    earlier = world.books.before(effect)[accepted.effects_before :]
    used = sum(
        each.story is story and each.is_identical(effect) and each.may_stand and not each.approval
        for each in earlier
    )
    if used < fixed and accepted.person and not has_expired(effect, accepted.clock_time):
        return "approved"
    if used < fixed + bound:
        return "trusted"
    return "agrees" if agrees else "outside"
