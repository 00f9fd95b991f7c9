"""Users' own types, through pydantic's models. Importing those is slow, so it is done on demand."""

import contextlib
import functools
import math
import operator
import re
import typing
from annotationlib import Format
from decimal import Decimal
from typing import Annotated, Any

import msgspec
import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from rienda.core.arguments import decode_json, invalid
from rienda.core.messages import Json
from rienda.errors import ConfigError, InvalidArguments
from rienda.tools.docstrings import annotated_texts, describe

_SPELLS_NO_NUMBER = re.compile(r'"\s*[+-]?(nan|inf|infinity|[\d._]+e\+?\d{3,})\s*"', re.IGNORECASE)


class SchemaForModels(GenerateJsonSchema):
    """Leaves out what costs tokens and tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        fields = schema["cls"].model_fields.items()
        hints = {
            self._key(name, field): Annotated[field.annotation, None, *field.metadata]
            for name, field in fields
        }
        return _described(super().model_schema(schema), hints)

    def _key(self, name: str, field: Any) -> str:
        alias = field.validation_alias
        return alias if self.by_alias and isinstance(alias, str) else name

    def dataclass_schema(self, schema: Any) -> Json:
        return _described(super().dataclass_schema(schema), _hints(schema["cls"]))

    def typed_dict_schema(self, schema: Any) -> Json:
        return _described(super().typed_dict_schema(schema), _hints(schema.get("cls", object)))

    def decimal_schema(self, schema: Any) -> Json:
        number = {key: float(schema[key]) for key in ("gt", "ge", "lt", "le") if key in schema}
        return self.float_schema({"type": "float", **number})  # type: ignore[typeddict-item]

    def json_or_python_schema(self, schema: Any) -> Json:
        """Marks `Secret[T]` as pydantic itself marks `SecretStr`."""
        serializer = schema.get("serialization", {}).get("function")
        is_secret = getattr(serializer, "__name__", "") == "_serialize_secret"
        return super().json_or_python_schema(schema) | ({"writeOnly": True} if is_secret else {})


def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True, format=Format.FORWARDREF)


def _described(schema: Json, hints: dict[str, Any]) -> Json:
    """Pydantic itself ignores plain text in `Annotated`."""
    for name, each in schema.get("properties", {}).items():
        describe(each, *annotated_texts(hints.get(name)))
    return schema


def validated(value: Any, validator: Any, core_schema: Any) -> Any:
    """A number too long for a float goes as a string, or pydantic would round it."""
    text = msgspec.json.encode(value)
    try:
        return validator.validate_json(text)
    except pydantic.ValidationError as error:
        raise _faults(error, text, core_schema) from None


def _faults(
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
        value = validated(decode_json(text), self._adapter.validator, self._adapter.core_schema)
        if _SPELLS_NO_NUMBER.search(text):
            revealed(value)  # It refuses these where they were taken for a number.
        return value


def revealed(value: Any) -> Any:
    """The JSON of a validated value, whole: no serializer or secret type may hide part of it."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidArguments(f"a number must be finite, not {value}")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        digits = f"{value:f}"  # One spelling for each number, so that equal calls look equal.
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if hasattr(value, "get_secret_value"):
        return revealed(value.get_secret_value())
    if hasattr(value, "__pydantic_fields_set__"):
        fields = type(value).model_fields
        return {(k in fields and fields[k].alias) or k: revealed(v) for k, v in value}
    if isinstance(value, list | tuple):
        return [revealed(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((revealed(each) for each in value), key=repr)
    if isinstance(value, dict):
        return {str(revealed(key)): revealed(each) for key, each in value.items()}
    if names := getattr(value, "__dataclass_fields__", None):
        return {name: revealed(getattr(value, name)) for name in names}
    return pydantic_core.to_jsonable_python(value, fallback=repr)
