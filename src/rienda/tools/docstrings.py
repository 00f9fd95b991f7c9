"""What an author wrote for the model, in a docstring or in `Annotated`. None of it is dropped."""

import builtins
import re
import typing
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal

_HEADING = re.compile(r"(keyword |other )?(args|arguments|parameters|params):?", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_MARKUP = frozenset(("param", "parameter", "arg", "argument", "key", "keyword", "optional"))
_TYPE_WORDS = frozenset((*dir(builtins), "or", "of", "optional", "string", "date", "datetime"))


def read_docstring(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """What it says of each of those parameters, and before that all the rest."""
    if "\n" not in text or not any(name in text for name in names):
        return text, {}
    import docstring_parser

    lines, notes = text.splitlines(), {}
    for entry in docstring_parser.parse(text).params:
        note, name, kind = entry.description or "", entry.arg_name, entry.type_name or ""
        is_new = name in names and name not in notes
        if is_new and note and (place := _place(lines, name, kind, note)):
            notes[name] = note if _is_only_a_type(kind) else f"{note} ({kind})"
            del lines[place]
    return _without_empty_headings(lines), notes


def _is_only_a_type(kind: str) -> bool:
    """The schema says that already, unlike `cents` or `{'a', 'b'}`."""
    return all(
        word in _TYPE_WORDS or (word[0].isupper() and not word.isupper())
        for word in re.findall(r"[\w'\"]+", kind)
    )


def _place(lines: list[str], name: str, kind: str, note: str) -> slice | None:
    """The lines of a parameter's entry, if they say nothing but its name, type and note."""
    wanted = {name, *_WORD.findall(note)}
    allowed = wanted | _MARKUP | set(_WORD.findall(kind))
    length = len(note.splitlines())
    for start in (number for number, line in enumerate(lines) if name in line):
        for end in (start + length, start + length + 1):  # The note may begin on the next line.
            if wanted <= set(_WORD.findall(" ".join(lines[start:end]))) <= allowed:
                return slice(start, end)
    return None


def _without_empty_headings(lines: list[str]) -> str:
    paragraphs = re.split(r"\n\s*\n", "\n".join(lines))
    kept = (each for each in paragraphs if not _HEADING.fullmatch(each.strip("-\n ")))
    return "\n\n".join(kept).strip()


def annotated_texts(hint: Any) -> Iterator[str]:
    """The texts in a hint such as `list[Annotated[str, "An IATA code"]]`."""
    origin, inside = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        yield from annotated_texts(inside[0])
        for each in inside[1:]:
            if isinstance(text := getattr(each, "documentation", each), str):
                yield text
    elif isinstance(hint, typing.TypeAliasType):
        if typing.get_origin(hint.__value__) is Annotated:  # Any deeper, it may name itself.
            yield from annotated_texts(Annotated[Any, *hint.__value__.__metadata__])
    elif origin is not Literal:
        for each in inside:
            yield from annotated_texts(each)


def describe(schema: dict[str, Any], *texts: str) -> None:
    """Add those texts to the schema's description, each once."""
    if parts := [*dict.fromkeys(filter(None, (schema.get("description"), *texts)))]:
        schema["description"] = "\n".join(parts)
