"""Retries, timeouts, error messages and falling back."""

import asyncio
import email.utils
import logging
import socket
import time
import traceback
from decimal import Decimal

import pytest
from models.dialects import Turn
from models.provider import KEY, NAMES, Raw, ask, hang, refuse

from rienda import Agent
from rienda.core.messages import Usage
from rienda.errors import ConfigError
from rienda.models import ModelError, model


async def failure(model, request=None):
    with pytest.raises(ModelError) as raised:
        await model.reply(request or ask())
    assert "\n" not in str(raised.value)
    return raised.value


async def test_passing_faults_are_retried_with_back_off(dialect, serve, pauses):
    faults = [refuse("Busy", 529), Raw("<html>Bad gateway</html>", 502), Raw({"error": "Oops"})]
    provider = await serve(dialect, *faults, Turn("Done."))
    assert (await provider.model().reply(ask())).text == "Done."
    assert 0.3 < pauses[0] < pauses[1] < pauses[2] <= 2
    assert len(set(provider.sent)) == 1


async def test_the_providers_own_advice_is_followed(serve, pauses):
    date = email.utils.formatdate(time.time() + 30, usegmt=True)
    provider = await serve(
        "gemini",
        refuse("Slow down", 429, retry_after="7"),
        refuse("Slow down", 429, retry_after="7", retry_after_ms="250"),
        Raw({"error": {"details": [{"retryDelay": "12s"}]}}, 429),
        refuse("Slow down", 503, retry_after=date),
        refuse("Odd", 400, x_should_retry="true", retry_after="nan"),
        refuse("Broken", 500, x_should_retry="false"),
    )
    error = await failure(provider.model(retries=9))
    assert pauses[:4] == [7, 0.25, 12, pytest.approx(29, abs=5)] and len(pauses) == 5
    assert (error.kind, str(error)) == (
        "outage",
        f"{NAMES['gemini']}: Broken (HTTP 500); tried 6 times",
    )


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (refuse("Slow down", 429, retry_after="3600"), "outage", "pause of 3600 s"),
        (Raw({"error": {"message": "No", "code": "insufficient_quota"}}, 429), "outage", "No"),
        (refuse("Your credit balance is too low"), "outage", "credit"),
        (refuse("Bad key", 401), "config", "check api_key"),
        (refuse("API key not valid. Please pass a valid API key."), "config", "check api_key"),
        (refuse("model: nope", 404), "config", "model name|ollama pull qwen3"),
        (refuse('"auto" tool choice requires --enable-auto-tool-choice'), "config", "--enable"),
        (refuse("Line one\n\x1b[2Jline two"), "request", r"Line one \[2Jline two"),
    ],
)
async def test_lasting_faults_fail_at_once_in_one_line(dialect, answer, kind, words, serve):
    provider = await serve(dialect, answer)
    with pytest.raises(ModelError, match=words) as raised:
        await provider.model().reply(ask())
    assert raised.value.kind == kind and len(provider.sent) == 1


OVERFLOWS = [
    "prompt is too long: 210000 tokens > 200000 maximum",
    "Your input exceeds the context window of this model.",
    "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens",
    "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    "the request exceeds the available context size, try increasing it",
    "the input length exceeds the context length",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Trying to keep the first 9000 tokens when context the overflows. Loaded with context length",
    "`inputs` tokens + `max_new_tokens` must be <= 4096.",
    "Please reduce the length of the messages or completion.",
    "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
]


@pytest.mark.parametrize("status", [400, 500, 200, "stream"])
async def test_overflow_is_one_error_in_any_wording_and_never_resent(dialect, status, serve):
    bodies = [{"error": {"message": wording}} for wording in OVERFLOWS]
    script = [Raw([body]) if status == "stream" else Raw(body, status) for body in bodies]
    provider = await serve(dialect, *script, checked=False)
    for wording in OVERFLOWS:
        error = await failure(provider.model(), ask(streamed=status == "stream"))
        assert error.kind == "overflow" and wording in str(error)


async def test_a_rate_limit_that_speaks_of_tokens_is_no_overflow(serve, pauses):
    provider = await serve("anthropic", refuse("Reduce the length of the prompt", 429), Turn("A"))
    assert (await provider.model().reply(ask())).text == "A"


async def test_a_request_over_a_minutes_tokens_is_an_overflow(serve):
    wording = "Request too large for gpt-6 in org-1 on tokens per min (TPM): Limit 9, Requested 12."
    provider = await serve("openai", refuse(wording, 429))
    assert (await failure(provider.model())).kind == "overflow"


def failed_response(code, message):
    error = {"code": code, "message": message}
    return Raw([{"type": "response.failed", "response": {"status": "failed", "error": error}}])


async def test_a_pause_that_is_only_in_the_message_is_kept(serve, pauses):
    advice = ["try again in 11.054s.", "try again in 20ms", "retry after 7 seconds"]
    script = [failed_response("rate_limit_exceeded", f"Please {each}") for each in advice]
    event = {"type": "error", "code": "rate_limit_exceeded", "message": "Try again in 1m30s."}
    provider = await serve("openai", *script, Raw([event]))
    error = await failure(provider.model(retries=9), ask(streamed=True))
    assert pauses == [11.054, 0.02, 7] and "pause of 90 s" in str(error)


async def test_only_the_sdks_passing_error_codes_are_outages(serve):
    from openai.types.responses import ResponseError

    codes = ResponseError.model_fields["code"].annotation.__args__
    provider = await serve("openai", *(failed_response(code, "No.") for code in codes))
    kinds = [(await failure(provider.model(retries=0), ask(streamed=True))).kind for _ in codes]
    outages = {code for code, kind in zip(codes, kinds, strict=True) if kind != "request"}
    assert outages == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


def refusing(streamed):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    end, usage = {"stop_reason": "refusal", "stop_details": details}, {"input_tokens": 7}
    events = [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return Raw(events if streamed else end | {"usage": usage})


async def test_a_refusals_reason_reaches_the_run(streamed, serve):
    claude = await serve("anthropic", refusing(streamed))
    run = await Agent(claude.model(stream=streamed)).run("Go.")
    assert run.reason == "the model refused: cyber: It could enable harm."
    gemini = await serve("gemini", Raw({"promptFeedback": {"blockReason": "MODEL_ARMOR"}}))
    assert (await Agent(gemini.model()).run("Go.")).reason == "the model refused: MODEL_ARMOR"


async def test_a_refusal_goes_to_the_next_model_and_stands_if_none_answers(serve):
    first = await serve("anthropic", refusing(False), refusing(False))
    second = await serve("gemini", Turn("A"), refuse("Bad key", 401))
    both = model([first.model(), second.model()])
    answer, refused = await both.reply(ask()), await both.reply(ask())
    assert (answer.text, answer.wasted.input_tokens) == ("A", 7)
    assert (refused.stop, refused.usage.input_tokens, refused.wasted.tokens) == ("refusal", 7, 0)
    assert "cyber" in refused.refusal and refused.model == NAMES["anthropic"]


async def test_a_stream_without_its_end_is_retried_and_billed(dialect, serve, pauses):
    provider = await serve(dialect)
    events = provider.events(Turn("Half", [("add", '{"a":1}')]))
    provider.script = [Raw(events[: -3 if dialect == "openai-chat" else -1]), Turn("Whole.")]
    reply = await provider.model(price={"input": 1, "output": 1}).reply(ask(streamed=True))
    assert (reply.text, reply.calls) == ("Whole.", ())
    if dialect not in ("openai", "ollama"):  # These two count only at the end.
        assert reply.wasted.input_tokens == 100
        assert reply.wasted.cost == Decimal(reply.wasted.tokens) / 1_000_000


async def test_an_error_after_200_carries_what_was_used(serve, pauses):
    provider = await serve("anthropic")
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.script = [Raw([*provider.events(Turn("Half"))[:4], overloaded])] * 2
    error = await failure(provider.model(retries=1), ask(streamed=True))
    assert (error.kind, error.usage.input_tokens) == ("outage", 200) and error.usage.cost > 0


async def ping(request, response):
    while True:
        await response.write(b': processing\n\ndata: {"type": "ping"}\n\n')
        await asyncio.sleep(0.02)


async def drop(request, response):
    request.transport.abort()


@pytest.mark.parametrize(
    ("then", "settings", "words"),
    [
        (hang, {"stall_timeout": 0.2}, "stalled"),
        (ping, {"timeout": 0.2}, "stalled"),
        (drop, {}, "broke"),
    ],
)
async def test_a_stalled_or_dropped_stream_is_caught(then, settings, words, serve):
    provider = await serve("anthropic", checked=False)
    provider.script = [Raw(provider.events(Turn("Half"))[:4], then=then)]
    error = await failure(provider.model(retries=0, **settings), ask(streamed=True))
    assert error.kind == "outage" and words in str(error)


async def test_a_whole_reply_stands_however_the_server_hangs_up(dialect, serve):
    async def drop_soon(request, response):
        await asyncio.sleep(0.05)
        await drop(request, response)

    provider = await serve(dialect)
    provider.script = [
        Raw(provider.events(Turn("Whole.")), then=then) for then in (drop_soon, hang)
    ]
    for _ in range(2):
        assert (await provider.model(retries=0).reply(ask(streamed=True))).text == "Whole."


async def test_a_gateways_done_does_not_finish_a_call_that_never_got_its_arguments(serve):
    provider = await serve("openai-chat")
    provider.script = [Raw([provider.events(Turn(calls=[("add", "{}")]))[0], "[DONE]"])]
    assert (await failure(provider.model(retries=0), ask(streamed=True))).kind == "outage"


async def test_a_slow_stream_that_makes_progress_outlasts_the_timeout(serve):
    async def trickle(request, response):
        for _ in range(12):
            await response.write(b'data: {"choices": [{"delta": {"content": "."}}]}\n\n')
            await asyncio.sleep(0.1)
        await response.write(b"data: [DONE]")

    provider = await serve("openai-chat", Raw([], then=trickle), checked=False)
    reply = await provider.model(timeout=0.8, retries=0).reply(ask(streamed=True))
    assert reply.text == "." * 12


async def test_a_fault_in_the_callback_is_not_taken_for_the_networks(dialect, serve):
    def closed_pipe(text):
        raise BrokenPipeError

    provider = await serve(dialect, Turn("Hello."))
    with pytest.raises(BrokenPipeError):
        await provider.model().reply(ask(on_text=closed_pipe))


async def test_a_server_that_is_down_is_named(clean_environment):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        error = await failure(model("ollama:qwen3", base_url=address, retries=0))
    assert f"cannot connect to http://{address}" in str(error) and "start Ollama" in str(error)


async def test_no_secret_appears_in_an_error_a_repr_or_a_log(dialect, serve, caplog):
    caplog.set_level(logging.DEBUG)
    provider = await serve(dialect, refuse(f"Wrong key {KEY}, header h-secret, q-secret", 401))
    url = f"{provider.url}?code=q-secret"
    made = provider.model(base_url=url, headers={"X-Gateway": "Bearer h-secret"})
    error = await failure(made)
    assert provider.requests[0].query["code"] == "q-secret"
    shown = "".join([*traceback.format_exception(error), repr(made), repr(vars(made)), caplog.text])
    assert KEY not in shown and "h-secret" not in shown and "q-secret" not in str(error)
    assert error.__context__ is None


async def test_a_key_never_follows_a_redirect(dialect, serve):
    other = await serve(dialect)
    provider = await serve(dialect, Raw("", 307, {"Location": other.url}))
    error = await failure(provider.model())
    assert error.kind == "config" and other.url in str(error) and not other.sent


async def test_fallback_rests_a_failed_model_and_adds_up_the_waste(serve, caplog):
    first, second = await serve("anthropic"), await serve("gemini", Turn("A"), Turn("B"))
    first.script = [Raw(first.events(Turn("Half"))[:4])]
    both = model([first.model(retries=0), second.model()])
    one, two = await both.reply(ask(streamed=True)), await both.reply(ask())
    assert (one.text, one.model, one.wasted.input_tokens) == ("A", NAMES["gemini"], 100)
    assert two.text == "B" and len(first.sent) == 1
    assert f"Falling back to {NAMES['gemini']}" in caplog.text


async def test_fallback_reports_every_failure_and_leaves_overflow_to_the_loop(serve):
    first = await serve("anthropic", refuse("prompt is too long"), refuse("Bad key", 401))
    second = await serve("openai", refuse("Down", 503))
    both = model([first.model(), second.model(retries=0)])
    assert (await failure(both)).kind == "overflow"
    error = await failure(both)
    assert error.kind == "outage" and "Bad key" in str(error) and "Down" in str(error)


def test_fallback_has_the_smallest_window_and_no_price_if_one_is_unknown(clean_environment):
    cheap = {"name": "ollama:a", "window": 9000, "price": {"input": 1, "output": 1}}
    dear = {"name": "ollama:b", "price": {"input": 5, "output": 5}}
    assert model([cheap, dear, "openai-chat:c"]).window == 9000
    assert model([cheap, dear]).price(Usage(1_000_000)) == 5
    assert model([cheap, "ollama:b"]).price(Usage()) is None


def test_one_key_is_not_shared_between_providers():
    with pytest.raises(ConfigError, match="api_key would go to every provider") as raised:
        model(["anthropic:a", "openai:b"], api_key=KEY)
    assert KEY not in str(raised.value)
    assert model(["openai:a", "openai-chat:b"], api_key=KEY).name == "openai:a, openai-chat:b"
