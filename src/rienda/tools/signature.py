"""A function's parameters as a JSON Schema, and the validation of its arguments."""

import inspect
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import pydantic_core
from pydantic_core import core_schema

from rienda.core.messages import Json
from rienda.errors import InvalidArguments
from rienda.tools.arguments import invalid

Built = tuple[Json, Callable[[bytes], dict[str, Any]]]
"""A schema, and the function from JSON to the values of the parameters."""
_SCALARS: dict[type, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema()),
    int: ("integer", core_schema.int_schema()),
    float: ("number", core_schema.float_schema()),
    Decimal: ("number", core_schema.decimal_schema()),
    bool: ("boolean", core_schema.bool_schema()),
}


class Signature:
    def __init__(
        self, name: str, parameters: Sequence[inspect.Parameter], notes: dict[str, str]
    ) -> None:
        if all(map(_is_scalar, parameters)):
            self.schema, self._validate = of_scalars(parameters)
        else:
            from rienda.tools.typed import of_any_types

            self.schema, self._validate = of_any_types(name, parameters)
        properties = self.schema["properties"]
        for key, note in notes.items():
            if note and key in properties:
                properties[key].setdefault("description", note)
        self.secrets = [k for k, v in properties.items() if _hides_secret(v, self.schema, set())]

    def parse(self, arguments: Json) -> tuple[dict[str, Any], Json]:
        try:
            values = self._validate(msgspec.json.encode(arguments))
        except pydantic_core.ValidationError as error:
            raise faults(error) from None
        return values, {name: _revealed(value) for name, value in values.items()}


def _is_scalar(parameter: inspect.Parameter) -> bool:
    kind, default = parameter.annotation, parameter.default
    plain = default is parameter.empty or type(default) in (str, int, bool)
    return plain and type(kind) is type and kind in _SCALARS


def of_scalars(parameters: Sequence[inspect.Parameter]) -> Built:
    """pydantic's own validator, without the model layer that takes a sixth of a start to load."""
    fields, properties, required = {}, {}, []
    for each in parameters:
        kind, checked = _SCALARS[each.annotation]
        if each.default is each.empty:
            properties[each.name] = {"type": kind}
            required.append(each.name)
        else:
            properties[each.name] = {"default": each.default, "type": kind}
            checked = core_schema.with_default_schema(checked, default=each.default)
        fields[each.name] = core_schema.typed_dict_field(checked, required=each.name in required)
    schema: Json = {"additionalProperties": False, "properties": properties}
    schema |= {"required": required, "type": "object"} if required else {"type": "object"}
    whole = core_schema.typed_dict_schema(fields, extra_behavior="forbid")
    return schema, pydantic_core.SchemaValidator(whole).validate_json


def faults(error: pydantic_core.ValidationError) -> InvalidArguments:
    return invalid((each["loc"], each["msg"]) for each in error.errors())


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
