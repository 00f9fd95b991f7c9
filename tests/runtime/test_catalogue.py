"""Large catalogues: tools found by search and called by name, and Agent Skills."""

import json
import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.bank import Bank, results, statuses, told

from rienda import Agent, Deny, Plan, Step, schema_tool
from rienda.catalogue.search import Index
from rienda.catalogue.skills import load_skills
from rienda.core.messages import ToolSpec
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call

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


SKILL = "---\nname: refunds\ndescription: How to refund a customer.\n---\nCheck the receipt.\n"


def write(folder, text=SKILL, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return folder


def with_skills(folder, *turns):
    return Agent(ScriptedModel(*turns), skills=[folder])


def test_a_skill_is_described_first_and_read_on_demand(tmp_path):
    write(write(tmp_path / "refunds") / "forms", "Form 7", "eu.md")
    reads = [call("read_skill", name="refunds", file=file) for file in ("", "forms/eu.md")]
    agent = with_skills(tmp_path, *reads, "Done.")
    agent.run_sync("Refund Ana")
    first, *_, last = agent.llm.requests
    assert "- refunds: How to refund a customer." in first.instructions
    assert "receipt" not in first.instructions
    body, form = (each.text for each in results(last))
    assert (body.splitlines()[0], form) == ("Check the receipt.", "Form 7")
    assert "forms/eu.md" in body


@pytest.mark.parametrize("file", ["../private.txt", "{root}/private.txt", ".env", "link.txt"])
def test_a_skill_gives_no_file_that_is_hidden_or_outside_it(tmp_path, file):
    folder = write(write(tmp_path / "refunds"), "hush", ".env")
    write(tmp_path, "hush", "private.txt")
    if file == "link.txt":
        try:
            (folder / file).symlink_to(tmp_path / "private.txt")
        except OSError:
            pytest.skip("this account cannot make symbolic links")
    read = call("read_skill", name="refunds", file=file.format(root=tmp_path))
    agent = with_skills(folder, read, "No.")
    assert statuses(agent.run_sync("Read it")) == ["refused"]
    assert "hush" not in told(agent)


def test_many_skills_are_found_by_search(tmp_path):
    write(tmp_path / "refunds")
    for number in range(40):
        write(tmp_path / f"s{number}", f"---\ndescription: {'Prunes roses. ' * 20}\n---\n")
    agent = with_skills(tmp_path, call("find_tools", query="refunding"), "Done.")
    agent.run_sync("Refund Ana")
    assert "roses" not in agent.llm.requests[0].instructions
    assert [each["skill"] for each in json.loads(told(agent))] == ["refunds"]


def test_a_skill_md_inside_a_skill_is_one_of_its_files(tmp_path):
    write(write(tmp_path) / "template", "Fill this in.")
    assert load_skills([tmp_path])["refunds"].read("template/SKILL.md") == "Fill this in."


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        "\n\n" + SKILL.replace("---\n", "--- \n"),
        SKILL.replace(": ", ":\N{NO-BREAK SPACE}"),
        SKILL.replace("name:", "Name:").replace("description:", "Description:"),
        SKILL.replace("How to ", "How to\n    "),
        SKILL.replace("How to ", "|\n  How to\n  "),
        SKILL.replace("How to refund a customer.", '"How to refund a customer."'),
        SKILL.replace("name: refunds", "name: refunds\nmetadata:\n  version: 1.0"),
    ],
)
def test_a_skill_as_people_save_it(tmp_path, text):
    (skill,) = load_skills([write(tmp_path, text, "Skill.md")]).values()
    assert (skill.name, skill.description) == ("refunds", "How to refund a customer.")
    assert skill.body == "Check the receipt."


@given(st.from_regex(r"[a-z\[{*`@][a-z:#'\"\]]*( [a-z:#'\"-]+)*", fullmatch=True))
def test_an_unquoted_description_is_kept_whole(tmp_path_factory, description):
    folder = write(tmp_path_factory.mktemp("skill"), f"---\ndescription: {description}\n---")
    assert load_skills([folder])[folder.name].description == description


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Check the receipt.", "must open with a description"),
        ("---\nname: refunds\n---\n", "must open with a description"),
        ("---\nname: [\ndescription: x\n---\n", "cannot read"),
    ],
)
def test_a_faulty_skill_is_named_with_its_fault(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        with_skills(write(tmp_path, text))
    assert "SKILL.md" in str(error.value)


def test_faulty_folders_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="there is no SKILL"):
        with_skills(tmp_path / "missing")
    with pytest.raises(ConfigError, match="a list of folders"):
        Agent(ScriptedModel(), skills=tmp_path)
    write(tmp_path / "one")
    write(tmp_path / "two")
    with pytest.raises(ConfigError, match="two skills are named 'refunds'"):
        with_skills(tmp_path)
