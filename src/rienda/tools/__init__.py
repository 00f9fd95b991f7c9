"""Tools: from functions, from JSON Schemas, and the protocol for other sources."""

from rienda.tools.base import Answer, Context, Output, Question, Tool, Toolset
from rienda.tools.function import tool
from rienda.tools.schema import schema_tool

__all__ = ["Answer", "Context", "Output", "Question", "Tool", "Toolset", "schema_tool", "tool"]
