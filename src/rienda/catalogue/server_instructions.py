"""What MCP servers say about using their tools, worded for an agent's model."""

import textwrap
from collections.abc import Iterable

from rienda.core import prompts
from rienda.tools import Tool

_NAMES_CHARS = 400


def server_instructions(tools: Iterable[Tool], most_chars: int) -> list[str]:
    """A paragraph for each server that has instructions. The longest are cut to fit."""
    names: dict[tuple[str, str], list[str]] = {}
    for tool in tools:
        if tool.instructions:
            names.setdefault(tool.instructions, []).append(tool.name)
    room = min(most_chars, prompts.MAX_SERVER_INSTRUCTIONS)
    share = _fair_share([len(text) for _, text in names], room)
    return [
        _paragraph(server, prompts.shortened(text, share), ", ".join(its_tools))
        for (server, text), its_tools in names.items()
    ]


def _fair_share(lengths: list[int], room: int) -> int:
    """The length to cut at, so that all fit and a long text takes nothing from a short one."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return max(lengths, default=0)


def _paragraph(server: str, text: str, names: str) -> str:
    """Every line is quoted, so that none can pass for the agent's own instructions."""
    return prompts.SERVER_INSTRUCTIONS.format(
        server=server,
        names=f" ({names})" if len(names) <= _NAMES_CHARS else "",
        quoted=textwrap.indent(text, "> ", lambda line: True),
    )
