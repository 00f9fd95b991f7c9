"""Requests and replies in every dialect. The mock checks each request against the SDK's types."""

import json

import msgspec
import pytest
from models import rules
from models.dialects import CACHED, OUTPUT, PROMPT, WRITERS, Turn
from models.provider import ADD, NAMES, Raw, answered, ask, refuse
from msgspec.structs import replace

from rienda.core.messages import Assistant, Call, Media, Result, ToolSpec, User
from rienda.models import ModelError

TWO = [("add", '{"a":1,"b":2}'), ("add", '{"a":3,"b":4}')]
PNG, PDF = Media("image/png", b"\x89PNG"), Media("application/pdf", b"%PDF-1.7", "bill.pdf")


async def test_text_parallel_calls_and_usage(dialect, streamed, serve):
    provider, pieces = await serve(dialect, Turn("Adding both.", TWO)), []
    reply = await provider.model().reply(ask(on_text=pieces.append if streamed else None))
    assert (reply.text, reply.stop, reply.model) == ("Adding both.", "end", NAMES[dialect])
    assert [json.loads(call.arguments) for call in reply.calls] == [json.loads(a) for _, a in TWO]
    assert pieces == (["Adding", " both."] if streamed else [])
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (PROMPT, OUTPUT)
    assert reply.usage.cache_read_tokens == (0 if dialect == "ollama" else CACHED)


@pytest.mark.parametrize(
    "fragments",
    [
        '0,a,add,{"a": 0,,,1} 0,b,add,{"a": 0,,,2}',
        ',a,add,{"a": ,,,1} ,b,add,{"a":2}',
        '0,a,add,{"a":1} 0,b,add, 1,,,{"a": 1,,,2}',
        '0,a,add, 1,b,add, 0,,,{"a":1} 1,,,{"a":2}',
        '0,a,add,{"a": 0,b,add,{"a":2} 0,a,,1}',
        '0,,add,{"a":1} 0,,add,{"a":2}',
        '0,a,add,{"a":1} 1,a,add, 1,a,,{"a":2}',
        '0,a,add,{"a": 0,a,add,1} 0,a,add, 1,b,add,{"a":2}',
        '0,a,add,{"a": 0,x,,1} 1,b,add,{"a":2}',
    ],
)
async def test_streamed_fragments_find_their_call(fragments, serve):
    """Each fragment is written as index,id,name,arguments."""
    calls = [
        {"index": int(n) if n else None, "id": id or None, "function": {"name": f, "arguments": a}}
        for n, id, f, a in (fragment.split(",") for fragment in fragments.split())
    ]
    events = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    provider = await serve("openai-chat", Raw([*events, "[DONE]"]))
    reply = await provider.model().reply(ask(streamed=True))
    found = [(call.name, json.loads(call.arguments)) for call in reply.calls]
    assert found == [("add", {"a": 1}), ("add", {"a": 2})]


async def test_a_decimal_argument_keeps_every_digit(dialect, serve):
    exact = '{"a":12345678901234567890.123456789,"b":123456789012345678901234567890}'
    whole = json.dumps(WRITERS[dialect](Turn(calls=[("add", '{"a":0}')], ids=["c"]), False))
    whole = whole.replace('{"a": 0}', exact).replace(json.dumps('{"a":0}'), json.dumps(exact))
    first = Raw(whole, headers={"Content-Type": "application/json"})
    provider = await serve(dialect, first, Turn("Done."))
    model = provider.model()
    reply = await model.reply(ask())
    assert reply.calls[0].arguments == exact
    await model.reply(ask(User("Go."), *answered(reply)))
    assert b"12345678901234567890.123456789" in provider.sent[1]


async def test_reasoning_comes_back_after_save_and_load(dialect, streamed, serve):
    provider = await serve(dialect, Turn("First.", TWO, signature="c2ln"), Turn("Done."))
    reply = await provider.model().reply(ask(streamed=streamed))
    assistant, *results = answered(reply)
    loaded = msgspec.json.decode(msgspec.json.encode(assistant), type=Assistant)
    await provider.model().reply(ask(User("Go."), loaded, *results))
    assert provider.seen("reasoning") == ["c2ln"]
    assert provider.seen("assistant") == ["First."]
    assert [id or "" for id, *_ in provider.seen("call")] == [c.native_id for c in reply.calls]
    assert b"First." not in bytes(reply.native.data), "the journal holds the text once"


async def test_reasoning_can_be_left_out_by_setting_or_refusal(serve):
    unknown = refuse("'messages.2': property 'reasoning_content' is unsupported")
    provider = await serve(
        "openai-chat", Turn(calls=TWO, signature="why"), Turn("A"), unknown, Turn("B")
    )
    history = [User("Go."), *answered(await provider.model().reply(ask()))]
    await provider.model(replay_reasoning=False).reply(ask(*history))
    assert provider.seen("reasoning") == []
    assert (await provider.model().reply(ask(*history))).text == "B"
    assert (provider.seen("reasoning", at=-2), provider.seen("reasoning")) == (["why"], [])


async def test_openrouter_reasoning_is_joined_and_call_signatures_return(serve):
    details = [{"text": "a"}, {"text": "b"}, {"signature": "s"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **d}]} for d in details]
    extra = {"google": {"thought_signature": "t"}}
    call = {"id": "c", "function": {"name": "add", "arguments": "{}"}, "extra_content": extra}
    events = [{"choices": [{"delta": delta}]} for delta in [*deltas, {"tool_calls": [call]}]]
    provider = await serve("openai-chat", Raw([*events, "[DONE]"]), Turn("Done."), checked=False)
    reply = await provider.model().reply(ask(streamed=True))
    await provider.model().reply(ask(User("Go."), *answered(reply)))
    sent = provider.bodies[1]["messages"][2]
    joined = {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
    assert (sent["reasoning_details"], sent["tool_calls"][0]["extra_content"]) == ([joined], extra)


@pytest.mark.parametrize("change", ["stale", "instructions", "tools"])
async def test_anthropic_thinking_is_dropped_when_its_prefix_changed(change, serve):
    provider = await serve("anthropic", Turn("First.", TWO, signature="sig"), Turn("Done."))
    assistant, *results = answered(await provider.model().reply(ask()))
    changed = {
        "instructions": {"instructions": "New."},
        "tools": {"tools": [replace(ADD, name="sum")]},
    }
    history = [User("Go."), replace(assistant, stale=change == "stale"), *results]
    await provider.model().reply(ask(*history, **changed.get(change, {})))
    assert provider.seen("reasoning") == [] and len(provider.seen("call")) == 2


@pytest.mark.parametrize(
    ("dialect", "complaint"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("openai", "The encrypted content for item rs_1 could not be verified."),
        ("gemini", "Corrupted thought signature."),
    ],
)
async def test_a_run_goes_on_without_reasoning_that_is_refused(dialect, complaint, serve):
    script = Turn("", TWO, "b2xk"), refuse(complaint), Turn("", TWO, "bmV3"), Turn("Done.")
    provider, history, memo = await serve(dialect, *script), [User("Go.")], {}
    model = provider.model()
    for _ in range(3):
        history += answered(await model.reply(ask(*history, memo=memo)))
    assert provider.seen("reasoning") == ["bmV3"]


@pytest.mark.parametrize("fault", ["no follower", "bare id"])
async def test_responses_keeps_or_drops_reasoning_with_its_follower(fault, serve):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "add", "arguments": "{}"}
    output = [reasoning, call] if fault == "bare id" else [reasoning | {"encrypted_content": "e"}]
    provider = await serve("openai", Raw({"status": "incomplete", "output": output}), Turn("Done."))
    reply = await provider.model().reply(ask())
    await provider.model().reply(ask(User("Go."), *answered(reply), User("Again.")))
    assert not any("id" in item for item in provider.bodies[1]["input"])
    assert provider.bodies[1]["include"] == ["reasoning.encrypted_content"]


async def test_responses_answers_with_the_final_phase_and_replays_both(serve):
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Let me see."), ("final_answer", "{}"))
    ]
    provider = await serve("openai", Raw({"status": "completed", "output": output}), Turn("Done."))
    reply = await provider.model().reply(ask())
    await provider.model().reply(ask(User("Go."), *answered(reply), User("Again.")))
    assert reply.text == "{}"
    sent = [(item["phase"], item["content"]) for item in provider.bodies[1]["input"][1:3]]
    assert sent == [("commentary", "Let me see."), ("final_answer", "{}")]


@pytest.mark.parametrize("source", ["openai-chat", "anthropic", "openai", "gemini"])
async def test_foreign_ids_are_mapped_and_foreign_reasoning_left_out(source, dialect, serve):
    long = "call|" + "x/+=" * 112
    first = await serve(source, Turn("First.", TWO, "c2ln", ids=[long, "functions.add:1"]))
    history = answered(await first.model(f"{source}:another-model").reply(ask()))
    second = await serve(dialect, Turn("Done."))
    await second.model().reply(ask(User("Go."), *history))
    ids = [None if dialect == "ollama" else call.id for call in history[0].calls]
    assert [id for id, *_ in second.seen("call")] == [id for id, _ in second.seen("result")] == ids
    assert b"c2ln" not in second.sent[0]


async def test_own_ids_that_repeat_or_are_too_long_are_replaced(dialect, serve):
    turns = [Turn(calls=TWO, ids=["call_0", "x" * 450]) for _ in range(2)]
    provider, history = await serve(dialect, *turns, Turn("Done.")), [User("Go.")]
    for _ in range(3):
        history += answered(await provider.model().reply(ask(*history)))
    assert len(provider.seen("result")) == 4


async def test_odd_history_makes_a_valid_request(dialect, serve):
    texts = ["", "null", '{"a": "open', "[1]", " "]
    calls = tuple(Call("no.such tool", text, f"call0000{n}") for n, text in enumerate(texts))
    history = [
        *(User(""), User("Go."), Assistant(" \n", calls)),
        *(Result(call, "", error=n % 2 == 1) for n, call in enumerate(calls)),
        *(User("A note."), User("Another."), Assistant(), User("Well?")),
    ]
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(ask(*history, instructions=""))
    assert [rest for _, *rest in provider.seen("call")] == [["no_such_tool", {}]] * 5


async def test_media_reaches_the_model_or_is_described(dialect, serve):
    call = Call("add", "{}", "call00000")
    media = (PNG, PDF, Media("text/csv", "\ufeffa,é".encode()), Media("application/zip", b"PK"))
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(
        ask(User("", media), Assistant("", (call,)), Result(call, "", media=media))
    )
    sent = provider.sent[0].decode()
    assert sent.count("iVBORw==") == sent.count("\\na,é") == sent.count("(application/zip, 2 ") == 2
    assert sent.count("bill.pdf (application/pdf" if dialect == "ollama" else "JVBERi0xLjc=") == 2


async def test_each_body_extends_the_one_before(dialect, serve):
    provider = await serve(dialect, *(Turn("On.", TWO, "c2ln") for _ in range(5)))
    model, history, memo = provider.model(), [User("Go.")], {}
    for step in range(4):
        history += answered(await model.reply(ask(*history, memo=memo, max_tokens=9000 - step)))
        history += [User("A note.")] * (step % 3)
    for earlier, later in zip(provider.sent, provider.sent[1:], strict=False):
        assert later.startswith(rules.up_to_last_message(dialect, earlier))
    await provider.model().reply(ask(*history[:-3], max_tokens=8997))
    assert provider.sent[-1] == provider.sent[-2], "a new process writes the same bytes"


async def test_a_memo_follows_a_turn_that_grows_or_is_taken_back(dialect, serve):
    provider = await serve(dialect, *(Turn("Done.") for _ in range(8)))
    model, memo = provider.model(), {}
    a, b, c = User("A"), User("B"), Assistant("C")
    for history in ([a], [a, b], [a, b, c, a], [a, c, b]):
        await model.reply(ask(*history, memo=memo))
        await model.reply(ask(*history))
        assert provider.sent[-1] == provider.sent[-2]


async def test_a_cut_off_reply_says_so(dialect, streamed, serve):
    provider = await serve(dialect, Turn(calls=[("add", '{"a": 1, "b')], cut=True))
    assert (await provider.model().reply(ask(streamed=streamed))).stop == "length"


def chat_end(reason, **message):
    return {"choices": [{"message": message, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("dialect", "body", "stop"),
    [
        ("anthropic", {"stop_reason": "stop_sequence"}, "end"),
        ("anthropic", {"stop_reason": "pause_turn"}, "pause"),
        ("anthropic", {"stop_reason": "refusal"}, "refusal"),
        ("anthropic", {"stop_reason": "model_context_window_exceeded"}, "length"),
        ("anthropic", {"stop_reason": "schema_enforcement_failed"}, "invalid"),
        ("openai-chat", chat_end("content_filter"), "refusal"),
        ("openai-chat", chat_end("stop", refusal="No."), "refusal"),
        (
            "openai",
            {
                "status": "incomplete",
                "output": [],
                "incomplete_details": {"reason": "content_filter"},
            },
            "refusal",
        ),
        ("openai", {"output": [{"type": "message", "content": [{"refusal": "No."}]}]}, "refusal"),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "invalid"),
        ("gemini", {"candidates": [{"finishReason": "RECITATION"}]}, "refusal"),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, "refusal"),
        ("ollama", {"error": "error parsing tool call: raw='{'"}, "invalid"),
    ],
)
async def test_stop_reasons(dialect, body, stop, serve):
    provider = await serve(dialect, Raw(body))
    assert (await provider.model().reply(ask())).stop == stop


async def test_gemini_continues_a_long_reply(serve):
    part = {"content": {"parts": [{"text": "One, "}]}, "finishReason": "CONTINUATION"}
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 3}
    first = Raw({"candidates": [part | {"continuationToken": "dG9r"}], "usageMetadata": usage})
    provider = await serve("gemini", first, Turn("two."))
    reply = await provider.model().reply(ask())
    assert (reply.text, reply.stop, reply.usage.tokens) == (
        "One, two.",
        "end",
        PROMPT + OUTPUT + 10,
    )
    assert provider.bodies[1] == provider.bodies[0] | {"continuationToken": "dG9r"}


@pytest.mark.parametrize("effort", ["none", "minimal", "high", "max"])
async def test_reasoning_settings_fit_the_sdk(dialect, effort, serve):
    provider = await serve(dialect, Turn("A"), Turn("B"))
    await provider.model().reply(ask())
    await provider.model(reasoning=effort).reply(ask())
    added = json.dumps({k: v for k, v in provider.bodies[1].items() if k not in provider.bodies[0]})
    assert "think" in added or "effort" in added
    assert effort != "high" or "high" in added.lower()


async def test_the_output_limit_is_only_ever_lowered(dialect, serve):
    provider = await serve(dialect, *(Turn("A") for _ in range(3)))
    await provider.model(max_tokens=777).reply(ask(max_tokens=99_999))
    await provider.model(max_tokens=777).reply(ask(max_tokens=555))
    await provider.model().reply(ask(max_tokens=9_999_999))
    assert b":777" in provider.sent[0] and b":555" in provider.sent[1]
    assert b"9999999" not in provider.sent[2]


async def test_a_limit_above_the_models_own_is_lowered_unless_the_user_set_it(serve):
    too_large = refuse("max_tokens is too large: 90000. This model supports at most 16384")
    provider = await serve("openai-chat", too_large, Turn("Done."), too_large)
    await provider.model().reply(ask(max_tokens=90_000))
    assert provider.bodies[1]["max_tokens"] == 4096
    with pytest.raises(ModelError, match="too large"):
        await provider.model(max_tokens=90_000).reply(ask())


async def test_anthropic_caches_by_default(serve):
    provider = await serve("anthropic", Turn("A"), Turn("B"), Turn("C"))
    for settings in ({}, {"cache": "1h"}, {"cache": False}):
        await provider.model(**settings).reply(ask())
    default, hour, _ = provider.bodies
    assert (
        default["cache_control"] == default["system"][0]["cache_control"] == {"type": "ephemeral"}
    )
    assert hour["cache_control"]["ttl"] == "1h" and b"cache_control" not in provider.sent[2]


async def test_claude_through_openrouter_is_cached(serve):
    provider = await serve("openai-chat", Turn("A"), Turn("B"), Turn("C"), checked=False)
    claude = "openai-chat:anthropic/claude-sonnet-5.6"
    for made in (provider.model(claude), provider.model(claude, cache=False), provider.model()):
        await made.reply(ask())
    marks = [body.get("cache_control") for body in provider.bodies]
    assert marks == [{"type": "ephemeral"}, None, None]


async def test_anthropic_gets_the_sdks_version_unless_sampling_needs_the_first(serve):
    from anthropic._constants import ANTHROPIC_API_VERSION

    provider = await serve("anthropic", Turn("A"), Turn("B"), checked=False)
    for settings in ({}, {"temperature": 0}):
        await provider.model(**settings).reply(ask())
    versions = [request.headers["anthropic-version"] for request in provider.requests]
    assert versions == [ANTHROPIC_API_VERSION, "2023-06-01"]


@pytest.mark.parametrize("effort", ["xhigh", "max"])
async def test_anthropic_has_room_for_the_longest_thinking_and_streams_it(effort, serve):
    provider = await serve("anthropic", Turn("A"), Turn("B"))
    assert (await provider.model(reasoning=effort).reply(ask())).text == "A"
    await provider.model(reasoning=effort, max_tokens=9000).reply(ask())
    sent = [(body["max_tokens"], body.get("stream")) for body in provider.bodies]
    assert sent == [(64_000, True), (9000, None)]


async def test_anthropics_own_limit_grows_after_a_cut_off_reply_as_far_as_the_model_goes(serve):
    too_large = refuse("max_tokens: 64000 > 32000, which is the maximum allowed")
    provider = await serve("anthropic", Turn(signature="s", cut=True), too_large, Turn("Done."))
    made, request = provider.model(), ask()
    assert [(await made.reply(request)).stop for _ in range(2)] == ["length", "end"]
    assert [body["max_tokens"] for body in provider.bodies] == [20_000, 64_000, 20_000]


NODE = {
    "type": "object",
    "properties": {"label": {"type": "string"}, "next": {"$ref": "#/$defs/Node"}},
}


@pytest.mark.parametrize("spelling", ["$defs", "definitions"])
@pytest.mark.parametrize(
    "schema",
    [
        {
            "type": "object",
            "properties": {"node": {"$ref": "#/$defs/Node"}},
            "$defs": {"Node": NODE},
        },
        {"$ref": "#/$defs/Node", "$defs": {"Node": NODE}},
        {"anyOf": [{"$ref": "#/$defs/Node"}, {"required": ["next"]}], "$defs": {"Node": NODE}},
        {"type": "object", "properties": {"label": {"type": "string"}, "next": {"$ref": "#"}}},
    ],
)
async def test_references_resolve_and_nested_fields_stay_visible(dialect, spelling, schema, serve):
    import jsonschema_rs

    schema = json.loads(json.dumps(schema).replace("$defs", spelling))
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(ask(tools=[ToolSpec("walk", "", schema)]))
    (sent,) = rules.tool_schemas(dialect, provider.bodies[0])
    valid = jsonschema_rs.Draft202012Validator(sent).is_valid
    assert valid({"label": "a", "next": {"label": "b"}, "node": {"next": {}}})
    assert not valid({"label": 1, "node": {"label": 1}})


async def test_gaps_in_one_tool_do_not_fail_the_request(dialect, serve):
    lists = {
        "tags": {"type": "array"},
        "grid": {"type": "array", "items": {"type": ["array", "null"]}},
    }
    odd = [{"type": "object"}, {}, {"type": "object", "properties": lists | {"any": True}}]
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(ask(tools=[ToolSpec(f"t{n}", "", s) for n, s in enumerate(odd)]))
    sent = rules.tool_schemas(dialect, provider.bodies[0])
    assert sent[0] == sent[1] == {"type": "object", "properties": {}}
    assert sent[2]["properties"]["grid"]["items"]["items"] == {}
    assert odd[2]["properties"]["tags"] == {"type": "array"}, "the original is untouched"


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic", "openai", "gemini", "ollama"])
async def test_the_sdk_check_itself_catches_a_bad_item(provider, serve):
    mock = await serve(provider, Turn("Done."))
    await mock.model().reply(ask())
    body = json.loads(mock.sent[0].replace(b'"role":"user"', b'"role":"user","surplus":1'))
    with pytest.raises(ValueError, match="surplus"):
        rules.check_types(provider, body)
