import asyncio
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.errors import ConfigError
from rienda.loading import load_agent
from rienda.testing import ScriptedModel, call

TOOLS = '''
from decimal import Decimal
from rienda import Deny, tool

@tool(trusted_output=True)
def pay(to: str, amount: Decimal) -> str:
    """Pay."""
    return f"paid {amount}"

def no_round_sums(call, run):
    return Deny("round") if call.arguments.get("amount") == 100 else None
'''
FILE = """\
name = "payer"
instructions = '''
Pay people.
Be exact.'''
tools = ["tools.py"]
rules = "tools.py:no_round_sums"

[permissions.pay]
effect = "irreversible"
cap = { amount = "amount", ask_above = 300.10, per_day = 1_000 }
allow = { to = ["ana", "*@corp.com"] }

[limits]
steps = 7

[[routes]]
pattern = 'pay (?P<amount>\\d+)'
tool = "pay"
arguments = { to = "ana" }

[[flows.rent.steps]]
tool = "pay"
arguments = { to = "ana", amount = 250 }
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    (folder / "tools.py").write_text(TOOLS)

    def load(text):
        (folder / "agent.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_agent(str(folder / "agent.toml"))

    return load


def test_a_name_has_one_spelling_and_an_empty_file_is_refused(load):
    assert load('name = "Espan\u0303a"').name == "Espa\u00f1a"
    with pytest.raises(ConfigError, match="it is empty"):
        load("# nothing\n")


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.replace("name", "Name")
        .replace("ask_above", "Ask-Above")
        .replace("[limits]", "[LIMITS]"),
        FILE.replace("steps = 7", 'steps = "7"').replace("irreversible", "Irreversible"),
    ],
)
def test_the_file_as_people_save_it(load, text):
    agent = load(text)
    assert (agent.name, agent.instructions, agent.limits.steps) == (
        "payer",
        "Pay people.\nBe exact.",
        7,
    )
    amounts = [("ana", "300.10"), ("ana", 100), ("eve", 1), ("ana", "300.11")]
    model = ScriptedModel([call("pay", to=to, amount=amount) for to, amount in amounts])
    run = agent.replace(model=model).run_sync("pay 5")
    assert [each.status for each in run.calls] == ["done", "done", "denied", "denied", "asking"]
    assert run.pending[0].charges[-1].amount in (1, Decimal("300.11"))
    assert agent.run_sync("rent", plan=agent.flows["rent"]).output == "paid 250"


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        ("instructions", "instrucions", "unknown key 'instrucions'. Did you mean 'instructions'"),
        ("per_day", "per_dya", r"\[permissions.pay\]: cap: .* Did you mean 'per_day'"),
        ("permissions.pay", "permissions.pya", "no tool matches 'pya'. Did you mean 'pay'"),
        ("irreversible", "irreversable", "Did you mean 'irreversible'"),
        ("steps = 7", "steps = 7.5", "steps: Expected `int`"),
        ("steps = 7", 'model = "local"', "belongs above"),
        ("steps = 7", "steps 7", "line 14"),
        ("1_000", '"1.000,00"', "must be a number"),
        ("{ to = [", "{ too = [", "Did you mean 'to'"),
        ('"tools.py"]', '"tool.py"]', "there is no file"),
        ('tool = "pay"\narguments = { to = "ana" }', "", "tool is missing"),
        ("[limits]", "[mcp.x]\ncomand = 'x'\n[limits]", "Did you mean 'command'"),
        ("[limits]", "[toolkits.sql]\ndatabse = 'x'\n[limits]", "Did you mean 'database'"),
        ("name =", "agents = 'agent.toml'\nname =", "its own sub-agents"),
    ],
)
def test_a_mistake_is_named_with_the_nearest_valid_key(load, right, wrong, says):
    with pytest.raises(ConfigError, match=says):
        load(FILE.replace(right, wrong, 1))


def test_utf16_is_refused_with_the_fix(load):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(FILE.encode("utf-16"))


@given(st.integers(0, len(FILE)), st.integers(0, 12), st.text("ab1 \"'[]{}=.\n", max_size=3))
def test_any_damage_loads_or_is_a_config_error(load, place, cut, typed):
    try:
        agent = load(FILE[:place] + typed + FILE[place + cut :])
    except ConfigError as error:
        assert "agent.toml" in str(error)
    else:
        assert agent.limits.steps > 0


def test_an_mcp_server_with_permissions(load):
    agent = load(f"""
        [mcp.bank]
        command = '{sys.executable}'
        args = ["-m", "rienda.demos.bank_server"]
        pin = false
        [permissions."get_*"]
        effect = "read"
    """)
    try:
        assert (
            "4820.55" in agent.call_sync("get_customer", {"customer_id": "IB-1001"}).calls[0].result
        )
        assert agent.call_sync("read_mail", {}).status == "waiting"
    finally:
        agent.close()


def test_an_exception_is_named_by_its_module_unless_it_is_built_in(load):
    named = 'nothing_happened = ["ConnectionRefusedError", "decimal:Overflow"]'
    agent = load(FILE.replace('effect = "irreversible"', named))
    pay = asyncio.run(agent.toolbox()).tools["pay"]
    assert [each.__name__ for each in pay.policy.nothing_happened] == [
        "ConnectionRefusedError",
        "Overflow",
    ]
