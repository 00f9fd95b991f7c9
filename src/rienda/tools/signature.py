"""A function's parameters as a JSON Schema, and the validation of its arguments."""

import inspect
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any

import msgspec
import pydantic
import pydantic_core

from rienda.core.messages import Json
from rienda.errors import ConfigError, InvalidArguments
from rienda.tools.secret_paths import secret_paths
from rienda.tools.typed import SchemaForModels, faults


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
            self.schema: Json = self._model.model_json_schema(schema_generator=SchemaForModels)
        except pydantic.PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(f"a parameter of {name} has no JSON form: {cause}") from None
        del self.schema["title"]
        properties = self.schema["properties"]
        for key, note in notes.items():
            if note and key in properties:
                properties[key].setdefault("description", note)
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
        text = msgspec.json.encode(arguments)
        try:
            found = vars(self._model.model_validate_json(text))
        except pydantic.ValidationError as error:
            raise faults(error, text, self._model.__pydantic_core_schema__) from None
        values = {name: found[field] for field, name in self._names.items()}
        return values, {name: _revealed(value) for name, value in values.items()}


def _revealed(value: Any) -> Any:
    """The JSON of a validated value, whole: no serializer or secret type may hide part of it."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidArguments(f"a number must be finite, not {value}")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        digits = f"{value:f}"  # One spelling for each number, so that equal calls look equal.
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if hasattr(value, "get_secret_value"):
        return _revealed(value.get_secret_value())
    if hasattr(value, "__pydantic_fields_set__"):
        fields = type(value).model_fields
        return {(k in fields and fields[k].alias) or k: _revealed(v) for k, v in value}
    if isinstance(value, list | tuple):
        return [_revealed(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((_revealed(each) for each in value), key=repr)
    if isinstance(value, dict):
        return {str(_revealed(key)): _revealed(each) for key, each in value.items()}
    if names := getattr(value, "__dataclass_fields__", None):
        return {name: _revealed(getattr(value, name)) for name in names}
    return pydantic_core.to_jsonable_python(value, fallback=repr)
