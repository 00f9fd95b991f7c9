"""Users' own types, through pydantic's models. Importing those is slow, so it is done on demand."""

from typing import Any

import pydantic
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


def faults(error: pydantic.ValidationError) -> InvalidArguments:
    found = error.errors()
    fault = invalid((each["loc"], each["msg"]) for each in found)
    # Pydantic links each of its own kinds of error to its documentation.
    fault.from_user_code = any(
        each["type"] in ("value_error", "assertion_error") or "url" not in each for each in found
    )
    return fault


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
            raise faults(error) from None
