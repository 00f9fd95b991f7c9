import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda import Agent, Route, tool
from rienda.errors import ConfigError
from rienda.evals import Variant, probe_sync
from rienda.evals.probing import ablations
from rienda.models import Model, Reply
from rienda.testing import call


@tool(effect="read")
def balance() -> int:
    """Use this for a balance."""
    raise AssertionError("a probe runs no tool")


class Reader(Model):
    async def call_probability(self, request):
        chance = 0.2 + 0.5 * ("Use tools." in request.instructions)
        chance -= 0.1 * ("Be brief." in request.instructions)
        chance += 0.2 * ("balance" in request.tools[0].description)
        return chance * ("balance" in request.messages[-1].text)


class Sampler(Model):
    turns = itertools.cycle([Reply(calls=(call("balance"),)), *[Reply("Hi")] * 3])

    async def reply(self, request):
        return next(self.turns)


def agent(model):
    words = "You are kind. Be brief. Use tools."
    return Agent(model, instructions=words, tools=[balance], routes=[Route(".", "balance")])


def test_variants_and_ablation_from_log_probabilities():
    variants = [Variant("vague", describe={"balance": "Data."}), Variant("new", "", "Be brief.")]
    found = probe_sync(agent(Reader()), ["My balance?", "Hi"], variants=variants, ablate=True)
    assert (found.method, found.samples) == ("logprobs", None)
    for name, chance in {"as written": 0.8, "vague": 0.6, "new": 0.3}.items():
        assert found.chances[name] == pytest.approx([chance, 0])
    ranked = [(each.rule, round(each.mean, 2)) for each in found.ablation]
    assert ranked == [("Use tools.", 0.25), ("Be brief.", -0.05), ("You are kind.", 0)]


def test_it_samples_where_there_are_none():
    found = probe_sync(agent(Sampler()), ["Q"], samples=8)
    assert (found.method, found.samples, found.chances) == ("sampled", 8, {"as written": [0.25]})


def test_a_mistyped_tool_is_named():
    with pytest.raises(ConfigError, match="Did you mean 'balance'"):
        probe_sync(agent(Reader()), ["Q"], variants=[Variant("v", describe={"balanse": ""})])


def test_rules_are_sentences_and_list_items():
    text = (
        "# Rules\nQuote 3.1% rates, e.g. Euribor. ¿Vale? Keep this\nwrapped line.\n\n1. One\n- Two"
    )
    found = ablations(text)
    rules = ["Quote 3.1% rates, e.g. Euribor.", "¿Vale?", "Keep this wrapped line.", "1. One"]
    assert list(found) == [*rules, "- Two"]
    assert found["¿Vale?"].instructions == text.replace("¿Vale? ", "")


@given(st.text(st.sampled_from("aB .\n-1?")))
def test_an_ablation_removes_its_rule_and_nothing_else(text):
    for rule, variant in ablations(text).items():
        assert sorted("".join((rule + variant.instructions).split())) == sorted(
            "".join(text.split())
        )
