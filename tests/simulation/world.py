"""All that one episode holds, and how work is started and run in it."""

import asyncio
import contextlib
import contextvars
import itertools
import random
import traceback
from collections import Counter
from dataclasses import dataclass, field

from simulation.books import Books
from simulation.machine import DAY, HOUR, Clock, Down, Machine, Process

current_job = contextvars.ContextVar("job")
current_story = contextvars.ContextVar("story")
"""The `Story` of the run whose driver is calling the model or a tool."""


@dataclass(eq=False)
class Job:
    """One call into rienda that may take several steps, such as a run, a resume or an undo."""

    world: World
    kind: str
    process: Process
    terms: dict
    """The declarations that its agents were built with."""
    refusals: list
    """The exceptions that the docs name for it."""
    facts: dict = field(default_factory=dict)
    """What the `Story` of a run that it starts begins with."""
    task: asyncio.Task = None


@dataclass(eq=False)
class Pause:
    what: str
    process: Process
    future: asyncio.Future


class World:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.step = 0
        self.trace, self.counts, self.failures = [], Counter(), []
        self.clock = Clock(rng.choice((1, -1)) * rng.choice((2 * HOUR, 30 * HOUR, 365 * DAY)))
        self.machine = Machine(self, self.clock, processes=rng.randint(1, 3))
        self.books = Books()
        self.jobs, self.pauses = [], []
        self.stories = {}
        self.orders = []
        self.pins = {}
        """By memo, the pin that each order was made with."""
        self.memos_with_two_pins = set()
        """People cannot tell such calls apart, so neither can the oracle from what they saw."""
        self.numbers = itertools.count(1)
        self.calm = False
        """Set at the end: from then on nothing pauses, fails or is turned down."""
        self._odds = {}
        # An episode adds these, since they need the world in their turn.
        self.agents = self.people = self.host = None

    def odds(self, name, usual):
        """A weight that is drawn once for each episode: often none, and sometimes far more.

        Episodes that leave some things out and overdo others reach more corners than average ones.
        """
        if name not in self._odds:
            self._odds[name] = usual * self.random.choice((0, 1, 1, 3))
        return self._odds[name]

    def chance(self, name, usual):
        return not self.calm and self.random.random() < min(0.9, self.odds(name, usual))

    def pick(self, normal, weight, **others):
        """`normal`, or else one of the other names, by this episode's weights."""
        if self.calm:
            return normal
        weights = [self.odds(name, usual) for name, usual in others.items()]
        return self.random.choices([normal, *others], [weight, *weights])[0]

    def note(self, text):
        self.trace.append(f"       {text}")

    def count(self, name, note=""):
        self.counts[name] += 1
        if note:
            self.note(note)

    def fail(self, check, complaint):
        """Not an exception, since rienda would catch one that a tool raises."""
        self.failures.append((check, complaint))
        self.note(f"FAILED {check}: {complaint}")

    def note_stray_error(self, message, error):
        """One that was logged, or that ended a task for which nobody waits."""
        if not isinstance(error, Down):
            self.fail("only_named_exceptions", f"{message}: {error!r}")

    def start(self, kind, work, *, refusals=(), process=None, **facts):
        """Start `work(job)`, a coroutine function, in one of the processes."""
        process = process or self.random.choice(self.machine.processes)
        job = Job(self, kind, process, self.agents.terms, list(refusals), facts)

        async def carry_out():
            current_job.set(job)
            with self.watching(f"{kind} in {process.label}", job.refusals):
                await work(job)

        job.task = self.machine.loop.create_task(carry_out())
        self.jobs.append(job)

    @contextlib.contextmanager
    def watching(self, what, refusals=()):
        """Fail on any exception but those `refusals`, and the journal's own while it is down."""
        try:
            yield
        except (Down, *refusals) as error:
            self.note(f"{what}: {type(error).__name__}: {error}")
        except Exception as error:
            self.fail("only_named_exceptions", f"{what} raised {error!r}")
            self.trace.append("".join(traceback.format_exception(error)))

    async def pause(self, what):
        """Wait until a later step lets this go on."""
        pause = Pause(what, current_job.get().process, self.machine.loop.create_future())
        self.note(f"{what} is slow")
        self.pauses.append(pause)
        try:
            await pause.future
        finally:
            self.pauses.remove(pause)

    def run_until_idle(self):
        """Let all work go as far as it can, and then clear away that of dead processes."""
        while True:
            self.machine.loop.run_forever()
            self.jobs = [job for job in self.jobs if not job.task.done()]
            doomed = [job.task for job in self.jobs if job.process.dead]
            doomed += [each.future for each in self.pauses if each.process.dead]
            if not doomed:
                break
            for each in doomed:
                each.cancel()
        self.machine.restart_the_dead()
