"""How each provider writes a reply, whole and streamed, from one neutral description."""

import json
from dataclasses import dataclass, field

PROMPT, CACHED, OUTPUT = 100, 60, 20


@dataclass
class Turn:
    """`calls` are (name, arguments as text). `signature` stands for signed reasoning."""

    text: str = ""
    calls: list = field(default_factory=list)
    signature: str = ""
    cut: bool = False
    ids: list = field(default_factory=list)

    def numbered(self):
        return [(id, *call) for id, call in zip(self.ids, self.calls, strict=True)]


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def parsed(arguments):
    """What a provider that sends objects makes of arguments that never became one."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def sse(events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def chat(turn, streamed):
    usage = {
        "prompt_tokens": PROMPT,
        "completion_tokens": OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    finish = "length" if turn.cut else "tool_calls" if turn.calls else "stop"
    if not streamed:
        message = {"role": "assistant", "content": turn.text or None}
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in turn.numbered()
        ]
        if turn.signature:
            message["reasoning_content"] = turn.signature
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
    deltas = [{"reasoning_content": piece} for piece in halves(turn.signature)]
    deltas += [{"content": piece} for piece in halves(turn.text)]
    for index, (id, name, arguments) in enumerate(turn.numbered()):
        deltas.append({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]})
        for piece in halves(arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    running = usage | {"completion_tokens": 1}
    chunks = [{"choices": [{"delta": delta}], "usage": running} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage})
    return [*chunks, {"choices": [], "usage": usage}, "[DONE]"]


def anthropic(turn, streamed):
    usage = {"input_tokens": PROMPT - CACHED, "cache_read_input_tokens": CACHED}
    stop = "max_tokens" if turn.cut else "tool_use" if turn.calls else "end_turn"
    blocks = []
    if turn.signature:
        block = {"type": "thinking", "thinking": "", "signature": ""}
        deltas = [{"type": "signature_delta", "signature": turn.signature}]
        blocks.append((block, {"signature": turn.signature}, deltas))
    if turn.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(turn.text)]
        blocks.append(({"type": "text", "text": ""}, {"text": turn.text}, deltas))
    for id, name, arguments in turn.numbered():
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(arguments)]
        blocks.append((block, {"input": parsed(arguments)}, deltas))
    total = usage | {"output_tokens": OUTPUT}
    if not streamed:
        content = [block | filled for block, filled, _ in blocks]
        return {"type": "message", "content": content, "stop_reason": stop, "usage": total}
    start = {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, (block, _, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": total})
    return [*events, {"type": "message_stop"}]


def responses(turn, streamed):
    items = []
    if turn.signature:
        reasoning = {"id": f"rs_{turn.signature}", "encrypted_content": turn.signature}
        items.append({"type": "reasoning", "summary": [], **reasoning})
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    for id, name, arguments in turn.numbered():
        call = {"id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}
        items.append({"type": "function_call", **call})
    status = "incomplete" if turn.cut else "completed"
    response = {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if turn.cut else None,
        "output": items,
        "usage": {
            "input_tokens": PROMPT,
            "output_tokens": OUTPUT,
            "input_tokens_details": {"cached_tokens": CACHED},
        },
    }
    if not streamed:
        return response
    return [
        {"type": "response.created", "response": {"status": "in_progress"}},
        *({"type": "response.output_text.delta", "delta": piece} for piece in halves(turn.text)),
        *(
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item | more}
            for index, item in enumerate(items)
            for stage, more in (("added", {"status": "in_progress"}), ("done", {}))
        ),
        {"type": f"response.{status}", "response": response},
    ]


def gemini(turn, streamed):
    parts = [{"text": piece} for piece in (halves(turn.text) if streamed else [turn.text]) if piece]
    calls = [
        {"functionCall": {"id": id, "name": name, "args": parsed(arguments)}}
        for id, name, arguments in turn.numbered()
    ]
    parts += calls
    if turn.signature and parts:
        (calls or parts[-1:])[0]["thoughtSignature"] = turn.signature
    usage = {
        "promptTokenCount": PROMPT,
        "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": OUTPUT - 5,
        "thoughtsTokenCount": 5,
    }

    def chunk(parts, **more):
        return {"candidates": [{"content": {"parts": parts}, **more}], "usageMetadata": usage}

    finish = "MAX_TOKENS" if turn.cut else "STOP"
    if not streamed:
        return chunk(parts, finishReason=finish)
    return [*(chunk([part]) for part in parts), chunk([{"text": ""}], finishReason=finish)]


def ollama(turn, streamed):
    calls = [
        {"function": {"index": index, "name": name, "arguments": parsed(arguments)}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    end = {
        "done": True,
        "done_reason": "length" if turn.cut else "stop",
        "prompt_eval_count": PROMPT,
        "eval_count": OUTPUT,
    }
    if not streamed:
        message = {"content": turn.text, "thinking": turn.signature, "tool_calls": calls}
        return {"message": message, **end}
    messages = [{"thinking": piece} for piece in halves(turn.signature)]
    messages += [{"content": piece} for piece in halves(turn.text)]
    messages += [{"tool_calls": [call]} for call in calls]
    return [*({"message": message, "done": False} for message in messages), end]


WRITERS = {
    "openai-chat": chat,
    "anthropic": anthropic,
    "openai": responses,
    "gemini": gemini,
    "ollama": ollama,
}
