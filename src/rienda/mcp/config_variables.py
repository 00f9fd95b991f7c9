"""The variables in hosts' config files."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.config_files import HostConfig, setting

_BRACED = r"\$\{([^{}]+)\}"
_ANY_VARIABLE = re.compile(rf"{_BRACED}|\$([A-Za-z_]\w*)")
# Outside Gemini's files a bare $NAME may be a shell's, or part of a password.
_SURE_VARIABLE = re.compile(rf"{_BRACED}|(?:^|(?<=^Bearer ))\$([A-Z_][A-Z0-9_]*)$")


def from_environment(variable: str, wanted_by: str) -> str:
    if variable not in os.environ:
        raise ConfigError(f"{wanted_by} has no value: set the variable {variable}")
    return os.environ[variable]


class Variables:
    """The `${…}` forms of the hosts do not clash, so each works in any JSON file."""

    def __init__(self, config: HostConfig, inputs: Mapping[str, str]) -> None:
        self._config, self._inputs = config, inputs
        file, workspace = config.file, config.workspace
        declared = setting(config.document, "inputs", list[Json], file) or ()
        options = setting(config.manifest or {}, "userConfig", dict[str, Json], file) or {}
        self._defaults = {str(each.get("id")): each.get("default") for each in declared} | {
            key: each.get("default", None if each.get("required") else "")
            for key, each in options.items()
        }
        project = Path.cwd() if config.manifest is not None else workspace
        self._fixed = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "CLAUDE_PLUGIN_ROOT": str(workspace),
            "CURSOR_PLUGIN_ROOT": str(workspace),
            "extensionPath": str(workspace),
            "CLAUDE_PROJECT_DIR": str(project),
            "workspacePath": str(Path.cwd()),
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand(self, value: Any, key: str, own: Collection[str]) -> Any:
        """The value of an entry's `key`. `own` are the names that the entry's `env` sets."""
        if isinstance(value, dict):
            return {name: self.expand(each, key, own) for name, each in value.items()}
        if isinstance(value, list):
            return [self.expand(each, key, own) for each in value]
        if not isinstance(value, str) or self._config.is_toml:  # Codex expands nothing.
            return value
        gemini = self._config.is_gemini

        def replacement(match: re.Match[str]) -> str:
            braced, bare = match.groups()
            if bare:
                meant = gemini and bare.isupper() and key != "args"
                known = bare in os.environ and (gemini or key in ("env", "headers"))
                return from_environment(bare, match[0]) if meant or known else match[0]
            # Some servers, such as mcp-remote, expand their own `env` in their arguments.
            if key == "args" and braced in own and braced not in os.environ | self._fixed:
                return match[0]
            return self._value(braced)

        return (_ANY_VARIABLE if gemini else _SURE_VARIABLE).sub(replacement, value)

    def _value(self, name: str) -> str:
        if name.startswith(("input:", "user_config.")):
            return self._input(name)
        variable, has_default, default = name.removeprefix("env:").partition(":-")
        if variable in self._fixed:
            return self._fixed[variable]
        if variable == "CLAUDE_PLUGIN_DATA":
            return self._data_folder()
        if has_default:
            return os.environ.get(variable) or default
        return from_environment(variable, f"${{{name}}}")

    def _input(self, name: str) -> str:
        key = name.removeprefix("input:").removeprefix("user_config.")
        variable = "RIENDA_INPUT_" + re.sub(r"\W", "_", key).upper()
        value = self._inputs.get(key, os.environ.get(variable, self._defaults.get(key)))
        if value is None:
            return from_environment(variable, f"${{{name}}}")
        return json.dumps(value) if isinstance(value, bool) else str(value)

    def _data_folder(self) -> str:
        """A folder of the plugin's own, which outlasts its updates."""
        from platformdirs import user_data_path

        plugin = str((self._config.manifest or {}).get("name") or self._config.workspace)
        name = hashlib.sha256(plugin.encode(errors="replace")).hexdigest()[:16]
        folder = user_data_path("rienda", appauthor=False) / "mcp-plugins" / name
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the folder {folder}: {error.strerror}") from None
        return str(folder)
