"""An agent's tools under their final names and permissions."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import msgspec

from rienda.background import in_thread
from rienda.catalogue.skills import Skill
from rienda.core.case import Rule
from rienda.core.declarations import is_wildcard, specificity
from rienda.core.messages import ToolSpec
from rienda.core.policy import Declarations
from rienda.errors import ConfigError, nearest
from rienda.tools import Tool
from rienda.tools.base import PORTABLE_NAME

if TYPE_CHECKING:
    from rienda.catalogue.search import Index

RESERVED = ("read_result", "find_tools", "use_tool", "read_skill", "update_plan", "propose_plan")


def renamed(tool: Tool, name: str) -> Tool:
    """Permissions for its former name still apply to it."""
    if name == tool.name:
        return tool
    spec = msgspec.structs.replace(tool.spec, name=name)
    return dataclasses.replace(tool, spec=spec, aliases=(tool.name, *tool.aliases))


def permit(
    own: Sequence[Tool],
    lists: Sequence[Sequence[Tool]],
    permissions: Mapping[str, Declarations],
    absent: Sequence[str],
) -> list[Tool]:
    """Give each tool a name of its own, and lay the permissions that match it over its policy.

    `absent` names the tools of servers that are down. Caps and repeats go by a tool's name.
    """
    offered = [tool for tools in lists for tool in tools]
    uses = Counter([*RESERVED, *absent, *(tool.name for tool in (*own, *offered))])
    taken = set(RESERVED)
    matched: set[str] = set()

    def declared(tool: Tool) -> Tool:
        names = (tool.name, *tool.aliases)
        patterns = [p for p in permissions if any(fnmatchcase(name, p) for name in names)]
        matched.update(patterns)
        if tool.undo:
            tool = dataclasses.replace(tool, undo=declared(tool.undo))
        wildcards = [each for each in patterns if is_wildcard(each)]
        exact = sorted((each for each in patterns if not is_wildcard(each)), key=specificity)
        entries = [(pattern, permissions[pattern]) for pattern in (*wildcards, *exact)]
        tool = tool.under(entries) if entries else tool
        tool.check_uncached()
        return tool

    tools = []
    for index, tool in enumerate((*own, *offered)):
        choices = [tool.name]
        if index >= len(own) and uses[tool.name] > 1:
            choices = [a for a in tool.aliases if PORTABLE_NAME.fullmatch(a) and a not in uses]
        name = next((each for each in choices if each not in taken), None)
        if name is None:
            raise ConfigError(
                f"two tools are named {tool.name!r}, or the runtime has one: rename it, or give "
                "each MCP server its own name"
            )
        taken.add(name)
        tools.append(declared(renamed(tool, name)))
    if all(lists):  # An optional server that is down offers nothing, so it proves no typo.
        for pattern in permissions.keys() - matched:
            names = [tool.name for tool in tools]
            raise ConfigError(
                f"permissions: no tool matches {pattern!r}. {nearest(pattern, names)}"
            )
    return tools


class ToolOwner(Protocol):
    """What the gate needs of an agent."""

    @property
    def name(self) -> str: ...
    @property
    def rules(self) -> Sequence[Rule]: ...

    async def toolbox(self) -> Toolbox: ...


class Toolbox:
    def __init__(self, tools: Sequence[Tool], skills: Mapping[str, Skill], meaning: bool) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._undos = {tool.undo.name: tool.undo for tool in tools if tool.undo}
        self.skills, self._meaning = skills, meaning
        self.specs = [tool.spec for tool in tools]
        self.chars = len(msgspec.json.encode([(s.description, s.parameters) for s in self.specs]))

    def named_like(self, name: str) -> Tool | None:
        """The tool or the undo of that name, whose declarations also bind a sub-agent's."""
        return self.tools.get(name) or self._undos.get(name)

    def require(self, name: str, user: str) -> Tool:
        if name not in self.tools:
            raise ConfigError(f"{user} names no known tool: {name!r}. {nearest(name, self.tools)}")
        return self.tools[name]

    async def search(self, query: str, limit: int = 5) -> list[ToolSpec | Skill]:
        """In a thread, since the first search builds the index."""
        return await in_thread(lambda: self._index.search(query, limit))

    @cached_property
    def _index(self) -> Index:
        from rienda.catalogue.search import Index

        return Index(self.specs, self.skills.values(), self._meaning)
