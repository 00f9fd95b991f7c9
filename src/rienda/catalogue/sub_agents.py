"""An agent as another agent's tool."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rienda.core.messages import ToolSpec
from rienda.core.policy import Policy
from rienda.tools import Context, Tool
from rienda.tools.schema import schema_parser

if TYPE_CHECKING:
    from rienda.config import AgentConfig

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
class SubAgentTool(Tool):
    """Handing over a task counts as a read, since each call that follows passes the gate."""

    agent: "AgentConfig" = field(kw_only=True)


async def _needs_a_driver(values: dict[str, Any], context: Context[Any]) -> None:
    raise TypeError("a sub-agent runs only inside its parent's run")


def delegate(agent: "AgentConfig") -> SubAgentTool:
    description = agent.description or f"Hand a task to the agent {agent.name}."
    spec = ToolSpec(re.sub(r"[^A-Za-z0-9_-]", "_", agent.name), description, _PARAMETERS)
    return SubAgentTool(
        spec, Policy("read"), schema_parser(_PARAMETERS), _needs_a_driver, agent=agent
    )
