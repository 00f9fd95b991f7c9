"""Reading hosts' config files, and finding the entries of their servers."""

import contextlib
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.endpoint import typed

MAX_BYTES = 32 * 1024 * 1024
# A JSON5 parser would take these too, but it reads "C:\Users" as "C:Users" without a word.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_TABLES = ("mcpServers", "servers", "mcp_servers")
_ADDRESSES = ("command", "url", "httpUrl", "serverUrl")
_PLUGIN_FOLDERS = (".claude-plugin", ".cursor-plugin", ".codex-plugin")
_HOST_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".claude", *_PLUGIN_FOLDERS)
_GEMINI_EXTENSION = "gemini-extension.json"


@dataclass
class _Repeated:
    """Stands for the value of a key that one object has twice, since either may be meant."""

    key: str


class HostConfig:
    """One file, with the others that belong to it if it is a plugin's."""

    def __init__(self, path: Path) -> None:
        self.file = file = (_file_in(path) or path) if path.is_dir() else path
        self.document = read(file)
        folder = file.absolute().parent
        self.workspace = folder.parent if folder.name in _HOST_FOLDERS else folder
        self.is_toml = _is_toml(file)
        self.is_gemini = folder.name == ".gemini" or file.name == _GEMINI_EXTENSION
        self._is_manifest = file.name == "plugin.json"
        self.manifest = self.document if self._is_manifest else None
        """The plugin.json of the plugin that the file belongs to."""
        if file.name == ".mcp.json" and (manifest := _manifest_in(self.workspace)):
            self.manifest = read(manifest)

    def entries(self) -> Json:
        """Each server's entry by its name, as it was written, or the error that kept it unread."""
        if not self._is_manifest:
            return _entries(self.document, self.file)
        named = self.document.get("mcpServers", [])
        default = [".mcp.json"] if (self.workspace / ".mcp.json").exists() else []
        entries: Json = {}
        for each in (*default, *(named if isinstance(named, list) else [named])):
            try:
                entries |= self._listed_in(each)
            except ConfigError as error:
                entries[each if isinstance(each, str) else "mcpServers"] = error
        return entries

    def _listed_in(self, source: Any) -> Json:
        """A plugin's manifest gives tables of servers, bundles and the paths of files."""
        if not isinstance(source, str):
            return _table(source, self.file, "mcpServers")
        if source.endswith((".mcpb", ".dxt")):
            raise ConfigError("rienda does not unpack bundles: give the server's command")
        file = self.workspace / source.removeprefix("${CLAUDE_PLUGIN_ROOT}/")
        return _entries(read(file), file)


def is_host_config(path: Path) -> bool:
    """Whether a path is another host's config file or plugin, and not one of rienda's agents."""
    if path.is_dir():
        return not (path / "agent.toml").exists() and _file_in(path) is not None
    if _is_toml(path):
        with contextlib.suppress(ConfigError):
            return "mcp_servers" in read(path)
    return path.suffix.lower() in (".json", ".jsonc")


def read(file: Path) -> Json:
    """TOML, or JSON with comments and trailing commas."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{file} is larger than {MAX_BYTES >> 20} MB")
        text = data.decode(json.detect_encoding(data))
        if _is_toml(file):
            return tomllib.loads(text)
        strict = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
        return typed(json.loads(strict, object_pairs_hook=_marked), Json, str(file))
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8: save it in that encoding") from None
    except json.JSONDecodeError as error:
        hint = " (write each backslash twice)" if "escape" in error.msg else ""
        if not error.doc.strip():
            hint = " (the file is empty)"
        elif error.doc.startswith("```", error.pos):
            hint = " (remove the ``` lines)"
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}{hint}"
        raise ConfigError(f"{file} is not valid JSON, {cause}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None


def refuse_repeated_keys(value: Any) -> None:
    if isinstance(value, _Repeated):
        raise ConfigError(f"it has {value.key!r} twice in one object")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            refuse_repeated_keys(each)


def setting[T](document: Json, path: str, kind: type[T], file: Path) -> T | None:
    """The value at a dotted path, or None if the document has none there."""
    value: Any = document
    try:
        for key in path.split("."):
            if isinstance(value, dict):
                value = value.get(key)
            elif not isinstance(value, _Repeated):
                return None
        refuse_repeated_keys(value)
        return None if value is None else typed(value, kind, path)
    except (ConfigError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None


def _is_toml(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def _manifest_in(folder: Path) -> Path | None:
    manifests = (folder / each / "plugin.json" for each in _PLUGIN_FOLDERS)
    return next(filter(Path.is_file, manifests), None)


def _file_in(folder: Path) -> Path | None:
    others = (folder / ".mcp.json", folder / _GEMINI_EXTENSION)
    return _manifest_in(folder) or next(filter(Path.is_file, others), None)


def _blank(match: re.Match[str]) -> str:
    """A string as it is, and anything else as spaces, so that errors keep their positions."""
    return match[0] if match[0][0] == '"' else re.sub(r"[^\n]", " ", match[0])


def _marked(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        found[key] = _Repeated(key) if key in found else value
    return found


def _table(value: Any, file: Path, key: str) -> Json:
    if isinstance(value, _Repeated):
        raise ConfigError(f"{file}: it has {key!r} twice in one object")
    return typed(value, Json, f"{file}, {key}")


def project_section(document: Json) -> Json:
    """What Claude Code's ~/.claude.json says of the current folder."""
    projects = document.get("projects")
    section = projects.get(Path.cwd().as_posix()) if isinstance(projects, dict) else None
    return section if isinstance(section, dict) else {}


def _entries(document: Json, file: Path) -> Json:
    holders = (document, document.get("mcp"), project_section(document))  # "mcp" is VS Code's.
    tables = [
        _table(holder[key], file, key)
        for holder in holders
        for key in _TABLES
        if isinstance(holder, dict) and key in holder
    ]
    if tables:
        return {name: entry for table in tables for name, entry in table.items()}
    # A plugin may list its servers with nothing around them.
    bare = {name: each for name, each in document.items() if isinstance(each, dict | _Repeated)}
    if any(isinstance(each, dict) and each.keys() & _ADDRESSES for each in bare.values()):
        return bare
    found = ", ".join(list(document)[:10]) or "nothing"
    wanted = "[mcp_servers]" if _is_toml(file) else '"mcpServers" or "servers"'
    raise ConfigError(f"{file} has no {wanted}. It has: {found}")
