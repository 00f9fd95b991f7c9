"""Users' own types, through pydantic's models. Importing those is slow, so it is done on demand."""

import contextlib
import functools
import operator
from typing import Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from rienda.core.arguments import invalid
from rienda.core.messages import Json
from rienda.errors import ConfigError, InvalidArguments


class SchemaForModels(GenerateJsonSchema):
    """Leaves out what costs tokens and tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> Json:
        number = {key: float(schema[key]) for key in ("gt", "ge", "lt", "le") if key in schema}
        return self.float_schema({"type": "float", **number})  # type: ignore[typeddict-item]

    def json_or_python_schema(self, schema: Any) -> Json:
        """Marks `Secret[T]` as pydantic itself marks `SecretStr`."""
        serializer = schema.get("serialization", {}).get("function")
        is_secret = getattr(serializer, "__name__", "") == "_serialize_secret"
        return super().json_or_python_schema(schema) | ({"writeOnly": True} if is_secret else {})


def faults(
    error: pydantic.ValidationError, text: str | bytes, core_schema: Any
) -> InvalidArguments:
    """What was wrong with that JSON text, and whether the words may come from elsewhere."""
    found = error.errors()
    fault = invalid((each["loc"], each["msg"]) for each in found)
    # Pydantic links each of its own kinds of error to its documentation.
    fault.from_user_code = any(
        each["type"] in ("value_error", "assertion_error") or "url" not in each for each in found
    )
    # A validator may itself validate something, and then its errors pass as pydantic's own.
    if "'type': 'function-" in repr(core_schema):
        with contextlib.suppress(ValueError):  # No validator has run on what is not JSON.
            given = pydantic_core.from_json(text)
            fault.from_user_code |= not all(_is_about(given, each) for each in found)
    return fault


def _is_about(given: Any, error: pydantic_core.ErrorDetails) -> bool:
    """Whether the error's place is in the given value, and its input is what stands there."""
    place = error["loc"][:-1] if error["type"] == "missing" else error["loc"]
    try:
        return bool(functools.reduce(operator.getitem, place, given) == error["input"])
    except LookupError, TypeError:
        return False


class OutputType:
    """The schema and validator for a run's answer."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self.schema: Json = self._adapter.json_schema(schema_generator=SchemaForModels)
        except pydantic.PydanticUserError as error:
            raise ConfigError(f"output={kind!r} has no JSON form: {error.message}") from None

    def parse(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise faults(error, text, self._adapter.core_schema) from None
