"""The MCP client. The SDK is imported only when a server starts."""

from rienda.mcp.client import McpServer
from rienda.mcp.config import load_servers
from rienda.mcp.endpoint import McpError, OAuth

__all__ = ["McpError", "McpServer", "OAuth", "load_servers"]
