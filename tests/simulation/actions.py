"""What can happen in one step. An action returns False, having done nothing, if it cannot."""

import dataclasses

from rienda import Conflict, Desk
from rienda.errors import ConfigError
from simulation import agents, oracle, orders
from simulation.books import EFFECTS
from simulation.machine import DAY, HOUR, MINUTE
from simulation.model import WINDOW_CHARS
from simulation.stories import AcceptedPlan, Steer, Thread

ACTIONS = []
LIVE = ("running", "waiting")


def action(weight, *, always=False):
    """Add an action. Unless it is needed `always`, some episodes leave it out or overdo it."""

    def add(function):
        ACTIONS.append((function, weight, always))
        return function

    return add


def _any(world, things):
    """One of them, most often a recent one."""
    things = list(things)
    return world.random.choice(things[-3:] if world.random.random() < 0.7 else things)


def _any_process(world):
    return world.random.choice(world.machine.processes)


def _any_desk(world):
    process = _any_process(world)
    return world.agents.build(process) if world.random.random() < 0.5 else Desk(process)


def _agent_for(world, process, name):
    if name.endswith("-mcp"):
        return world.host.server(process).agent
    return world.agents.build(process, name)


def _it_or_a_sub_agent(world, run):
    """The run, or now and then one of those below it."""
    while world.stories[run.id].children and world.random.random() < 0.5:
        run = world.random.choice(run.children or [run])
    return run


def drive(world, kind, call, *, agent="boss", refusals=(), **facts):
    """Start a job that calls one of an agent's methods, and checks the run that it gets."""
    process, options = _any_process(world), {}
    built = _agent_for(world, process, agent)
    if world.chance("an approver at hand", 0.1):
        options["approver"] = world.people.approve_at_hand
    if world.chance("someone watching", 0.2):
        options["on_event"] = world.people.read

    async def work(job):
        if run := await call(built, **options):
            world.note(f"{run.id} is {run.status}: {run.reason}")
            world.count(f"runs left {run.status}")
            oracle.look(world, "a run is reported", world.stories[run.id], run)
            world.people.read(run.summary())

    world.start(kind, work, refusals=refusals, process=process, **facts)


# Starting work


def start_run(world, *, after=None, plans=None, **options):
    """Start a task: in a new conversation, or `after` a run, as the next turn of its own."""
    task, thread, refusals = f"Job {next(world.numbers)}", Thread(), ()
    if after:
        options["conversation"], thread = after.conversation, world.stories[after.id].thread
        refusals = () if world.calm else (Conflict,)
        world.note(f"it follows {after.id}")
    if world.chance("an oversize task", 0.02):
        task += " and so on" * (WINDOW_CHARS // 8)
    if world.chance("reviews", 0.15):
        options["review_every"] = world.random.choice((1, 2, 3))

    def call(agent, **driving):
        return agent.run(task, by="uma", **options, **driving)

    drive(world, "task", call, refusals=refusals, thread=thread, plans=plans or {})


def turns(world):
    """The last run of each conversation."""
    runs = [r for r in world.people.list_runs() if world.stories[r.id].kind in ("task", "fork")]
    return list({run.conversation: run for run in runs}.values())


def _maybe_a_turn(world):
    ended = [run for run in turns(world) if run.status not in LIVE or world.random.random() < 0.05]
    if not ended or world.random.random() < 0.4:
        return None
    world.count("later turns")
    return _any(world, ended)


@action(7, always=True)
def start_a_task(world):
    start_run(world, after=_maybe_a_turn(world))


@action(2)
def ask_for_a_plan(world):
    start_run(world, after=_maybe_a_turn(world), plan=world.random.choice((True, True, "auto")))


@action(2)
def give_a_plan(world):
    plan = orders.new_plan(world)
    accepted = AcceptedPlan(plan, "", world.clock.reading, len(world.books.effects))
    world.count("plans written by the caller", str([(s.tool, s.arguments) for s in plan.steps]))
    start_run(world, after=_maybe_a_turn(world), plan=plan, plans={"caller": accepted})


@action(2)
def fork(world):
    runs = [r for r in world.people.list_runs() if world.stories[r.id].kind in ("task", "fork")]
    runs = [run for run in runs if world.stories[run.id].replies]
    if not runs:
        return False
    origin = world.stories[_any(world, runs).id]
    step, thread = world.random.randrange(origin.replies), origin.thread.branch(False)
    thread.unseen += world.books.under(origin)
    world.note(f"of {origin.id}, after {step} replies")

    async def call(agent, **driving):
        run = await agent.fork(origin.id, step, **driving)
        world.count("forks")
        return run

    # Some of the model's replies were plans, or were lost, so that step may not exist.
    drive(world, "fork", call, refusals=(ConfigError,), thread=thread, cap_scope=origin.cap_scope)
    return True


@action(8)
def undo(world):
    holds = [each for each in world.books.effects if each.tool == "hold"]
    if world.random.random() < 0.8:
        holds = [each for each in holds if each.acted and not each.undos]
    tops = {each.story.lineage[-1].id for each in holds}
    runs = [run for run in world.people.list_runs() if run.id in tops]
    runs = [run for run in runs if run.status not in LIVE or world.random.random() < 0.1]
    if not runs:
        return False
    top = _any(world, runs)
    target = world.stories[_it_or_a_sub_agent(world, top).id]
    effects = [each for each in world.books.under(target) if each.tool != "release"]
    world.note(f"of {target.id}")

    async def call(agent, **driving):
        result = await agent.undo(target.id, by="olga", **driving)
        world.count("undos of a sub-agent's run" if target.parent else "undos of a top run")
        oracle.look(world, "an undo is reported", effects, result)
        world.people.read(result.cannot)
        return result.run

    facts = {"thread": target.thread.branch(False), "cap_scope": target.cap_scope}
    drive(world, "undo", call, agent=top.agent, refusals=(Conflict,), to_undo=effects, **facts)
    return True


@action(7)
def call_the_gateway(world):
    world.host.call(_any_process(world))


@action(0.5)
def begin_a_new_session(world):
    world.host.begin_new_session(_any_process(world))


# Going on with it


@action(14, always=True)
def let_something_go_on(world):
    if not world.pauses:
        return False
    pause = world.random.choice(world.pauses)
    world.note(pause.what)
    pause.future.set_result(None)
    return True


@action(14, always=True)
def decide(world):
    if not world.people.inbox:
        return False
    world.people.decide(_any(world, world.people.inbox.values()), _any_desk(world))
    return True


def resume_run(world, run, takeover=False):
    world.note(run.id + (", by force" if takeover else ""))

    def call(agent, **driving):
        return agent.resume(run.id, takeover=takeover, **driving)

    drive(world, "resume", call, agent=run.agent, refusals=(Conflict,))


@action(14, always=True)
def resume(world):
    """Mostly a run that has something to do. Now and then any run at all."""
    runs = world.people.list_runs()
    if world.random.random() < 0.85:
        due = {info.id for info in world.machine.observer.due()}
        idle = [run for run in runs if world.stories[run.id].driver not in world.jobs]
        runs = [run for run in idle if run.id in due or run.status == "failed"]
    if not runs:
        return False
    resume_run(world, _any(world, runs))
    return True


# Interfering


def _busy_runs(world):
    """The runs that have not ended. Those in the middle of a tool or a request come last."""
    runs = [run for run in world.people.list_runs() if run.status in LIVE]
    return sorted(runs, key=lambda run: world.stories[run.id].driver in world.jobs)


@action(3)
def steer(world):
    if not (runs := _busy_runs(world)):
        return False
    run = _it_or_a_sub_agent(world, _any(world, runs))
    story, text = world.stories[run.id], f"Wait, see note {next(world.numbers)}."
    with world.watching("steer", () if run.status in LIVE else (Conflict,)):
        _any_desk(world).steer(run.id, text, by="uma")
        story.steers.append(Steer(text))
        name = "steers in mid-step" if story.driver in world.jobs else "steers"
        world.count(name, f"{run.id}: {text}")
    return True


@action(1.5)
def cancel(world):
    if not (runs := _busy_runs(world)):
        return False
    run = _it_or_a_sub_agent(world, _any(world, runs))
    world.note(run.id)
    with world.watching("cancel"):
        _any_desk(world).cancel(run.id, by="uma")
        for story in world.stories[run.id].family if run.status in LIVE else ():
            story.cancelled = True
        world.count("cancels")
    return True


def _keep_cancelling(task):
    if task.cancel():
        task.get_loop().call_soon(_keep_cancelling, task)


@action(0.5)
def press_ctrl_c(world):
    if not world.jobs:
        return False
    job = world.random.choice(world.jobs)
    job.task.cancel()
    if world.chance("a host that cancels every wait", 0.4):
        _keep_cancelling(job.task)
        world.count("tasks interrupted at every wait")
    world.count("tasks interrupted", f"a {job.kind} in {job.process.label}")
    return True


@action(0.7)
def take_a_run_over(world):
    runs = [run for run in _busy_runs(world) if world.stories[run.id].driver in world.jobs]
    if not runs:
        return False
    world.count("takeovers")
    resume_run(world, _any(world, runs), takeover=True)
    return True


@action(2.5)
def change_a_rule(world):
    name, payee = _concerned(world, "to", orders.PAYEES)
    standing = world.pick("clear", 2, frozen=1, watched=2, unreadable=0.5)
    world.agents.payees[name] = {payee: standing}
    world.count("rules changed", f"{name} now takes {payee} as {standing}")


@action(2)
def change_the_terms(world):
    name, tool = _concerned(world, "tool", EFFECTS)
    terms = world.agents.draw_terms()
    world.agents.change_terms(name, tool, **dataclasses.asdict(terms))
    world.count("terms changed", f"{name}'s {tool}: {terms}")


def _concerned(world, field, values):
    """An agent and one of those values: often those of a call that waits."""
    rng = world.random
    name, value = rng.choice(("boss", *agents.NAMES)), rng.choice(values)
    calls = [each.pending for each in world.people.inbox.values() if each.pending.kind == "call"]
    if calls and rng.random() < 0.6:
        pending = _any(world, calls)
        theirs = {"tool": pending.tool, **pending.arguments}[field]
        value = theirs if theirs in values else value
    return name, value


# The machine


@action(1)
def kill_a_process(world):
    _any_process(world).die("between steps")


@action(3)
def make_a_commit_fail(world):
    process, commits = _any_process(world), world.random.randrange(6)
    process.fuse = commits, world.random.choice(("before a commit", "after a commit", "outage"))
    world.note(f"in {process.label}, after {commits} more: {process.fuse[1]}")


@action(3)
def let_time_pass(world):
    seconds = world.random.choice((2 * MINUTE, 2 * MINUTE, 15 * MINUTE, 7 * HOUR, 13 * HOUR, DAY))
    world.clock.true += seconds
    world.note(f"{seconds // MINUTE} minutes")


@action(1.5)
def jump_the_clock(world):
    clock = world.clock
    clock.is_wrong = not clock.is_wrong
    way = "ahead" if clock.error > 0 else "behind"
    if clock.is_wrong:
        world.count(f"clock jumps {way}", f"it is {abs(clock.error) // HOUR} hours {way}")
    else:
        world.note("it is right again")
