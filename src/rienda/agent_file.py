"""The agent file, `agent.toml`. Paths in it are relative to its folder."""

import contextlib
import dataclasses
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec

from rienda import models
from rienda.agent import Agent
from rienda.core.messages import Json
from rienda.core.plan import Plan, Step
from rienda.core.policy import DECLARATIONS, Cap, Declarations, Limits
from rienda.core.routes import Route
from rienda.core.signatures import signature_of
from rienda.errors import ConfigError, nearest
from rienda.references import load_module, load_object, split_reference
from rienda.tools import Tool

AgentLoader = Callable[[str, Path], Agent]
_Names = str | list[str]
_Number = int | float | str
_TOP = {
    "name": str,
    "description": str,
    "model": str | Json | list[str | Json],
    "model_settings": Json,
    "instructions": str,
    "answer_style": str,
    "output": str,
    "tools": _Names,
    "agents": _Names,
    "skills": _Names,
    "rules": _Names,
    "mcp": dict[str, Json],
    "mcp_config": _Names,
    "toolkits": dict[str, Json],
    "permissions": dict[str, Json],
    "limits": Json,
    "tool_search": Literal["words", "meaning"],
    "context_tokens": int,
    "plan": bool | Literal["auto"],
    "review_every": int,
    "reviewer": str,
    "routes": list[Json],
    "flows": dict[str, Json],
    "journal": str,
    "workers": str,
}
_DECLARATIONS = DECLARATIONS | {
    "effect": str,
    "autonomy": str,
    "cap": Json,
    "nothing_happened": _Names,
}
"""In a file, a choice may be in any case, a cap is a table and an exception is `module:Name`."""
_CAP = {each.name: _Number for each in dataclasses.fields(Cap)}
_LIMITS = {"steps": int, "repeats": int, "errors": int, "tokens": int, "cost": _Number}
_STEP = {"description": str, "tool": str, "done_when": str, "arguments": Json, "times": int}
_reading: ContextVar[tuple[Path, ...]] = ContextVar("reading", default=())


@contextlib.contextmanager
def _at(where: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from error.__cause__


def _table(given: Json, kinds: dict[str, Any], required: Iterable[str] = ()) -> Json:
    """The table with its keys and types checked. Keys may be in any case, with - for _."""
    table = {}
    for written, value in given.items():
        key = written.lower().replace("-", "_")
        if key not in kinds:
            misplaced = " It belongs above the first [table]." * (key in _TOP and kinds is not _TOP)
            raise ConfigError(f"unknown key {written!r}.{misplaced} {nearest(key, kinds)}")
        if key in table:
            raise ConfigError(f"{key} is given twice")
        try:
            table[key] = msgspec.convert(value, kinds[key], strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{written}: {error}") from None
    for key in set(required) - table.keys():
        raise ConfigError(f"{key} is missing")
    return table


def _keywords(given: Json, function: Callable[..., Any]) -> Json:
    """A table that is passed on to a function, which checks the values itself."""
    parameters = signature_of(function).parameters.values()
    named = {each.name: each for each in parameters if each.kind is not each.VAR_KEYWORD}
    kinds = dict.fromkeys(named, Any) | (_DECLARATIONS if len(named) < len(parameters) else {})
    return _table(
        given, kinds, [name for name, each in named.items() if each.default is each.empty]
    )


def _declarations(given: Json, folder: Path) -> Declarations:
    table: Any = _table(given, _DECLARATIONS)
    for key in table.keys() & {"effect", "autonomy"}:
        table[key] = table[key].lower()
    if "nothing_happened" in table:
        named = _listed(table["nothing_happened"])
        table["nothing_happened"] = [
            load_object(each if ":" in each else f"builtins:{each}", folder) for each in named
        ]
    if "cap" in table:
        with _at("cap"):
            table["cap"] = Cap(**_table(table["cap"], _CAP))
    return table  # type: ignore[no-any-return]


def _listed(names: _Names) -> list[str]:
    return [names] if isinstance(names, str) else names


def _expanded(value: Any) -> Any:
    """`${NAME}` takes a value from the environment, so that keys stay out of the file."""
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each) for each in value]

    def lookup(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"the environment variable {found[1]} is not set")
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value) if isinstance(value, str) else value


def _place(value: str, folder: Path) -> str:
    """A URL or `:memory:` as it is, and a path from the file's folder."""
    value = _expanded(value)
    return (
        value if "://" in value or value == ":memory:" else str(folder / Path(value).expanduser())
    )


def _python_tools(reference: str, folder: Path) -> Any:
    if split_reference(reference)[1]:
        return load_object(reference, folder)
    found = [
        each for each in vars(load_module(reference, folder)).values() if isinstance(each, Tool)
    ]
    if not found:
        raise ConfigError(f"{reference} has no @tool: add one, or write {reference}:function")
    return list(dict.fromkeys(found))


def _server(name: str, given: Json, folder: Path) -> Any:
    from rienda.mcp import McpServer

    settings = {"name": name} | _expanded(_keywords(given, McpServer))
    if "command" in settings:
        settings["cwd"] = folder / settings.get("cwd", "")
    if isinstance(declared := settings.get("declare"), dict):
        tables = _table({"declare": declared}, {"declare": dict[str, Json]})["declare"]
        settings["declare"] = {
            pattern: _declarations(each, folder) for pattern, each in tables.items()
        }
    return McpServer(**settings)


def _toolkit(name: str, given: Json, folder: Path) -> list[Tool]:
    from rienda import toolkits

    makers: Json = {"sql": toolkits.sql_tools, "world": toolkits.world_tools}
    if name.lower() not in makers:
        raise ConfigError(f"there is no such toolkit. {nearest(name, makers)}")
    settings = _keywords(given, makers[name.lower()])
    declared = {key: settings[key] for key in settings.keys() & _DECLARATIONS}
    settings |= _declarations(declared, folder)
    if "database" in settings:
        settings["database"] = _place(str(settings["database"]), folder)
    tools: list[Tool] = makers[name.lower()](**settings)
    return tools


def _flow(name: str, given: Json) -> Plan:
    table = _table(given, {"goal": str, "steps": list[Json]}, ["steps"])
    steps = [_table(each, _STEP) for each in table["steps"]]
    return Plan(
        table.get("goal", name), [Step(**{"description": s.get("tool", "")} | s) for s in steps]
    )


def _each(top: Json, key: str, build: Callable[[str, Json], Any]) -> Json:
    built = {}
    for name, table in top.pop(key, {}).items():
        with _at(f"[{key}.{name}]"):
            built[name] = build(name, table)
    return built


def _tools(top: Json, folder: Path, load_agent: AgentLoader) -> list[Any]:
    tools = [_python_tools(each, folder) for each in _listed(top.pop("tools", []))]
    tools += [load_agent(each, folder) for each in _listed(top.pop("agents", []))]
    tools += _each(top, "mcp", lambda name, table: _server(name, table, folder)).values()
    tools += _each(top, "toolkits", lambda name, table: _toolkit(name, table, folder)).values()
    for config in _listed(top.pop("mcp_config", [])):
        from rienda.mcp import load_servers

        tools.append(load_servers(_place(config, folder)))
    return tools


def _agent(given: Json, path: Path, load_agent: AgentLoader) -> Agent:
    if not given:
        raise ConfigError("it is empty. `rienda init` writes an agent file to start from")
    top, folder = _table(given, _TOP), path.parent
    top["tools"] = _tools(top, folder, load_agent)
    top["permissions"] = _each(top, "permissions", lambda _, table: _declarations(table, folder))
    top["flows"] = _each(top, "flows", _flow)
    top["rules"] = [load_object(each, folder) for each in _listed(top.get("rules", []))]
    top["skills"] = [_place(each, folder) for each in _listed(top.get("skills", []))]
    with _at("[limits]"):
        top["limits"] = Limits(**_table(top.get("limits", {}), _LIMITS | {"seconds": float}))
    with _at("[[routes]]"):
        kinds = {"pattern": str, "tool": str, "arguments": Json}
        top["routes"] = [
            Route(**_table(r, kinds, ["pattern", "tool"])) for r in top.get("routes", [])
        ]
    for key in top.keys() & {"output", "reviewer"}:
        top[key] = load_object(top[key], folder)
    if "journal" in top:
        top["journal"] = _place(top["journal"], folder)
    top["model"] = _expanded(top.get("model"))
    if settings := _expanded(top.pop("model_settings", {})):
        with _at("[model_settings]"):
            top["model"] = models.model(top.get("model") or models.default_name(), **settings)
    default = folder.name if path.stem == "agent" else path.stem
    default = re.sub(r"[^\w.-]+", "_", _composed(default)).lstrip(".-")[:64] or "agent"
    top["name"] = _composed(top.get("name", default))
    return Agent(**top, source=str(path))


def _composed(name: str) -> str:
    """macOS may spell an accent apart from its letter, and caps are kept under the name."""
    return unicodedata.normalize("NFC", name)


def _number(text: str) -> float | str:
    """A float, or the digits themselves where a float would lose some."""
    number = float(text)
    return number if Decimal(repr(number)) == Decimal(text) else text


def read_agent_file(path: Path, load_agent: AgentLoader) -> Agent:
    """`load_agent` finds each sub-agent that the file names."""
    if path in _reading.get():
        raise ConfigError(f"{path} is among its own sub-agents")
    token = _reading.set((*_reading.get(), path))
    try:
        with _at(path):
            try:
                given = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=_number)
            except FileNotFoundError:
                raise ConfigError(
                    "there is no such file. An agent is agent.toml, file.py:name or demo:bank; "
                    "`rienda init` writes one"
                ) from None
            except UnicodeError:
                raise ConfigError("it is not UTF-8 text: save it as UTF-8") from None
            except (OSError, tomllib.TOMLDecodeError) as error:
                raise ConfigError(str(error)) from None
            return _agent(given, path, load_agent)
    finally:
        _reading.reset(token)
