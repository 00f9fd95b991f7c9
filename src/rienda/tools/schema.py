"""Tools whose arguments are described by a JSON Schema."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import msgspec

from rienda.core.arguments import invalid
from rienda.core.declarations import check_table
from rienda.core.messages import Example, Json, ToolSpec
from rienda.core.policy import Declarations, Policy
from rienda.core.schema_drafts import for_validating
from rienda.core.signatures import signature_of
from rienda.core.slips import Tidy
from rienda.errors import InvalidArguments
from rienda.tools.base import Context, Tool
from rienda.tools.invoke import Invoker

_encode = msgspec.json.Encoder(decimal_format="number").encode


def _no_fetch(uri: str) -> Any:
    raise ValueError(f"{uri} is outside the schema, and is never fetched")


def checker(schema: Json) -> Callable[[Any], None]:
    """A function that raises `InvalidArguments` for a value that does not fit the schema."""

    @functools.cache
    def validator() -> Any:
        import jsonschema_rs

        # The library knows neither OpenAPI's `nullable` nor an old draft that is not named.
        if b'"nullable"' not in _encode(schema):
            with contextlib.suppress(ValueError, jsonschema_rs.ReferencingError):
                return jsonschema_rs.validator_for(schema, retriever=_no_fetch)
        try:
            return jsonschema_rs.validator_for(for_validating(schema), retriever=_no_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).partition("\n")[0]
            raise InvalidArguments(f"the schema itself is invalid: {cause}") from None

    def check(value: Any) -> None:
        if not validator().is_valid(value):
            raise invalid((e.instance_path, e.message) for e in validator().iter_errors(value))

    return check


def schema_parser(schema: Json) -> Callable[[Json], tuple[dict[str, Any], Json]]:
    """A `Tool.parse` for that schema."""
    check, tidy = checker(schema), Tidy(schema)

    def parse(arguments: Json) -> tuple[dict[str, Any], Json]:
        text = _encode(tidy(arguments))
        values = msgspec.json.decode(text)
        check(values)
        return values, msgspec.json.decode(text)

    return parse


def schema_tool(
    name: str,
    description: str,
    parameters: Json,
    function: Callable[..., Any],
    *,
    examples: Sequence[Example] = (),
    **declarations: Unpack[Declarations],
) -> Tool:
    """A tool from a JSON Schema. `function` takes the arguments' dict, and may take a Context."""
    check_table(declarations, name)
    wants_context = len(signature_of(function).parameters) > 1

    def bind(values: dict[str, Any], context: Context[Any]) -> Callable[[], Any]:
        return functools.partial(function, values, *((context,) if wants_context else ()))

    spec = ToolSpec(name, description, parameters, tuple(examples))
    return Tool(spec, Policy(**declarations), schema_parser(parameters), Invoker(function, bind))
