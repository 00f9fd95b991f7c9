"""The instructions and tools that a run's model is given. They stay the same from step to step."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from rienda.catalogue import builtins
from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig
from rienda.core import prompts
from rienda.core.messages import ToolSpec
from rienda.core.state import State
from rienda.tools import Tool

CATALOGUE_CHARS = 40_000
"""Above this, or a quarter of the context budget, tools are found by search."""
_LISTED_CHARS = 8_000


class Needs(NamedTuple):
    """Which of the runtime's own tools the run calls for."""

    paging: bool
    marking: bool
    proposing: bool


def needs(config: AgentConfig, toolbox: Toolbox, state: State) -> Needs:
    """A tool is offered from the start, for the provider's cache, unless the model is small."""
    contract, planning = state.contract, state.started.planning
    if config.llm.small:
        marking = contract is not None and not contract.automatic
        return Needs(state.history.offloaded, marking, planning == "auto" and not contract)
    planned = contract is not None or planning != "never"
    return Needs(bool(toolbox.tools or toolbox.skills), planned, planned)


@dataclass(frozen=True)
class Offer:
    instructions: str
    specs: list[ToolSpec]
    builtins: dict[str, Tool]
    tokens: int


def offer(config: AgentConfig, toolbox: Toolbox, state: State, wanted: Needs) -> Offer:
    parts, specs = [config.instructions], toolbox.specs
    skills = "\n".join(f"- {each.name}: {each.description}" for each in toolbox.skills.values())
    deferred = len(specs) > 8 and toolbox.chars > min(CATALOGUE_CHARS, config.budget)
    if deferred:
        names = ", ".join(toolbox.tools)
        listed = len(names) <= min(_LISTED_CHARS, config.budget // 4)
        parts.append(
            prompts.CATALOGUE.format(count=len(specs), names=f" They are: {names}" * listed)
        )
        specs = []
    many_skills = len(skills) > _LISTED_CHARS
    if skills:
        parts.append(prompts.SKILLS.format(skills="(use find_tools)" if many_skills else skills))
    if state.started.planning == "auto":
        parts.append(prompts.PLAN_WHEN_NEEDED)
    if (schema := state.started.output_schema) and not (config.llm.small and toolbox.tools):
        parts.append(prompts.OUTPUT.format(schema=msgspec.json.encode(schema).decode()))
    chosen = {
        builtins.find_tools: deferred or many_skills,
        builtins.use_tool: deferred,
        builtins.read_skill: bool(skills),
        builtins.update_plan: wanted.marking,
        builtins.propose_plan: wanted.proposing,
        builtins.read_result: wanted.paging,
    }
    extra: dict[str, Tool] = {tool.name: tool for tool, offered in chosen.items() if offered}
    instructions = "\n\n".join(filter(None, parts))
    tokens = (len(instructions) + toolbox.chars * bool(specs) + 400 * len(extra)) // 4
    return Offer(instructions, [*specs, *(tool.spec for tool in extra.values())], extra, tokens)
