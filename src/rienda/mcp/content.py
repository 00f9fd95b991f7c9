"""From MCP content to what a model reads."""

import base64
import contextlib
from collections.abc import Iterable
from typing import Any

import msgspec

from rienda.core.messages import Json, Media
from rienda.tools.base import Output


def from_blocks(blocks: Iterable[Json]) -> Output:
    """Text joined by line breaks, and media attached."""
    lines, media = [], []
    for block in blocks:
        part = block.get("resource", block)
        encoded = part.get("data", part.get("blob"))
        if encoded is not None:
            mime = part.get("mimeType") or "application/octet-stream"
            try:
                media.append(Media(mime, base64.b64decode(encoded), part.get("uri", "")))
            except ValueError:
                lines.append(f"[{mime} that is not valid base64]")
        elif "text" in part:
            heading = f"[{part['uri']}]\n" if "resource" in block else ""
            lines.append(heading + part["text"])
        else:
            about = (part.get(key) for key in ("name", "description", "mimeType"))
            lines.append(f"[link to {part.get('uri')}: {', '.join(filter(None, about))}]")
    return Output("\n".join(lines), tuple(media))


def from_result(result: Json) -> Output:
    """A tool's result. Structured content joins the text unless the text already holds it."""
    blocks, structured = result["content"], result.get("structuredContent")
    output = from_blocks(blocks)
    text = output.text
    if structured is not None and not (blocks and _values(structured) <= _said(blocks)):
        text = "\n".join(filter(None, (text, msgspec.json.encode(structured).decode())))
    return Output(text, output.media, bool(result.get("isError")), structured)


def _said(blocks: list[Json]) -> set[Any]:
    found: list[Any] = [blocks]
    for block in blocks:
        with contextlib.suppress(ValueError, RecursionError):
            found.append(msgspec.json.decode(block.get("text", "")))
    return _values(found)


def _values(data: Any) -> set[Any]:
    values, level = set(), [data]
    while level:
        item = level.pop()
        if isinstance(item, dict | list):
            level.extend(item.values() if isinstance(item, dict) else item)
        else:
            values.add(item)
    return values
