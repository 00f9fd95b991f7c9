"""Which attachments a provider refused, and how they are left out of a conversation."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from rienda.core.messages import Assistant, Media, Message, Result, User
from rienda.models.failures import Failed

_NAMED = (
    r"image|\bpdf|audio|video|attachment|\bdocument\b|\bfile\b|_file|file_|media.?type|inline.?data"
)
_UNREADABLE = r"image: unknown|(load|decode|process)\w* (the )?image|invalid image"
"""How Ollama and llama.cpp blame an image for what they report as their own fault."""
_TOO_MANY = r"many.image|too (many|much) (image|media|file)|(most|maximum( of)?) \d+ (image|pdf)"
_POLICY = r"_policy|content.?filter|invalid_prompt"
_TEXT = re.compile(r"text/|application/(x-|.*\+)?(json|ndjson|xml|yaml|toml|sql|sh|javascript)\b")
_PLACE = re.compile(r"\b(?:messages|input|contents)(?:\.\w+|\[\d+\])+")
_MOST_TRIED_ALONE = 3


class Attachment(NamedTuple):
    key: str
    media: Media
    new: bool
    """No reply has come since it was added."""


def is_text(media: Media) -> bool:
    return _TEXT.match(media.mime) is not None


def label(media: Media) -> str:
    return " ".join(filter(None, (media.name, f"({media.mime}, {len(media.data)} bytes)")))


def _key(message: User | Result, media: Media) -> str:
    """It covers the message too, so that a file which is fetched again gets another chance."""
    owner = message.call.id if isinstance(message, Result) else message.text
    return hashlib.sha256(owner.encode(errors="replace") + media.data).hexdigest()[:16]


def without[M: User | Result](message: M, keys: frozenset[str]) -> M:
    """The message, with a note for the model in place of each of those attachments."""
    gone = [media for media in message.media if _key(message, media) in keys]
    if not gone:
        return message
    notes = (
        f"[Attachment {label(media)} was left out, because the model's provider refused it. "
        "It may be too large, damaged, of a kind that you cannot read, or one too many]"
        for media in gone
    )
    text = "\n\n".join(filter(None, (message.text, *notes)))
    return replace(message, text=text, media=tuple(m for m in message.media if m not in gone))


def suspects(messages: Sequence[Message], left_out: frozenset[str]) -> list[Attachment]:
    """The attachments that could be refused, oldest first."""
    replies = (at for at, message in enumerate(messages) if isinstance(message, Assistant))
    last_reply = max(replies, default=-1)
    every = (
        Attachment(_key(message, media), media, at > last_reply)
        for at, message in enumerate(messages)
        if not isinstance(message, Assistant)
        for media in message.media
    )
    return [each for each in every if each.key not in left_out]


def held_in(body: bytes, candidates: list[Attachment]) -> list[Attachment]:
    """Those that are there as data. One that a provider cannot take is only described."""
    strings = {each.rpartition(b";base64,")[2] for each in body.split(b'"')} if candidates else ()
    return [each for each in candidates if base64.b64encode(each.media.data) in strings]


def are_blamed(failed: Failed) -> bool:
    return failed.status == 413 or failed.says(f"{_NAMED}|{_TOO_MANY}")


def may_be_about_them(failed: Failed, sent: list[Attachment], body_size: int) -> bool:
    """Some providers give no cause, so a refusal that names none may be."""
    if failed.status == 413:
        return sum(len(each.media.data) for each in sent) > body_size / 2
    if failed.kind == "request":
        return failed.says(_NAMED) or not failed.says(_POLICY)
    return failed.kind == "outage" and failed.says(_UNREADABLE)


def part_named(failed: Failed, body: bytes) -> bytes:
    """The part of the body whose place the refusal gives, such as `messages.7.content.2`."""
    place = _PLACE.search(failed.body)
    if not place or failed.says(_TOO_MANY):
        return b""
    node: Any = msgspec.json.decode(body)
    for step in re.findall(r"\w+", place[0]):  # Some steps name a type, and lead nowhere.
        if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict):
            node = node.get(step, node)
    return msgspec.json.encode(node)


def guesses(failed: Failed, sent: list[Attachment]) -> Iterator[list[Attachment]]:
    """What to try leaving out, from the least loss to the greatest.

    The first request that is accepted is the paid answer, so there is no searching on from there.
    A text file goes as words, so it is the last to be suspected.
    """
    texts = [each for each in sent if is_text(each.media)]
    if others := [each for each in sent if not is_text(each.media)]:
        yield from _guesses_among(failed, others)
    if texts:
        yield from _guesses_among(failed, texts)
    yield sent


def _guesses_among(failed: Failed, sent: list[Attachment]) -> Iterator[list[Attachment]]:
    new, old = [each for each in sent if each.new], [each for each in sent if not each.new]
    if failed.status == 413 or failed.says(_TOO_MANY):
        sizes = [len(each.media.data) for each in sent]
        if failed.status == 413 and max(sizes) > sum(sizes) / 2:
            yield [sent[sizes.index(max(sizes))]]
        for kept in (len(sent) // 2, len(sent) // 8, 1):
            yield sent[: len(sent) - kept]
    else:
        largest_first = sorted(new or old, key=lambda each: -len(each.media.data))
        yield from ([each] for each in largest_first[:_MOST_TRIED_ALONE])
        rest = largest_first[_MOST_TRIED_ALONE:]
        yield from (rest[: len(rest) // 2], rest[len(rest) // 2 :], rest, new, old)
    yield sent
