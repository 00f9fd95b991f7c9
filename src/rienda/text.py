"""Keeps other people's text as text: in the journal, in a terminal and in an approval."""

import re
import unicodedata

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BLANK_LETTERS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def storable(text: str) -> str:
    """The text without lone surrogates, which JSON cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def inert(text: str) -> str:
    """Prose that cannot move a terminal's cursor or reorder what is around it."""
    return _CONTROLS.sub(lambda found: _escaped(found[0]), text.replace("\r\n", "\n"))


def visible(text: str, keep: str = "\n\t") -> str:
    """Text for someone who must judge it: every character that would not show is spelled out."""
    hidden = {
        ord(each): _escaped(each)
        for each in set(text).difference(keep + " ")
        if unicodedata.category(each)[0] in "CZ" or _BLANK_LETTERS.match(each)
    }
    return text.translate(hidden)
