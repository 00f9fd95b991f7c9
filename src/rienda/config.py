"""An agent's frozen configuration."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rienda import models
from rienda.catalogue.offer import Offers
from rienda.catalogue.skills import Skill
from rienda.catalogue.sub_agents import sub_agent_tool
from rienda.catalogue.toolbox import Toolbox, permit
from rienda.core.case import Rule
from rienda.core.declarations import check_table
from rienda.core.messages import Usage
from rienda.core.pending import Decision, Pending
from rienda.core.plan import Plan
from rienda.core.policy import Declarations, Limits, is_list
from rienda.core.routes import Route
from rienda.core.signatures import signature_of
from rienda.errors import ConfigError, RiendaError
from rienda.extras import require
from rienda.gate.ownership import Watcher
from rienda.journal import Target
from rienda.models import Model
from rienda.run import Run
from rienda.tools import Tool, Toolset, tool

if TYPE_CHECKING:
    from rienda.tools.typed import OutputType

Planning = bool | Literal["auto"]
Reviewer = Callable[[Pending, Run], Decision | Awaitable[Decision | None] | None]
_DEFAULT_BUDGET = 100_000
_TYPES: dict[str, type] = {
    "name": str,
    "description": str,
    "instructions": str,
    "answer_style": str,
    "permissions": Mapping,
    "flows": Mapping,
    "limits": Limits,
    "review_every": int,
}


def _takes(function: Any, count: int) -> bool:
    """Whether it can be called with that many arguments."""
    try:
        signature_of(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in callables have no signature.
        pass
    return True


@dataclass(frozen=True, eq=False)
class AgentConfig:
    model: models.Choice | Sequence[models.Choice] | None = None
    """`provider:name`, a `Model`, or a list of fallbacks. Default: RIENDA_MODEL or local."""
    _: KW_ONLY
    name: str = "agent"
    """Daily caps are kept under it, and only an agent of this name resumes its runs."""
    description: str = ""
    """What it is for, told to an agent or a host that uses it as a tool."""
    instructions: str = ""
    tools: Sequence[Any] = ()
    """Tools, plain functions, MCP servers, other agents, and lists of these."""
    permissions: Mapping[str, Declarations] = field(default_factory=dict)
    """Declarations by tool name or pattern, laid over those that the tools carry."""
    rules: Sequence[Rule] = ()
    limits: Limits = field(default_factory=Limits)
    journal: Target = field(default=None, repr=False)  # A URL may hold a password.
    workers: str | None = None
    """Temporal's `host:port`, if workers drive its runs. Default: RIENDA_TEMPORAL; "" for none."""
    output: Any = None
    answer_style: str = ""
    """An instruction for the final answer alone, at the price of one more request."""
    plan: Planning = False
    review_every: int = 0
    reviewer: Reviewer | None = None
    """Code that decides plans and stretches. What it leaves undecided waits for a person."""
    routes: Sequence[Route] = ()
    flows: Mapping[str, Plan] = field(default_factory=dict)
    """Plans by name, for `rienda run --flow`."""
    skills: Sequence[str | os.PathLike[str]] = ()
    tool_search: Literal["words", "meaning"] = "words"
    """How a large catalogue is searched. `meaning` adds a sentence encoder, from an extra."""
    context_tokens: int | None = None
    """The size at which history is compacted. Default: 100,000, or 3/4 of a smaller window."""
    watchers: Sequence[Watcher] = ()
    """Each is called with every event that this agent's runs store, and a `Briefing`."""
    source: str = ""

    def __post_init__(self) -> None:
        self._check_types()
        if not re.fullmatch(r"\w[\w .-]{0,63}", self.name):
            raise ConfigError(f"{self.name!r} cannot name an agent: use letters, digits, _ . and -")
        if self.plan not in (True, False, "auto"):
            raise ConfigError(f"plan must be True, False or 'auto', not {self.plan!r}")
        if self.tool_search not in ("words", "meaning"):
            raise ConfigError(f"tool_search is 'words' or 'meaning', not {self.tool_search!r}")
        if self.tool_search == "meaning":
            require("search", "tool_search='meaning'", "onnxruntime", "tokenizers", "numpy")
            from rienda.catalogue.search_meaning import encoder

            encoder()  # A missing extra or download fails here, not in the middle of a run.
        if self.review_every < 0 or (self.context_tokens or 1) < 1:
            raise ConfigError("review_every and context_tokens cannot be negative")
        if self.model is not None:
            self.llm  # noqa: B018  (a wrong name fails here, not at the first run)
        if not any(isinstance(each, Toolset) for each in self.sources):
            self._toolbox_for([])

    def _check_types(self) -> None:
        """A setting of the wrong type would do nothing, or fail in the middle of a run."""
        for name, kind in _TYPES.items():
            if not isinstance(value := getattr(self, name), kind):
                raise ConfigError(f"{name} must be of type {kind.__name__}, not {value!r}")
        for name in ("tools", "rules", "routes", "watchers"):
            if not is_list(value := getattr(self, name)):
                raise ConfigError(f"{name} takes a list, not {value!r}")
        for pattern, table in self.permissions.items():
            check_table(table, f"the permissions of {pattern!r}")
        for rule in self.rules:
            if inspect.iscoroutinefunction(rule) or not _takes(rule, 2):
                raise ConfigError(f"a rule must be a plain function of (call, run), not {rule!r}")
        for watcher in self.watchers:
            if inspect.iscoroutinefunction(watcher) or not _takes(watcher, 1):
                raise ConfigError(f"a watcher must be a plain function of (entry), not {watcher!r}")
        if self.reviewer is not None and not _takes(self.reviewer, 2):
            raise ConfigError(f"a reviewer is a function of (pending, run), not {self.reviewer!r}")
        for name, items, kind in (
            ("routes", self.routes, Route),
            ("flows", self.flows.values(), Plan),
        ):
            if not all(isinstance(each, kind) for each in items):
                raise ConfigError(f"each of {name} must be a {kind.__name__}")

    @cached_property
    def llm(self) -> Model:
        return models.model(self.model or models.default_name())

    @property
    def workers_address(self) -> str:
        return os.environ.get("RIENDA_TEMPORAL", "") if self.workers is None else self.workers

    @cached_property
    def output_type(self) -> OutputType | None:
        if self.output is None or self.output is str:
            return None
        from rienda.tools.typed import OutputType

        return OutputType(self.output)

    @property
    def parse_output(self) -> Callable[[str], Any] | None:
        return self.output_type.parse if self.output_type else None

    @cached_property
    def budget(self) -> int:
        window = self.llm.window
        fitting = window * 3 // 4 if window else None
        wanted = self.context_tokens or _DEFAULT_BUDGET
        return min(wanted, fitting or wanted)

    def offers(self) -> Offers:
        """For one run."""
        return Offers(self.instructions, self.budget, only_when_needed=self.llm.small)

    def check_priced(self, above: Sequence[AgentConfig] = ()) -> None:
        """Its own limit on cost, and those of the agents above it, need its model's price."""
        limited = any(each.limits.cost for each in (self, *above))
        if limited and self.llm.price(Usage(1, 1)) is None:
            raise ConfigError(
                f"Limits.cost cannot hold, since {self.llm.name} has no known price: "
                "give the model a price, or use Limits.tokens"
            )

    @cached_property
    def sources(self) -> list[Tool | Toolset]:
        """`tools`, flattened, with each function and sub-agent made a `Tool`."""

        def convert(each: Any) -> list[Tool | Toolset]:
            if isinstance(each, list | tuple):
                return [one for item in each for one in convert(item)]
            if isinstance(each, AgentConfig):
                return [sub_agent_tool(each, each.description)]
            return [each if isinstance(each, Tool | Toolset) else tool(each)]

        return convert(list(self.tools))

    @cached_property
    def _toolsets(self) -> list[Toolset]:
        return [each for each in self.sources if not isinstance(each, Tool)]

    @cached_property
    def _skills(self) -> dict[str, Skill]:
        from rienda.catalogue.skill_loading import load_skills

        return load_skills(self.skills)

    def _skills_beside(self, tools: Sequence[Tool]) -> dict[str, Skill]:
        if not self.skills:
            return {}
        from rienda.catalogue.skill_loading import usable

        return usable(self._skills, [tool.name for tool in tools])

    @property
    def _started(self) -> bool:
        """Whether its servers have given their tools, or it has none."""
        return "_latest" in vars(self)

    async def toolbox(self) -> Toolbox:
        """The tools as they are now. Servers start, together, on first use."""
        if not (toolsets := self._toolsets):
            return self._own_toolbox
        try:
            lists = await asyncio.gather(*(each.tools() for each in toolsets))
        except RiendaError:
            if not self._started:  # The agent cannot start, so it needs none of them.
                await asyncio.gather(*(each.aclose() for each in toolsets))
            raise
        return self._toolbox_for(lists)

    @cached_property
    def _own_toolbox(self) -> Toolbox:
        """For an agent with no server, whose tools never change."""
        return self._toolbox_for([])

    def _toolbox_for(self, lists: list[Sequence[Tool]]) -> Toolbox:
        known, toolbox = vars(self).get("_latest", (None, None))
        if known is None or any(old is not new for old, new in zip(known, lists, strict=True)):
            own = [each for each in self.sources if isinstance(each, Tool)]
            down = (each for each, its in zip(self._toolsets, lists, strict=True) if not its)
            absent = [n for each in down for n in getattr(each, "names_last_offered", list)()]
            tools = permit(own, lists, self.permissions, absent)
            toolbox = Toolbox(tools, self._skills_beside(tools), self.tool_search == "meaning")
            if all(lists):
                for route in self.routes:
                    toolbox.require(route.tool, "a route")
            vars(self)["_latest"] = (lists, toolbox)
        assert isinstance(toolbox, Toolbox)
        return toolbox
