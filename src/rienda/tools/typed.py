"""Users' own types, through pydantic's models. Importing those is slow, so it is done on demand."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.tools.signature import Built, faults


class _ForModels(GenerateJsonSchema):
    """Leaves out what costs tokens and tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> Json:
        number = {key: float(schema[key]) for key in ("gt", "ge", "lt", "le") if key in schema}
        return self.float_schema({"type": "float", **number})  # type: ignore[typeddict-item]


def of_any_types(name: str, parameters: Sequence[inspect.Parameter]) -> Built:
    # Fields get neutral names, because a parameter may be called `json`, `schema` or `_id`.
    names = {f"p{index}": each.name for index, each in enumerate(parameters)}
    fields: dict[str, Any] = {
        field: (
            Annotated[each.annotation, pydantic.Field(alias=each.name)],
            ... if each.default is each.empty else each.default,
        )
        for field, each in zip(names, parameters, strict=True)
    }
    try:
        model = pydantic.create_model(
            name, __config__=pydantic.ConfigDict(extra="forbid"), **fields
        )
        schema: Json = model.model_json_schema(schema_generator=_ForModels)
    except pydantic.PydanticUserError as error:
        cause = error.message.partition(". ")[0]
        raise ConfigError(f"a parameter of {name} has no JSON form: {cause}") from None
    del schema["title"]

    def validate(text: bytes) -> dict[str, Any]:
        found = vars(model.model_validate_json(text))
        return {name: found[field] for field, name in names.items()}

    return schema, validate


class OutputType:
    """The schema and validator for a run's answer."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self.schema: Json = self._adapter.json_schema(schema_generator=_ForModels)
        except pydantic.PydanticUserError as error:
            raise ConfigError(f"output={kind!r} has no JSON form: {error.message}") from None

    def parse(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise faults(error) from None
