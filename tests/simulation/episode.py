"""One episode: random steps from a seed, and then a calm end in which every run must finish."""

import contextlib
import itertools
import logging
import threading
from types import SimpleNamespace
from unittest import mock

from rienda import Conflict
from rienda.gate import RunOwner
from simulation import actions, oracle, stories
from simulation.agents import Agents
from simulation.books import IRREVERSIBLE
from simulation.host import Host
from simulation.machine import DAY, MINUTE
from simulation.people import People
from simulation.world import World, current_job, current_story

STEPS = 80
_MOST_ROUNDS = 30
"""Of deciding everything and resuming everything, at the end."""


class _Failed(Exception):
    """Ends an episode after the step in which a check failed."""


def play(seed):
    """The world at the episode's end, with its `trace`, `counts` and `failures`."""
    world = World(seed)
    world.agents, world.people, world.host = Agents(world), People(world), Host(world)
    with _wired_to(world), contextlib.suppress(_Failed):
        weights = [
            weight if always else world.odds(function.__name__, weight)
            for function, weight, always in actions.ACTIONS
        ]
        functions = [function for function, _, _ in actions.ACTIONS]
        for _ in range(STEPS):
            world.counts["steps"] += 1
            while not _step(world, *world.random.choices(functions, weights)):
                pass  # That action cannot be taken now, so draw another.
        _bring_to_an_end(world)
    return world


def _step(world, action, *arguments):
    """Take one action, and let all work go as far as it can. False if it could not be taken."""
    world.step += 1
    world.clock.true += 1
    world.trace.append(f"{world.step:4} {action.__name__.replace('_', ' ')}")
    if action(world, *arguments) is False:
        world.step, world.clock.true = world.step - 1, world.clock.true - 1
        world.trace.pop()
        return False
    world.run_until_idle()
    if not world.chance("news that comes late", 0.3):
        world.machine.spread_news()
        world.run_until_idle()
    world.people.look_at_inbox()
    if world.failures:
        raise _Failed
    return True


def _bring_to_an_end(world):
    _step(world, calm_down)
    _finish_every_run(world)
    for run in actions.turns(world)[-2:]:
        _step(world, go_on_with_a_conversation, run)
    _finish_every_run(world)
    _step(world, read_the_audit)
    _spend_a_whole_cap(world)


def calm_down(world):
    world.calm, world.clock.is_wrong = True, False
    for process in world.machine.processes:
        process.fuse = None


def go_on_with_a_conversation(world, run):
    actions.start_run(world, after=run)


def read_the_audit(world):
    oracle.look(world, "the episode ends")


def wait_for(world, seconds):
    world.clock.true += seconds


def _finish_every_run(world):
    """With decisions and resumes alone: nothing is cancelled."""
    for _ in range(_MOST_ROUNDS):
        while _step(world, actions.let_something_go_on):
            pass
        if world.jobs or any(each.under_way for each in world.books.effects):
            _step(world, wait_for, 11 * MINUTE)
        for _ in range(len(world.people.inbox)):
            _step(world, decide_the_oldest)
        live = [run for run in world.people.list_runs() if run.status in actions.LIVE]
        if not (live or world.people.inbox or any(e.under_way for e in world.books.effects)):
            return
        for run in live:
            _step(world, actions.resume_run, run)
    stuck = [f"{run.id} is {run.status}: {run.reason}" for run in live]
    world.fail("every_run_can_end", f"{stuck}; pending: {[*world.people.inbox]}")
    raise _Failed


def decide_the_oldest(world):
    """Of those that can still be decided: one that has expired waits for a resume."""
    now = world.clock.reading
    for shown in world.people.inbox.values():
        if now <= (shown.pending.expires_at or now):
            return world.people.decide(shown, world.people.desk)
    return False


def _spend_a_whole_cap(world):
    """Whatever the clock has done, a payment holds up spending for one extra day at most.

    One that was made while the clock was ahead counts from when that is noticed, and again when the
    clock reaches its date. With a clock that was 30 hours ahead, that can end on the third day.
    """
    if not (payments := [each for each in world.books.effects if each.tool in IRREVERSIBLE]):
        return
    effect = world.random.choice(payments)
    agent = effect.story.agent
    world.agents.payees[agent] = {}
    world.agents.change_terms(agent, effect.tool, autonomy="auto", per_run=5000)
    amount, made = world.agents.terms[agent, effect.tool].per_day, len(world.books.effects)
    for _ in range(4):
        _step(world, call_for_a_whole_day, agent, effect.tool, amount)
        if len(world.books.effects) > made:
            return
        _step(world, wait_for, DAY + MINUTE)
    world.fail("caps_recover", f"{agent} still cannot {effect.tool} {amount}, after 3 idle days")


def call_for_a_whole_day(world, agent, tool, amount):
    arguments = {"to": "ana", "amount": amount, "memo": f"order {next(world.numbers)}."}

    async def call(built):
        run = await built.call(tool, arguments)
        world.note(run.calls[0].reason)
        return run

    actions.drive(world, "call", call, agent=agent, thread=stories.Thread())


class _LoggedErrors(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.world, self._thread = world, threading.get_ident()

    def emit(self, record):
        if record.thread == self._thread:  # Other tests may have left threads running.
            self.world.note_stray_error(record.getMessage(), record.exc_info and record.exc_info[1])


@contextlib.contextmanager
def _wired_to(world):
    """Take away rienda's random ids and its threads, and tell each driver's code whose it is."""
    hold, numbers = RunOwner.holding, itertools.count(1)

    @contextlib.asynccontextmanager
    async def holding(owner, **options):
        job, run, about = current_job.get(), owner.state.id, owner.state.started
        if not owner.log.number:
            story = stories.begin(job, run, about.agent, about.parent)
            oracle.look(world, "a run begins", story)
        token = current_story.set(story := world.stories[run])
        try:
            async with hold(owner, **options):
                if story.driver in world.jobs and story.driver is not job:
                    story.driver.refusals.append(Conflict)  # It has lost the run.
                story.driver = job
                yield
        finally:
            current_story.reset(token)

    async def in_this_thread(function):
        return function()

    ids = SimpleNamespace(urandom=lambda _: SimpleNamespace(hex=lambda: f"r{next(numbers)}"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(RunOwner, "holding", holding))
        stack.enter_context(mock.patch("rienda.runs.start.os", ids))
        stack.enter_context(mock.patch("rienda.agent.in_thread", in_this_thread))
        logger, handlers = logging.getLogger("rienda"), [_LoggedErrors(world)]
        stack.enter_context(mock.patch.multiple(logger, handlers=handlers, propagate=False))
        world.machine.loop.set_exception_handler(
            lambda _, about: world.note_stray_error(about["message"], about.get("exception"))
        )
        stack.callback(_switch_off, world)
        yield


def _switch_off(world):
    """Leave no task behind, and no trace of having stopped them."""
    kept = list(world.trace), list(world.failures)
    for process in world.machine.processes:
        process.dead = True
    world.run_until_idle()
    world.clock.true += 2 * DAY
    world.run_until_idle()
    world.machine.loop.close()
    world.machine.connection.close()
    world.trace, world.failures = kept
