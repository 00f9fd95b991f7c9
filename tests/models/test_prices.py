from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from models.dialects import Turn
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
