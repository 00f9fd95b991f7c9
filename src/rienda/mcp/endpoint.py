"""Where a server is and how to reach it."""

import hashlib
import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from rienda.core.messages import Json
from rienda.errors import ConfigError, RiendaError, nearest

log = logging.getLogger("rienda.mcp")
MAX_MESSAGE = 64 * 1024 * 1024
Trace = Callable[[Literal["sent", "received"], Json], None]


class McpError(RiendaError):
    """A server cannot be started or reached, or it refused a request."""


class Unsent(McpError):
    """The request certainly did not reach the server's code."""


class Lost(McpError):
    """The request was sent and no answer will come."""


class Refused(McpError):
    """The server answered with a JSON-RPC error."""

    def __init__(self, message: str, error: Json) -> None:
        super().__init__(message)
        self.error = error


def typed[T](value: Any, kind: type[T], what: str) -> T:
    """A value from a file or a caller as `kind`, or an error that names the faulty key."""
    known = getattr(kind, "__struct_fields__", ())
    for key in value if known and isinstance(value, dict) else ():
        if key not in known:
            raise ConfigError(f"{what} has no {key!r}. {nearest(key, known)}")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{what}: {error}") from None


class OAuth(msgspec.Struct, frozen=True, kw_only=True):
    """How to sign in. With nothing set, rienda registers itself and opens the browser."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    """The authorization server that gave out the client id. Only it is sent the secret.

    Without it, the first one that the server names is pinned.
    """
    scopes: list[str] | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    resource: str = ""
    redirect_uri: str = ""
    client_metadata_url: str = ""

    def __post_init__(self) -> None:
        if self.grant == "client_credentials" and not (self.client_secret and self.issuer):
            raise ConfigError("the client_credentials grant needs a client_secret and its issuer")
        if self.client_secret and not self.client_id:
            raise ConfigError("a client_secret needs its client_id")

    def __repr__(self) -> str:
        return f"OAuth(client_id={self.client_id!r}, issuer={self.issuer!r}, …)"


class Endpoint(msgspec.Struct, kw_only=True):
    """The keywords of `McpServer` that concern its connection."""

    name: str
    command: str
    args: list[str]
    env: dict[str, str]
    pass_env: list[str]
    cwd: str
    url: str
    transport: Literal["http", "sse"] | None
    headers: dict[str, str]
    oauth: OAuth | None
    auth: Any
    start_timeout: float
    trace: Any

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigError("give either a command or a url")
        if self.url and not re.match(r"https?://[^/]", self.url, re.IGNORECASE):
            raise ConfigError("the url must start with http:// or https://")
        if self.command and (self.headers or self.oauth or self.auth):
            raise ConfigError("headers, oauth and auth need a url; a command takes env")
        whole = os.path.exists(Path(self.cwd, self.command)) or shutil.which(self.command)  # noqa: PTH110
        if " " in self.command.strip() and not self.args and not whole:
            words = shlex.split(self.command, posix=os.name != "nt")
            self.command, *self.args = (word.strip('"') for word in words)
        self.name = self.name or self._likely_name()

    def _likely_name(self) -> str:
        """The host, script or package. What a server calls itself is not to be relied on."""
        if self.url:
            return urlsplit(self.url).hostname or "server"
        plain = (word for word in self.args if not word.startswith("-") and word != "run")
        word = Path(next(plain, self.command)).name
        return re.sub(r"\.(py|[cm]?js|ts|exe|cmd)$|@.*", "", word).rpartition(".")[2] or "server"

    @property
    def identity(self) -> str:
        """A digest that is the same from any working folder, and holds no secret."""
        paths = ((word, Path(self.cwd, word)) for word in self.args)
        words = [str(path.resolve()) if os.path.exists(path) else word for word, path in paths]  # noqa: PTH110
        parts = (self.name, self.url, Path(self.command).name, words)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"
