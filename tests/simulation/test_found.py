"""Faults that the simulation found, each reduced to a few lines."""

import asyncio
import contextlib
import itertools
import json

import pytest

from rienda import Agent, Ask, Desk, Limits, ask_person, tool
from rienda.errors import JournalError
from rienda.gate import RunOwner
from rienda.testing import ScriptedModel, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(effect="irreversible", secret=["pin"])
    def pay(to: str, amount: int, pin: str = "") -> None:
        """Pay."""
        paid.append((to, amount))

    return pay


@pytest.mark.parametrize("amount", [9, 5])
def test_an_edit_does_not_answer_a_rule_that_asked_later(pay, paid, amount):
    watched = set()

    def rule(call, run):
        return Ask("that payee is watched") if call.arguments["to"] in watched else None

    agent = Agent(ScriptedModel(call("pay", to="ana", amount=9), "ok"), tools=[pay], rules=[rule])
    run = agent.run_sync("Pay")
    watched.add("ana")
    agent.approve(run.pending[0].id, by="ops", arguments={"amount": amount})
    (again,) = agent.resume_sync(run.id).pending
    assert "watched" in again.reason and not paid
    agent.approve(again.id, by="ops")
    assert agent.resume_sync(run.id).status == "done" and paid == [("ana", amount)]


def test_a_call_keeps_its_reasons_after_an_invalid_edit(pay):
    model = ScriptedModel(call("pay", to="ana", amount=9))
    agent = Agent(model, tools=[pay], rules=[lambda call, run: Ask("that payee is watched")])
    run = agent.run_sync("Pay")
    for _ in range(2):
        Desk().approve(run.pending[0].id, by="ops", arguments={"amount": "lots"})
        run = agent.resume_sync(run.id)
        reason = run.pending[0].reason
        assert reason.count("is not valid") == 1 and "that payee is watched" in reason


@pytest.mark.parametrize("review_every", [0, 1])
def test_a_steer_that_a_limit_kept_from_the_model_stays_in_its_run(pay, review_every):
    model = ScriptedModel(call("pay", to="ana", amount=9), "Hi.")
    agent = Agent(model, tools=[pay], limits=Limits(steps=1))
    run = agent.run_sync("Pay Ana", conversation="c", review_every=review_every)
    agent.steer(run.id, "And pay Bob")
    while run.pending:
        agent.reject(run.pending[0].id, by="ops")
        run = agent.resume_sync(run.id)
    assert run.status == "stopped"
    agent.run_sync("Hello", conversation="c")
    shown = repr(model.requests[-1].messages)
    assert "Pay Ana" in shown and "Bob" not in shown


def test_a_steer_that_the_model_answered_stays_in_the_conversation(pay):
    model = ScriptedModel(call("pay", to="ana", amount=9), "I will.", "Hi.")
    agent = Agent(model, tools=[pay])
    run = agent.run_sync("Pay Ana", conversation="c")
    agent.steer(run.id, "And pay Bob")
    agent.reject(run.pending[0].id, by="ops")
    agent.resume_sync(run.id)
    agent.run_sync("Hello", conversation="c")
    assert "Bob" in repr(model.requests[-1].messages)


def step(**arguments):
    arguments = {"to": "ana", "amount": 9, **arguments}
    return {"description": "Pay", "tool": "pay", "arguments": arguments, "done_when": ""}


@pytest.mark.parametrize(
    "other", [step(amount=5), step(amount="lots"), {"tool": "pay"}], ids=["good", "bad", "invalid"]
)
def test_the_call_that_proposes_a_plan_shows_no_secret(pay, other):
    model = ScriptedModel(
        call("propose_plan", goal="Pay", steps=[step(pin="hunter2"), other]), "No."
    )
    seen = []
    run = Agent(model, tools=[pay]).run_sync("Pay", plan="auto", on_event=seen.append)
    assert "hunter2" not in repr([seen, run.calls, run.events(), run.pending])


def test_a_plan_that_cannot_be_used_shows_no_secret(pay):
    drafts = [step(pin="hunter2")], [step(pin="ana"), step(amount=5)]
    model = ScriptedModel(*(json.dumps({"goal": "Pay", "steps": each}) for each in drafts))
    run = Agent(model, tools=[pay]).run_sync("Pay", plan=True)
    assert "hunter2" not in repr(run.events())
    assert run.pending[0].plan.steps[0].arguments == step(pin="[secret]")["arguments"]


@contextlib.contextmanager
def journal_failing(agent, after_commits):
    numbers, commit = itertools.count(), agent.store.commit

    def failing(change):
        if next(numbers) >= after_commits:
            raise JournalError("the disk is gone")
        return commit(change)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(JournalError):
        patch.setattr(agent.store, "commit", failing)
        yield


def boss_over(pay, *others):
    """Its clerk's intern waits for approval. `others` are called beside the clerk."""
    intern = Agent(ScriptedModel(call("pay", to="ana", amount=9)), name="intern", tools=[pay])
    clerk = Agent(ScriptedModel(call("intern", task="Pay")), name="clerk", tools=[intern])
    calls = [call("clerk", task="Pay"), *(call(each.name) for each in others)]
    return Agent(ScriptedModel(calls), name="boss", tools=[clerk, *others])


@pytest.mark.parametrize("commits", range(1, 6))
def test_a_cancel_that_is_cut_off_leaves_no_sub_agent_open(pay, commits):
    boss = boss_over(pay)
    run = boss.run_sync("Go")
    with journal_failing(boss, commits):
        boss.cancel(run.id)
    assert boss.resume_sync(run.id).status == "stopped" and not boss.pending()


@pytest.mark.parametrize("commits", range(1, 6))
async def test_an_interruption_that_is_cut_off_leaves_no_sub_agent_open(pay, commits):
    @tool(effect="read")
    async def hang() -> None:
        """Never return."""
        await asyncio.Event().wait()

    boss = boss_over(pay, hang)
    task = asyncio.create_task(boss.run("Go", id="job"))
    while [each.status for each in boss.store.descendants("job")] != ["waiting", "waiting"]:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    with journal_failing(boss, commits), contextlib.suppress(asyncio.CancelledError):
        task.cancel()
        await task
    assert (await boss.resume("job")).status == "stopped" and not boss.pending()


def test_an_edit_does_not_answer_a_write_that_became_unknown_later(paid):
    @tool(effect="write")
    def book(room: int) -> None:
        """Book a room."""
        paid.append(room)
        raise ConnectionResetError

    agent = Agent(tools=[book])
    run = agent.call_sync("book", {"room": 7})
    agent.approve(run.pending[0].id, by="ops", arguments={"room": 7})
    agent.replace(permissions={"book": {"autonomy": "auto"}}).call_sync("book", {"room": 7})
    assert "repeat" in agent.resume_sync(run.id).pending[0].reason and paid == [7]


def test_an_edit_keeps_the_deadline_that_was_shown(pay, paid, monkeypatch):
    calls = [call("pay", to=to, amount=9) for to in ("ana", "bea")]
    lax = Agent(ScriptedModel(calls, "ok"), tools=[pay])
    run = lax.replace(permissions={"pay": {"expires_in": 600}}).run_sync("Pay")
    first, second = run.pending
    lax.approve(second.id, by="ops", arguments={"amount": 5})
    lax.resume_sync(run.id)  # The edit is judged, and waits behind the first call.
    lax.reject(first.id, by="ops")
    later = lax.store.micros() + 3600 * 10**6
    monkeypatch.setattr(lax.store, "micros", lambda: later)
    assert lax.resume_sync(run.id).calls[1].status == "expired" and not paid


@pytest.fixture
def rooms():
    return []


@pytest.fixture
def book(rooms):
    @tool(effect="write", autonomy="auto", trusted_output=True)
    def release(room: int) -> None:
        """Release a room."""
        rooms.remove(room)

    @tool(effect="write", autonomy="auto", trusted_output=True, undo=release)
    def book(room: int) -> None:
        """Book a room."""
        rooms.append(room)

    return book


def test_a_write_that_a_crash_cut_off_is_not_repeated(book, rooms):
    agent = Agent(tools=[book])
    with journal_failing(agent, after_commits=1):  # Its start is stored, and its result is not.
        agent.call_sync("book", {"room": 7})
    agent.call_sync("book", {"room": 7})
    assert rooms == [7]


def test_a_rejection_reaches_a_sub_agent_at_work(book, rooms):
    asks = {"book": {"autonomy": "approve"}}
    one = Agent(
        ScriptedModel(call("book", room=7), "No."), name="one", tools=[book], permissions=asks
    )
    model = ScriptedModel(call("ask_person", question="Ready?"), call("book", room=7), "Yes.")
    two = Agent(model, name="two", tools=[ask_person, book])
    model = ScriptedModel([call("one", task="Book"), call("two", task="Book")], "Done.")
    boss = Agent(model, tools=[one, two])
    run = boss.run_sync("Book")
    waiting = {each.kind: each.id for each in run.pending}
    boss.reject(waiting["call"], by="ops")
    boss.answer(waiting["question"], "Yes", by="ops")
    boss.resume_sync(run.id)
    assert not rooms


def test_a_fork_is_told_what_a_review_undid(book):
    model = ScriptedModel(call("book", room=7), "Booked.", "I will not.", "It is booked.")
    agent = Agent(model, tools=[book])
    run = agent.run_sync("Book room 7", review_every=2)
    agent.revise(run.pending[0].id, "Do not", by="ops")
    agent.resume_sync(run.id)
    agent.fork_sync(run.id, 1)
    assert "undone" in repr(model.requests[-1].messages)


def test_an_effect_that_is_settled_while_an_undo_waits_is_listed_as_standing(book, rooms):
    @tool(effect="write", autonomy="auto", undo=book.undo.declare(autonomy="approve"))
    def hold(room: int) -> None:
        rooms.append(room)
        if room == 8:
            raise ConnectionResetError()

    agent = Agent(ScriptedModel(call("hold", room=7), call("hold", room=8)), tools=[hold])
    agent.cancel((run := agent.run_sync("Hold")).id)
    agent.undo_sync(run.id)
    unknown, release = agent.pending()
    agent.settle(unknown.id, happened=True, by="ops")
    agent.approve(release.id, by="ops")
    ((effect, why),) = agent.undo_sync(run.id).cannot
    assert rooms == [8] and effect.arguments == {"room": 8} and "undo the run again" in why


def test_news_of_an_undo_brings_a_fork_no_secret(book):
    @tool(effect="write", autonomy="auto", undo=book.undo, secret=["pin"])
    def hold(room: int, pin: str, memo: str) -> None:
        book(room)

    def echo(request):
        return request.messages[-1].text

    turns = [call("book", room=7), call("ask_person", question="More?"), "Forked."]
    turns += [call("hold", room=8, pin="4821", memo="pin 4821"), "Held.", echo]
    agent = Agent(ScriptedModel(*turns), tools=[book, hold, ask_person])
    run = agent.run_sync("Go")
    fork = agent.fork_sync(run.id, 1)
    agent.answer(run.pending[0].id, "Yes", by="ops")
    agent.undo_sync(agent.resume_sync(run.id).id)
    answer = agent.run_sync("And now?", conversation=fork.conversation).output
    assert '"room":8' in answer and "4821" not in answer


async def test_a_takeover_ends_a_cancelled_sub_agent_that_its_old_driver_still_holds(monkeypatch):
    begun = asyncio.Event()

    @tool(effect="irreversible", autonomy="auto")
    async def wire() -> None:
        begun.set()
        await asyncio.Event().wait()

    clerk = Agent(ScriptedModel(call("wire")), name="clerk", tools=[wire])
    boss = Agent(ScriptedModel(call("clerk", task="Wire")), tools=[clerk])
    monkeypatch.setattr(RunOwner, "_heard", lambda *_: None)  # The old driver is frozen.
    frozen = asyncio.create_task(boss.run("Go", id="job"))
    await begun.wait()
    boss.cancel("job")
    run = await boss.resume("job", takeover=True)
    assert run.status == "stopped" and [each.kind for each in run.pending] == ["unknown"]
    frozen.cancel()
    await asyncio.gather(frozen, return_exceptions=True)
