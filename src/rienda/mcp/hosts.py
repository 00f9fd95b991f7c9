"""The entries that make each host start or reach one of rienda's servers."""

from collections.abc import Mapping, Sequence

from rienda.core.messages import Json

FILES = {
    "claude-desktop": "Claude Desktop: claude_desktop_config.json",
    "claude-code": "Claude Code: .mcp.json",
    "cursor": "Cursor: .cursor/mcp.json",
    "vscode": "VS Code: .vscode/mcp.json",
}


def host_configs(
    name: str, command: Sequence[str], env: Mapping[str, str], url: str = "", token: str = ""
) -> dict[str, Json]:
    """Each host's file. Claude Desktop's takes no URL, so it always gets the command."""
    local: Json = {"command": command[0], "args": list(command[1:])} | ({"env": env} if env else {})
    entry = {"url": url, "headers": {"Authorization": f"Bearer {token}"}} if url else local
    with_type = {"type": "http" if url else "stdio", **entry}
    return {
        "claude-desktop": {"mcpServers": {name: local}},
        "claude-code": {"mcpServers": {name: with_type}},
        "cursor": {"mcpServers": {name: entry}},
        "vscode": {"servers": {name: with_type}},
    }
