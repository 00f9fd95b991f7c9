"""An agent's tools, or the servers of a config file, served to MCP hosts through the gate."""

from rienda.serving.gateway import Gateway
from rienda.serving.server import AgentServer

__all__ = ["AgentServer", "Gateway"]
