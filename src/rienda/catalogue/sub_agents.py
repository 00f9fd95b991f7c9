"""An agent as another agent's tool."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from rienda.catalogue.toolbox import Toolbox, ToolOwner
from rienda.core.events import Undoing
from rienda.core.messages import ToolSpec
from rienda.core.policy import Policy
from rienda.tools import Context, Tool
from rienda.tools.schema import schema_parser

Chain = list[tuple[ToolOwner, Toolbox]]
"""Sub-agents with their tools, from the lowest up."""
_PARAMETERS = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "pattern": r"\S",
            "description": "The whole task: the agent sees nothing else.",
        }
    },
    "required": ["task"],
    "additionalProperties": False,
}


@dataclass(frozen=True, eq=False)
class SubAgentTool[Owner: ToolOwner](Tool):
    """Handing over a task counts as a read, since each call that follows passes the gate."""

    hands_over = True
    agent: Owner = field(kw_only=True)


async def _needs_a_driver(values: dict[str, Any], context: Context[Any]) -> None:
    raise TypeError("a sub-agent runs only inside its parent's run")


def sub_agent_tool[Owner: ToolOwner](agent: Owner, description: str) -> SubAgentTool[Owner]:
    description = description or f"Hand a task to the agent {agent.name}."
    spec = ToolSpec(re.sub(r"[^A-Za-z0-9_-]", "_", agent.name), description, _PARAMETERS)
    parse = schema_parser(_PARAMETERS)
    return SubAgentTool(spec, Policy("read"), parse, _needs_a_driver, agent=agent)


async def undo_of(agent: ToolOwner, undoing: Undoing) -> tuple[Tool | None, Chain]:
    """The undo of a call that this agent or one below it made, and the sub-agents on the way."""
    async for chain, through in _chains([(agent, await agent.toolbox())], ()):
        maker, toolbox = chain[0]
        tool = toolbox.tools.get(undoing.tool)
        if tool and maker.name == undoing.agent and undoing.through in (through, ()):
            return tool.undo, chain[:-1]
    return None, []


async def _chains(
    chain: Chain, through: tuple[str, ...]
) -> AsyncIterator[tuple[Chain, tuple[str, ...]]]:
    yield chain, through
    for tool in chain[0][1].tools.values():
        if isinstance(tool, SubAgentTool):
            below = [(tool.agent, await tool.agent.toolbox()), *chain]
            async for each in _chains(below, (*through, tool.name)):
                yield each
