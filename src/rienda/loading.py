"""Finding an agent from its name on the command line."""

import importlib
import importlib.util
from pathlib import Path

from rienda.agent import Agent
from rienda.errors import ConfigError, nearest
from rienda.references import load_object, split_reference

DEMOS = ("bank", "cinema", "support")


def load_agent(spec: str, folder: Path | None = None) -> Agent:
    """The agent in an `agent.toml`, its folder, `file.py:name` or `demo:name`."""
    folder = folder or Path.cwd()
    place, name = split_reference(spec)
    if place == "demo":
        if name not in DEMOS:
            raise ConfigError(f"there is no demo {name!r}. {nearest(name, DEMOS)}")
        found, source = importlib.import_module(f"rienda.demos.{name}").agent, spec
    elif name or place.endswith(".py"):
        if place.endswith(".py"):
            place = str((folder / Path(place).expanduser()).resolve())
        source = f"{place}:{name or 'agent'}"
        found = load_object(source, folder)
    else:
        from rienda.agent_file import read_agent_file

        path = (folder / Path(spec).expanduser()).resolve()
        return read_agent_file(path / "agent.toml" if path.is_dir() else path, load_agent)
    if not isinstance(found, Agent):
        raise ConfigError(f"{spec} is a {type(found).__name__}, not an Agent")
    return found.replace(source=source)
