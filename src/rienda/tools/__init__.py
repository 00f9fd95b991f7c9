"""Tools: from functions, from JSON Schemas, and the protocol for other sources."""

from rienda.errors import Question
from rienda.tools.base import Answer, Context, Output, Tool, Toolset
from rienda.tools.function import tool
from rienda.tools.schema import schema_tool

__all__ = ["Answer", "Context", "Output", "Question", "Tool", "Toolset", "schema_tool", "tool"]
