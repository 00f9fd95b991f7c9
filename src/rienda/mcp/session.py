"""The SDK's session, adjusted to servers as they are found."""

import asyncio
import importlib.metadata
from collections.abc import Callable, Mapping
from typing import Any

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.client.session import MessageHandlerFnT
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from pydantic import BaseModel

from rienda.core.messages import Json
from rienda.mcp.calls import Switchboard, current_call
from rienda.mcp.endpoint import McpError, log
from rienda.mcp.transports import Streams

VERSION = importlib.metadata.version("rienda")


def wire(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


class Dispatcher(JSONRPCDispatcher[Any]):
    """Says when its stream ends, speaks for a host, and keeps an odd tool from spoiling a list."""

    on_end: Callable[[], None]

    async def run(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().run(*args, **kwargs)
        finally:
            self.on_end()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, *args: Any, **kwargs: Any
    ) -> Json:
        call, meta = current_call.get(), (params or {}).get("_meta", {})
        if call and call.host and types.CLIENT_CAPABILITIES_META_KEY in meta:
            meta[types.CLIENT_CAPABILITIES_META_KEY] = call.host.capabilities
            if call.host.log_level:
                meta[types.LOG_LEVEL_META_KEY] = call.host.log_level
        result = await super().send_raw_request(method, params, *args, **kwargs)
        if method == "tools/list" and isinstance(result.get("tools"), list):
            result["tools"] = [tool for tool in map(_mended, result["tools"]) if tool]
        elif method == "tools/call" and result.get("resultType", "complete") == "complete":
            result.setdefault("content", [])
        return result


def _mended(tool: Any) -> Json | None:
    try:
        mended = {key: value for key, value in tool.items() if value is not None}
        schema = {"type": "object", **mended.get("inputSchema", {})}
        for key, kind in (("properties", dict), ("required", list)):
            if not isinstance(schema.get(key, kind()), kind):
                del schema[key]
        mended["inputSchema"] = schema
        types.Tool.model_validate(mended, by_name=False)
        if schema["type"] == "object":
            return mended
    except AttributeError, TypeError, ValueError:
        pass
    log.warning("left out a tool whose definition is not valid MCP: %.200r", tool)
    return None


def new_session(
    streams: Streams,
    board: Switchboard,
    sampling: bool,
    on_notification: MessageHandlerFnT,
    on_end: Callable[[], None],
) -> ClientSession:
    def asker(method: str, result: type[BaseModel]) -> Any:
        async def ask(context: object, params: BaseModel) -> BaseModel:
            try:
                response = await board.ask({"method": method, "params": wire(params)})
            except McpError as error:
                return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
            return result.model_validate(response)

        return ask

    dispatcher = Dispatcher(*streams)
    dispatcher.on_end = on_end
    sample = asker("sampling/createMessage", types.CreateMessageResult) if sampling else None
    return ClientSession(
        dispatcher=dispatcher,
        client_info=types.Implementation(name="rienda", version=VERSION),
        elicitation_callback=asker("elicitation/create", types.ElicitResult),
        sampling_callback=sample,
        message_handler=on_notification,
        validate_tool_results=False,
    )


async def negotiate(session: ClientSession, patience: float | None) -> None:
    """Agree on the newest revision that both speak.

    An old server may ignore `server/discover`, so after `patience` seconds `initialize` follows it.
    A new server that was only slow to start answers the first and refuses the second.
    """
    probe = asyncio.ensure_future(session.discover())
    try:
        await asyncio.wait([probe], timeout=patience)
        if probe.done():
            error = probe.exception()
            if error is None:
                return
            answered = isinstance(error, MCPError | RuntimeError | ValueError)
            if not answered or (isinstance(error, ConnectionClosedError) and error.__cause__):
                raise error
        try:
            await session.initialize()
        except MCPError as error:
            if error.code == types.UNSUPPORTED_PROTOCOL_VERSION:
                await session.discover()
            elif session.discover_result is None:
                raise
    finally:
        probe.cancel()
        await asyncio.gather(probe, return_exceptions=True)
