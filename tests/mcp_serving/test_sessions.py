"""A host restarts its servers and keeps its conversation, so the session must outlast them."""

import subprocess
import sys

import pytest
from mcp_support.hosting import hosting, said
from mcp_support.servers import lines, new
from runtime.bank import POISON, Bank, pay, shift_clock

from rienda import Agent, Cap, Desk, audit, tool
from rienda.errors import ConfigError, JournalError
from rienda.serving import AgentServer, Gateway
from rienda.tools import Question


async def after_a_restart(agent, name, as_tool=False, **arguments):
    async with hosting(AgentServer(agent, as_tool=as_tool)) as host:
        return said(await host.call_tool(name, arguments))


async def test_repeats_and_per_run_caps_outlast_a_restart_of_the_gateway(tmp_path):
    declare = {"pay": {"trusted_output": True, "cap": Cap("amount", ask_above=50, per_run=70)}}
    answers = []
    for amount in (30, 30, 41):
        async with hosting(Gateway([new(env={"LOG": tmp_path / "log"}, declare=declare)])) as host:
            answers.append(said(await host.call_tool("pay", {"to": "ana", "amount": amount})))
    assert answers[0] == "paid" and "repeat" in answers[1] and "per_run" in answers[2]
    assert lines(tmp_path / "log") == ["paid 30 to ana"]


async def test_a_session_ends_after_twelve_idle_hours_and_not_while_it_is_used(monkeypatch):
    agent = Bank().agent()
    await after_a_restart(agent, "read_mail")
    for hours, asks in ((11, True), (22, True), (-9000, True), (23, True), (36, False)):
        shift_clock(monkeypatch, agent, seconds=hours * 3600)
        answer = await after_a_restart(agent, "transfer", to=f"at {hours}", amount=1)
        assert ("untrusted" in answer) == asks


async def test_a_person_begins_a_new_one_for_a_server_that_is_running():
    def command(name):
        words = [sys.executable, "-m", "rienda", "mcp", "new-session", name, "--by", "ana"]
        return subprocess.run(words, capture_output=True, text=True)

    async with hosting(AgentServer(Bank().agent())) as host:
        await host.call_tool("read_mail")
        assert "Did you mean 'bank'" in command("bnak").stderr and command("bank").returncode == 0
        assert said(await host.call_tool("transfer", {"to": "a", "amount": 1})) == "sent 1 to a"
    assert [run.by for run in Desk().runs() if run.task == "Begin a new session"] == ["ana"]
    with pytest.raises(ConfigError, match="named"):
        AgentServer(Bank().agent(), session="desk").new_session(by="ana")


async def test_a_result_collected_from_an_earlier_session_taints_the_current_one():
    bank, fetch = Bank(), tool(lambda: POISON, name="fetch", effect="outbound")
    agent = bank.agent(tools=[fetch, bank.transfer])
    await after_a_restart(agent, "fetch")
    AgentServer(agent).new_session(by="ana")
    agent.approve(agent.pending()[0].id, by="ops")
    assert await after_a_restart(agent, "fetch") == POISON
    assert "untrusted" in await after_a_restart(agent, "transfer", to="mallory", amount=290)


async def test_an_agent_served_as_a_tool_takes_up_the_task_that_a_crash_cut_off(monkeypatch):
    def dying(change):
        if bank.paid:
            raise JournalError("the process is gone")
        return commit(change)

    bank = Bank()
    agent = bank.agent(pay(90), pay(90), "Paid.")
    commit = agent.store.commit
    with monkeypatch.context() as crash, pytest.raises(ExceptionGroup):
        crash.setattr(agent.store, "commit", dying)
        await after_a_restart(agent, "bank", as_tool=True, task="Pay Ana")
    assert "rienda settle" in await after_a_restart(agent, "bank", as_tool=True, task="Pay Ana")
    assert len(bank.paid) == 1


@pytest.mark.parametrize("error", [ValueError(POISON), Question(POISON)])
async def test_a_hosts_model_is_not_told_an_outsiders_words_while_a_call_waits(error):
    @tool(effect="write", autonomy="auto", trusted_output=True)
    def act() -> None:
        raise error

    agent = Agent(tools=[act])
    assert POISON not in await after_a_restart(agent, "act")
    assert POISON in agent.pending()[0].reason


async def test_a_call_collected_from_an_earlier_session_is_a_repeat_in_the_current_one():
    bank = Bank()
    agent = bank.agent()
    await after_a_restart(agent, "read_mail")
    await after_a_restart(agent, "transfer", to="ana", amount=5)
    AgentServer(agent).new_session(by="ana")
    agent.approve(agent.pending()[0].id, by="ops")
    answers = [await after_a_restart(agent, "transfer", to="ana", amount=5) for _ in range(2)]
    assert answers[0] == "sent 5 to ana" and "repeat" in answers[1] and len(bank.paid) == 1


def test_a_session_outlasts_a_prune_and_keeps_no_text(monkeypatch):
    agent = Bank(cap=Cap("amount", ask_above=50, per_run=70)).agent()
    agent.call_sync("transfer", {"to": "ana", "amount": 30}, session="desk")
    agent.call_sync("read_mail", {}, session="desk")
    agent.call_sync("transfer", {"to": "bea", "amount": 30})
    shift_clock(monkeypatch, agent, days=3)
    assert [audit.prune(agent.store, 1, "ops") for _ in range(2)] == [3, 0]
    assert not [*audit.records(agent.store)] and not audit.verify(agent.store).faults
    again, more = (
        agent.call_sync("transfer", {"to": "ana", "amount": amount}, session="desk").calls[0]
        for amount in (30, 41)
    )
    assert "repeat" in again.reason and "untrusted" in again.reason and "per_run" in more.reason


async def test_a_session_that_has_ended_is_pruned_whole():
    agent = Bank().agent()
    await after_a_restart(agent, "read_mail")
    AgentServer(agent).new_session(by="ana")
    audit.prune(agent.store, 0, "ops")
    assert not agent.runs()


async def test_the_host_is_told_of_an_edit(tmp_path):
    async with hosting(Gateway([new(env={"LOG": tmp_path / "log"})])) as host:
        await host.call_tool("pay", {"to": "ana", "amount": 500})
        Desk().approve(Desk().pending()[0].id, by="ops", arguments={"amount": 37})
        result = await host.call_tool("pay", {"to": "ana", "amount": 500})
    news, answer = (each.text for each in result.content)
    assert news.startswith("ops changed") and '"amount":37' in news and answer == "paid"
