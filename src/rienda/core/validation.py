"""The gate's first question: is this a well-formed call of a tool, and which call is it?"""

import contextlib
import hashlib
from collections.abc import Collection
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from rienda.core import prompts
from rienda.core.arguments import decode_arguments
from rienda.core.calls import CallState
from rienda.core.messages import Json, ToolSpec
from rienda.core.policy import Policy
from rienda.core.secrets import MASK, PYDANTIC_MASK, holds_mask, secret_values
from rienda.errors import InvalidArguments, described


class GatedTool(Protocol):
    """What the gate needs to know of a tool."""

    @property
    def name(self) -> str: ...
    @property
    def spec(self) -> ToolSpec: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def definition(self) -> str: ...
    @property
    def argument_names(self) -> Collection[str]: ...
    @property
    def defaults(self) -> Json: ...
    @property
    def hands_over(self) -> bool: ...

    def parse(self, arguments: Json, /) -> tuple[dict[str, Any], Json]: ...


class Request(Struct):
    """A tool's name and the arguments to validate, or the fault that kept them from being read."""

    tool: str
    given: Json
    fault: InvalidArguments | None = None


class Validated(Struct):
    values: dict[str, Any]
    """What the tool's function gets."""
    arguments: Json
    """The same as JSON, which is what is stored and shown."""
    tool: str
    identity: Json
    """What equal calls share."""
    known_fingerprint: str | None = None

    @property
    def fingerprint(self) -> str:
        """Worked out on demand, since most reads need none."""
        if self.known_fingerprint is None:
            self.known_fingerprint = fingerprint(self.tool, self.identity)
        return self.known_fingerprint


def requested(call: CallState) -> Request:
    """A person's edit, or else what was proposed. A call of `use_tool` is the one inside it."""
    if call.edit:
        return Request(call.tool, call.edit.value)
    request = Request(call.call.name, {})
    try:
        request.given = decode_arguments(call.call.arguments)
        if request.tool == "use_tool" and call.origin == "model":
            request = _unwrapped(request.given)
    except InvalidArguments as error:
        request.fault = error
    if call.origin == "plan" and holds_mask(request.given, PYDANTIC_MASK):
        request.fault = InvalidArguments("a secret in an earlier result cannot be an argument")
    if call.origin in ("plan", "undo") and holds_mask(request.given, prompts.STAND_IN):
        request.fault = InvalidArguments("it needs a part of a result that has no JSON form")
    if call.cut_off:
        request.fault = InvalidArguments(prompts.CUT_OFF)
    return request


def _unwrapped(given: Json) -> Request:
    name, inner = given.get("name"), given.get("arguments")
    inner = decode_arguments(inner) if isinstance(inner, str) else inner
    if not isinstance(name, str) or not isinstance(inner, dict):
        raise InvalidArguments("use_tool takes a tool's name, and its arguments as an object")
    return Request(name, inner)


def parsed(tool: GatedTool, given: Json) -> tuple[dict[str, Any], Json]:
    try:
        return tool.parse(given)
    except InvalidArguments:
        raise
    except Exception as error:  # A user's own validator may raise anything.
        fault = InvalidArguments(f"the arguments could not be checked: {described(error)}")
        fault.from_user_code = True
        raise fault from error


def validated(tool: GatedTool, given: Json) -> Validated:
    for name in tool.policy.secret:
        for mask in (MASK, PYDANTIC_MASK):
            if holds_mask(secret_values(given, [name]), mask):
                raise InvalidArguments(f"{name} holds the mask {mask}, and not the secret itself")
    values, arguments = parsed(tool, given)
    # A default that is made anew each time, such as an id, is no part of a call's identity.
    steady = (
        tool.policy.effect == "read" or arguments == given or parsed(tool, given)[1] == arguments
    )
    identity = arguments if steady else given
    if defaults := tool.defaults:  # Spelling out a default makes no new call.
        identity = {k: v for k, v in identity.items() if k not in defaults or v != defaults[k]}
    return Validated(values, arguments, tool.name, identity)


def values_for(tool: GatedTool, given: Json, arguments: Json) -> dict[str, Any] | None:
    """New values for the tool that equal those arguments, if validation still gives any."""
    for source in (given, arguments):
        with contextlib.suppress(InvalidArguments):
            values, now = parsed(tool, source)
            if now == arguments:
                return values
    return None


def fingerprint(tool: str, arguments: Json) -> str:
    """Equal for equal calls, whatever the order of keys or the spelling of a whole number."""
    text = msgspec.json.encode([tool, _whole(arguments)], order="sorted")
    return hashlib.sha256(text).hexdigest()[:32]


def _whole(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
