"""A runtime for AI agents whose tools have consequences."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rienda.agent import Agent
    from rienda.catalogue.builtins import ask_person
    from rienda.core.case import Ask, Deny
    from rienda.core.decisions import read_only
    from rienda.core.messages import Example, Media
    from rienda.core.pending import Decision, Pending
    from rienda.core.plan import From, Plan, Step
    from rienda.core.policy import Cap, Limits
    from rienda.core.routes import Route
    from rienda.desk import Desk
    from rienda.errors import Conflict, RiendaError, ToolError
    from rienda.mcp import McpServer
    from rienda.models import model
    from rienda.run import Run
    from rienda.tools import Context, Tool, schema_tool, tool

__all__ = [
    "Agent", "Ask", "Cap", "Conflict", "Context", "Decision", "Deny", "Desk", "Example", "From",
    "Limits", "McpServer", "Media", "Pending", "Plan", "RiendaError", "Route", "Run", "Step",
    "Tool", "ToolError", "ask_person", "model", "read_only", "schema_tool", "tool",
]  # fmt: skip

# Names load on first use, so that a command such as `rienda --help` pays for none of them.
_HOMES = {
    "agent": "Agent",
    "core.case": "Ask Deny",
    "core.decisions": "read_only",
    "core.messages": "Example Media",
    "core.pending": "Decision Pending",
    "core.plan": "From Plan Step",
    "core.policy": "Cap Limits",
    "core.routes": "Route",
    "desk": "Desk",
    "errors": "Conflict RiendaError ToolError",
    "catalogue.builtins": "ask_person",
    "mcp": "McpServer",
    "models": "model",
    "run": "Run",
    "tools": "Context Tool schema_tool tool",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(importlib.import_module(f"rienda.{home}"), name)
                return value
        raise AttributeError(f"module 'rienda' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
