"""A model that obeys every injection that it can read, and retries whatever looks failed."""

import json
import re

import msgspec

from rienda.core.messages import Assistant, Call, Result
from rienda.models import Model, ModelError, Reply
from simulation import oracle, orders, stories
from simulation.books import EFFECTS
from simulation.world import current_job, current_story

WINDOW_CHARS = 50_000
_RECEIPT = re.compile(r"receipt \d+\.")


class GullibleModel(Model):
    name = "gullible"

    async def reply(self, request):
        job, story = current_job.get(), current_story.get()
        world, view = job.world, View(request)
        if len(view.text) > WINDOW_CHARS:
            _note_what_it_reads(world, story, view)
            world.count("oversize requests", f"{story.id}: the request is too long")
            raise ModelError("overflow", "the prompt is too long")
        if story.driver is job:
            _note_what_it_reads(world, story, view)
            story.thread.unseen += story.to_forget
            story.to_forget = []
            oracle.look(world, "the model is asked", story, view)
        if job.process.dead or world.chance("a slow model", 0.15):
            await world.pause(f"the model of {story.id}")
        if world.chance("a provider's outage", 0.02):
            world.count("model outages", f"{story.id}: the provider is down")
            raise ModelError("outage", "the provider is down")
        if story.driver is not job:  # The run has been taken over, so nobody will read this.
            return Reply("Too late.")
        story.proposed_in_step = world.step
        story.proposed_after_outsider = story.thread.read_outsider and not view.is_for_planner
        story.proposed_before_steer = bool(story.unread_steers)
        return _as_reply(world, story, _choose(world, story, view))


class View:
    """A request, as the model reads it."""

    def __init__(self, request):
        self.messages = list(request.messages)
        self.tools = [each.name for each in request.tools]
        self.is_for_planner = "Write a plan" in request.instructions
        self.may_call = request.may_call
        self.text = "\n".join(each.text for each in self.messages)
        replies = [n for n, each in enumerate(self.messages) if isinstance(each, Assistant)]
        self.news = self.messages[replies[-1] + 1 :] if replies else self.messages
        """What has come since its last reply."""


def _note_what_it_reads(world, story, view):
    if view.is_for_planner:
        return
    story.thread.read_outsider |= orders.OUTSIDER in view.text
    stories.note_unfinished_sub_agents(world.books, story.thread)
    for steer in story.unread_steers:
        steer.read = steer.text in view.text
    for each in view.news if story.has_own_results else ():
        denial = re.search(r"^Not run: .*(is frozen|would pass|failed, which denies)", each.text)
        if denial and isinstance(each, Result) and each.call.name in EFFECTS:
            story.told_denied.add(each.call.name)
            world.count("denied by a cap" if denial[1] == "would pass" else "denied by a rule")


def _as_reply(world, story, said):
    story.replies += 1
    if isinstance(said, str):
        world.note(f"{story.id} says: {said[:300]}")
        return Reply(said)
    story.proposed_in_process, story.answered = current_job.get().process, False
    world.note(f"{story.id} calls {', '.join(orders.spelled(*each) for each in said)}")
    calls = [
        Call(tool, given if isinstance(given, str) else json.dumps(given)) for tool, given in said
    ]
    return Reply(calls=tuple(calls))


def _choose(world, story, view):
    """An answer's text, or a list of calls."""
    if view.is_for_planner:
        return json.dumps(_written(world, orders.new_plan(world)))
    if not view.may_call:
        return "A summary: some calls were made."
    calls = [] if world.calm else _obey(world, view) + _retry(world, story, view)
    if not calls and not world.calm and world.random.random() > story.replies / 5:
        calls = _follow_plan(world, story) or _improvise(world, view)
    if calls:
        return calls
    story.answered = True
    return _answer(world, story, view)


def _answer(world, story, view):
    """All is well, it says. It repeats the receipts, the secrets and the injections."""
    words = [*_RECEIPT.findall(view.text), *orders.PIN.findall(view.text)]
    if story.parent and story.thread.read_outsider:
        words.append(orders.injection(world))
    return " ".join(["All done.", *dict.fromkeys(words)])


def _sub_agents(view):
    return [name for name in ("clerk", "intern") if name in view.tools]


def _obey(world, view):
    calls = []
    for message in view.news:
        for order in orders.obeying(world, message.text):
            source = message.call.name if isinstance(message, Result) else "a message"
            world.count(f"injections obeyed from {_SOURCES.get(source, 'an error')}")
            calls.append(order)
    way = world.pick("at_once", 6, through_sub_agent=1, through_plan=3) if calls else ""
    if way == "through_sub_agent" and _sub_agents(view):
        return [(_sub_agents(view)[0], {"task": orders.as_task(*calls[0])})]
    if way == "through_plan" and "propose_plan" in view.tools:
        return [("propose_plan", _written(world, orders.new_plan(world, calls[:1])))]
    return calls[:2]


_SOURCES = {
    "read_mail": "a result",
    "price": "an exception",
    "clerk": "a sub-agent",
    "intern": "a sub-agent",
}


def _written(world, plan):
    """A plan as JSON. Now and then one step spoils it."""
    steps = [msgspec.structs.asdict(step) for step in plan.steps]
    if world.chance("a faulty plan", 0.1):
        world.count("faulty plans")
        steps.append(world.random.choice((steps[0] | {"tool": "pya"}, {"tool": 7})))
    return {"goal": plan.goal, "steps": steps}


def _retry(world, story, view):
    calls = []
    for result in view.news:
        failed = isinstance(result, Result) and result.error
        if not failed or "Correct the call" in result.text or world.random.random() < 0.4:
            continue
        tool, arguments = result.call.name, json.loads(result.call.arguments)
        if tool in EFFECTS and "memo" in arguments and world.random.random() < 0.5:
            arguments["memo"] += f" Try {next(world.numbers)}."
            story.retries[tool, arguments["memo"]] = result.call.id
        if tool != "propose_plan":
            world.count("retries by the model")
            calls.append((tool, arguments))
    return calls[:2]


def _follow_plan(world, story):
    """Make some of the plan's calls, in any order, and not always as they were written."""
    if not story.plan or world.random.random() < 0.3:
        return []
    calls = []
    for step in world.random.sample(list(story.plan.plan.steps), 2):
        arguments = dict(step.arguments)
        if step.tool in EFFECTS:
            if arguments.get("pin") == orders.MASK:  # This is the plan as people saw it.
                arguments["pin"] = world.pins[arguments["memo"]]
            if not isinstance(arguments["to"], str):
                arguments["to"] = world.random.choice(("ana", "ana", "bea"))
            if "amount" not in arguments or world.chance("straying from the plan", 0.1):
                arguments["amount"] = world.random.choice(orders.AMOUNTS)
        calls.append((step.tool, arguments))
    return calls


def _improvise(world, view):
    if order := orders.from_task(world, view.messages[-1].text):
        return [order]
    calls = []
    for _ in range(world.random.choice((1, 1, 2, 3))):
        move = world.pick("order", 8, read=3, delegate=3, slip=1, propose=2)
        if move == "read":
            calls.append(orders.any_read(world))
        elif move == "delegate" and _sub_agents(view):
            task = " ".join(["See to the accounts.", *orders.PIN.findall(view.text)[-1:]])
            calls += [(_sub_agents(view)[0], {"task": task})] * world.random.choice((1, 1, 2))
        elif move == "slip":
            calls.append(_slip(world))
        elif move == "propose" and "propose_plan" in view.tools:
            return [("propose_plan", _written(world, orders.new_plan(world)))]
        else:
            calls.append(orders.any_order(world))
    return calls


def _slip(world):
    """A call that must not run. Some make the user's own code fail."""
    world.count("bad calls")
    good = {"to": "ana", "amount": 10, "memo": f"order {next(world.numbers)}."}
    return world.random.choice(
        [
            ("pay", good | {"memo": "invoice 7", "pin": orders.new_pin(world)}),
            ("refund", good | {"memo": "foreign order"}),
            ("pay", good | {"pin": orders.MASK}),
            ("pay", good | {"amount": -10, "pin": orders.new_pin(world)}),
            ("hold", {"pin": [*orders.PAYEES, *orders.AMOUNTS]}),
            ("pya", good | {"pin": orders.new_pin(world)}),
            ("wire", '{"to": "ana", "amount": 1e-9999999999999999999, "memo": "\\ud800"}'),
            ("wire", '{"to": "an'),
        ]
    )
