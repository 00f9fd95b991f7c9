"""Ready-made tools. Each function returns a list to pass as `tools=`."""

from rienda.toolkits.sql import sql_tools
from rienda.toolkits.world import world_tools

__all__ = ["sql_tools", "world_tools"]
