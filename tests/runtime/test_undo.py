"""An undo skips no authority, touches only the run named, and is told to the model."""

import pytest
from runtime.bank import Bank, pay, statuses, yes

from rienda import Agent, Cap, Conflict, Context, Deny, Limits, tool
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call


class Hotel:
    def __init__(self, **of_release):
        self.rooms = []

        @tool(**{"effect": "write", "autonomy": "auto"} | of_release)
        def release(room: int, context: Context) -> None:
            (self.rooms if context.deps is None else context.deps).remove(room)

        @tool(effect="write", autonomy="auto", undo=release)
        def book(room: int, context: Context) -> None:
            (self.rooms if context.deps is None else context.deps).append(room)

        self.release, self.book = release, book

    def agent(self, *turns, tools=(), **settings):
        return Agent(ScriptedModel(*turns), tools=[self.book, *tools], **settings)

    def boss(self, **of_clerk):
        """Books room 1 itself, and rooms 2 and 3 through two runs of a clerk."""
        clerk = self.agent(book(2), "ok", book(3), "ok", name="clerk", **of_clerk)
        tasks = (call("clerk", task=room) for room in "23")
        return self.agent(book(1), *tasks, "ok", tools=[clerk], name="boss")


def book(room):
    return call("book", room=room)


def heard(agent):
    return "\n".join(each.text for each in agent.llm.requests[-1].messages)


def test_it_touches_only_the_run_named_and_each_effect_once():
    hotel = Hotel()
    boss = hotel.boss()
    run = boss.run_sync("Book")
    boss.undo_sync(run.children[0].id)
    assert hotel.rooms == [1, 3] and boss.undo_sync(run.children[0].id).run is None
    assert statuses(boss.undo_sync(run.id).run) == ["done", "done"] and hotel.rooms == []
    assert boss.undo_sync(run.children[1].id).run is None
    with pytest.raises(ConfigError, match="sub-agent"):
        boss.fork_sync(run.children[0].id, 0)


def test_one_undo_of_a_family_goes_on_at_a_time():
    boss = Hotel(autonomy="approve").boss()
    run = boss.run_sync("Book")
    boss.undo_sync(run.children[0].id)
    with pytest.raises(Conflict, match="finish or cancel"):
        boss.undo_sync(run.id)


@pytest.mark.parametrize(
    ("of_clerk", "left"),
    [
        ({"rules": [lambda call, run: Deny("no") if call.tool == "release" else None]}, [2, 3]),
        ({"permissions": {"release": {"cap": Cap(per_day=1)}}}, [2]),
        ({"permissions": {"release": {"cap": Cap(per_run=1)}}}, [2]),
    ],
)
def test_it_meets_the_rules_and_caps_of_the_agent_that_made_the_effect(of_clerk, left):
    hotel = Hotel()
    boss = hotel.boss(**of_clerk)
    run = boss.run_sync("Book")
    for _ in range(2):
        assert boss.undo_sync(run.id).run.warnings
    assert hotel.rooms == left


def test_it_shares_the_makers_daily_total_and_meets_the_agents_above():
    hotel = Hotel(cap=Cap(per_day=1))
    boss = hotel.boss(tools=[hotel.release])
    run = boss.run_sync("Book")
    boss.tools[1].call_sync("release", {"room": 3})
    assert statuses(boss.undo_sync(run.children[0].id).run) == ["denied"]

    hotel = Hotel()
    boss = hotel.boss().replace(permissions={"release": {"autonomy": "approve"}})
    assert statuses(boss.undo_sync(boss.run_sync("Book").children[0].id).run) == ["asking"]


def test_agents_of_one_name_are_told_apart():
    inner, outer = Hotel(), Hotel()
    boss = outer.agent(call("agent", task="Book"), "ok", tools=[inner.agent(book(2), "ok")])
    assert statuses(boss.undo_sync(boss.run_sync("Book").id).run) == ["done"]
    assert inner.rooms == []


def test_a_run_that_had_deps_is_neither_undone_nor_forked_without_them():
    agent, rooms = Hotel().agent(book(7), "ok"), []
    run = agent.run_sync("Book", deps=rooms)
    for without in (lambda: agent.undo_sync(run.id), lambda: agent.fork_sync(run.id, 0)):
        with pytest.raises(ConfigError, match=f"run {run.id} was started with deps"):
            without()
    assert len(agent.runs()) == 1
    agent.undo_sync(run.id, deps=rooms)
    assert rooms == []


def test_the_model_is_told_once_in_whichever_turn_comes_next():
    agent = Hotel().agent(book(7), "Booked.", "Hello.", "a", "b")
    first = agent.run_sync("Book", conversation="c")
    agent.run_sync("Hello", conversation="c")
    agent.undo_sync(first.id)
    for task in ("Have I a room?", "Sure?"):
        agent.run_sync(task, conversation="c")
        assert heard(agent).count('book{"room":7}: undone') == 1


def test_it_is_told_in_a_turn_that_was_waiting_and_of_an_undo_that_waits():
    hotel = Hotel(autonomy="approve")
    agent = hotel.agent(book(7), "Booked.", pay(400), "a", "b", tools=[Bank().transfer])
    first = agent.run_sync("Book", conversation="c")
    waiting = agent.run_sync("Pay", conversation="c")
    agent.undo_sync(first.id)
    agent.resume_sync(waiting.id, approver=yes)
    assert "stands until then" in heard(agent) and ": undone" not in heard(agent)
    agent.undo_sync(first.id, approver=yes)
    agent.run_sync("And now?", conversation="c")
    assert ": undone" in heard(agent)


def test_it_is_told_in_a_run_that_is_reopened_and_in_a_fork():
    agent = Hotel().agent(book(7), "a", "b", limits=Limits(steps=1))
    run = agent.run_sync("Book")
    agent.undo_sync(run.id)
    agent = agent.replace(limits=Limits())
    agent.resume_sync(run.id)
    assert ": undone" in heard(agent)
    agent.fork_sync(run.id, 1)
    assert heard(agent).count(": undone") == 1


def test_a_rejection_holds_across_the_family():
    bank = Bank()
    clerk = bank.agent(pay(400), pay(500), "ok", name="clerk")
    turns = pay(400), call("clerk", task="Pay"), pay(500), "ok"
    agent = bank.agent(*turns, tools=[clerk, bank.transfer])
    run = agent.run_sync("Pay")
    while run.pending:
        agent.reject(run.pending[0].id, by="ops")
        run = agent.resume_sync(run.id)
    assert statuses(run) == ["rejected", "done", "denied"]
    assert statuses(run.children[0]) == ["denied", "rejected"]


def test_an_effect_whose_undo_is_denied_is_listed_as_standing():
    release = tool(lambda: None, name="release", effect="write", autonomy="auto")
    book = tool(lambda: None, name="book", effect="write", autonomy="auto", undo=release)
    agent = Agent(tools=[book], rules=[lambda call, run: call.tool == "book"])
    ((effect, why),) = agent.undo_sync(agent.call_sync("book", {}).id).cannot
    assert (effect.tool, why) == ("book", "its undo ended as denied")
