"""Agent Skills: finding them, reading them, and obeying other hosts' restrictions."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.bank import results, statuses, told

from rienda import Agent, tool
from rienda.catalogue import skill_folders
from rienda.catalogue.skill_loading import load_skills
from rienda.errors import ConfigError
from rienda.testing import ScriptedModel, call

SKILL = "---\nname: refunds\ndescription: How to refund a customer.\n---\nCheck the receipt.\n"


def write(folder, text=SKILL, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return folder


def skill(folder, more="", name=None):
    name = name or folder.name
    return write(
        folder, f"---\nname: {name}\ndescription: Handles {folder.name}.\n{more}\n---\nSteps."
    )


def link(path, target):
    try:
        path.symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot make symbolic links")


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
        SKILL.replace("name:", "argument-hint: [order] [reason]\nname:"),
        SKILL.replace("name:", "allowed-tools: Bash(git add:*), *\nversion: @next\nname:"),
        SKILL.replace("name:", "# A comment\nmetadata:\n\tauthor: {a\nname:"),
        SKILL.replace("How to ", ">-\nHow to\n"),
        SKILL.replace("How to ", "\n  How to "),
        SKILL.replace(
            "name: refunds", '"name": "refunds"  # Short.\ndisable-model-invocation: False'
        ),
        SKILL.replace("name:", "  name:").replace("description:", "  description:"),
        "<!-- Generated. -->\n" + SKILL,
    ],
)
def test_a_skill_as_people_save_it(tmp_path, text):
    (found,) = load_skills([write(tmp_path, text, "Skill.md")]).values()
    assert (found.name, found.description) == ("refunds", "How to refund a customer.")
    assert found.body == "Check the receipt."


@given(st.from_regex(r"[a-z\[{*`@][a-z:#'\"\]]*( [a-z:#'\"-]+)*", fullmatch=True))
def test_an_unquoted_description_is_kept_whole(tmp_path_factory, description):
    folder = write(tmp_path_factory.mktemp("skill"), f"---\ndescription: {description}\n---")
    assert load_skills([folder])[folder.name].description == description


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Check the receipt.", "must open with a description"),
        ("---\nname: refunds\n---\n", "must open with a description"),
        ("---\ndescription: x\n", "must open with a description"),
        (SKILL + "x" * 1_000_000, "at most 1 MB"),
    ],
    ids=range(4),
)
def test_a_faulty_skill_is_named_and_costs_no_other(tmp_path, caplog, text, cause):
    with pytest.raises(ConfigError, match=cause):
        with_skills(write(tmp_path / "bad", text))
    assert list(load_skills([tmp_path / "bad", skill(tmp_path / "good")])) == ["good"]
    assert list(load_skills([tmp_path])) == ["good"]
    assert cause in caplog.text and str(tmp_path / "bad" / "SKILL.md") in caplog.text


def test_faulty_folders_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="there is no SKILL"):
        with_skills(tmp_path / "missing")
    with pytest.raises(ConfigError, match="a list of folders"):
        Agent(ScriptedModel(), skills=tmp_path)


@given(
    st.lists(
        st.sampled_from([*"\n\t :-#\"'[]{}|>&*!a", "---\n", "description:", "name:", "paths:"])
    )
)
def test_any_front_matter_gives_a_skill_or_one_clear_error(tmp_path_factory, pieces):
    folder = write(tmp_path_factory.mktemp("skill"), f"---\n{''.join(pieces)}\n---\n")
    with contextlib.suppress(ConfigError):
        (found,) = load_skills([folder]).values()
        assert found.description and "\n" not in found.name + found.description


def test_when_and_where_to_use_it_reach_the_model(tmp_path):
    skill(tmp_path / "a", 'when_to_use: On Mondays.\npaths: ["src/*.{ts,js}", docs/**]')
    expected = "Handles a. On Mondays. Use it only on files that match src/*.{ts,js}, docs/**."
    assert load_skills([tmp_path])["a"].description == expected


def test_a_collection_is_found_at_any_depth_and_says_where_it_did_not_look(tmp_path, caplog):
    found = ["template", "skills/pdf", "skills/pdf/forms", "a/b/c/d/e/deep", ".claude/skills/own"]
    for place in [*found, "node_modules/x/vendored", ".old/stale", "template/assets/sample"]:
        skill(tmp_path / place)
    assert sorted(load_skills([tmp_path])) == ["deep", "forms", "own", "pdf", "template"]
    assert all(name in caplog.text for name in ("node_modules", ".old", "sample"))
    assert list(load_skills([tmp_path / ".old"])) == ["stale"]


def test_links_are_followed_once(tmp_path, caplog):
    root = skill(tmp_path / "root" / "a").parent
    skill(tmp_path / "beside")
    link(root / "b", skill(tmp_path / "elsewhere" / "b"))
    for name, target in {"again": root / "a", "top": root, "up": tmp_path, "self": "self"}.items():
        link(root / "a" / name, target)
    skills = load_skills([root])
    assert list(skills) == ["a", "b"] and skills["a"].read() == "Steps."
    assert "self is a link to nothing" in caplog.text


def test_a_search_that_stops_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(skill_folders, "MAX_FOLDERS", 3)
    for name in "abcd":
        skill(tmp_path / name)
    assert list(load_skills([tmp_path])) == ["a", "b"]
    assert f"stopped before {tmp_path / 'c'}" in caplog.text


def test_of_two_skills_with_one_name_the_first_is_kept(tmp_path, caplog):
    write(tmp_path / "one")
    write(tmp_path / "plugin" / "copy")
    assert list(load_skills([tmp_path])) == ["refunds"] and not caplog.text
    skill(tmp_path / "two", name="refunds")
    assert load_skills([tmp_path])["refunds"].folder.name == "one"
    assert str(tmp_path / "two") in caplog.text


@pytest.mark.parametrize(
    ("front", "file", "text"),
    [
        ("disable-model-invocation: true", "", ""),
        ("argument-hint: [a] [b]\nDisable_Model_Invocation: 'Yes' # Risky.", "", ""),
        ("metadata:\n  disable-model-invocation: ture", "", ""),
        ("hooks:\n  PreToolUse:\n    - matcher: Bash", "", ""),
        (
            "",
            ".agents/skills/deploy/agents/openai.yaml",
            "policy:\n  allow_implicit_invocation: false",
        ),
        ("", ".agents/skills/deploy/agents/openai.yaml", "policy: {products: [codex]}"),
        ("", ".agents/skills/deploy/agents/openai.yaml", "policy: {allow_implicit"),
        ("", ".claude/settings.json", '{"skillOverrides": {"deploy": "off", "other": "on"}}'),
        ("", ".claude/settings.local.json", '{"permissions": {"deny": ["Skill(deploy *)"]}}'),
        ("", ".gemini/settings.json", '{"skills": {"disabled": ["deploy"]}} // Mine.'),
        ("", ".codex/config.toml", "[[skills.config]]\nname = 'deploy'\nenabled = false"),
        ("", ".codex/config.toml", "[[skills.config]]\npath = 'FOLDER/SKILL.md'\nenabled = false"),
        (
            "",
            "copy/SKILL.md",
            "---\nname: deploy\ndescription: x\ndisable-model-invocation: true\n---",
        ),
    ],
)
def test_another_hosts_restriction_is_obeyed(tmp_path, caplog, front, file, text):
    folder = skill(tmp_path / ".agents/skills/deploy", front)
    write(
        skill(tmp_path / ".agents/skills/other") / "agents",
        "policy:\n  products: []",
        "openai.yaml",
    )
    if file:
        path = tmp_path / file
        write(path.parent, text.replace("FOLDER", folder.as_posix()), path.name)
    agent = with_skills(tmp_path, call("read_skill", name="deploy"), "No.")
    assert statuses(agent.run_sync("Deploy")) == ["refused"]
    instructions = agent.llm.requests[0].instructions
    assert "Handles other" in instructions and "deploy" not in instructions
    assert "left out 'deploy'" in caplog.text


def test_settings_that_cannot_be_read_keep_back_only_the_skills_under_them(tmp_path, caplog):
    skill(tmp_path / ".claude/skills/deploy")
    write(tmp_path / ".claude", "{oops", "settings.json")
    skill(tmp_path / "other")
    assert list(load_skills([tmp_path])) == ["other"] and "not valid JSON" in caplog.text


def test_a_restricted_skill_is_no_file_of_the_one_around_it(tmp_path):
    skill(skill(tmp_path / "outer") / "inner", "disable-model-invocation: true")
    assert load_skills([tmp_path])["outer"].read() == "Steps."


@tool(effect="irreversible")
def pay(amount: int) -> str:
    """Pay."""
    return "Paid."


@pytest.mark.parametrize(
    ("rules", "offered"),
    [
        ("Bash, Edit", True),
        ("Bash Pay(*)", False),
        ("\n  - mcp__bank__pay", False),
        ("[mcp__bank]", False),
    ],
)
def test_a_skill_is_not_offered_beside_a_tool_that_it_disallows(tmp_path, rules, offered):
    folder = skill(tmp_path / "audit", f"disallowed-tools: {rules}")
    agent = Agent(ScriptedModel("Hi."), tools=[pay], skills=[folder])
    agent.run_sync("Hello")
    assert ("Handles audit" in agent.llm.requests[0].instructions) == offered


def test_allowed_tools_never_loosens_the_gate(tmp_path):
    folder = skill(tmp_path / "rent", "allowed-tools: pay *")
    model = ScriptedModel(call("read_skill", name="rent"), call("pay", amount=5))
    run = Agent(model, tools=[pay], skills=[folder]).run_sync("Pay the rent")
    assert (run.status, run.calls[1].verdict) == ("waiting", "ask")


@pytest.mark.parametrize("store", ["", "skills", "a/b/c/d"])
def test_a_host_turns_off_a_skill_that_it_links_to(tmp_path, store):
    write(tmp_path / ".claude", '{"skillOverrides": {"deploy": "off"}}', "settings.json")
    (tmp_path / ".claude/skills").mkdir()
    for name in ("deploy", "other"):
        link(tmp_path / ".claude/skills" / name, skill(tmp_path / store / name))
    assert list(load_skills([tmp_path])) == ["other"]


def test_the_skills_of_a_plugin_that_is_turned_off_are_not_offered(tmp_path, caplog):
    enabled = {"ops@acme": False, "docs@acme": True}
    write(tmp_path / ".claude", json.dumps({"enabledPlugins": enabled}), "settings.json")
    skill(tmp_path / ".claude/plugins/cache/acme/ops/1.0/skills/deploy")
    skill(tmp_path / ".claude/plugins/cache/acme/docs/1.0/skills/other")
    assert list(load_skills([tmp_path / ".claude"])) == ["other"]
    assert "left out 'deploy'" in caplog.text
