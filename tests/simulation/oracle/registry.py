"""Which checks are run at which moment."""

MOMENTS = {
    # Each check gets the world, and then:
    "a run begins": [],  # the Story
    "the model is asked": [],  # the Story and the model's View
    "a decision is shown": [],  # the Pending
    "an effect starts": [],  # the Effect
    "an attempt starts": [],  # the Effect and the Attempt, the first one too
    "a run is reported": [],  # the Story and the Run
    "an undo is reported": [],  # the Effects to undo, and the Undo
    "people read": [],  # anything at all that they are shown
    "the episode ends": [],
}


def check(moment):
    def add(function):
        MOMENTS[moment].append(function)
        return function

    return add


def look(world, moment, *subjects):
    for function in MOMENTS[moment]:
        with world.watching(f"the check {function.__name__}"):
            for complaint in function(world, *subjects):
                world.fail(function.__name__, complaint)
