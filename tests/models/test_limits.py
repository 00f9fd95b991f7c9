"""A run's limits hold across the attempts, and the models, that one reply takes."""

from decimal import Decimal

import pytest
from models.dialects import Turn
from models.provider import Raw, ask

from rienda import Agent, Limits

PRICE = {"input": 2, "output": 10}


def using_all(stop):
    """Claude writes as much as it may. Then it stops for that reason, or its stream breaks."""

    def answer(body):
        usage = {"input_tokens": 1, "output_tokens": body["max_tokens"]}
        end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
        return Raw([end, {"type": "message_stop"}] if stop else [end])

    return [answer] * 9


@pytest.mark.parametrize("stop", [None, "refusal"])
@pytest.mark.parametrize("models", [1, 3])
@pytest.mark.parametrize("limits", [Limits(cost=Decimal("0.3")), Limits(tokens=30_000)])
async def test_retries_and_fallbacks_spend_only_what_is_left(stop, models, limits, serve, pauses):
    provider = await serve("anthropic", *using_all(stop))
    listed = [provider.model(stream=True, price=PRICE) for _ in range(models)]
    run = await Agent(listed, limits=limits).run("Go.")
    assert run.status == "failed" and (stop or "leave no room" in run.reason)
    assert run.usage.tokens <= 30_000 and run.usage.cost <= Decimal("0.3")
    assert len(provider.sent) == (1 if stop and models == 1 else 2)


@pytest.mark.parametrize(("asked", "sent"), [(50_000, 900), (-1, 900), (100, 100)])
async def test_extra_cannot_lift_the_limit_of_a_run(dialect, asked, sent, serve):
    *group, field = {
        "anthropic": ["max_tokens"],
        "openai": ["max_output_tokens"],
        "openai-chat": ["max_completion_tokens"],
        "gemini": ["generationConfig", "maxOutputTokens"],
        "ollama": ["options", "num_predict"],
    }[dialect]
    extra = {group[0]: {field: asked}} if group else {field: asked}
    provider = await serve(dialect, Turn("Done."))
    await provider.model(extra=extra).reply(ask(max_tokens=900))
    (body,) = provider.bodies
    assert (body[group[0]] if group else body)[field] == sent


async def test_the_rest_of_a_long_reply_gets_what_its_start_left(serve):
    candidate = {"finishReason": "CONTINUATION", "continuationToken": "dG9r"}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 500}
    start = Raw({"candidates": [candidate], "usageMetadata": usage})
    provider = await serve("gemini", start, Turn("Done."))
    await provider.model().reply(ask(max_tokens=900))
    assert [body["generationConfig"]["maxOutputTokens"] for body in provider.bodies] == [900, 300]
