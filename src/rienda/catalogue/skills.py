"""Agent Skills: folders with a SKILL.md, of which a model first sees the description alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rienda.errors import ToolError

_FILES_LISTED = 200


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    disallowed_tools: tuple[str, ...] = ()
    other_skills: frozenset[Path] = frozenset()
    """Folders of skills, which may lie inside this one and be kept from the model."""

    def _files(self) -> Iterator[tuple[str, Path]]:
        for folder, inner, names in self.folder.walk():
            inner[:] = sorted(name for name in inner if name[0] != "." and name != "node_modules")
            for path in (folder / name for name in sorted(names) if name[0] != "."):
                if self._owns(path):
                    yield path.relative_to(self.folder).as_posix(), path

    def _owns(self, path: Path) -> bool:
        folders = (f for f in path.resolve().parents if f == self.folder or f in self.other_skills)
        return path.is_file() and next(folders, None) == self.folder

    def read(self, file: str = "") -> str:
        """The instructions and a list of the other files, or one of those files."""
        files = dict(self._files())
        names = [name for name in files if name.lower() != "skill.md"]
        others = ", ".join(names[:_FILES_LISTED]) + (", …" if len(names) > _FILES_LISTED else "")
        if not file:
            listed = f"\n\nIts files, which read_skill also reads: {others}" if others else ""
            return self.body + listed
        if file not in files:
            raise ToolError(f"the skill {self.name} has no file {file!r}. It has: {others}")
        return files[file].read_text(encoding="utf-8-sig", errors="replace")
