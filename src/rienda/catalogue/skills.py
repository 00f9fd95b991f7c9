"""Agent Skills: folders with a SKILL.md, of which a model first sees the description alone."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rienda.errors import ConfigError, ToolError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_UNQUOTED = re.compile(r"^(description:)[ \t]+(?=[^\s'\"|>])", re.IGNORECASE | re.MULTILINE)
"""People write `: ` and ` #` in a description, which YAML takes as text only in a block."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path

    def read(self, file: str = "") -> str:
        """The instructions and a list of the other files, or one of those files."""
        found = {p.relative_to(self.folder).as_posix(): p for p in sorted(self.folder.rglob("*"))}
        files = {
            name: path
            for name, path in found.items()
            if path.is_file() and path.resolve().is_relative_to(self.folder)
            if "/." not in f"/{name}"
        }
        others = ", ".join(name for name in files if name.lower() != "skill.md")
        if not file:
            listed = f"\n\nIts files, which read_skill also reads: {others}"
            return self.body + listed * bool(others)
        if file not in files:
            raise ToolError(f"the skill {self.name} has no file {file!r}. It has: {others}")
        return files[file].read_text(encoding="utf-8-sig", errors="replace")


def load_skills(folders: Sequence[str | os.PathLike[str]]) -> dict[str, Skill]:
    """Each folder is a skill, or holds skills."""
    if isinstance(folders, str | os.PathLike):
        raise ConfigError("skills takes a list of folders, not one folder")
    skills: dict[str, Skill] = {}
    for folder in (Path(each).expanduser() for each in folders):
        paths = _manifests(folder, "*") or _manifests(folder, "*/*")
        if not paths:
            raise ConfigError(f"there is no SKILL.md in {folder} or in the folders inside it")
        for skill in map(_parse, paths):
            if skills.setdefault(skill.name, skill) != skill:
                raise ConfigError(f"two skills are named {skill.name!r}")
    return skills


def _manifests(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.name.lower() == "skill.md")


def _parse(path: Path) -> Skill:
    import yaml

    try:
        text = path.read_text(encoding="utf-8-sig")
        front = _FRONT_MATTER.match(text)
        header = front[1].replace("\N{NO-BREAK SPACE}", " ") if front else ""
        fields = yaml.load(_UNQUOTED.sub(r"\1 >\n ", header), yaml.BaseLoader)
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    fields = {key.lower(): each for key, each in fields.items()} if isinstance(fields, dict) else {}
    if not front or not fields.get("description"):
        raise ConfigError(f"{path} must open with a description between two lines of ---")
    name = str(fields.get("name") or path.parent.resolve().name)
    description = " ".join(str(fields["description"]).split())
    return Skill(name, description, text[front.end() :].strip(), path.parent.resolve())
