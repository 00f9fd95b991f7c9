"""Loading skills from folders. One that cannot be offered is named, and costs no other."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from rienda.catalogue.skill_folders import manifests
from rienda.catalogue.skill_front_matter import FrontMatter, NoFrontMatter
from rienda.catalogue.skill_restrictions import HostSettings, disallowed_among, own_restriction
from rienda.catalogue.skills import Skill
from rienda.errors import ConfigError
from rienda.text import inert

_SKILLS_MATERIAL = {"assets", "references", "templates"}


def _warn(message: str) -> None:
    logging.getLogger("rienda").warning("Skills: %s", inert(message))


def load_skills(folders: Sequence[str | os.PathLike[str]]) -> dict[str, Skill]:
    """The skills in or under each folder."""
    if isinstance(folders, str | os.PathLike):
        raise ConfigError("skills takes a list of folders, not one folder")
    collection = _Collection()
    for folder in folders:
        collection.search(Path(folder).expanduser())
    return collection.offered()


def usable(skills: Mapping[str, Skill], tools: Collection[str]) -> dict[str, Skill]:
    """No tool can be withdrawn while a skill is in use, so a skill that needs that is left out."""
    kept = dict(skills)
    for name, skill in skills.items():
        if found := sorted(disallowed_among(skill.disallowed_tools, tools)):
            _warn(f"left out {name!r}: its disallowed-tools has the agent's {', '.join(found[:5])}")
            del kept[name]
    return kept


class _Collection:
    def __init__(self) -> None:
        self._skills: dict[str, Skill] = {}
        self._folders: set[Path] = set()
        self._restricted: dict[str, str] = {}
        self._faults: list[str] = []
        self._settings = HostSettings()

    def search(self, root: Path) -> None:
        notes: list[str] = []
        paths = list(manifests(root, notes.append))
        if not paths:
            raise ConfigError("; ".join([f"there is no SKILL.md in or under {root}", *notes]))
        for note in notes:
            _warn(note)
        holders = {path.parent for path in paths}
        for path in paths:
            outer = next((each for each in path.parent.parents if each in holders), None)
            if outer and path.relative_to(outer).parts[0] in _SKILLS_MATERIAL:
                _warn(f"{path} counts as a file of the skill in {outer}, not as a skill")
                continue
            try:
                self._add(path)
            except ConfigError as error:
                if not (outer and isinstance(error, NoFrontMatter)):  # That is one of its files.
                    self._folders.add(path.parent.resolve())
                    self._faults.append(str(error))

    def _add(self, path: Path) -> None:
        front, folder = FrontMatter(path), path.parent.resolve()
        if not (description := front.text("description")):
            raise ConfigError(f"{path} must open with a description between two lines of ---")
        name = front.text("name").partition(" #")[0] or folder.name
        scope = ", ".join(front.items("paths"))
        more = front.text("when_to_use"), scope and f"Use it only on files that match {scope}."
        description = " ".join(filter(None, (description, *more)))
        skill = Skill(name, description, front.body, folder, tuple(front.items("disallowed-tools")))
        self._folders.add(folder)
        if why := own_restriction(front, folder) or self._settings.restriction(name, path.parent):
            self._restricted.setdefault(name, f"left out {name!r} ({path}): {why}")
            return
        first = self._skills.setdefault(name, skill)
        if (first.description, first.body) != (skill.description, skill.body):
            _warn(f"left out {path}: the skill in {first.folder} is also named {name!r}")
        else:  # A copy for another host may restrict more.
            rules = (*first.disallowed_tools, *skill.disallowed_tools)
            self._skills[name] = dataclasses.replace(first, disallowed_tools=rules)

    def offered(self) -> dict[str, Skill]:
        if self._faults and not self._skills and not self._restricted:
            raise ConfigError("\n".join(self._faults))
        for message in (
            *(f"left out a skill: {f}" for f in self._faults),
            *self._restricted.values(),
        ):
            _warn(message)
        folders = frozenset(self._folders)
        return {
            name: dataclasses.replace(skill, other_skills=folders)
            for name, skill in self._skills.items()
            if name not in self._restricted  # One copy's restriction holds for all of that name.
        }
