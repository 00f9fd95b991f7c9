"""From a line of a server's standard output to JSON-RPC messages, whatever else it printed."""

import contextlib
import itertools
import json
import re
from typing import Any

import mcp_types as types

_OPENING = re.compile(r'\{\s*"(?:jsonrpc|id|result|error|method)"\s*:')
_MAX_OPENINGS = 100
_decode = json.JSONDecoder(strict=False).raw_decode


def read_line(line: bytes) -> tuple[list[types.JSONRPCMessage], str]:
    """The messages on a line, and the text that is no part of them."""
    with contextlib.suppress(ValueError):
        return [types.jsonrpc_message_adapter.validate_json(line, by_name=False)], ""
    text = line.decode(errors="replace")
    messages, noise, position = [], [], 0
    for opening in itertools.islice(_OPENING.finditer(text), _MAX_OPENINGS):
        if opening.start() < position:
            continue
        with contextlib.suppress(ValueError, RecursionError):
            value, end = _decode(text, opening.start())
            noise.append(text[position : opening.start()])
            if message := _message(value):
                messages.append(message)
            else:
                noise.append(text[opening.start() : end])
            position = end
    return messages, ("".join(noise) + text[position:]).strip()


def _message(value: dict[str, Any]) -> types.JSONRPCMessage | None:
    """A reply or a notification. A request amid other text is one of ours, printed to debug."""
    replies = "method" not in value and ("result" in value or "error" in value)
    if not (replies and "id" in value) and ("id" in value or "jsonrpc" not in value):
        return None
    fields = {"jsonrpc": "2.0"} | {key: each for key, each in value.items() if each is not None}
    text = json.dumps(fields, ensure_ascii=False).encode(errors="replace")  # Lone surrogates.
    try:
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        if not replies:
            return None
        said = f"its reply is not valid JSON-RPC: {text[:200].decode(errors='replace')}"
        error = types.ErrorData(code=types.PARSE_ERROR, message=said)
        return types.JSONRPCError(jsonrpc="2.0", id=value["id"], error=error)
