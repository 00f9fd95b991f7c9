"""How a cap gets its amount and its key from a call's arguments."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

from rienda.core.signatures import signature_of
from rienda.errors import ConfigError, nearest

Source = str | Callable[..., Any]
"""An argument's name, a function of some arguments by name, or a function of their mapping."""
_GOT_ALL = "the function's parameter matches no argument, so it got all of them"


def arguments_read(source: Source, known: Collection[str]) -> list[str] | None:
    """The arguments that a source reads, or None if it takes the mapping of them all.

    A name or a parameter that fits none of the `known` arguments is a `ConfigError`.
    """
    if isinstance(source, str):
        return [source] if source in known else _refuse(source, known)
    if inspect.iscoroutinefunction(source):
        raise ConfigError("a cap's function cannot be async")
    try:
        parameters = [*signature_of(source).parameters.values()]
    except ValueError:  # Some built-in callables have no signature.
        return None
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
        return None
    strangers = [p for p in named if p.name not in known]
    for each in strangers:
        if resembles(each.name, known) and not _spells_an_argument(source, known):
            _refuse(each.name, known)
    unfilled = [p for p in strangers if p.default is p.empty]
    takes_all = len(named) < len(parameters)
    if unfilled and (takes_all or unfilled != parameters[:1] or strangers != named):
        _refuse(unfilled[0].name, known)
    if unfilled:
        return None
    return [*known] if takes_all else [p.name for p in named if p.name in known]


def resembles(name: str, known: Collection[str]) -> bool:
    """Whether a name looks like a slip for a known one, as `customer` does for `customer_id`."""
    words = set(name.lower().split("_"))
    others = [set(each.lower().split("_")) for each in known]
    shares_words = any(words <= other or other <= words for other in others)
    return shares_words or bool(difflib.get_close_matches(name, known, cutoff=0.8))


def _spells_an_argument(function: Callable[..., Any], known: Collection[str]) -> bool:
    """True of `lambda order: order["order_id"]`, which does mean the mapping."""
    constants = function.__code__.co_consts if hasattr(function, "__code__") else ()
    return any(isinstance(each, str) and each in known for each in constants)


def _refuse(name: str, known: Collection[str]) -> NoReturn:
    raise ConfigError(f"its cap reads {name!r}, which is no argument. {nearest(name, known)}")


def read(source: Source, known: Collection[str], values: Mapping[str, Any]) -> Any:
    if isinstance(source, str):
        return values.get(source)
    names = arguments_read(source, known)
    if names is None:
        mapping = _AllArguments(values)
        found = source(mapping)
        if mapping.inspected and not mapping.was_read:  # As `lambda recipients: len(recipients)`.
            raise ConfigError(_GOT_ALL)
        return found
    return source(**{name: values[name] for name in names if name in values})


class _AllArguments(Mapping[str, Any]):
    """It cannot be compared or made into text, as a function that expects one argument would."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self.inspected, self.was_read = values, False, False

    def __getitem__(self, name: str) -> Any:
        self.was_read = True
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        self.inspected, self.was_read = True, self.was_read or name in self._values
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        self.inspected = True
        return iter(self._values)

    def __len__(self) -> int:
        self.inspected = True
        return len(self._values)

    def __repr__(self) -> NoReturn:
        raise ConfigError(_GOT_ALL)

    def __eq__(self, other: object) -> NoReturn:
        self.__repr__()
