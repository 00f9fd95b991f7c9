"""What another host's settings forbid. What they allow without asking is never read."""

import glob
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.catalogue import Restrictions
from rienda.mcp.config_files import HostConfig, project_section, read, setting
from rienda.mcp.config_variables import Variables
from rienda.mcp.endpoint import Endpoint, typed

# An entry's keys, in lower case and without _ or -.
_ALLOW_LISTS = ("includetools", "includedtools", "enabledtools", "allowedtools", "tools")
_DENY_LISTS = ("excludetools", "excludedtools", "disabledtools", "disallowedtools", "deniedtools")
_SOUNDS_RESTRICTIVE = re.compile("allow|block|den[iy]|disab|enab|exclu|filter|hid|inclu")

# Paths in a whole file, of Gemini CLI and of Claude Code.
_ALLOWED_SERVERS = ("mcp.allowed", "allowMCPServers")
_DENIED_SERVERS = (
    "mcp.excluded",
    "excludeMCPServers",
    "disabledMcpjsonServers",
    "disabledMcpServers",
)
_DENIED_TOOLS = ("tools.exclude", "excludeTools", "permissions.deny")


class _ServerRule(msgspec.Struct, rename="camel"):
    """An item of Claude Code's `allowedMcpServers` or `deniedMcpServers`."""

    server_name: str | None = None
    server_command: list[str] | None = None
    server_url: str | None = None

    def matches_address(self, server: Endpoint, variables: Variables) -> bool:
        if not server.url:
            words = variables.expand(self.server_command or [], "serverCommand", ())
            return bool(words == [server.command, *server.args])
        if not self.server_url:
            return False
        pattern = _url_parts(variables.expand(self.server_url, "serverUrl", ()))
        return all(
            fnmatchcase(part, glob.escape(wanted).replace("[*]", "*") or "*")
            for part, wanted in zip(_url_parts(server.url), pattern, strict=True)
        )


def _url_parts(url: str) -> tuple[str, str, str]:
    """They are matched apart, so that a `*` in a host cannot stand for another host's path."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return scheme.lower(), host.lower(), path


class HostSettings:
    """The settings in a config file, and in those that Claude Code keeps beside its .mcp.json."""

    def __init__(self, config: HostConfig) -> None:
        documents = [
            (config.file, config.document),
            (config.file, project_section(config.document)),
        ]
        if config.file.name in (".mcp.json", ".claude.json"):
            beside = (
                config.workspace / ".claude" / f"settings{kind}.json" for kind in ("", ".local")
            )
            documents += [(file, read(file)) for file in filter(Path.is_file, beside)]

        def lists[T](kind: type[T], *paths: str) -> Iterator[T]:
            found = (setting(each, path, kind, file) for file, each in documents for path in paths)
            return (each for each in found if each is not None)

        def joined(*paths: str) -> list[str]:
            return [name for each in lists(list[str], *paths) for name in each]

        self._allowed_servers = [each for each in lists(list[str], *_ALLOWED_SERVERS) if each]
        allowing = list(lists(list[_ServerRule], "allowedMcpServers"))
        self._allowing = [rule for each in allowing for rule in each] if allowing else None
        self._denying = [r for each in lists(list[_ServerRule], "deniedMcpServers") for r in each]
        self._denied_servers = [*joined(*_DENIED_SERVERS), *(r.server_name for r in self._denying)]
        self._denied_tools, self._asking_tools = joined(*_DENIED_TOOLS), joined("permissions.ask")

    def turn_off(self, server: str, entry: Json) -> bool:
        return (
            typed(entry.get("disabled", False), bool, "disabled")
            or not typed(entry.get("enabled", True), bool, "enabled")
            or server in self._denied_servers
            or any(server not in each for each in self._allowed_servers)
        )

    def admit(self, server: Endpoint, variables: Variables) -> bool:
        """A name is enough only if no rule allows servers of its kind by command or by URL."""
        if any(rule.matches_address(server, variables) for rule in self._denying):
            return False
        if self._allowing is None:
            return True
        if rules := [
            r for r in self._allowing if (r.server_url if server.url else r.server_command)
        ]:
            return any(rule.matches_address(server, variables) for rule in rules)
        return any(rule.server_name == server.name for rule in self._allowing)

    def restrictions(self, server: str, entry: Json) -> Restrictions:
        found = Restrictions(
            hidden=_of_server(server, self._denied_tools),
            asking=_of_server(server, self._asking_tools),
        )
        for written, value in entry.items():
            key = re.sub("[_-]", "", written).lower()
            if key == "tools" and isinstance(value, dict):
                _add_tool_tables(found, typed(value, dict[str, Json], written))
            elif key == "tools" and isinstance(value, list) and dict in map(type, value):
                continue  # Descriptions of its tools, for a directory of servers.
            elif key in _ALLOW_LISTS:
                found.allow_lists.append(_names(value, written))
            elif key in _DENY_LISTS:
                found.hidden += _names(value, written)
            elif key == "defaulttoolsapprovalmode":
                found.asking += ["*"] if value == "prompt" else []
            elif "tool" in key and "always" not in key and _SOUNDS_RESTRICTIVE.search(key):
                raise ConfigError(
                    f"{written} seems to restrict its tools, in a way that rienda does not know. "
                    "Write it as include or exclude"
                )
        return found


def _names(value: object, key: str) -> list[str]:
    """Gemini lets a name be followed by arguments in brackets."""
    return [name.partition("(")[0].strip() for name in typed(value, list[str], key)]


def _add_tool_tables(found: Restrictions, tables: dict[str, Json]) -> None:
    """Codex's settings for single tools."""
    for name, table in tables.items():
        if not typed(table.get("enabled", True), bool, f"tools.{name}.enabled"):
            found.hidden.append(name)
        if table.get("approval_mode") == "prompt":
            found.asking.append(name)


def _of_server(server: str, rules: list[str]) -> list[str]:
    """The patterns over one server's tools, from rules that cover all of a host's tools."""
    spellings = {server, re.sub(r"[^A-Za-z0-9_-]", "_", server)}
    patterns = []
    for rule in _names(rules, "rules"):
        if "__" in rule:  # Claude's mcp__server and mcp__server__tool, or Gemini's server__tool.
            owner, _, tool = rule.removeprefix("mcp__").partition("__")
            if any(fnmatchcase(each, owner) for each in spellings):
                patterns.append(tool or "*")
        else:  # Gemini's mcp_server_tool, or a tool's name alone.
            prefix = next((f"mcp_{e}_" for e in spellings if rule.startswith(f"mcp_{e}_")), "")
            patterns.append("*" if rule == "mcp_*" else rule.removeprefix(prefix))
    return patterns
