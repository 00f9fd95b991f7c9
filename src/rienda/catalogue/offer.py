"""The instructions and tools that a run's model is given. They stay the same from step to step."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from rienda.catalogue import builtins
from rienda.catalogue.server_instructions import server_instructions
from rienda.catalogue.toolbox import Toolbox
from rienda.core import prompts
from rienda.core.messages import ToolSpec
from rienda.core.state import State
from rienda.tools import Tool

CATALOGUE_CHARS = 40_000
"""Above this, or a quarter of the context budget, tools are found by search."""
_LISTED_CHARS = 8_000


@dataclass(frozen=True)
class Offer:
    instructions: str
    specs: list[ToolSpec]
    builtins: dict[str, Tool]
    tokens: int


class _Needs(NamedTuple):
    """Which of the runtime's own tools the run calls for."""

    paging: bool
    marking: bool
    proposing: bool


class Offers:
    """Gives one run the same `Offer` object for as long as nothing in it changes.

    The runtime's own tools are offered from the start, for the provider's cache. With
    `only_when_needed`, they and the answer's schema are left out until they are of use.
    """

    def __init__(self, instructions: str, budget: int, only_when_needed: bool) -> None:
        self._instructions, self._budget = instructions, budget
        self._only_when_needed = only_when_needed
        self._latest: tuple[Toolbox, _Needs, Offer] | None = None

    def current(self, toolbox: Toolbox, state: State) -> Offer:
        needs, latest = self._needs(toolbox, state), self._latest
        if not latest or latest[0] is not toolbox or latest[1] != needs:
            latest = self._latest = toolbox, needs, self._offer(toolbox, state, needs)
        return latest[2]

    def instructions(self, toolbox: Toolbox) -> str:
        """The agent's own, and then those of its servers, in at most an eighth of the budget."""
        theirs = server_instructions(toolbox.tools.values(), self._budget // 2)
        return "\n\n".join(filter(None, (self._instructions, *theirs)))

    def _needs(self, toolbox: Toolbox, state: State) -> _Needs:
        plan, planning = state.gate.plan, state.started.planning
        if self._only_when_needed:
            marking = plan is not None and not plan.automatic
            return _Needs(state.history.offloaded, marking, planning == "auto" and not plan)
        planned = plan is not None or planning != "never"
        marking = planned or state.follows_open_plan
        return _Needs(bool(toolbox.tools or toolbox.skills), marking, planned)

    def _offer(self, toolbox: Toolbox, state: State, needs: _Needs) -> Offer:
        parts, specs = [self.instructions(toolbox)], toolbox.specs
        skills = "\n".join(f"- {each.name}: {each.description}" for each in toolbox.skills.values())
        deferred = len(specs) > 8 and toolbox.chars > min(CATALOGUE_CHARS, self._budget)
        if deferred:
            names = ", ".join(toolbox.tools)
            listed = len(names) <= min(_LISTED_CHARS, self._budget // 4)
            names = f" They are: {names}" if listed else ""
            parts.append(prompts.CATALOGUE.format(count=len(specs), names=names))
            specs = []
        many_skills = len(skills) > _LISTED_CHARS
        if skills:
            shown = "(use find_tools)" if many_skills else skills
            parts.append(prompts.SKILLS.format(skills=shown))
        if state.started.planning == "auto":
            parts.append(prompts.PLAN_WHEN_NEEDED)
        schema = state.started.output_schema
        if schema and not (self._only_when_needed and toolbox.tools):
            parts.append(prompts.OUTPUT.format(schema=msgspec.json.encode(schema).decode()))
        chosen = {
            builtins.find_tools: deferred or many_skills,
            builtins.use_tool: deferred,
            builtins.read_skill: bool(skills),
            builtins.update_plan: needs.marking,
            builtins.propose_plan: needs.proposing,
            builtins.read_result: needs.paging,
        }
        extra: dict[str, Tool] = {tool.name: tool for tool, offered in chosen.items() if offered}
        instructions = "\n\n".join(filter(None, parts))
        tokens = (len(instructions) + (toolbox.chars if specs else 0) + 400 * len(extra)) // 4
        return Offer(instructions, [*specs, *(tool.spec for tool in extra.values())], extra, tokens)
