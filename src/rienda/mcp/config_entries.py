"""From a server's entry, in any host's words, to the keywords of `McpServer`."""

import difflib
import inspect
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.client import McpServer
from rienda.mcp.config_files import HostConfig
from rienda.mcp.config_variables import Variables, from_environment
from rienda.mcp.endpoint import OAuth, typed

_KEYWORDS = inspect.signature(McpServer).parameters.keys() - {
    "name",
    "auth",
    "trace",
    "user_headers",
    "timeout",  # Hosts give it in different units.
    "transport",
}
_CHECKED_FOR_TYPOS = _KEYWORDS - {"start_timeout", "oauth", "instructions"}
_SYNONYMS = {"httpUrl": "url", "serverUrl": "url", "http_headers": "headers"}
_EXPANDED = ("command", "args", "env", "cwd", "url", "headers", "envFile", "oauth", "auth")
_OAUTH_KEYS = {name.replace("_", ""): name for name in OAuth.__struct_fields__} | {
    "scope": "scopes"
}
_UNSUPPORTED = {
    "headersHelper": "rienda runs no command for headers: give them as headers",
    "sandboxEnabled": "it asks for a sandbox, which rienda does not give a server",
}


def keywords_of(written: Json, config: HostConfig, variables: Variables) -> Json:
    entry = written | {ours: written[key] for key, ours in _SYNONYMS.items() if key in written}
    _check(entry)
    own = entry["env"] if isinstance(entry.get("env"), dict) else ()
    entry |= {key: variables.expand(entry[key], key, own) for key in _EXPANDED if key in entry}
    keywords = {key: entry[key] for key in entry.keys() & _KEYWORDS} | _timeouts(entry)
    if entry.get("url"):
        return keywords | _remote(entry)
    if "url" in entry and not entry.get("command"):
        raise ConfigError("its url is empty")
    return keywords | _local(entry, config)


def _check(entry: Json) -> None:
    for key, why in _UNSUPPORTED.items():
        if entry.get(key):
            raise ConfigError(f"{key}: {why}")
    if entry.get("type") == "ws" or re.match("wss?://", str(entry.get("url"))):
        raise ConfigError("WebSocket is no transport of MCP: give its http(s) address")
    if entry.get("authProviderType", "dynamic_discovery") != "dynamic_discovery":
        raise ConfigError("authProviderType: Google's credentials are not used. Give a header")
    for key in entry.keys() - _KEYWORDS:  # Hosts add keys of their own, which are let pass.
        if close := difflib.get_close_matches(key.lower(), _CHECKED_FOR_TYPOS, n=1, cutoff=0.8):
            raise ConfigError(f"unknown key {key!r}. Did you mean {close[0]!r}?")


def _timeouts(entry: Json) -> Json:
    """Codex's keys, which name their units."""
    keys = (
        ("startup_timeout_ms", "start_timeout", 1000),
        ("startup_timeout_sec", "start_timeout", 1),
        ("tool_timeout_sec", "timeout", 1),
    )
    return {ours: typed(entry[key], float, key) / unit for key, ours, unit in keys if key in entry}


def _local(entry: Json, config: HostConfig) -> Json:
    env = _env_file(config.workspace, entry.get("envFile"))
    if config.manifest is not None:
        env["CLAUDE_PLUGIN_ROOT"] = str(config.workspace)
    env |= typed(entry.get("env", {}), Json, "env")
    passed = typed(entry.get("env_vars", []), list[str | Json], "env_vars")
    # A plugin's server works on the user's project, and not on the plugin's own files.
    in_project = config.manifest is not None and "cwd" not in entry
    folder = os.path.expanduser(typed(entry.get("cwd", ""), str, "cwd"))  # noqa: PTH111
    return {
        "env": {name: value for name, value in env.items() if value is not None},
        "cwd": Path.cwd() if in_project else config.workspace / folder,
    } | ({"pass_env": [*map(_name_of, passed)]} if passed else {})


def _name_of(variable: str | Json) -> Any:
    return variable.get("name") if isinstance(variable, dict) else variable


def _env_file(workspace: Path, name: object) -> Json:
    if not name:
        return {}
    from dotenv import dotenv_values

    file = workspace / typed(name, str, "envFile")
    if not file.is_file():
        raise ConfigError(f"its envFile {file} does not exist")
    try:
        return dotenv_values(file, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read its envFile {file} as UTF-8: {error}") from None


def _remote(entry: Json) -> Json:
    named = typed(entry.get("env_http_headers", {}), dict[str, str], "env_http_headers")
    headers = typed(entry.get("headers", {}), Json, "headers") | {
        header: os.environ[variable] for header, variable in named.items() if variable in os.environ
    }
    if variable := typed(entry.get("bearer_token_env_var", ""), str, "bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {from_environment(variable, 'bearer_token_env_var')}"
    headers = {name: value for name, value in headers.items() if value != ""}  # From ${KEY:-}.
    sse = entry.get("type", entry.get("transport")) == "sse"
    oauth = _oauth(entry, has_token="authorization" in map(str.lower, headers))
    return {"headers": headers, "oauth": oauth} | ({"transport": "sse"} if sse else {})


def _oauth(entry: Json, has_token: bool) -> Any:
    """rienda's own table, or that of Claude Code, Cursor (`auth`), Gemini or Codex."""
    cursors = entry["auth"] if isinstance(entry.get("auth"), dict) else not has_token
    given = entry.get("oauth", cursors)
    if not given or not isinstance(given, dict | bool):
        return given if given != {} else not has_token
    table = {"scopes": entry.get("scopes"), "resource": entry.get("oauth_resource")}
    if isinstance(given, dict):
        table |= {key.replace("_", "").lower(): value for key, value in given.items()}
    if table.get("enabled") is False:
        return False
    oauth = {ours: table[key] for key, ours in _OAUTH_KEYS.items() if table.get(key)}
    for key in table.keys() - _OAUTH_KEYS:
        if close := difflib.get_close_matches(key, _OAUTH_KEYS, n=1, cutoff=0.9):
            raise ConfigError(f"oauth has no {key!r}. Did you mean {_OAUTH_KEYS[close[0]]!r}?")
    if port := table.get("callbackport"):
        oauth.setdefault("redirect_uri", f"http://localhost:{port}/callback")
    if isinstance(scopes := oauth.get("scopes"), str):
        oauth["scopes"] = scopes.split()
    if issuer := _issuer(table):
        oauth.setdefault("issuer", issuer)
    return oauth or True


def _issuer(table: Json) -> str:
    """The authorization server whose metadata, or whose sign-in page, the table names."""
    if metadata := typed(table.get("authservermetadataurl") or "", str, "authServerMetadataUrl"):
        return re.sub(r"/\.well-known/[^/]*", "", metadata)
    try:
        page = urlsplit(typed(table.get("authorizationurl") or "", str, "authorizationUrl"))
    except ValueError as error:
        raise ConfigError(f"authorizationUrl: {error}") from None
    # Only a secret needs this guess: it must not go wherever the MCP server points.
    return f"{page.scheme}://{page.netloc}" if page.netloc and table.get("clientsecret") else ""
