"""A function's parameters as a JSON Schema, and the validation of its arguments."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any

import pydantic

from rienda.core.messages import Json
from rienda.errors import ConfigError
from rienda.tools.docstrings import describe
from rienda.tools.secret_paths import secret_paths
from rienda.tools.typed import SchemaForModels, revealed, validated


class _SchemaOfArguments(SchemaForModels):
    def generator_schema(self, schema: Any) -> Json:
        raise pydantic.PydanticUserError(
            "an Iterable can be read only once, and the gate reads it first: use a list", code=None
        )


class Signature:
    def __init__(
        self, name: str, parameters: Sequence[inspect.Parameter], notes: dict[str, str]
    ) -> None:
        # Fields get neutral names, because a parameter may be called `json`, `schema` or `_id`.
        self._names = {f"p{index}": each.name for index, each in enumerate(parameters)}
        fields: dict[str, Any] = {
            field: (
                Annotated[each.annotation, pydantic.Field(alias=each.name)],
                ... if each.default is each.empty else each.default,
            )
            for field, each in zip(self._names, parameters, strict=True)
        }
        try:
            strict = pydantic.ConfigDict(extra="forbid")
            self._model = pydantic.create_model(name, __config__=strict, **fields)
            self.schema: Json = self._model.model_json_schema(schema_generator=_SchemaOfArguments)
        except pydantic.PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(f"a parameter of {name} has no JSON form: {cause}") from None
        del self.schema["title"]
        properties = self.schema["properties"]
        for key in notes.keys() & properties.keys():
            describe(properties[key], notes[key])
        self.secrets = [path for field in self._names for path in self._secrets_in(field)]

    def _secrets_in(self, field: str) -> list[str]:
        name = self._names[field]
        paths = secret_paths(self.schema["properties"].get(name), self.schema, name)
        if paths in ([], [name]):
            return paths
        # With aliases a value has several spellings, and a path would fit only one of them.
        plain = self._model.model_json_schema(by_alias=False, schema_generator=SchemaForModels)
        return paths if paths == secret_paths(plain["properties"][field], plain, name) else [name]

    def parse(self, arguments: Json) -> tuple[dict[str, Any], Json]:
        model = self._model
        found = vars(
            validated(arguments, model.__pydantic_validator__, model.__pydantic_core_schema__)
        )
        values = {name: found[field] for field, name in self._names.items()}
        return values, {name: revealed(value) for name, value in values.items()}
