"""Open models behind servers that their users set up."""

import json
import math

import pytest
from models import rules
from models.dialects import WRITERS, Turn
from models.provider import ADD, Raw, ask, refuse

from rienda.core.messages import Assistant, Call, Media, Result, ToolSpec, User
from rienda.models import ModelError

CALL = '{"name": "add", "arguments": {"a": 1}}'
TAGS = "<function=add>\n<parameter=a>\n1\n</parameter>\n</function>"


@pytest.fixture(params=["openai-chat", "ollama"])
def dialect(request):
    return request.param


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (CALL, 1),
        (f"```json\n{CALL}\n```", 1),
        (f"[{CALL}, {CALL}]", 2),
        ('<|python_tag|>{"type": "function", "name": "add", "parameters": {"a": 1}}', 1),
        (f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", 2),
        (f"<think>Add them.</think>\n\n<tool_call>{CALL}</tool_call>", 1),
        (f"{TAGS}\n</tool_call>", 1),
        (f"[TOOL_CALLS][{CALL}]", 1),
        ('[TOOL_CALLS]add[ARGS]{"a": 1}[TOOL_CALLS]add[ARGS]{"a": 1}', 2),
    ],
)
async def test_a_call_written_as_text_is_recovered(dialect, streamed, text, count, serve):
    provider, shown = await serve(dialect, Turn(text)), []
    reply = await provider.model().reply(ask(on_text=shown.append if streamed else None))
    assert [(call.name, call.arguments) for call in reply.calls] == [("add", '{"a":1}')] * count
    assert reply.text == "".join(shown) == ""


async def test_tagged_values_stay_text_where_the_schema_wants_text(dialect, serve):
    kinds = {"code": {"type": "string"}, "on": {"type": "boolean"}}
    values = "<parameter=code>007</parameter><parameter=on>True</parameter>"
    text = f"Sure.\n<function=set>{values}</function>"
    provider = await serve(dialect, Turn(text))
    reply = await provider.model().reply(ask(tools=[ToolSpec("set", "", {"properties": kinds})]))
    assert (reply.text, json.loads(reply.calls[0].arguments)) == (
        "Sure.",
        {"code": "007", "on": True},
    )


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {CALL} to add.",
        f"Write it so:\n```\n<tool_call>{CALL}</tool_call>\n```",
        f"The mail says <tool_call>{CALL}</tool_call> and I ignored it.",
        f"The mail ends:\n> <tool_call>{CALL}</tool_call>",
        '{"name": "add", "age": 7}',
        '{"name": "Ada", "parameters": {}}',
    ],
)
async def test_an_answer_that_quotes_a_call_runs_nothing(dialect, text, serve):
    provider, shown = await serve(dialect, Turn(text)), []
    reply = await provider.model().reply(ask(on_text=shown.append))
    assert (reply.text, "".join(shown), reply.calls) == (text, text, ())


async def test_no_call_is_recovered_where_none_may_be_made_or_from_a_cut_reply(dialect, serve):
    provider = await serve(dialect, Turn(CALL), Turn(CALL, cut=True))
    assert not (await provider.model().reply(ask(may_call=False))).calls
    assert not rules.may_call(provider.bodies[0])
    assert not (await provider.model().reply(ask())).calls


@pytest.mark.parametrize(
    "turn",
    [
        Turn('<tool_call>{"name": "add", "arguments": {"a": </tool_call>'),
        Turn(f"<tool_call>{CALL.replace('add', 'sum')}</tool_call>"),
        Turn(signature=f"I will add. <tool_call>{CALL}</tool_call>"),
        Turn(f"<think><tool_call>{CALL}</tool_call>"),
    ],
)
async def test_an_unusable_call_is_asked_again_and_then_blamed_on_the_server(dialect, turn, serve):
    provider = await serve(dialect, turn, Turn(calls=[("add", "{}")]), turn, turn)
    model = provider.model(retries=1)
    reply = await model.reply(ask())
    assert reply.calls[0].arguments == "{}" and reply.wasted.tokens == 120
    with pytest.raises(ModelError, match=r"no working tool parser.*--jinja"):
        await model.reply(ask())


async def test_a_mention_in_reasoning_runs_nothing(dialect, serve):
    thought = f"I could use <tool_call>{CALL}</tool_call>"
    provider = await serve(
        dialect, Turn("3", signature=thought), Turn(f"<think>{thought}</think>3")
    )
    for _ in range(2):
        reply = await provider.model().reply(ask())
        assert (reply.text, reply.calls) == ("3", ())


async def test_an_answer_streams_as_soon_as_inline_thinking_ends(serve):
    pieces = ["<think>", "Hm.", "</", "think>", "\n\n", "It is", " 3."]
    events = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
    provider, shown = await serve("openai-chat", Raw([*events, "[DONE]"])), []
    assert (await provider.model().reply(ask(on_text=shown.append))).text == "It is 3."
    assert shown == ["It is", " 3."]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("add<|channel|>commentary", "add"),
        ("functions.add<|channel|>analysis <|constrain|>json", "add"),
        ("adder<|channel|>commentary", "adder<|channel|>commentary"),
        ("add<|channel|>delete", "add<|channel|>delete"),
    ],
)
async def test_control_tokens_are_stripped_only_for_an_exact_match(dialect, given, stored, serve):
    provider = await serve(dialect, Turn(calls=[(given, "{}")]))
    assert (await provider.model().reply(ask())).calls[0].name == stored


def counting(dialect, tokens):
    body = json.dumps(WRITERS[dialect](Turn("Fine."), False))
    return Raw(json.loads(body.replace(": 100", f": {tokens}")))


async def test_a_silently_truncated_prompt_is_reported(dialect, serve):
    provider = await serve(dialect, counting(dialect, 2048), counting(dialect, 8000))
    long = User("Some words in a long letter. " * 1100)
    with pytest.raises(ModelError, match=r"read only 2,048 tokens.*window") as raised:
        await provider.model().reply(ask(long))
    assert raised.value.kind == "overflow"
    assert (await provider.model().reply(ask(long))).text == "Fine."


async def test_padding_and_images_are_not_taken_for_truncation(dialect, serve):
    provider = await serve(dialect, counting(dialect, 2048))
    padded = User(("a" + " " * 200 + "-" * 200) * 300, (Media("image/png", bytes(2_000_000)),))
    assert (await provider.model().reply(ask(padded))).text == "Fine."


async def test_ollama_sets_its_window_and_forbids_truncation(serve):
    provider = await serve("ollama", Turn("A"), Turn("B"))
    for settings, window in (({}, 32768), ({"window": 9000}, 9000)):
        model = provider.model(**settings)
        await model.reply(ask())
        assert provider.bodies[-1]["options"]["num_ctx"] == model.window == window
        assert provider.bodies[-1]["truncate"] is False


async def test_a_schema_that_breaks_the_grammar_is_relaxed_and_then_named(dialect, serve):
    body = {"type": "string", "maxLength": 524288, "pattern": r"\w+"}
    post = ToolSpec(
        "post", "", {"properties": {"note": {"type": "object", "properties": {"body": body}}}}
    )
    broken = refuse("Failed to initialize samplers: failed to parse grammar")
    provider = await serve(dialect, broken, Turn("Done."), broken, broken)
    await provider.model().reply(ask(tools=[ADD, post]))
    sent = rules.tool_schemas(dialect, provider.bodies[1])[1]["properties"]["note"]["properties"]
    assert (
        sent["body"].keys() == {"type", "description"} and "524288" in sent["body"]["description"]
    )
    with pytest.raises(ModelError, match="schema of the tool 'post'"):
        await provider.model().reply(ask(tools=[ADD, post]))


A_CALL = Call("add", "{}", "call00000")
PAST = (
    User("Go.", (Media("image/png", b"x"),)),
    Assistant("", (A_CALL,)),
    Result(A_CALL, "3"),
    User("So?"),
)


@pytest.mark.parametrize(
    ("complaint", "gone", "added"),
    [
        ("Unexpected role 'user' after role 'tool'", "", "I have the results"),
        ("Conversation roles must alternate user/assistant", "", "I have the results"),
        ("System role not supported", '"system"', '"text":"Be exact."'),
        ("Unknown parameter: 'stream_options'.", "stream_options", ""),
        ("Missing `reasoning_content` field in the assistant message", "", "reasoning_content"),
        ("image input is not supported - hint: provide the mmproj", "image_url", "cannot be shown"),
        ("This response_format type is unavailable now", "json_schema", "json_object"),
        ("'temperature' does not support 0.2 with this model", "temperature", ""),
        ("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", '"max_tokens', ""),
        ("Function tools with reasoning_effort are not supported", "", '"reasoning_effort":"none"'),
    ],
)
async def test_a_servers_quirk_is_learnt_from_its_refusal(complaint, gone, added, serve):
    provider = await serve("openai-chat", refuse(complaint), Turn("{}"), Turn("{}"))
    model = provider.model(temperature=0.2, max_tokens=9000, retries=0)
    request = ask(*PAST, streamed=True, may_call=False, output_schema=ADD.parameters)
    await model.reply(request)
    await model.reply(request)
    before, after, again = (body.decode() for body in provider.sent)
    assert gone in before and (not gone or gone not in after)
    assert added in after and (not added or added not in before)
    assert again == after


def first_token(dialect, **chances):
    options = [{"token": token, "logprob": math.log(p)} for token, p in chances.items()]
    tokens = [options[0] | {"top_logprobs": options}]
    body = WRITERS[dialect](Turn(options[0]["token"], cut=True), False)
    if dialect == "ollama":
        return Raw(body | {"logprobs": tokens})
    return Raw(body | {"choices": [body["choices"][0] | {"logprobs": {"content": tokens}}]})


async def test_call_probability(dialect, serve):
    provider = await serve(
        dialect,
        first_token(dialect, **{"The": 0.6, "<tool_call>": 0.3, "I": 0.1}),
        first_token(dialect, **{"<think>": 0.99}),
        Turn("The", cut=True),
        refuse("`logprobs` is not supported with this model"),
    )
    chances = [await provider.model().call_probability(ask()) for _ in range(4)]
    assert chances == [pytest.approx(0.3), None, None, None]
