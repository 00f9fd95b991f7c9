"""What other hosts forbid of a skill. What they allow, such as `allowed-tools`, is never read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from rienda.catalogue.skill_folders import HOST_FOLDERS
from rienda.catalogue.skill_front_matter import FrontMatter, parse_yaml, read_text
from rienda.core.messages import Json
from rienda.errors import ConfigError

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_USER_ONLY = re.compile(
    r"""^[ ]*["']?disable[-_]?model[-_]?invocation["']?[ ]*:[ "']*(\w*)""",
    re.IGNORECASE | re.MULTILINE,
)


def own_restriction(front: FrontMatter, folder: Path) -> str:
    """Why the skill's own files keep it from a model. A value that is unclear restricts."""
    if any(value.lower() not in _NO for value in _USER_ONLY.findall(front.header)):
        return "it has disable-model-invocation, so only a person may start it"
    if "PreToolUse" in front.written("hooks"):
        return "it guards its calls with a PreToolUse hook, and rienda runs no hooks"
    file = folder / "agents" / "openai.yaml"
    text = read_text(file) if file.exists() else ""
    if "policy" not in text:
        return ""
    document = parse_yaml(text)
    policy = (document.get("policy") or {}) if isinstance(document, dict) else None
    if not isinstance(policy, dict):
        return f"the policy in {file} is not valid YAML"
    implicit = policy.get("allow_implicit_invocation", "true")
    if not isinstance(implicit, str) or implicit.lower() not in _YES:
        return f"{file} does not allow implicit invocation, so only a person may start it"
    return f"{file} keeps it for certain products" if policy.get("products") else ""


def disallowed_among(rules: Iterable[str], tools: Iterable[str]) -> Iterator[str]:
    """The tools that `disallowed-tools` may mean. A server's tools may have another name here."""
    patterns = []
    for rule in rules:
        name = rule.partition("(")[0].lower()
        if name.startswith("mcp__"):
            name = name.removeprefix("mcp__").partition("__")[2] or "*"
            patterns.append(f"*_{name}")
        patterns.append(name)
    return (tool for tool in tools if any(fnmatchcase(tool.lower(), each) for each in patterns))


@dataclass(frozen=True)
class _TurnedOff:
    file: Path
    name: str = ""
    """A pattern."""
    folder: Path | None = None
    plugin: Path | None = None
    """A folder with all the skills under it."""


def _turned_off(project: Path) -> Iterator[_TurnedOff]:
    from rienda.mcp.config_files import read, setting

    def settings(*names: str) -> Iterator[tuple[Path, Json]]:
        files = (project / name for name in names)
        return ((file, read(file)) for file in files if file.is_file())

    for file, claude in settings(".claude/settings.json", ".claude/settings.local.json"):
        for name, state in (setting(claude, "skillOverrides", Json, file) or {}).items():
            if state not in ("on", "name-only"):
                yield _TurnedOff(file, name)
        for plugin, enabled in (setting(claude, "enabledPlugins", Json, file) or {}).items():
            if enabled is False:
                name, _, marketplace = plugin.partition("@")
                installed = file.parent / "plugins" / "cache" / marketplace / name
                yield _TurnedOff(file, plugin=installed.resolve())
        for list_name in ("permissions.deny", "permissions.ask"):  # Reading a skill never asks.
            for rule in setting(claude, list_name, list[str], file) or ():
                if found := re.fullmatch(r"Skill(?:\((.*?)(?:[ :]\*)?\))?", rule.strip()):
                    yield _TurnedOff(file, found[1] or "*")
    for file, gemini in settings(".gemini/settings.json"):
        if setting(gemini, "skills.enabled", bool, file) is False:
            yield _TurnedOff(file, "*")
        for name in setting(gemini, "skills.disabled", list[str], file) or ():
            yield _TurnedOff(file, name)
    for file, codex in settings(".codex/config.toml"):
        for entry in setting(codex, "skills.config", list[Json], file) or ():
            if entry.get("enabled", True) is not True:
                path = (file.parent / Path(str(entry.get("path", ""))).expanduser()).resolve()
                folder = path.parent if path.name.lower() == "skill.md" else path
                yield _TurnedOff(file, str(entry.get("name", "")), folder)


class HostSettings:
    """For a skill inside `.claude`, `.agents` or the like: the settings beside that folder."""

    def __init__(self) -> None:
        self._by_project: dict[Path, list[_TurnedOff] | ConfigError] = {}

    def restriction(self, name: str, folder: Path) -> str:
        real = folder.resolve()
        above = (*folder.absolute().parents, *real.parents)
        for project in dict.fromkeys(each.parent for each in above if each.name in HOST_FOLDERS):
            if project not in self._by_project:
                try:
                    self._by_project[project] = list(_turned_off(project))
                except ConfigError as error:
                    self._by_project[project] = error
            if isinstance(rules := self._by_project[project], ConfigError):
                return f"the settings that may turn it off cannot be read: {rules}"
            for rule in rules:
                pattern = rule.name.rpartition(":")[2].lower()  # A plugin's name may come first.
                named = any(fnmatchcase(each.lower(), pattern) for each in (name, folder.name))
                if (pattern and named) or rule.folder == real or rule.plugin in real.parents:
                    return f"{rule.file} turns it off"
        return ""
