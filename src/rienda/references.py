"""Finding the Python object that `file.py:name` or `package.module:name` refers to."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from rienda.errors import ConfigError, nearest


def split_reference(reference: str) -> tuple[str, str]:
    """`place:name` or `place`. A Windows drive's colon is not a separator."""
    place, colon, name = reference.rpartition(":")
    return (place, name) if colon and name.isidentifier() else (reference, "")


def load_module(place: str, folder: Path) -> ModuleType:
    """A Python file, relative to the folder, or an installed module."""
    path = (folder / Path(place).expanduser()).resolve()
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        return _import_file(path)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        cause = error if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
        raise ConfigError(f"cannot load {place}{line}: {cause}") from error


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise ConfigError(f"there is no file {path}")
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # So that it can import its neighbours.
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_object(reference: str, folder: Path) -> Any:
    """What `file.py:name` or `package.module:name` refers to."""
    place, name = split_reference(reference)
    if not name:
        raise ConfigError(f"{reference!r} names no object: write file.py:name")
    module = load_module(place, folder)
    if not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise ConfigError(f"{place} has no {name!r}. {nearest(name, public)}")
    return getattr(module, name)
