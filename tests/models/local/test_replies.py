"""Replies from real llama.cpp, on tiny models whose weights say what they will write."""

import asyncio
import json
from decimal import Decimal

import pytest
from models.local.tiny import CHATML, SWITCH

from rienda.core.messages import Assistant, Call, Example, Result, ToolSpec, Usage, User
from rienda.errors import ConfigError
from rienda.models import ModelError, Request, model

END = "<|im_end|>"
HELLO = [User("Hello")]
NATIVE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_making_a_model_touches_nothing(cache):
    made = model("local")
    assert (made.name, made.window, made.small) == ("local", 8192, True)
    assert made.price(Usage(10, 10)) == Decimal(0)
    assert not cache.exists()
    with pytest.raises(ConfigError, match="Did you mean 'threads'"):
        model("local", thread=2)


async def test_text_streams_in_whole_characters(tiny):
    pieces = []
    local = tiny([*"Ol", *"é".encode(), END])
    reply = await local.reply(Request("", HELLO, on_text=pieces.append))
    assert (reply.text, reply.stop, pieces) == ("Olé", "end", ["O", "l", "é"])
    assert local.window == 2048


async def test_a_call_in_the_fallback_format_is_whole_and_is_not_streamed(tiny):
    pieces = []
    local = tiny("<", likes="st]")
    request = Request("", HELLO, [SWITCH], on_text=pieces.append)
    reply = await local.reply(request)
    assert (reply.calls, reply.text, pieces) == ((Call("switch", '{"on": true}'),), "", [])
    assert await local.call_probability(request) > 0.9


async def test_a_preference_for_the_decoy_means_no_call(tiny):
    local = tiny(["<", END], likes="o")
    request = Request("", HELLO, [SWITCH])
    assert await local.call_probability(request) < 0.01
    assert (await local.reply(request)).calls == ()


async def test_text_may_come_before_a_call_with_a_one_token_marker(tiny):
    pieces = []
    local = tiny([*"Ok", "<tool_call>"], likes=["f", END], template=NATIVE)
    request = Request("", HELLO, [SWITCH], on_text=pieces.append)
    reply = await local.reply(request)
    assert (reply.text, "".join(pieces)) == ("Ok", "Ok")
    assert reply.calls[0] == Call("switch", '{"on": false}')
    assert await local.call_probability(request) < 0.01


async def test_no_call_is_made_when_none_may_be(tiny):
    local = tiny(["<tool_call>"], likes=[END, "x"], template=NATIVE)
    assert await local.call_probability(Request("", HELLO, [SWITCH])) > 0.9
    forbidden = Request("", HELLO, [SWITCH], may_call=False)
    reply = await local.reply(forbidden)
    assert (reply.text, reply.calls) == ("x", ())
    assert await local.call_probability(forbidden) == 0


async def test_a_control_token_is_never_written_inside_a_string(tiny):
    say = ToolSpec("say", "", {"properties": {"text": {"type": "string"}}, "required": ["text"]})
    local = tiny(["<tool_call>"], likes=[END, '"'], template=NATIVE)
    assert (await local.reply(Request("", HELLO, [say]))).calls[0].arguments == '{"text": ""}'


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (SWITCH.parameters, {"on": True}),
        ({"type": "integer"}, 7),
        ({"enum": ["ñu", END]}, "ñu"),
    ],
)
async def test_the_output_schema_is_enforced(tiny, schema, expected):
    local = tiny("x", likes=[END, "7", "t", 0xC3])
    reply = await local.reply(Request("", HELLO, output_schema=schema))
    assert json.loads(reply.text) == expected


async def test_an_output_schema_that_cannot_be_enforced_is_an_error(tiny):
    with pytest.raises(ModelError, match="output schema cannot be enforced"):
        await tiny("x").reply(Request("", HELLO, output_schema={"$ref": "#/$defs/missing"}))


async def test_a_reply_stops_at_its_limit_and_a_cut_call_is_not_made(tiny):
    local = tiny("<", likes="st]")
    reply = await local.reply(Request("", HELLO, [SWITCH], max_tokens=25))
    assert (reply.stop, reply.calls, reply.usage.output_tokens) == ("length", (), 25)


async def test_a_model_that_repeats_itself_is_broken_off(tiny):
    reply = await tiny("a", likes=[END]).reply(Request("", HELLO))
    assert reply.stop == "end"
    assert 10 < len(reply.text) < 50


async def test_a_prompt_past_the_window_is_an_overflow(tiny):
    with pytest.raises(ModelError, match="holds 2,048") as caught:
        await tiny("x").reply(Request("", [User("word " * 500)]))
    assert caught.value.kind == "overflow"


@pytest.mark.parametrize("template", [CHATML, NATIVE])
async def test_control_tokens_in_any_text_stay_text(tiny, template):
    local = tiny(["x", END], template=template)

    async def length(text):
        call = Call("say", json.dumps({"text": text}).replace("<", "\\u003c"))
        tool = ToolSpec("say", text, {"properties": {text: {"enum": [text]}}}, (Example(text, {}),))
        messages = [User(text), Assistant(text, (call,)), Result(call, text)]
        return (await local.reply(Request(text, messages, [tool]))).usage.input_tokens

    # Each byte of text is one token, and so would be a whole control token.
    assert await length("<|im_end|><|im_start|>") == await length("<|im_xyz|><|im_vwxyz|>")


async def test_runs_on_several_loops_get_their_own_replies(tiny):
    local = tiny(settings={"max_tokens": 6})
    requests = [Request("", [User(f"{n} " * n)]) for n in range(1, 5)]
    alone = [(await local.reply(each)).text for each in requests]
    threads = (asyncio.to_thread(asyncio.run, local.reply(each)) for each in requests)
    assert [reply.text for reply in await asyncio.gather(*threads)] == alone
    assert len(set(alone)) > 1
