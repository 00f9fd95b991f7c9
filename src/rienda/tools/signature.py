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
        self.secrets = [k for k, v in properties.items() if _hides_secret(v, self.schema, set())]

    def parse(self, arguments: Json) -> tuple[dict[str, Any], Json]:
        try:
            found = vars(self._model.model_validate_json(msgspec.json.encode(arguments)))
        except pydantic.ValidationError as error:
            raise faults(error) from None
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


def _hides_secret(schema: Any, root: Json, seen: set[str]) -> bool:
    if isinstance(schema, list):
        return any(_hides_secret(each, root, seen) for each in schema)
    if not isinstance(schema, dict):
        return False
    if isinstance(ref := schema.get("$ref"), str) and ref not in seen:
        seen.add(ref)
        return _hides_secret(root["$defs"][ref.rpartition("/")[2]], root, seen)
    return schema.get("format") == "password" or _hides_secret([*schema.values()], root, seen)
