"""Large catalogues: tools found by search and called by name."""

import json
import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.bank import Bank, results, statuses, told

from rienda import Deny, Plan, Step, schema_tool
from rienda.catalogue.search import Index
from rienda.core.messages import ToolSpec
from rienda.testing import call

FILLER = [
    schema_tool(f"gauge_{n}", "Samples a sensor. " * 30, {"type": "object"}, lambda _: 0)
    for n in range(100)
]


def large(bank, *turns, **settings):
    return bank.agent(*turns, tools=[*bank.tools, *FILLER], **settings)


def use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


def offered(agent):
    return [spec.name for spec in agent.llm.requests[0].tools]


@pytest.mark.real
@pytest.mark.parametrize("search", ["words", "meaning"])
def test_only_a_search_by_meaning_finds_a_tool_that_shares_no_word_with_the_query(search):
    turns = call("find_tools", query="wire cash"), call("find_tools", query=""), "ok"
    run = large(Bank(), *turns, tool_search=search).run_sync("go")
    assert statuses(run) == ["done", "done"]
    assert run.calls[0].result.startswith('[{"tool":"transfer"') == (search == "meaning")


def test_a_small_catalogue_is_sent_whole():
    agent = Bank().agent("Hello.")
    agent.run_sync("Hi")
    assert "transfer" in offered(agent)
    assert "find_tools" not in offered(agent)


def test_a_large_catalogue_is_searched_and_the_prefix_never_changes():
    bank = Bank()
    search = call("find_tools", query="send someone money")
    agent = large(bank, search, use("transfer", to="ana", amount=5), "Paid.")
    run = agent.run_sync("Pay Ana")
    first, *_, last = agent.llm.requests
    best = json.loads(results(last)[0].text)[0]
    assert (best["tool"], best["parameters"]) == ("transfer", bank.transfer.spec.parameters)
    assert offered(agent) == ["find_tools", "use_tool", "read_result"]
    assert (first.instructions, first.tools) == (last.instructions, last.tools)
    assert (run.output, run.calls[1].tool, bank.paid) == ("Paid.", "transfer", [("ana", 5)])


def test_use_tool_waits_and_is_approved_as_the_real_tool():
    bank = Bank()
    agent = large(bank, use("transfer", to="ana", amount=500), "Paid.")
    run = agent.run_sync("Pay Ana")
    (pending,) = run.pending
    assert (pending.tool, pending.effect, bank.paid) == ("transfer", "irreversible", [])
    agent.approve(pending.id, by="ops")
    assert agent.resume_sync(run.id).output == "Paid."
    assert bank.paid == [("ana", 500)]


def test_use_tool_meets_the_real_tools_cap_rules_and_schema():
    def no_bob(proposal, run):
        return Deny("not Bob") if proposal.tool == "transfer" and "bob" in str(proposal) else None

    bank = Bank()
    turns = [
        use("transfer", to=to, amount=n) for to, n in (("ana", 5000), ("bob", 1), ("ana", "x"))
    ]
    run = large(bank, *turns, "No.", rules=[no_bob]).run_sync("Pay")
    assert (statuses(run), bank.paid) == (["denied", "denied", "invalid"], [])


def test_use_tool_brings_untrusted_text_and_is_held_back_by_it():
    bank = Bank()
    run = large(bank, use("read_mail"), use("transfer", to="mallory", amount=290)).run_sync("Read")
    assert "untrusted text (the result of read_mail)" in run.pending[0].reason
    assert bank.paid == []


def test_use_tool_takes_a_plans_grant_once():
    bank, payment = Bank(), {"to": "ana", "amount": 5}
    plan = Plan("Pay", [Step("Pay", "transfer", arguments=payment), Step("Answer")])
    agent = large(bank, use("read_mail"), use("transfer", **payment), call("transfer", **payment))
    assert agent.run_sync("Pay Ana 5", plan=plan).status == "waiting"
    assert bank.paid == [("ana", 5)]


def test_use_tool_inside_use_tool_runs_nothing():
    bank = Bank()
    inner = {"name": "transfer", "arguments": {"to": "ana", "amount": 500}}
    agent = large(bank, call("use_tool", name="use_tool", arguments=inner), "No.")
    agent.run_sync("Pay Ana")
    assert "name another tool" in told(agent)
    assert bank.paid == []


def test_a_misspelt_name_is_answered_with_the_nearest():
    agent = large(Bank(), use("transfr"), "No.")
    assert statuses(agent.run_sync("Pay")) == ["invalid"]
    assert "transfer" in told(agent)


SPECS = [
    ToolSpec(name, description, {"type": "object", "properties": properties})
    for name, description, properties in [
        ("search", "Looks through the archive.", {}),
        ("search_log", "Search, search and search again.", {}),
        ("getHTTPStatus", "", {}),
        ("unmute", "", {}),
        ("make_directory", "Creates directories.", {}),
        ("merge_pull_request", "", {}),
        ("tickets", "查询12306余票信息。", {}),
        ("menu", "Carte du café", {}),
        ("act", "", {"method": {"enum": ["reboot", "suspend"]}, "anything": True}),
    ]
]
INDEX = Index(SPECS, ())


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("search", "search"),
        ("search, or rather getHTTPStatus", "getHTTPStatus"),
        ("the status of a site", "getHTTPStatus"),
        ("mute", "unmute"),
        ("new folders", "make_directory"),
        ("land my PRs", "merge_pull_request"),
        ("还有余票吗", "tickets"),
        ("CAFE", "menu"),
        ("rebooting", "act"),
    ],
)
def test_the_best_match(query, name):
    assert INDEX.search(query)[0].name == name


@pytest.mark.parametrize("query", ["", "zebra", '" OR * NEAR( -- ^'])
def test_a_query_that_matches_nothing_finds_nothing(query):
    assert INDEX.search(query) == []


@given(st.text() | st.text('"*^:()-+ANDOR search\0'))
def test_any_query_is_text_and_never_syntax(query):
    names = [each.name for each in INDEX.search(query, 3)]
    assert len(set(names)) == len(names) <= 3


def test_real_tools_are_found_and_the_first_request_is_a_tenth(shared_data, capsys):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/catalogue.py"))
    tools = benchmark["read_tools"](shared_data / "mcp-tools.jsonl")
    benchmark["report_recall"](tools, None, "words")
    benchmark["report_size"]([*tools.values()])
    report = capsys.readouterr().out
    assert int(re.search(r"tuning: top-5 (\d+)/130", report)[1]) >= 100
    assert int(re.search(r"(\d+)x smaller", report)[1]) >= 10
