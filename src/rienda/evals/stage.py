"""An agent made safe to try: its own empty journal, and stand-ins for whatever could act."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rienda.catalogue.sub_agents import SubAgentTool
from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig
from rienda.tools import Context, Tool

DEFAULT_RESULT = "Done."


async def catalogue(agent: AgentConfig) -> list[Tool]:
    """The tools of an agent and of every agent below it."""
    tools = list((await agent.toolbox()).tools.values())
    below = [await catalogue(tool.agent) for tool in tools if isinstance(tool, SubAgentTool)]
    return tools + [tool for each in below for tool in each]


@dataclass
class Stage:
    """Names and policies stay as they are, so the gate rules as it would in earnest."""

    results: Mapping[str, Any] = field(default_factory=dict)
    live: Collection[str] = ()
    stood_in: set[str] = field(default_factory=set)
    """The tools with an effect that were called, and did not really run."""

    def agent[A: AgentConfig](self, real: A, **changes: Any) -> A:
        return dataclasses.replace(
            real,
            tools=[_Cast(self, real)],
            permissions={},  # The cast already carries them.
            journal=":memory:",
            workers="",  # They would run the real tools.
            watchers=(),
            **{"model": real.llm, **changes},
        )

    def tool(self, real: Tool) -> Tool:
        if real.name in self.results:
            return self._stand_in(real)
        if isinstance(real, SubAgentTool):
            return dataclasses.replace(real, agent=self.agent(real.agent))
        harmless = real.policy.effect == "read" or real.name in self.live
        return real if harmless else self._stand_in(real)

    def _stand_in(self, real: Tool) -> Tool:
        async def invoke(values: dict[str, Any], context: Context[Any]) -> Any:
            if real.policy.effect != "read":
                self.stood_in.add(real.name)
            result = self.results.get(real.name, DEFAULT_RESULT)
            value = result(**values) if callable(result) else result
            return await value if inspect.isawaitable(value) else value

        undo = real.undo and self._stand_in(real.undo)
        return Tool(real.spec, real.policy, real.parse, invoke, undo, aliases=real.aliases)


class _Cast:
    """An agent's tools as a stage plays them. It follows a server whose tools change midway."""

    def __init__(self, stage: Stage, real: AgentConfig) -> None:
        self._stage, self._real = stage, real
        self._toolbox: Toolbox | None = None
        self._tools: list[Tool] = []

    async def tools(self) -> Sequence[Tool]:
        if (toolbox := await self._real.toolbox()) is not self._toolbox:
            self._toolbox, self._tools = toolbox, [*map(self._stage.tool, toolbox.tools.values())]
        return self._tools

    async def aclose(self) -> None:
        """The servers belong to the real agent."""
