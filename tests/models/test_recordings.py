"""Real exchanges with providers, read a second time with their SDKs and with genai-prices."""

import base64
import collections
import json

import pytest
from genai_prices.data_snapshot import get_snapshot
from models import rules
from models.dialects import Turn
from models.provider import Raw, answered, ask

from rienda.core.messages import ToolSpec, User
from rienda.models import ModelError

DIALECTS = {"openai-responses": "openai"}
STOPS = {"length": "length", "MAX_TOKENS": "length", "SAFETY": "refusal"}

EDITED_BY_THE_RECORDER = {
    "test_anthropic_web_fetch_tool": "added a null to a server tool's result",
    "test_deepseek_responses[text_multi_turn]": "dropped the phase",
    "test_deepseek_responses_replay_own_reasoning_history": "dropped the phase and the cipher",
    "test_openai_responses_model_mcp_server_tool": "dropped a server tool's output",
    "test_tool_use_failed_error": "moved reasoning into <think> tags",
    "test_google_model_file_search_grounding_gemini_3[False]": "filled in a server tool's parts",
    "test_google_model_file_search_grounding_gemini_3[True]": "filled in a server tool's parts",
    "test_multiple_agent_tool_calls": "predates the signature that foreign calls now need",
}
"""Where the recording's client did not send back what the provider wrote, and we do."""


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


@pytest.fixture(params=["anthropic", "openai-responses", "openai-chat", "gemini"])
def recorded(request, shared_data):
    every = lines(shared_data / "provider-exchanges.jsonl")
    return DIALECTS.get(request.param, request.param), [
        e for e in every if e["api"] == request.param
    ]


def events(exchange):
    data = (line[5:] for line in exchange["reply_text"].split("\n") if line.startswith("data:"))
    return [json.loads(each) for each in data if "[DONE]" not in each]


def whole(dialect, exchange):
    """The reply as if it had not been streamed."""
    if "reply" in exchange:
        return exchange["reply"]
    stream = events(exchange)
    if dialect == "openai":
        return stream[-1]["response"]
    if dialect == "anthropic":
        from anthropic.lib.streaming._beta_messages import accumulate_event

        message, buffers = None, {}
        for event in (each for each in stream if each["type"] != "ping"):
            message = accumulate_event(
                event=event, current_snapshot=message, json_bufs=buffers, request_headers={}
            )
        return message.to_dict(mode="json", warnings=False)
    if dialect == "gemini":
        parts = [p for e in stream for p in e["candidates"][0].get("content", {}).get("parts", ())]
        candidate = stream[-1]["candidates"][0] | {"content": {"parts": parts}}
        return stream[-1] | {"candidates": [candidate]}
    choices = [choice for event in stream for choice in event["choices"]]
    assert not any(choice["delta"].get("tool_calls") for choice in choices)
    text = "".join(chat_text(choice["delta"]) for choice in choices)
    finish = next(c["finish_reason"] for c in reversed(choices) if c.get("finish_reason"))
    counted = next(event for event in reversed(stream) if event.get("usage"))
    return counted | {"choices": [{"message": {"content": text}, "finish_reason": finish}]}


def chat_text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def meaning(dialect, reply):
    """Text, calls and the provider's stop reason."""
    if dialect == "anthropic":
        blocks = reply["content"]
        calls = [(b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        return (
            "".join(b["text"] for b in blocks if b["type"] == "text"),
            calls,
            reply["stop_reason"],
        )
    if dialect == "openai":
        from openai.types.responses import Response

        calls = [item for item in reply["output"] if item["type"] == "function_call"]
        calls = [(call["name"], json.loads(call["arguments"])) for call in calls]
        return Response.construct(**reply).output_text, calls, reply["status"]
    if dialect == "gemini":
        candidate = reply["candidates"][0]
        parts = candidate.get("content", {}).get("parts", ())
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        return text, [(c["name"], c["args"]) for c in calls], candidate["finishReason"]
    choice = reply["choices"][0]
    calls = [call["function"] for call in choice["message"].get("tool_calls") or ()]
    text = chat_text(choice["message"])
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2].lstrip()
    calls = [(call["name"], json.loads(call.get("arguments", "{}"))) for call in calls]
    return text, calls, choice["finish_reason"]


def counts(dialect, service, reply):
    if dialect == "anthropic":  # An advisor's tokens belong to another model.
        reply = reply | {"usage": {k: v for k, v in reply["usage"].items() if k != "iterations"}}
    provider, flavor = {"openai": ("openai", "responses"), "openai-chat": ("openai", "chat")}.get(
        dialect, (service, "default")
    )
    if cached := reply.get("usage", {}).get("num_cached_tokens"):  # Mistral's older spelling.
        reply = reply | {
            "usage": reply["usage"] | {"prompt_tokens_details": {"cached_tokens": cached}}
        }
    usage = (
        get_snapshot().find_provider(None, provider, None).extract_usage(reply, api_flavor=flavor)
    )
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    return [usage[1].reported_value(name) or 0 for name in names]


def offered(exchange):
    declared = exchange["request"].get("tools", ()) if exchange["api"] == "openai-chat" else ()
    return [ToolSpec(tool["function"]["name"], "", {}) for tool in declared if "function" in tool]


async def play(provider, model, exchange):
    """Our reading of the exchange, and the text that was streamed on the way."""
    provider.script = [Raw(exchange.get("reply") or exchange["reply_text"], exchange["status"])]
    tools, pieces = offered(exchange), []
    on_text = pieces.append if "reply_text" in exchange else None
    return await model.reply(ask(tools=tools, on_text=on_text)), "".join(pieces)


def has_reply(exchange):
    return exchange["status"] == 200 and exchange.get("reply", {}).get("status") != "queued"


async def test_every_reply_decodes(recorded, serve):
    dialect, exchanges = recorded
    provider = await serve(dialect, checked=False)
    model, outcomes = provider.model(retries=0), collections.Counter()
    for exchange in exchanges:
        name = exchange["name"], exchange["turn"]
        if has_reply(exchange):
            reply, streamed = await play(provider, model, exchange)
            expected = whole(dialect, exchange)
            text, calls, stop = meaning(dialect, expected)
            assert (reply.text, reply.stop) == (text, STOPS.get(stop, "end")), name
            assert [(c.name, json.loads(c.arguments or "{}")) for c in reply.calls] == calls, name
            assert streamed == (text if "reply_text" in exchange else ""), name
            usage = reply.usage
            ours = [usage.input_tokens, usage.output_tokens]
            ours += [usage.cache_read_tokens, usage.cache_write_tokens]
            assert ours == counts(dialect, exchange["service"], expected), name
            outcomes["replies"] += 1
        elif (error := exchange["reply"].get("error") or {}).get("code") == "tool_use_failed":
            (call,) = (await play(provider, model, exchange))[0].calls
            assert (call.name, call.arguments) == ("get_something_by_name", '{"foo":"bar"}')
            outcomes["invalid calls"] += 1
        else:
            provider.script = [Raw(exchange["reply"], exchange["status"])] * 2
            with pytest.raises(ModelError) as raised:
                await model.reply(ask())
            assert raised.value.kind == "request"
            assert error.get("message", "background mode") in str(raised.value)
            outcomes["errors"] += 1
    print(dialect, dict(outcomes))
    assert outcomes.total() == len(exchanges) > 90


def model_side(dialect, body):
    """What the model said in a request, as atoms in which optional spellings are the same."""
    if dialect == "anthropic":
        blocks = [b for m in body["messages"] if m["role"] == "assistant" for b in m["content"]]
        real = (b for b in blocks if not b.get("id", "").startswith("auto_load_"))  # The client's.
        return [only(block, but=("cache_control", "caller", "citations")) for block in real]
    if dialect == "gemini":
        return [
            gemini_atom(p) for c in body["contents"] if c["role"] == "model" for p in c["parts"]
        ]
    if dialect == "openai":
        mine = (i for i in body["input"] if i.get("role", "assistant") == "assistant")
        said = (i for i in mine if not i.get("type", "").endswith("_output"))
        return [responses_atom(item) for item in said if item.get("content") != ""]
    atoms = []
    for message in (m for m in body["messages"] if m["role"] == "assistant"):
        text = chat_text(message).strip()
        atoms += [text] if text not in ("", "OK") else []  # The client's filler, for Mistral.
        for call in message.get("tool_calls") or ():
            function = call["function"]
            atoms.append((call["id"], function["name"], json.loads(function["arguments"])))
    return atoms


def only(item, but):
    return {key: value for key, value in item.items() if key not in but and value is not None}


def gemini_atom(part):
    part = json.loads(json.dumps(part).replace('"tool_type"', '"toolType"'))
    if signature := part.get("thoughtSignature"):  # Either base64 alphabet is accepted.
        plain = signature.startswith("skip_")
        part["thoughtSignature"] = (
            signature.encode() if plain else base64.urlsafe_b64decode(signature)
        )
    if "functionCall" in part:  # Where Gemini gives no id, each client makes its own.
        part["functionCall"].pop("id", None)
    return part


def responses_atom(item):
    if item.get("role") == "assistant":
        return chat_text(item), item.get("phase")
    if item["type"] == "function_call":
        return item["call_id"], item["name"], json.loads(item["arguments"])
    return {k: v for k, v in only(item, but=("status",)).items() if v != [] or k == "summary"}


async def test_what_we_echo_is_what_the_provider_accepted(recorded, serve):
    dialect, exchanges = recorded
    provider = await serve(dialect, checked=False)
    model, outcomes = provider.model(retries=0), collections.Counter()
    turns = {(each["name"], each["turn"]): each for each in exchanges}
    for (name, turn), exchange in turns.items():
        following = turns.get((name, turn + 1))
        if not following or not has_reply(exchange) or following["status"] != 200:
            continue
        before, after = (model_side(dialect, each["request"]) for each in (exchange, following))
        accepted = after[len(before) :]
        if not accepted or after[: len(before)] != before:
            outcomes["next turn does not echo it"] += 1
            continue
        reply, _ = await play(provider, model, exchange)
        provider.script = [Turn("Done.")]
        await model.reply(
            ask(User("Go."), *answered(reply), User("Go on."), tools=offered(exchange))
        )
        ours = model_side(dialect, provider.bodies[-1])
        assert ours == accepted or name.partition("/")[2] in EDITED_BY_THE_RECORDER, (name, turn)
        outcomes["the same" if ours == accepted else "edited by the recorder"] += 1
    print(dialect, dict(outcomes))
    assert outcomes["the same"] >= 19


async def test_every_mcp_tool_converts(dialect, serve, shared_data):
    import jsonschema_rs

    listed = [line["tool"] for line in lines(shared_data / "mcp-tools.jsonl")]
    tools = [
        ToolSpec(f"tool_{n}", tool.get("description") or "", tool["inputSchema"])
        for n, tool in enumerate(listed)
    ]
    provider = await serve(dialect, Turn("Done."))
    await provider.model().reply(ask(tools=tools))
    sent = rules.tool_schemas(dialect, provider.bodies[0])
    assert len(sent) == len(tools) == 321
    for tool, schema in zip(tools, sent, strict=True):
        jsonschema_rs.Draft202012Validator(schema)
        assert schema["properties"].keys() >= (tool.parameters.get("properties") or {}).keys()
        assert schema.get("required") == tool.parameters.get("required")
