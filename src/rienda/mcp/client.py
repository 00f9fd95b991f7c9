"""An MCP server as a set of tools."""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import msgspec

from rienda.background import on_shared_loop, shared_loop
from rienda.core.messages import Example, Json, ToolSpec
from rienda.core.policy import Declarations, Effect, Policy
from rienda.errors import ConfigError, InvalidArguments, OutcomeUnknown, Question
from rienda.mcp import resources as resource_tools
from rienda.mcp.calls import Call, current_host
from rienda.mcp.catalogue import Catalogue, Restrictions, legal_name, legal_names
from rienda.mcp.content import from_blocks, from_result
from rienda.mcp.endpoint import Endpoint, Lost, McpError, OAuth, Refused, Trace, Unsent, log, typed
from rienda.mcp.exchange import Exchange
from rienda.mcp.link import Link, Terms
from rienda.mcp.pins import INSTRUCTIONS, Pins
from rienda.tools.base import Context, Output, Tool
from rienda.tools.schema import checker, schema_parser

RETRY_SECONDS = 60


class McpServer:
    """A server to start (`command`) or to reach (`url`). It connects when it is first needed.

    `effects`, `declare`, `examples`, `include` and `exclude` name tools as the server does, with
    `*` for any text. A tool that none of them declares asks before every call.
    """

    def __init__(
        self,
        *,
        command: str | os.PathLike[str] = "",
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        pass_env: Sequence[str] = (),
        cwd: str | os.PathLike[str] = "",
        url: str = "",
        transport: Literal["http", "sse"] | None = None,
        headers: Mapping[str, str] | None = None,
        user_headers: Callable[[Context[Any]], Mapping[str, str]] | None = None,
        oauth: bool | OAuth | Mapping[str, Any] = False,
        auth: Any = None,
        name: str = "",
        prefix: str = "",
        effects: Mapping[str, Effect] | None = None,
        declare: Mapping[str, Declarations] | None = None,
        examples: Mapping[str, Sequence[Example]] | None = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        trust_annotations: bool = False,
        resources: bool = False,
        instructions: bool | str = True,
        pin: bool = True,
        optional: bool = False,
        timeout: float = Policy.timeout,
        start_timeout: float = 60,
        trace: Trace | None = None,
    ) -> None:
        what = f"MCP server {name!r}" if name else "MCP server"
        sign_in = typed({} if oauth is True else oauth, OAuth, "oauth") if oauth else None
        settings = {
            "name": name,
            "command": _text(command),
            "args": [_text(each) for each in typed(args, list[Any], f"{what}, args")],
            "env": {k: _text(v) for k, v in typed(env or {}, Json, f"{what}, env").items()},
            "pass_env": pass_env,
            "cwd": _text(cwd),
            "url": url,
            "transport": transport,
            "headers": headers or {},
            "oauth": sign_in,
            "auth": auth,
            "start_timeout": start_timeout,
            "trace": trace,
        }
        self.link = Link(typed(settings, Endpoint, what))
        self.name = self.link.endpoint.name
        if user_headers and not url:
            raise ConfigError(f"{what}: user_headers needs a url")
        self._catalogue = Catalogue(
            effects or {}, declare or {}, examples or {}, include, exclude, trust_annotations
        )
        self._timeout = Policy(timeout=typed(timeout, float, "timeout")).timeout
        self._defaults = {"timeout": self._timeout, "nothing_happened": (Unsent,)}
        self._user_headers, self._prefix = user_headers, typed(prefix, str, "prefix")
        self._resources = typed(resources, bool, "resources")
        self._pin, self._optional = typed(pin, bool, "pin"), typed(optional, bool, "optional")
        self._own_instructions = instructions if isinstance(instructions, str) else None
        if not (isinstance(instructions, str) or typed(instructions, bool, "instructions")):
            self._own_instructions = ""
        self._instructions: str | None = None
        self._retry_at = 0.0
        self._listed: dict[str, Json] | None = None
        self._changed: set[str] = set()
        self._tools: tuple[Tool, ...] = ()
        weakref.finalize(self, _abandon, self.link).atexit = False

    def __repr__(self) -> str:
        return f"McpServer(name={self.name!r})"

    async def __aenter__(self) -> Self:
        await self.tools()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop the server, and everything that it started. Using it again starts it again."""
        self._retry_at = 0
        await on_shared_loop(self.link.close())

    @property
    def current(self) -> bool:
        """Whether its tools are known without asking it, or its pins, again."""
        shared = self.link.shared
        return bool(shared and shared.current and shared.tools is self._listed) and (
            not self._changed
        )

    @property
    def instructions(self) -> str | None:
        """What a model is told about using it. None if that is not known until it starts."""
        if self._own_instructions is not None:
            return self._own_instructions
        if self._instructions is None and self._pin:
            with contextlib.suppress(McpError):  # Starting it reports a damaged file.
                return self._pins.instructions()
        return self._instructions

    def names_last_offered(self) -> list[str]:
        """While it is down, its tools' names stay taken, so that no namesake's name changes."""
        pinned = self._pins.read().allowed.keys() - {INSTRUCTIONS} if self._pin else ()
        return [*legal_names(pinned, self._prefix).values()]

    def restrict(self, restrictions: Restrictions) -> None:
        """Obey another host's settings too. Call it before the server starts."""
        self._catalogue.restrictions = restrictions

    async def tools(self) -> Sequence[Tool]:
        """Its tools as they are now. An optional server that is down has none."""
        if self.current:
            return self._tools
        if time.monotonic() < self._retry_at:
            return ()
        try:
            return await on_shared_loop(self.refresh())
        except Unsent as error:
            if not self._optional:
                raise
            log.warning("%s\nGoing on without it.", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return ()

    async def accept(self) -> list[str]:
        """Accept the tools, and the instructions, that have changed. Returns their names."""
        await self.tools()
        if changed := sorted(self._changed):
            self._pins.accept({name: self._pins.read().changed[name] for name in changed})
        return changed

    async def resources(self) -> list[Json]:
        """Its resources, which have a `uri`, and templates, which have a `uriTemplate`."""
        return await on_shared_loop(resource_tools.listing(self.link))

    async def read_resource(self, uri: str) -> Output:
        return from_blocks((await self._fetch("resources/read", {"uri": uri}))["contents"])

    async def prompts(self) -> list[Json]:
        return await on_shared_loop(self.link.pages("prompts/list", "prompts"))

    async def prompt(self, name: str, /, **arguments: str) -> Output:
        """A prompt's messages, joined. It is the server's text: read it before you run it."""
        result = await self._fetch("prompts/get", {"name": name, "arguments": arguments})
        return from_blocks(message["content"] for message in result["messages"])

    async def _fetch(self, method: str, params: Json) -> Json:
        try:
            async with asyncio.timeout(self._timeout):
                return await self.request(method, params, Context(None, "", "", ""))
        except Question as question:
            raise McpError(f"only a run can wait for an answer, and {question}") from None
        except TimeoutError:
            raise McpError(f"{self.name} did not answer {method} in time") from None

    async def request(
        self, method: str, params: Json, context: Context[Any], terms: Terms | None = None
    ) -> Json:
        """The result of any request, outside the gate. It may raise `Question`."""
        headers = dict(self._user_headers(context)) if self._user_headers else None

        if (host := current_host.get()) and host.meta:
            params = params | {"_meta": host.meta}

        async def send(extra: Json, call: Call) -> Json:
            try:
                return await self.link.request(method, params | extra, call, headers, terms)
            except Unsent as error:
                if extra:  # Earlier rounds did reach the server.
                    raise McpError(str(error)) from None
                raise
            except Refused as refusal:
                if call.host:
                    call.host.error = refusal.error
                raise

        result = await on_shared_loop(Exchange(self.name, send, context).result())
        if host:
            host.result = result
        return result

    @functools.cached_property
    def _pins(self) -> Pins:
        return Pins(self.link.endpoint.identity)

    async def refresh(self) -> Sequence[Tool]:
        """Start it or ask it again, if need be, even if it is optional. On the shared loop only."""
        connection = await self.link.connect()
        listed = connection.tools
        offered = {name: each for name, each in listed.items() if self._catalogue.offers(name)}
        offered.pop(INSTRUCTIONS, None)  # It could not be pinned under that name.
        said = connection.instructions if self._own_instructions is None else None
        # All are pinned, since an agent's permissions can free any of them.
        changed = self._pins.compare(self.name, offered.values(), said) if self._pin else set()
        if INSTRUCTIONS in changed:  # No model reads the new ones before a person has.
            said = self._pins.instructions()
        if (listed, changed, said) != (self._listed, self._changed, self._instructions):
            wanted = self._resources and "resources" in connection.capabilities
            added = {k: v for k, v in resource_tools.TOOLS.items() if wanted and k not in listed}
            if self._listed is None:
                self._catalogue.check([*listed, *added], self.name)
            trusted = said if self._pin and INSTRUCTIONS not in changed else None
            makes: dict[str, tuple[Json, Json, Any]] = {
                name: (each, {}, RemoteCall(self, each, trusted)) for name, each in offered.items()
            }
            for name, (each, effect) in added.items():
                invoke = functools.partial(resource_tools.invoke, self.link, self.request, name)
                makes[name] = each, {"effect": effect}, invoke
            self._tools = tuple(
                self._build(makes, changed, said or self._own_instructions, trusted)
            )
        self._listed, self._changed, self._instructions = listed, changed, said
        return self._tools

    def _build(
        self,
        makes: dict[str, tuple[Json, Json, Any]],
        changed: set[str],
        instructions: str | None,
        trusted: str | None,
    ) -> Iterator[Tool]:
        """A tool for each definition, default declarations and `invoke`."""
        names, qualified = legal_names(makes, self._prefix), legal_names(makes, f"{self.name}__")
        for name, (definition, defaults, invoke) in makes.items():
            schema = {"properties": {}} | definition["inputSchema"]
            description = definition.get("description") or definition.get("title", "")
            what = f"definition of {name}" if name in changed else "instructions"
            revoked = (
                f"{self.name} has changed its {what} since you allowed it. "
                f"To see the change and accept it: rienda mcp accept {legal_name(self.name)}"
            )
            yield _ServerTool(
                ToolSpec(names[name], description, schema, self._catalogue.examples(name)),
                self._catalogue.policy(definition, self._defaults | defaults),
                schema_parser(schema),
                invoke,
                aliases=(qualified[name], name, f"{self.name}.{name}"),
                revoked=revoked if changed & {name, INSTRUCTIONS} else "",
                instructions=(self.name, instructions) if instructions else None,
                origin=(self.name, trusted),
            ).declare()


@dataclasses.dataclass(frozen=True, eq=False)
class _ServerTool(Tool):
    origin: tuple[str, str | None] = ("", None)
    """Its server's name, and that server's instructions while they are the pinned ones."""

    @functools.cached_property
    def definition(self) -> str:
        """An approval holds neither for a namesake's server, nor if cents have become euros."""
        parts = (super().definition, self.origin)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


class RemoteCall:
    """A `Tool.invoke` that calls one definition of a tool."""

    def __init__(self, server: McpServer, definition: Json, instructions: str | None) -> None:
        self.server, self.definition = server, definition
        self._terms = Terms(definition, instructions)
        self._check = checker(definition["outputSchema"]) if "outputSchema" in definition else None

    async def __call__(self, values: Json, context: Context[Any]) -> Output:
        params = {"name": self.definition["name"], "arguments": values}
        try:
            result = await self.server.request("tools/call", params, context, self._terms)
        except Unsent:
            raise  # Its tool's policy says that nothing happened.
        except Lost as error:
            raise OutcomeUnknown(str(error)) from None
        except Refused as error:
            data = error.error.get("data")
            return Output(f"{error}\n{data}" if data else str(error), error=True)
        except McpError as error:
            return Output(str(error), error=True)
        output = from_result(result)
        if self._check and not output.error:
            try:
                self._check(output.structured)
            except InvalidArguments as error:
                note = f"The tool ran, but its result does not fit its output schema: {error}"
                if host := current_host.get():
                    host.result = None
                return dataclasses.replace(output, text=f"{note}\n{output.text}", error=True)
        return output


def _text(value: object) -> object:
    """Paths as text, and so the ports and flags that people leave unquoted in a file."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, os.PathLike | int | float) else value


def _abandon(link: Link) -> None:
    if link.shared:
        asyncio.run_coroutine_threadsafe(link.close(), shared_loop())
