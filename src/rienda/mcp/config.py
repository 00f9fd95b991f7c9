"""The files in which Claude Desktop, Claude Code, Cursor and VS Code list their servers."""

import difflib
import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.client import McpServer
from rienda.mcp.endpoint import typed

# A JSON5 parser would take these too, but it reads "C:\Users" as "C:Users" without a word.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_VARIABLE = re.compile(r"\$\{([^{}]+)\}")
_KEYWORDS = inspect.signature(McpServer).parameters.keys() - {
    "name",
    "auth",
    "trace",
    "user_headers",
}
_EXPANDED = ("command", "args", "env", "cwd", "url", "headers", "envFile", "oauth")
_OAUTH_KEYS = {"clientId": "client_id", "clientSecret": "client_secret"}


def load_servers(
    path: str | os.PathLike[str], *, inputs: Mapping[str, str] | None = None, **keywords: Any
) -> list[McpServer]:
    """The servers of a host's config file, not yet started.

    `keywords` go to every `McpServer`, and its entry in the file is laid over them. `inputs`
    gives the values of VS Code's `${input:id}`.
    """
    file = Path(path).expanduser()
    document = _read(file)
    variables = _Variables(file, document, inputs or {})
    servers = []
    for name, entry in _entries(document, file).items():
        try:
            if not typed(entry, Json, "its entry").get("disabled"):
                own = _keywords(entry, variables)
                for key in own.keys() & keywords.keys() & {"effects", "declare"}:
                    own[key] = {**keywords[key], **typed(own[key], Json, key)}
                servers.append(McpServer(name=name, **keywords | own))
        except ConfigError as error:
            cause = str(error).removeprefix(f"MCP server {name!r}").lstrip(",: ")
            raise ConfigError(f"{file}, server {name!r}: {cause}") from None
    return servers


def _read(file: Path) -> Json:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8: save it in that encoding") from None
    strict = _COMMENT.sub(_blank, text)
    strict = _TRAILING_COMMA.sub(_blank, strict)
    try:
        document = json.loads(strict, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        hint = " (write each backslash twice)" if "escape" in error.msg else ""
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}{hint}"
        raise ConfigError(f"{file} is not valid JSON, {cause}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    return typed(document, Json, str(file))


def _blank(match: re.Match[str]) -> str:
    """A string as it is, and anything else as spaces, so that errors keep their positions."""
    return match[0] if match[0][0] == '"' else re.sub(r"[^\n]", " ", match[0])


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has {key!r} twice in one object")
    return dict(pairs)


def _entries(document: Json, file: Path) -> Json:
    section = document.get("mcp")  # VS Code's settings.json
    for holder in (document, section if isinstance(section, dict) else {}):
        for key in ("mcpServers", "servers"):
            if key in holder:
                return typed(holder[key], Json, f"{file}, {key}")
    found = ", ".join(list(document)[:10]) or "nothing"
    raise ConfigError(f'{file} has no "mcpServers" or "servers". It has: {found}')


def _keywords(entry: Json, variables: _Variables) -> Json:
    # Some servers, such as mcp-remote, expand their own `env` in their arguments.
    own = entry["env"] if isinstance(entry.get("env"), dict) else ()
    entry = {
        key: variables.expand(value, own if key == "args" else ()) if key in _EXPANDED else value
        for key, value in entry.items()
        if value is not None
    }
    for key in entry.keys() - _KEYWORDS:  # Hosts add keys of their own, which are let pass.
        if close := difflib.get_close_matches(key.lower(), _KEYWORDS, n=1, cutoff=0.8):
            raise ConfigError(f"unknown key {key!r}. Did you mean {close[0]!r}?")
    # Hosts give `timeout` in different units.
    keywords = {key: entry[key] for key in entry.keys() & _KEYWORDS - {"timeout", "transport"}}
    if isinstance(env := entry.get("env", {}), dict):
        env = _env_file(variables.workspace, entry.get("envFile")) | env
        keywords["env"] = {name: value for name, value in env.items() if value is not None}
    if "url" in entry:
        if entry.get("type", entry.get("transport")) == "sse":
            keywords["transport"] = "sse"
        headers = typed(entry.get("headers", {}), Json, "headers")
        keywords["oauth"] = _oauth(
            entry.get("oauth", "authorization" not in map(str.lower, headers))
        )
    else:
        keywords["cwd"] = variables.workspace / typed(entry.get("cwd", ""), str, "cwd")
    return keywords


def _oauth(given: Any) -> Any:
    """rienda's own table, or Claude Code's."""
    if not isinstance(given, dict):
        return given
    oauth = {_OAUTH_KEYS.get(key, key): value for key, value in given.items()}
    if port := oauth.pop("callbackPort", None):
        oauth["redirect_uri"] = f"http://localhost:{port}/callback"
    if isinstance(oauth.get("scopes"), str):
        oauth["scopes"] = oauth["scopes"].split()
    return oauth or True


def _env_file(workspace: Path, name: object) -> Json:
    if not name:
        return {}
    from dotenv import dotenv_values

    file = workspace / typed(name, str, "envFile")
    if not file.is_file():
        raise ConfigError(f"its envFile {file} does not exist")
    return dotenv_values(file, encoding="utf-8-sig", interpolate=False)


class _Variables:
    """The `${…}` forms of all four hosts. They do not clash, so each works in any file."""

    def __init__(self, file: Path, document: Json, inputs: Mapping[str, str]) -> None:
        folder = file.absolute().parent
        self.workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        declared = typed(document.get("inputs", []), list[Json], f"{file}, inputs")
        self._defaults = {each.get("id"): each.get("default") for each in declared}
        self._inputs = inputs
        self._fixed = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand(self, value: Any, spared: Collection[str]) -> Any:
        if isinstance(value, dict):
            return {key: self.expand(each, spared) for key, each in value.items()}
        if isinstance(value, list):
            return [self.expand(each, spared) for each in value]
        if not isinstance(value, str):
            return value
        return _VARIABLE.sub(lambda match: self._value(match, spared), value)

    def _value(self, match: re.Match[str], spared: Collection[str]) -> str:
        name = match[1]
        if name in self._fixed:
            return self._fixed[name]
        if name.startswith("input:"):
            key = name.removeprefix("input:")
            variable = "RIENDA_INPUT_" + re.sub(r"\W", "_", key).upper()
            value = self._inputs.get(key, os.environ.get(variable, self._defaults.get(key)))
            if value is None:
                raise ConfigError(f"{match[0]} has no value: set the variable {variable}")
            return str(value)
        variable, has_default, default = name.removeprefix("env:").partition(":-")
        if has_default:
            return os.environ.get(variable) or default
        if variable not in os.environ and name in spared:
            return match[0]
        if variable not in os.environ:
            raise ConfigError(f"{match[0]} has no value: set the variable {variable}")
        return os.environ[variable]
