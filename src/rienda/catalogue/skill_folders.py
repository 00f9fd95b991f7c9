"""Finding every SKILL.md under a folder, and saying where it was not looked for."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

MAX_FOLDERS = 20_000
DEPENDENCIES = ("node_modules", "site-packages", "__pycache__")
HOST_FOLDERS = (".agents", ".claude", ".codex", ".cursor", ".gemini")
_HIDDEN_WITH_SKILLS = (
    *HOST_FOLDERS, ".agent", ".github", ".opencode", ".windsurf", ".curated", ".system",
)  # fmt: skip
_NEVER_SKILLS = (".git", ".hg", ".svn", "__pycache__", "__MACOSX")


def manifests(root: Path, report: Callable[[str], None]) -> Iterator[Path]:
    """Those nearest the top come first. Links are followed.

    A folder is visited once more for each project whose host links to it, since that project's
    settings may turn it off.
    """
    top = root.resolve()
    # A link to a folder above would bring in all that is beside the collection.
    above, seen = {top, *top.parents}, set[tuple[Path, Path | None]]()
    waiting, passed_over = deque[tuple[Path, Path | None]]([(root, None)]), list[str]()
    for _ in range(MAX_FOLDERS):
        if not waiting:
            break
        folder, project = waiting.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            report(f"cannot search {folder}: {error.strerror}")
            continue
        for entry in entries:
            name = entry.name
            if name.lower() == "skill.md":
                yield folder / name
            elif entry.is_symlink() and not Path(entry).exists():
                report(f"{entry.path} is a link to nothing")
            elif name in _NEVER_SKILLS or not Path(entry).is_dir():
                continue
            elif name in DEPENDENCIES or (name[0] == "." and name not in _HIDDEN_WITH_SKILLS):
                passed_over.append(entry.path)
            elif (real := Path(entry).resolve()) not in above:
                owner = folder.resolve() if name in HOST_FOLDERS else project
                if (real, owner) not in seen:
                    seen.add((real, owner))
                    waiting.append((folder / name, owner))
    if passed_over:
        more = f" and {len(passed_over) - 5:,} more" if len(passed_over) > 5 else ""
        report(
            f"hidden and dependencies' folders are searched only if you name them: "
            f"{', '.join(passed_over[:5])}{more}"
        )
    if waiting:
        report(
            f"{root} has over {MAX_FOLDERS:,} folders, so the search stopped before "
            f"{waiting[0][0]}: name the folders that hold the skills"
        )
