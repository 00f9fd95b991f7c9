"""A cap holds, whoever approved the call. It counts nothing that is known not to be spent."""

import re

from rienda.core.messages import Result
from simulation.books import CAPPED_BY_PAYEE
from simulation.machine import DAY
from simulation.oracle.authority import agents_over, terms_over
from simulation.oracle.registry import check


def _within_a_day(earlier, later):
    """A clock that jumps forward looks like time passing, so both times must agree."""
    return later.true_time - earlier.true_time < DAY and later.clock_time - earlier.clock_time < DAY


@check("an effect starts")
def caps_hold(world, effect):
    alike = [e for e in world.books.effects if e.tool == effect.tool and e.may_stand]
    if effect.tool in CAPPED_BY_PAYEE:
        alike = [each for each in alike if each.arguments["to"] == effect.arguments["to"]]
    for agent, terms in terms_over(effect).items():
        theirs = [each for each in alike if agent in agents_over(each)]
        in_run = [each for each in theirs if each.story.cap_scope is effect.story.cap_scope]
        in_day = [each for each in theirs if _within_a_day(each, effect)]
        for name, counted in (("per_run", in_run), ("per_day", in_day)):
            total, limit = sum(each.arguments["amount"] for each in counted), getattr(terms, name)
            if total > limit:
                calls = ", ".join(map(str, counted))
                yield f"{total} passes {agent}'s {name}={limit}: {calls}"


@check("the model is asked")
def a_refused_amount_is_freed(world, story, view):
    """What a denial says is used can be no more than all that the tool may ever have spent."""
    for result in view.news if story.has_own_results else ():
        used = re.search(r"^Not run: .* of which (\d+) is used", result.text)
        if used and isinstance(result, Result):
            most = sum(
                each.arguments["amount"]
                for each in world.books.effects
                if each.tool == result.call.name
                and (each.answer != "refused" or each.ended_in_step >= story.proposed_in_step)
            )
            if int(used[1]) > most:
                yield f"{story.id} is told {result.text!r}, but at most {most} has been spent"
