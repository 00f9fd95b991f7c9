"""What each provider demands of a request: its SDK's types, and the rules that types cannot say."""

import functools
import json
import re
from collections.abc import Iterable

import msgspec
from pydantic import TypeAdapter

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch


@functools.cache
def _adapter(provider, streamed):
    if provider == "anthropic":
        from anthropic.types import message_create_params as params

        stem = "Message"
    elif provider == "openai":
        from openai.types.responses import response_create_params as params

        stem = "Response"
    else:
        from openai.types.chat import completion_create_params as params

        stem = "Completion"
    return TypeAdapter(getattr(params, f"{stem}CreateParams{'' if streamed else 'Non'}Streaming"))


def _consume(value):
    """Iterables validate lazily, so a wrong item passes until it is read."""
    if isinstance(value, dict):
        value = value.values()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for each in value:
            _consume(each)


def check_types(provider, body):
    if provider == "gemini":
        from google.genai import types

        kinds = {
            "contents": list[types.Content],
            "tools": list[types.Tool],
            "systemInstruction": types.Content,
            "generationConfig": types.GenerationConfig,
            "toolConfig": types.ToolConfig,
            "continuationToken": str,
        }
        for key, value in body.items():
            TypeAdapter(kinds[key]).validate_json(json.dumps(value))
    elif provider == "ollama":
        from ollama import _types as types

        # The server takes these two, which the client has yet to name.
        assert body.keys() - {"truncate", "shift"} <= types.ChatRequest.model_fields.keys()
        types.ChatRequest.model_validate(body)
        types.Options.model_validate(body["options"], extra="forbid")
        for message in body["messages"]:
            images = [{"value": image} for image in message.get("images", ())]
            types.Message.model_validate(message | {"images": images}, extra="forbid")
    else:
        if provider == "openai-chat":  # DeepSeek's addition, which is only ever sent back.
            known = [{k: m[k] for k in m if k != "reasoning_content"} for m in body["messages"]]
            body = body | {"messages": known}
        _consume(_adapter(provider, bool(body.get("stream"))).validate_python(body, extra="forbid"))


def transcript(provider, body):
    """The conversation as (kind, ...) entries, the same for every provider."""
    return list(_READERS[provider](body))


def _texts(role, content):
    assert content or content is None, "empty content"
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        yield (role, part["text"]) if "text" in part else ("media", part)


def _chat(body):
    roles = [message["role"] for message in body["messages"]]
    assert "system" not in roles[1:], "a second system message"
    assert "user user" not in " ".join(roles), "two user turns in a row"
    for message in body["messages"]:
        if thought := message.get("reasoning_content") or message.get("thinking"):
            yield "reasoning", thought
        if message["role"] == "tool":
            yield "result", message.get("tool_call_id"), message["content"]
        elif message["role"] != "system":
            yield from _texts(message["role"], message.get("content") or None)
            assert message.get("content") or message.get("tool_calls") or message.get("images")
        yield from (("media", image) for image in message.get("images", ()))
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            yield "call", call.get("id"), call["function"]["name"], arguments


def _anthropic(body):
    roles = [message["role"] for message in body["messages"]]
    assert roles == [("user", "assistant")[n % 2] for n in range(len(roles))]
    for message in body["messages"]:
        assert message["content"], "empty content"
        for block in message["content"]:
            if block["type"] == "thinking":
                yield "reasoning", block["signature"]
            elif block["type"] == "tool_use":
                yield "call", block["id"], block["name"], block["input"]
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], block["content"]
            else:
                yield from _texts(message["role"], [block])


def _responses(body):
    assert body["store"] is False
    items = body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type")
        if kind == "reasoning":
            assert "id" in following, "reasoning without its required following item"
            yield "reasoning", item["encrypted_content"]
        elif kind == "function_call":
            yield "call", item["call_id"], item["name"], json.loads(item["arguments"])
        elif kind == "function_call_output":
            yield "result", item["call_id"], item["output"]
        else:
            yield from _texts(item["role"], item["content"])


def _gemini(body):
    for content in body["contents"]:
        assert content["parts"], "no parts"
        calls = [part for part in content["parts"] if "functionCall" in part]
        assert not calls or "thoughtSignature" in calls[0], "a call is missing its signature"
        for part in content["parts"]:
            if (signature := part.get("thoughtSignature")) and not signature.startswith("skip_"):
                yield "reasoning", signature
            if call := part.get("functionCall"):
                yield "call", call["id"], call["name"], call["args"]
            elif result := part.get("functionResponse"):
                yield "result", result["id"], next(iter(result["response"].values()))
            else:
                yield from _texts(content["role"].replace("model", "assistant"), [part])


_READERS = {
    "openai-chat": _chat,
    "ollama": _chat,
    "anthropic": _anthropic,
    "openai": _responses,
    "gemini": _gemini,
}


def tool_schemas(provider, body):
    tools = body.get("tools", [])
    if provider == "gemini":
        return [t["parametersJsonSchema"] for group in tools for t in group["functionDeclarations"]]
    return [tool.get("input_schema") or tool.get("function", tool)["parameters"] for tool in tools]


def output_schema(provider, body):
    path = {
        "openai-chat": "response_format.json_schema.schema",
        "anthropic": "output_config.format.schema",
        "openai": "text.format.schema",
        "gemini": "generationConfig.responseJsonSchema",
        "ollama": "format",
    }[provider]
    return functools.reduce(lambda node, key: node and node.get(key), path.split("."), body)


def up_to_last_message(provider, body):
    """The bytes that the next request must start with."""
    field = {"openai": "input", "gemini": "contents"}.get(provider, "messages")
    conversation = bytes(msgspec.json.decode(body, type=dict[str, msgspec.Raw])[field])
    return body[: body.index(conversation) + len(conversation) - 1]


def may_call(body):
    forbidden = body.get("tool_choice") in ("none", {"type": "none"}) or "toolConfig" in body
    return bool(body.get("tools")) and not forbidden


def _arrays_have_items(node):
    if isinstance(node, dict):
        assert node.get("type") != "array" or "items" in node, "an array schema is missing items"
        node = list(node.values())
    for each in node if isinstance(node, list) else ():
        _arrays_have_items(each)


def check(provider, body):
    check_types(provider, body)
    for schema in tool_schemas(provider, body):
        assert schema["type"] == "object" and isinstance(schema["properties"], dict)
        assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}
        _arrays_have_items(schema)
    assert not (output_schema(provider, body) and may_call(body)), "the model could never call"
    unanswered, seen = [], set()
    for kind, *fields in transcript(provider, body):
        if kind == "call":
            id, name, arguments = fields
            assert id is None or (NAME(id) and len(id) <= 40 and id not in seen), f"bad id {id}"
            assert NAME(name) and isinstance(arguments, dict)
            unanswered.append(id)
            seen.add(id)
        elif kind == "result":
            assert fields[0] == unanswered.pop(0) and fields[1]
        elif kind in ("user", "assistant"):
            assert fields[0].strip(), "an empty text block"
            assert not unanswered, "a call has no result"
    assert not unanswered, "a call has no result"
