from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from models.dialects import WRITERS, Turn
from models.provider import Raw, ask

from rienda.core.messages import Usage
from rienda.models import model
from rienda.models.prices import Listing

pytestmark = pytest.mark.usefixtures("clean_environment")


@pytest.mark.parametrize("prompt", [10_000, 200_000, 900_000])
def test_our_sum_equals_the_librarys_for_every_listed_model(prompt):
    usage = Usage(prompt, 700, 4000, 1000, 300)
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        output_tokens=700,
        cache_read_tokens=4000,
        cache_write_tokens=1000,
        output_reasoning_tokens=300,
    )
    compared = 0
    for provider in get_snapshot().providers:
        for entry in provider.models:
            if (ours := Listing(entry, None, False).cost(usage)) is not None:
                assert ours == entry.calc_price(theirs, provider).total_price, entry.id
                compared += 1
    assert compared > 500


async def test_a_reply_carries_its_list_price(serve):
    provider = await serve("anthropic", Turn("Done."))
    made = provider.model()
    theirs = genai_prices.Usage(input_tokens=100, cache_read_tokens=60, output_tokens=20)
    listed = genai_prices.calc_price(theirs, "claude-sonnet-5-6", provider_id="anthropic")
    assert (await made.reply(ask())).usage.cost == listed.total_price > 0
    assert made.window == listed.model.context_window


def test_the_hour_cache_and_the_service_tier_change_the_price():
    written = Usage(1000, 0, 0, 1000)
    name = "anthropic:claude-sonnet-5-6"
    assert model(name, cache="1h").price(written) == model(name).price(written) * Decimal("1.6")
    flex = model("openai:gpt-6-luna", extra={"service_tier": "flex"})
    assert flex.price(written) * 2 == model("openai:gpt-6-luna").price(written)


@pytest.mark.parametrize(
    ("name", "extra", "factor"),
    [
        ("anthropic:claude-opus-5-6", {"speed": "fast"}, "2"),
        ("gemini:gemini-4-carbon", {"serviceTier": "priority"}, "1.8"),
        ("gemini:gemini-4-carbon", {"serviceTier": "FLEX"}, "0.5"),
    ],
)
def test_a_speed_or_tier_that_is_asked_for_changes_the_price(name, extra, factor):
    usage = Usage(1000, 100)
    assert model(name, extra=extra).price(usage) == model(name).price(usage) * Decimal(factor)


@pytest.mark.parametrize(
    ("name", "holder", "said", "factor"),
    [
        ("anthropic:claude-opus-5-6", "usage", {"speed": "fast"}, "2"),
        ("openai:gpt-6-luna", None, {"service_tier": "flex"}, "0.5"),
        ("openai-chat:gpt-6-luna", None, {"service_tier": "flex"}, "0.5"),
        ("gemini:gemini-4-carbon", "usageMetadata", {"serviceTier": "flex"}, "0.5"),
        ("gemini:gemini-4-carbon", "usageMetadata", {"trafficType": "ON_DEMAND_PRIORITY"}, "1.8"),
    ],
)
async def test_the_tier_that_was_served_sets_the_cost(name, holder, said, factor, serve):
    dialect = name.partition(":")[0]
    body = WRITERS[dialect](Turn("A"), False)
    (body[holder] if holder else body).update(said)
    made = (await serve(dialect, Raw(body))).model(name)
    usage = (await made.reply(ask())).usage
    assert usage.cost == made.price(usage) * Decimal(factor)


def test_an_alias_has_the_price_and_window_of_its_base_model():
    alias = model("openai:team-default", base_model="gpt-6-luna", base_url="localhost:4000")
    own = model("openai:gpt-6-luna")
    assert (alias.window, alias.price(Usage(9, 9))) == (own.window, own.price(Usage(9, 9)))


def test_a_price_is_found_by_the_services_address_or_not_at_all():
    usage = Usage(1000, 100)
    assert model("openai-chat:deepseek-chat", base_url="https://api.deepseek.com").price(usage) > 0
    assert model("openai-chat:deepseek-chat", base_url="localhost:8000").price(usage) is None
    assert model("openai-chat:gpt-oss-20b", base_url="localhost:8000").price(usage) is None
    assert model("anthropic:claude-unheard-of").price(usage) is None


async def test_a_users_price_beats_the_servers_which_beats_none(serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.0042}
    answer = Raw({"choices": [{"message": {"content": "A"}}], "usage": usage})
    provider = await serve("openai-chat", answer, answer)
    assert (await provider.model().reply(ask())).usage.cost == Decimal("0.0042")
    priced = provider.model(price={"input": 0.1, "output": 2})
    assert (await priced.reply(ask())).usage.cost == Decimal("0.0003")
