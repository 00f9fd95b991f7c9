"""The servers that another host lists in its config file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.mcp.client import McpServer
from rienda.mcp.config_entries import keywords_of
from rienda.mcp.config_files import HostConfig, refuse_repeated_keys
from rienda.mcp.config_restrictions import HostSettings
from rienda.mcp.config_variables import Variables
from rienda.mcp.endpoint import log, typed


def load_servers(
    path: str | os.PathLike[str], *, inputs: Mapping[str, str] | None = None, **keywords: Any
) -> list[McpServer]:
    """The servers of a host's config file, or of a plugin's folder, not yet started.

    `keywords` go to every `McpServer`, and its entry in the file is laid over them. `inputs` gives
    the values of VS Code's `${input:id}` and of a plugin's `${user_config.id}`.

    An entry that cannot be used is skipped, with a warning. If that leaves no server, it is an
    error, unless they are `optional`.
    """
    config = HostConfig(Path(path).expanduser())
    variables, settings = Variables(config, inputs or {}), HostSettings(config)
    servers, faults = [], []
    for name, given in config.entries().items():
        try:
            if isinstance(given, ConfigError):
                raise given
            refuse_repeated_keys(given)
            entry = {k: v for k, v in typed(given, Json, "its entry").items() if v is not None}
            if settings.turn_off(name, entry):
                continue
            own = keywords_of(entry, config, variables)
            for key in own.keys() & keywords.keys() & {"effects", "declare"}:
                own[key] = {**keywords[key], **typed(own[key], Json, key)}
            if "exclude" in own and "exclude" in keywords:
                own["exclude"] = [
                    *keywords["exclude"],
                    *typed(own["exclude"], list[str], "exclude"),
                ]
            server = McpServer(name=name, **keywords | own)
            server.restrict(settings.restrictions(name, entry))
            if settings.admit(server.link.endpoint, variables):
                servers.append(server)
        except (ConfigError, RecursionError) as error:
            cause = str(error).removeprefix(f"MCP server {name!r}").lstrip(",: ")
            faults.append(f"{config.file}, server {name!r}: {cause}")
    if faults and not servers and not keywords.get("optional"):
        raise ConfigError("\n".join(faults))
    for fault in faults:
        log.warning("%s\nGoing on without it.", fault)
    return servers
