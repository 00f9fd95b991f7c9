"""Finding the JSON in what a model wrote. A text with more than one reading is left as it is."""

import contextlib
import json
import re
from typing import Any

import msgspec

from rienda.core.arguments import decode_json
from rienda.core.messages import Json
from rienda.core.slips import Tidy, json_types, resolved

_FENCE = "```"
_LANGUAGE = re.compile(r"json\w*|\w+(?=[ \t]*\r?\n)", re.IGNORECASE)
_OPENING = re.compile(r"\{|(?:^|:)[ \t]*\[", re.MULTILINE)
"""In mid-sentence, a square bracket is more likely a citation than an array."""
_MEANT_AS_OBJECT = re.compile(r'(?:^|:|```(?:json)?)[ \t]*\{\s*"', re.MULTILINE)
_THINKING = re.compile(r"\A\s*<(think(?:ing)?)>.*?(?:</\1>|\Z)", re.DOTALL)
_DECORATION = " \t\r\n\"'`*.!"
_encode = msgspec.json.Encoder(decimal_format="number").encode


def json_within(text: str) -> str:
    """The one JSON value in a text, without a fence or words around it. Else the text itself."""
    return found[0] if (found := _value_and_rest(text)) else text


def answer_as_json(text: str, schema: Json) -> str:
    """The JSON that an answer means. If there is none, some text that the schema will refuse."""
    text, types = _THINKING.sub("", text).strip(), json_types(schema, schema)
    choices, any_text = _choices(schema, schema)
    if any_text and _is_prose(text, types):
        return _encode(text).decode()
    found = json_within(text)
    with contextlib.suppress(ValueError, RecursionError):
        value = decode_json(found)
        if isinstance(value, dict) and (tidy := Tidy(schema)(value)) != value:
            return _encode(tidy).decode()
        if isinstance(value, dict | list) or not choices or value in choices or value is None:
            return found
    matches = {each for each in choices if _bare(each) == _bare(found)}
    return _encode(matches.pop()).decode() if len(matches) == 1 else found


def _value_and_rest(text: str) -> tuple[str, str] | None:
    if _is_json(text):
        return text.strip(), ""
    before, fence, inside = text.partition(_FENCE)
    opening = _OPENING.search(text)
    if fence and not (opening and opening.start() < len(before)):
        language = _LANGUAGE.match(inside)
        for body in (inside[language.end() :], inside) if language else (inside,):
            value, _, rest = (body, "", "") if _is_json(body) else body.rpartition(_FENCE)
            if _is_json(value) and not _OPENING.search(rest):
                return value.strip(), rest
        return None
    if not opening:
        return None
    start = opening.end() - 1
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
    except ValueError, RecursionError:
        return None
    rest = text[end:]
    in_mid_sentence = rest.partition("\n")[0].strip(_DECORATION)
    return None if in_mid_sentence or re.search(r"[][{}]", rest) else (text[start:end], rest)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except ValueError, RecursionError:
        return False
    return True


def _is_prose(text: str, types: frozenset[str]) -> bool:
    """Where any text would do as the answer: whether this one is not meant as JSON."""
    found = _value_and_rest(text)
    if found is None or found[1].strip(_DECORATION):
        return not ("object" in types and _MEANT_AS_OBJECT.search(text))
    kinds = {"{": {"object"}, "[": {"array"}, '"': {"string"}, "n": {"null"}}
    kinds |= {"t": {"boolean"}, "f": {"boolean"}}
    return types.isdisjoint(kinds.get(found[0][0], {"number", "integer"}))


def _choices(schema: Any, root: Json, depth: int = 8) -> tuple[list[str | bool], bool]:
    """The words that a schema lists as values, and whether it accepts other text too."""
    schema = resolved(schema, root)
    if "const" in schema or "enum" in schema:
        listed = schema["enum"] if "enum" in schema else [schema["const"]]
        return [each for each in listed if isinstance(each, str | bool)], False
    if (options := schema.get("anyOf") or schema.get("oneOf")) and depth:
        found = [_choices(each, root, depth - 1) for each in options]
        return [word for words, _ in found for word in words], any(other for _, other in found)
    types = json_types(schema, root) if "type" in schema else ()
    return [True, False] if "boolean" in types else [], "string" in types


def _bare(word: str | bool) -> str:
    return str(word).rstrip(_DECORATION).lstrip(" \"'`*").casefold()
