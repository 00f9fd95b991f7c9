"""Any Python value as plain JSON data, with nothing shortened and no part dropped in silence."""

import dataclasses
import datetime
import enum
import inspect
import itertools
import math
import os
import types
import uuid
from collections.abc import (
    AsyncIterator,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from rienda.core.messages import Media
from rienda.core.prompts import STAND_IN
from rienda.core.secrets import PYDANTIC_MASK
from rienda.errors import OutcomeUnknown, described
from rienda.text import storable

MAX_ITEMS = 1_000_000
"""Of an iterator, which may never end."""
_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_SPELLED_WHOLE = frozenset(("Period", "Interval", "ObjectId", "URL", "ZoneInfo", "NameEmail"))
"""Types of common libraries whose `str` is their exact value."""
_DEFERRING = ("contextlib", "functools", "concurrent.futures._base")
"""The modules of context managers, partial functions and futures."""


def all_items(items: Iterable[Any]) -> Any:
    """A list. If a cursor or the like cannot be read, what to say in its place."""
    try:
        columns = [each[0] for each in getattr(items, "description", None) or ()]
        found = list(itertools.islice(items, MAX_ITEMS + 1))
    except Exception as error:
        if type(items).__module__ in ("builtins", "itertools"):  # The tool's own code has failed.
            raise
        return _Unreadable(items, error)
    check_length(found)
    return [_Pairs(columns, row) if columns and type(row) is tuple else row for row in found]


def check_length(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise OutcomeUnknown(f"it was stopped after giving {MAX_ITEMS:,} items")


class Conversion:
    """Converts one result, and notes what it met on the way."""

    def __init__(self, for_undo: bool = False) -> None:
        self._for_undo = for_undo
        self.has_text = False
        """Whether it could carry words. Numbers, dates and declared field names cannot."""
        self.media: list[Media] = []
        self.secrets: list[Any] = []
        self.differs_for_undo = False
        self.left_out: list[str] = []
        """What each part is that could not be converted."""

    def convert(self, value: Any) -> Any:
        """Raises `OutcomeUnknown` if the value is work that has not been done."""
        kind = type(value)
        if kind is int or kind is bool or value is None:
            return value
        if kind is str:
            self.has_text = self.has_text or value != ""
            return storable(value)
        if kind is float or kind is Decimal:
            return _number(value)
        if kind is list or kind is tuple:
            return [self.convert(each) for each in value]
        if kind is dict:
            return self._object(value.items())
        if kind in _TIMES:
            return value
        try:
            return self._other(value)
        except OutcomeUnknown, RecursionError:
            raise
        except Exception as error:  # Such as a database's object whose session has closed.
            if isinstance(value, Iterator):
                raise OutcomeUnknown(f"its result raised {described(error)}") from error
            return self._other(_Unreadable(value, error))

    def _object(self, pairs: Iterable[tuple[Any, Any]], declared: Collection[str] = ()) -> Any:
        """A name that comes again, as `id` does in a join, is numbered."""
        found: dict[str, Any] = {}
        last_number: dict[str, int] = {}
        for key, value in pairs:
            if not (isinstance(key, str) and key in declared):
                key = self.convert(key)
            name = first = key if isinstance(key, str) else _spelled(key)
            while name in found:
                last_number[first] = last_number.get(first, 1) + 1
                name = f"{first} ({last_number[first]})"
            found[name] = self.convert(value)
        return found

    def _other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self.convert(text_or_media(bytes(value)))
        if isinstance(value, Media):
            self.media.append(value)
            return self._stand_in(f"attachment {len(self.media)}, {value.name or value.mime}")
        if isinstance(value, _Unreadable):
            self.left_out.append(value.what)
            return self._stand_in(value.what)
        if hasattr(kind, "get_secret_value"):
            secret = value.get_secret_value()
            text = secret.decode(errors="replace") if isinstance(secret, bytes) else secret
            self.secrets.append(Conversion().convert(text))
            self.has_text = self.differs_for_undo = True
            return TwoForms(PYDANTIC_MASK, self.secrets[-1])
        if isinstance(value, _TIMES):  # A subclass, such as pandas' Timestamp and its NaT.
            return _time(value)
        if hasattr(kind, "model_dump") or hasattr(kind, "__pydantic_fields__"):
            return self._model(value)
        if (names := _attribute_names(kind)) and not hasattr(kind, "to_dict"):
            return self._object(((n, getattr(value, n)) for n in names if hasattr(value, n)), names)
        if isinstance(value, msgspec.Struct):
            fields = dict(_struct_fields(value))
            return self._object(fields.items(), fields)
        if isinstance(value, _Pairs):
            return self._object(zip(value.names, value.values, strict=True))
        if isinstance(value, Mapping):  # Where a name comes twice, `items` may repeat one value.
            return self._object(zip(value.keys(), value.values(), strict=True))
        if (columns := _row_names(value)) is not None:
            declared = getattr(kind, "__annotations__", ())
            return self._object(zip(columns, value, strict=True), declared)
        if (simpler := _simpler(value)) is not value:
            return self.convert(simpler)
        _refuse_undone_work(value)
        return self._other(_Unreadable(value))

    def _stand_in(self, what: str) -> Any:
        return self.convert(f"{STAND_IN}{what}]")

    def _model(self, value: Any) -> Any:
        """As pydantic dumps it, so that what its author excluded stays out."""
        names = getattr(type(value), "__pydantic_fields__", ())
        for name in names if hasattr(value, "_sa_instance_state") else ():
            getattr(value, name)  # After a commit, SQLModel holds no value until one is read.
        dump = getattr(value, "model_dump", None) or partial(
            value.__pydantic_serializer__.to_python, value
        )
        dumped = dump()
        is_object = isinstance(dumped, dict) and "root" not in names
        shown = self._object(dumped.items(), names) if is_object else self.convert(dumped)
        if self._for_undo and names and repr(aliased := dump(by_alias=True)) != repr(dumped):
            self.differs_for_undo = True
            return TwoForms(shown, Conversion().convert(aliased))
        return shown


class _Pairs:
    """Names with their values, where a name may come twice."""

    def __init__(self, names: Iterable[Any], values: Iterable[Any]) -> None:
        self.names, self.values = names, values


class _Unreadable:
    def __init__(self, value: Any, error: Exception | None = None) -> None:
        cause = f"raised {type(error).__name__} as it was read" if error else "has no JSON form"
        self.what = f"a {type(value).__name__}, which {cause}"


class TwoForms:
    """A part that an undo needs in another form than is shown: a secret, or fields by alias."""

    def __init__(self, shown: Any, for_undo: Any) -> None:
        self.shown, self.for_undo = shown, for_undo


encode_shown = msgspec.json.Encoder(enc_hook=attrgetter("shown"), decimal_format="number").encode
encode_for_undo = msgspec.json.Encoder(
    enc_hook=attrgetter("for_undo"), decimal_format="number"
).encode


def text_or_media(data: bytes) -> str | Media:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Media("application/octet-stream", data)


def _spelled(key: Any) -> str:
    text = encode_shown(key).decode()
    return msgspec.json.decode(text, type=str) if text.startswith('"') else text


def _number(value: float | Decimal) -> Any:
    if value.is_finite() if isinstance(value, Decimal) else math.isfinite(value):
        return value
    return None if Decimal(value).is_nan() else str(Decimal(value))


def _time(value: Any) -> Any:
    if value != value:
        return None
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    return value.isoformat()


def _attribute_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind)]
    attributes = getattr(kind, "__attrs_attrs__", ())
    return [each.name for each in attributes if not each.name.startswith("_")]


def _row_names(value: Any) -> Iterable[str] | None:
    """The columns of a named tuple, or of one row from a database or a NumPy table."""
    kind = type(value)
    if isinstance(value, Sequence) and hasattr(kind, "_fields"):
        return value._fields  # type: ignore[attr-defined, no-any-return]
    if hasattr(kind, "keys") and (isinstance(value, Sequence) or kind.__name__ == "Record"):
        return value.keys()  # type: ignore[no-any-return]
    if kind.__module__ == "numpy" and kind.__name__ in ("void", "record"):
        return value.dtype.names  # type: ignore[no-any-return]
    return None


def _simpler(value: Any) -> Any:
    """The same data in types that are nearer to JSON, or the value itself if none are known."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    for number in (int, float, Decimal):
        if isinstance(value, number):
            return number(value)
    if kind.__name__ in _SPELLED_WHOLE or isinstance(value, os.PathLike | uuid.UUID):
        return str(value)
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    libraries = {each.__module__.partition(".")[0] for each in kind.__mro__}
    if "numpy" in libraries and hasattr(kind, "tolist"):
        return _from_numpy(value)
    if "pandas" in libraries and (hasattr(kind, "index") or kind.__name__ == "NAType"):
        return _from_pandas(value)
    if "pyarrow" in libraries and hasattr(kind, "column_names"):
        columns = (each.to_pylist() for each in value.columns)
        return [_Pairs(value.column_names, row) for row in zip(*columns, strict=True)]
    for method in ("to_dicts", "to_pylist", "as_py", "to_list", "tolist", "to_dict"):
        if callable(getattr(kind, method, None)):
            return getattr(value, method)()
    if isinstance(value, Iterator | Sequence | Set | ValuesView):
        return all_items(value)
    return _by_pydantic(value)


def _struct_fields(value: msgspec.Struct) -> Iterator[tuple[str, Any]]:
    config = value.__struct_config__
    if config.tag_field:
        yield config.tag_field, config.tag
    for field in msgspec.structs.fields(value):
        if (each := getattr(value, field.name)) is not msgspec.UNSET:
            yield field.encode_name, each


def _from_numpy(value: Any) -> Any:
    if value.dtype.names:
        return list(value) if value.ndim else value[()]
    if value.dtype.kind in "Mm":  # In nanoseconds, `tolist` would give a bare number.
        return value.astype(str).tolist()
    plain = value.tolist()
    return Decimal(str(value)) if type(plain) is type(value) else plain  # A long double stays one.


def _from_pandas(value: Any) -> Any:
    """A table becomes a list of rows. Its index is a column too, unless it only counts them."""
    if not hasattr(value, "index"):
        return None
    index = value.index
    counts = index.names == [None] and index.tolist() == list(range(len(index)))
    if value.ndim == 1:
        return value.tolist() if counts else _Pairs(index, value.tolist())
    table = value if counts else value.reset_index(allow_duplicates=True)
    names = table.columns.tolist()
    return [_Pairs(names, row) for row in table.itertuples(index=False, name=None)]


def _by_pydantic(value: Any) -> Any:
    """It knows addresses, URLs, fractions, patterns and more."""
    import pydantic_core

    try:
        return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        return value


def _refuse_undone_work(value: Any) -> None:
    if inspect.iscoroutine(value):
        value.close()
    waits = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
    if waits or inspect.isroutine(value) or type(value).__module__ in _DEFERRING:
        raise OutcomeUnknown(f"it returned work that has not been done (a {type(value).__name__})")
