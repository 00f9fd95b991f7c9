"""One scripted turn in each provider's dialect, whole or streamed.

Each function takes the arguments of a call of `add`, or else the answer's text, and gives the whole
reply and the events of its stream.
"""

import json


def chat(arguments, text, tokens, step, tool="add"):
    message = {"role": "assistant", "content": text}
    if arguments:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{step}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    finish = "tool_calls" if arguments else "stop"
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    base = {
        "id": f"chatcmpl-{step}",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
    }
    choice = {"index": 0, "finish_reason": finish}
    return base | {"choices": [choice | {"message": message}], "usage": usage}, [
        base | {"choices": [{"index": 0, "delta": message}]},
        base | {"choices": [choice | {"delta": {}}]},
        base | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def responses(arguments, text, tokens, step):
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    if arguments:
        call = {"call_id": f"call_{step}", "name": "add", "arguments": json.dumps(arguments)}
        item = {"type": "function_call", **call}
    usage = {"input_tokens": tokens, "output_tokens": 10}
    whole = {"status": "completed", "model": "scripted", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def anthropic(arguments, text, tokens, step):
    block, delta = {"type": "text", "text": text}, {"type": "text_delta", "text": text}
    opening = {"type": "text", "text": ""}
    if arguments:
        block = {"type": "tool_use", "id": f"toolu_{step}", "name": "add", "input": arguments}
        opening = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    stop = {"stop_reason": "tool_use" if arguments else "end_turn"}
    usage = {"input_tokens": tokens, "output_tokens": 10}
    message = {"type": "message", "model": "scripted", "content": [], "usage": usage}
    return message | stop | {"content": [block]}, [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": opening},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(arguments, text, tokens, step):
    part = {"functionCall": {"name": "add", "args": arguments}} if arguments else {"text": text}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 10}
    whole = {"candidates": [candidate], "usageMetadata": usage}
    return whole, [whole]


def ollama(arguments, text, tokens, step):
    calls = [{"function": {"name": "add", "arguments": arguments}}] if arguments else []
    message = {"role": "assistant", "content": text or "", "tool_calls": calls}
    counts = {"prompt_eval_count": tokens, "eval_count": 10}
    whole = {"model": "scripted", "message": message, "done": True, "done_reason": "stop", **counts}
    return whole, [whole]


BY_PATH = {
    b"/chat/completions": chat,
    b"/responses": responses,
    b"/messages": anthropic,
    b"enerateContent": gemini,
    b"/api/chat": ollama,
}
