"""An undo reverses what was named, once, and the model hears of it."""

import re

from rienda.core.messages import Result
from simulation.oracle.registry import check

_NEWS = re.compile(r"^.*: undone$|were undone:(?:\n.+)+", re.MULTILINE)


@check("an effect starts")
def an_undo_reverses_only_what_was_named(world, effect):
    if effect.tool != "release":
        return
    held = effect.undoes
    if held is None:
        yield f"{effect} undoes something that never happened"
    elif held not in effect.story.to_undo:
        yield f"{effect} undoes {held}, which nobody asked for"
    elif any(effect.arguments[name] != value for name, value in held.arguments.items()):
        yield f"{effect} does not have the arguments of {held}"
    elif any(each is not effect and each.may_stand for each in held.undos):
        yield f"{effect} undoes {held} a second time"


@check("an undo is reported")
def an_undo_accounts_for_every_effect(world, effects, undo):
    if undo.run and undo.run.status != "done":
        return
    listed = {(record.run, record.id) for record, _ in undo.cannot}
    for effect in effects:
        undone = any(each.acted for each in effect.undos)
        stands = effect.acted and effect.may_stand and not undone
        if stands and (effect.story.id, effect.call_id) not in listed:
            yield f"{effect} stands, and the undo does not say so"


def _untold(world, view):
    """The known undos of holds whose receipts the model is shown, if it is not shown them too."""
    undos = [e for e in world.books.effects if e.undoes and e.known_to_have_acted]
    for undo in (each for each in undos if f"receipt {each.undoes.receipt}." in view.text):
        # A review that was cut short leaves its undos in the history, as calls.
        calls = [each.call for each in view.messages if isinstance(each, Result)]
        told = [each.arguments for each in calls if each.name == "release"]
        if any(undo.arguments["memo"] in news for news in told + _NEWS.findall(view.text)):
            world.count("requests that told of an undo")
        else:
            yield undo


def _by_a_review_elsewhere(undo, story):
    return undo.story.kind != "undo" and undo.story.lineage[-1].thread is not story.thread


@check("the model is asked")
def the_model_is_told_of_an_undo(world, story, view):
    for undo in _untold(world, view):
        if story.parent or not _by_a_review_elsewhere(undo, story):
            yield f"{story.id} is not told that {undo.undoes} was undone"


@check("the model is asked")
def a_fork_is_told_what_a_review_undid(world, story, view):
    for undo in _untold(world, view):
        if not story.parent and _by_a_review_elsewhere(undo, story):
            yield f"{story.id} is not told that {undo.undoes} was undone"
