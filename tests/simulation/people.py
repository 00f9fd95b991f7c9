"""The people who decide: what they are shown, and what they do about it."""

from dataclasses import dataclass

from rienda import Conflict, Decision, Desk
from rienda.errors import ConfigError, InvalidArguments
from simulation import oracle, orders
from simulation.stories import AcceptedPlan, Rejection

NAMES = ("olga", "pete")


@dataclass
class Shown:
    """A pending decision, and when it first came up."""

    pending: object
    step: int
    clock_time: int


@dataclass
class Approval:
    shown: Shown
    by: str
    changes: dict
    """The arguments that the person gave new values."""


class People:
    def __init__(self, world):
        self.world, self.desk = world, Desk(world.machine.observer)
        self.inbox = {}
        """All that waits for them, by id."""
        self.approvals = {}
        """By run and call. One lapses if its call asks again."""

    def look_at_inbox(self):
        waiting = self.desk.pending()
        self.inbox = {each.id: self._see(each) for each in waiting}

    def _see(self, pending):
        world = self.world
        if pending.id not in self.inbox:
            self.inbox[pending.id] = Shown(pending, world.step, world.clock.reading)
            call = orders.spelled(pending.tool, pending.arguments) if pending.tool else ""
            world.note(f"{pending.id} waits ({pending.kind}) {call}: {pending.reason}")
            world.count(f"pending: {pending.kind}")
            if pending.kind == "call":
                if self.approvals.pop((pending.run, pending.call), None):
                    world.count("asked again after approval")
                if "repeat" in pending.reason:
                    world.count("repeats that asked")
            oracle.look(world, "a decision is shown", pending)
            self.read(pending)
        return self.inbox[pending.id]

    def are_asked_about(self, effect):
        """Whether they have been asked if it happened, and have not yet said."""
        waiting = [(p.kind, p.run, p.call) for p in (each.pending for each in self.inbox.values())]
        return ("unknown", effect.story.id, effect.call_id) in waiting

    def read(self, anything):
        oracle.look(self.world, "people read", anything)

    def list_runs(self):
        """The top-level runs, oldest first. The gateway's notes, never driven, are left out."""
        return [run for run in reversed(self.desk.runs()) if run.id in self.world.stories]

    def decide(self, shown, desk):
        """Each decision is noted only after rienda has accepted it."""
        pending = shown.pending
        decide = getattr(self, f"_decide_{pending.kind}")
        expiring = (Conflict,) if pending.expires_at else ()
        with self.world.watching(f"deciding {pending.id}", expiring):
            decide(shown, self.world.stories[pending.run], desk, self.world.random.choice(NAMES))

    def approve_at_hand(self, pending):
        """An `approver`: it approves some calls at once, and leaves the rest waiting."""
        shown = self._see(pending)
        if pending.kind != "call" or self.world.random.random() < 0.3:
            return None
        self.approvals[pending.run, pending.call] = Approval(shown, "", {})
        self.world.count("approvals at hand", f"{pending.id} is approved at hand")
        return Decision("approve", NAMES[0])

    def _decide_call(self, shown, story, desk, by):
        world, pending = self.world, shown.pending
        choice = world.pick("approve", 10, edit=3, reject=3, bad_edit=1)
        if choice == "reject":
            desk.reject(pending.id, by=by, reason="no")
            story.rejections.append(Rejection(pending, story, world.step, story.replies))
            world.count("rejections", f"{by} rejects {pending.id}")
            return
        changes, arguments = {}, None
        if choice != "approve" and pending.tool != "release":
            changes = self._edit(pending) if choice == "edit" else self._bad_edit()
            # A form sends back all that it showed, masks included.
            arguments = pending.arguments | changes if world.random.random() < 0.5 else changes
            world.memos_with_two_pins.add((pending.arguments | changes)["memo"])
        world.note(f"{by} approves {pending.id}" + (f" as {arguments}" if arguments else ""))
        try:
            desk.approve(pending.id, by=by, arguments=arguments)
        except ConfigError, InvalidArguments:
            if choice != "bad_edit":
                raise
            world.count("bad edits refused", "the edit is refused")
        else:
            self.approvals[pending.run, pending.call] = Approval(shown, by, changes)
            world.count("edits" if changes else "approvals")

    def _edit(self, pending):
        world, choice = self.world, self.world.random.choice
        edits = [{"amount": choice(orders.AMOUNTS)}, {"to": choice(orders.PAYEES)}]
        if "pin" in pending.arguments:
            edits.append({"pin": orders.new_pin(world)})
        alike = [arguments for tool, arguments in world.orders if tool == pending.tool]
        return choice(edits + alike[-1:])

    def _bad_edit(self):
        return self.world.random.choice(({"amount": -1}, {"memo": f"my pin is {orders.MASK}"}))

    def _decide_unknown(self, shown, story, desk, by):
        """They ask the bank. Now and then they do not wait for a request that is on its way."""
        world, pending = self.world, shown.pending
        effect = world.books.find(pending.run, pending.call)
        happened = bool(effect and effect.acted)
        too_soon = effect and effect.under_way and not happened
        if too_soon and not world.chance("settling in haste", 0.2):
            return
        desk.settle(pending.id, happened=happened, by=by)
        outcome = "happened" if happened else "not_happened"
        world.count(f"settled as {outcome}", f"{by} settles {pending.id}: {outcome}")
        if effect:
            effect.settled = outcome

    def _decide_plan(self, shown, story, desk, by):
        world, pending = self.world, shown.pending
        choice = world.pick("accept", 8, revise_plan=1, reject_plan=1)
        world.note(f"{by} decides {pending.id}: {choice}")
        story.plans.pop(pending.id, None)  # The reviewer's word, which a crash kept from counting.
        if choice == "revise_plan":
            desk.revise(pending.id, "Think again", by=by)
        elif choice == "reject_plan":
            desk.reject(pending.id, by=by)
        else:
            desk.approve(pending.id, by=by, note=world.random.choice(("", "", "Take care")))
            now, effects = world.clock.reading, len(world.books.effects)
            story.plans[pending.id] = AcceptedPlan(pending.plan, by, now, effects)
            world.count("plans accepted by a person")

    def _decide_review(self, shown, story, desk, by):
        world, pending = self.world, shown.pending
        since = world.books.effects[story.reviewed_up_to :]
        stretch = [each for each in since if story in each.story.lineage]
        if world.chance("sending a review back", 0.4):
            desk.revise(pending.id, "Do that again", by=by)
            story.to_forget += stretch
            story.to_undo, story.answered, story.proposed_in_process = stretch, False, None
            world.count("reviews sent back", f"{by} sends {pending.id} back")
        else:
            desk.approve(pending.id, by=by)
            world.count("reviews accepted", f"{by} accepts {pending.id}")
        story.reviewed_up_to = len(world.books.effects)
