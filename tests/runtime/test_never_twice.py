"""Exceptions, retries and repeats: an effect that may have happened is never made again unasked."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.bank import Bank, pay, shift_clock, statuses, told, yes

from rienda import Agent, Context, Decision, Deny, Plan, Step, ToolError, tool
from rienda.errors import OutcomeUnknown
from rienda.testing import ScriptedModel, call
from rienda.tools import Output


class ReadTimeout(Exception):
    """As an HTTP library's, which is no `TimeoutError`."""


def sender(*outcomes, **declarations):
    """A tool that raises or returns each outcome in turn, and the keys that it was given."""
    keys = []

    @tool(**{"effect": "irreversible", "autonomy": "auto", "trust_exempt": True} | declarations)
    def send(context: Context, to: str = "ana"):
        keys.append(context.idempotency_key)
        outcome = outcomes[len(keys) - 1] if len(keys) <= len(outcomes) else None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return send, keys


def sending(send, *turns, **settings):
    return Agent(ScriptedModel(*turns), tools=[send], **settings)


@pytest.mark.parametrize(
    ("declarations", "error", "status"),
    [
        ({}, ReadTimeout("no answer"), "unknown"),
        ({"effect": "write"}, SystemExit(1), "unknown"),
        ({"effect": "outbound"}, ReadTimeout("no answer"), "failed"),
        ({"effect": "read"}, ReadTimeout("no answer"), "failed"),
        ({}, ToolError("no such account"), "refused"),
        ({"nothing_happened": [OSError]}, ConnectionRefusedError("refused"), "refused"),
        ({"nothing_happened": [Exception]}, OutcomeUnknown("it hung up"), "unknown"),
    ],
)
def test_what_an_exception_means(declarations, error, status):
    send, _ = sender(error, **declarations)
    run = sending(send, call("send"), "ok").run_sync("Send")
    assert statuses(run) == [status]
    assert [each.kind for each in run.pending] == ["unknown"] * (status == "unknown")


def test_an_idempotent_tool_that_raises_is_retried_under_the_same_key():
    send, keys = sender(ReadTimeout(), ReadTimeout(), idempotent=True)
    assert statuses(sending(send, call("send"), "ok").run_sync("Send")) == ["done"]
    assert len(keys) == 3 and len(set(keys)) == 1


@pytest.mark.parametrize("later", [ToolError("the bank is closed"), Output("500", error=True)])
def test_an_error_on_a_retry_says_nothing_of_the_lost_attempt(later):
    send, _ = sender(ReadTimeout(), later, later, idempotent=True)
    assert statuses(sending(send, call("send")).run_sync("Send")) == ["unknown"]


def test_a_retry_that_a_rule_now_denies_goes_to_a_person():
    send, keys = sender(ReadTimeout(), idempotent=True)
    rules = [lambda call, run: Deny("frozen") if keys else None]
    (pending,) = sending(send, call("send"), rules=rules).run_sync("Send").pending
    assert (pending.kind, len(keys)) == ("unknown", 1) and "frozen" in pending.reason


@pytest.mark.parametrize("repeatable", [False, True])
def test_after_an_error_result_only_the_tools_next_call_asks_even_in_a_later_turn(repeatable):
    send, keys = sender(Output("500", error=True), repeatable=repeatable)
    turns = [call("send"), "It failed.", call("send", to="b"), call("send", to="c"), "ok"]
    agent = sending(send, *turns)
    assert agent.run_sync("Send", conversation="c").warnings == [
        "send failed, and may have taken effect"
    ]
    assert statuses(agent.call_sync("send", {"to": "elsewhere"})) == ["done"]
    run = agent.run_sync("Again", conversation="c", approver=yes)
    assert [each.decided_by for each in run.calls] == ["ops", ""] and len(keys) == 4
    assert "failed and may have acted" in run.calls[0].reason


def test_an_identical_call_asks_in_a_later_turn_a_sub_agent_and_a_forks_later_turn():
    bank = Bank()
    clerk = bank.agent(pay(5), name="clerk")
    agent = bank.agent(pay(5), "Paid.", "Yes.", "No.", tools=[bank.transfer, clerk])
    agent.run_sync("Pay", conversation="c")
    fork = agent.fork_sync(agent.run_sync("Sure?", conversation="c").id, 0)
    for turn, conversation in ((pay(5), "c"), (call("clerk", task="Pay"), "c"), (pay(5), fork.id)):
        run = agent.replace(model=ScriptedModel(turn)).run_sync("More", conversation=conversation)
        assert "repeat" in run.pending[0].reason
        agent.cancel(run.id)
    assert statuses(bank.agent(pay(5), "ok").run_sync("Elsewhere")) == ["done"]
    assert len(bank.paid) == 2


def test_it_asks_in_any_run_while_the_first_waits_and_not_once_that_is_rejected():
    bank = Bank()
    first = bank.agent(call("read_mail"), pay(5)).run_sync("Pay")
    other = bank.agent(pay(5), pay(5), "ok", name="other")
    second = other.run_sync("Pay")
    assert f"in run {first.id}" in second.pending[0].reason
    for run in (first, second):
        other.reject(run.pending[0].id, by="ops")
    assert statuses(other.run_sync("Pay")) == ["done"]


async def test_it_asks_while_the_first_is_running():
    working, finish = asyncio.Event(), asyncio.Event()

    @tool(effect="irreversible", autonomy="auto")
    async def send() -> None:
        working.set()
        await finish.wait()

    first = asyncio.create_task(Agent(tools=[send]).call("send", {}))
    await working.wait()
    assert statuses(await Agent(tools=[send]).call("send", {})) == ["asking"]
    finish.set()
    assert statuses(await first) == ["done"]


@pytest.mark.parametrize("effect", ["write", "irreversible"])
def test_an_unsettled_outcome_never_lapses(effect, monkeypatch):
    send, keys = sender(ReadTimeout(), effect=effect)
    agent = sending(send)
    lost = agent.call_sync("send", {}, session="host")
    agent.cancel(lost.id)
    shift_clock(monkeypatch, agent, days=400)
    assert agent.call_sync("send", {}, session="host").id == lost.id
    assert "unknown outcome" in agent.call_sync("send", {}).pending[0].reason and len(keys) == 1


def test_an_approval_does_not_cover_an_identical_call_that_has_started_since():
    bank = Bank()
    agent = bank.agent(pay(400), pay(400), "ok")
    first, second = agent.run_sync("Pay"), agent.run_sync("Pay")
    for run in (first, second):
        agent.approve(run.pending[0].id, by="ops")
    assert statuses(agent.resume_sync(second.id)) == ["done"]
    assert f"run {second.id} has since made" in agent.resume_sync(first.id).pending[0].reason
    assert len(bank.paid) == 1


def test_it_does_cover_one_that_the_person_was_told_of():
    bank = Bank()
    agent = bank.agent(pay(400), pay(400), "ok", "ok")
    runs = agent.run_sync("Pay"), agent.run_sync("Pay")
    for run in runs:
        agent.approve(run.pending[0].id, by="ops")
    assert [statuses(agent.resume_sync(run.id)) for run in runs] == [["done"], ["done"]]


def test_of_two_identical_calls_judged_at_the_same_moment_one_asks(monkeypatch):
    bank = Bank(cap=None, autonomy="auto")
    agent, payment = bank.agent(), {"to": "ana", "amount": 5}
    look = agent.store.earlier_calls

    def overtaken(**question):
        seen = look(**question)
        monkeypatch.setattr(agent.store, "earlier_calls", look)
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, agent.call("transfer", payment)).result()
        return seen

    monkeypatch.setattr(agent.store, "earlier_calls", overtaken)
    assert statuses(agent.call_sync("transfer", payment)) == ["asking"] and len(bank.paid) == 1


def test_a_repeatable_tool_repeats_unasked_but_not_after_a_fork():
    bank = Bank(repeatable=True)
    run = bank.agent([pay(5), pay(5)], pay(5), "ok").run_sync("Pay")
    assert statuses(run) == ["done"] * 3
    assert statuses(bank.agent(pay(5)).fork_sync(run.id, 0)) == ["asking"]


def test_an_edit_into_a_repeat_asks_once_more_and_the_model_hears_of_the_edit():
    bank, asked = Bank(), []
    agent = bank.agent(pay(5), pay(400), "ok")
    edit = Decision("approve", "ops", value={"amount": 5})
    run = agent.run_sync("Pay", approver=lambda pending: asked.append(pending.reason) or edit)
    assert ["repeat" in reason for reason in asked] == [False, True]
    assert run.calls[1].edited and "ops changed the arguments" in told(agent)
    assert bank.paid == [("ana", 5)] * 2


def test_no_plan_grants_a_repeat():
    bank, step = Bank(), Step("Pay", "transfer", arguments={"to": "ana", "amount": 5})
    assert statuses(bank.agent().run_sync("Pay", plan=Plan("Pay", [step, step]))) == [
        "done",
        "asking",
    ]


def test_the_approver_hears_of_a_twin_that_has_run_as_well_as_of_one_that_waits():
    bank = Bank()
    first = bank.agent(pay(5), "Paid.").run_sync("Pay")
    other = Bank(cap=None).agent(pay(5)).run_sync("Pay")
    (again,) = bank.agent(pay(5)).run_sync("Pay", conversation=first.conversation).pending
    assert "in this conversation" in again.reason and other.id in again.reason


def test_the_attempts_of_an_idempotent_tool_are_spaced_out():
    tried = []

    @tool(effect="irreversible", autonomy="auto", idempotent=True)
    def wire() -> None:
        tried.append(time.monotonic())
        if tried[-1] - tried[0] < 0.1:
            raise ConnectionResetError()

    assert statuses(Agent(tools=[wire]).call_sync("wire", {})) == ["done"]
