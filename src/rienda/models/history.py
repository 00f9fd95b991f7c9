"""A conversation in a provider's dialect, encoded once and extended at the end."""

import base64
import copy
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Self

import msgspec
from msgspec import Raw, Struct

from rienda.core.messages import Assistant, Call, Json, Media, Message, Result, ToolSpec, User
from rienda.models import attachments, schemas
from rienda.models.base import Request
from rienda.models.settings import Settings

NOTHING = "(nothing)"
"""Stands for an empty message or result, which providers refuse."""

encode = msgspec.json.Encoder(decimal_format="number").encode
decode = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_usable_id = re.compile(r"[\w-]{1,40}", re.ASCII).fullmatch
_illegal_in_name = re.compile(r"[^\w-]", re.ASCII).sub
IMAGES = frozenset(("image/png", "image/jpeg", "image/gif", "image/webp"))
PDF = "application/pdf"
NO_DATA = Raw(b"null")
"""The data of a `Native` that has none of the provider's blocks."""


class Form(Struct, frozen=True):
    """How a request is written for one model, after what it is known to refuse."""

    quirks: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()
    """The keys of the attachments that are replaced by a note."""
    trusted_from: int = 0
    """Reasoning before this message is left out."""


class History[S: Settings]:
    """The start of a request body, up to the last message. Subclasses write the dialect.

    A turn is one reply, or all the results and user messages between two replies.
    """

    field = "messages"
    usable_id = staticmethod(_usable_id)

    def __init__(
        self, origin: str, model: str, settings: S, quirks: frozenset[str], request: Request
    ) -> None:
        self.origin = origin
        self.model = model
        self.settings = settings
        self.quirks = quirks
        self.form = Form(quirks)
        self.ids: dict[str, str] = {}
        self._taken: set[str] = set()
        self._chunks = bytearray()
        self._seen = 0
        self._last: Message | None = None
        self._open: list[User | Result] = []
        self._open_at = 0
        fixed, first = self.opening(request)
        self._chunks += encode(fixed | {self.field: []})[:-2]
        self._add(first)

    def twin(self, form: Form) -> Self:
        """A copy of one that has no messages yet, for a run to extend."""
        twin = copy.copy(self)
        twin.form, twin._chunks, twin._taken = form, self._chunks.copy(), set()
        twin._open = []
        return twin

    def opening(self, request: Request) -> tuple[Json, list[Json]]:
        """The fields that never change in a run, and any messages before the conversation."""
        raise NotImplementedError

    def assistant(self, message: Assistant, native: Raw | None) -> list[Any]:
        """A reply. `native` is its data, if this model wrote it."""
        raise NotImplementedError

    def user(self, results: list[Result], said: list[User]) -> list[Any]:
        raise NotImplementedError

    def parameters(self, tool: ToolSpec) -> Json:
        """A tool's schema, as much of it as this model takes."""
        schema = schemas.parameters(tool.parameters)
        if f"in_words:{tool.name}" in self.quirks:
            return schemas.in_words(schema)
        return schemas.shape(schemas.inlined(schema)) if "plain_tools" in self.quirks else schema

    @property
    def size(self) -> int:
        return len(self._chunks)

    def continues(self, messages: Sequence[Message]) -> bool:
        seen = self._seen
        return not seen or (seen <= len(messages) and messages[seen - 1] == self._last)

    def body(self, request: Request, rest: Json) -> bytes:
        """The whole body, where `rest` holds the fields that may differ between requests."""
        new = request.messages[self._seen :]
        if new and self._open and not isinstance(new[0], Assistant):
            del self._chunks[self._open_at :]
        elif new:
            self._open = []
        waiting = False
        for at, message in enumerate(new, self._seen):
            if isinstance(message, Assistant):
                if waiting:
                    self._add_open()
                self._open, waiting = [], False
                self._add(self.assistant(message, self._admit(message, at)))
            else:
                if message.media and self.form.left_out:
                    message = attachments.without(message, self.form.left_out)
                self._open.append(message)
                waiting = True
        if waiting:
            self._add_open()
        if new:
            self._seen, self._last = len(request.messages), new[-1]
        return b"".join((self._chunks, b"]," if rest else b"]", encode(rest)[1:]))

    def _admit(self, message: Assistant, at: int) -> Raw | None:
        """Choose the ids of a reply's calls, and return its native data if it is ours to read."""
        native = message.native
        ours = native is not None and native.origin == self.origin
        self.ids = {}
        for call in message.calls:
            own = ours and self.usable_id(call.native_id) and call.native_id not in self._taken
            self.ids[call.id] = chosen = call.native_id if own else call.id
            self._taken.add(chosen)
        trusted = ours and at >= self.form.trusted_from
        return native.data if native and trusted and native.data != NO_DATA else None

    def id(self, call: Call) -> str:
        return self.ids.get(call.id, call.id)

    def _add_open(self) -> None:
        self._open_at = len(self._chunks)
        results = [each for each in self._open if isinstance(each, Result)]
        self._add(self.user(results, [each for each in self._open if isinstance(each, User)]))

    def _add(self, items: list[Any]) -> None:
        if items:
            if not self._chunks.endswith(b"["):
                self._chunks += b","
            self._chunks += encode(items)[1:-1]


def arguments(call: Call) -> str:
    """The call's arguments if they are a JSON object. Servers refuse anything else in history."""
    try:
        _decode_object(call.arguments)
    except msgspec.DecodeError, RecursionError:
        return "{}"
    return call.arguments


def argument_object(call: Call) -> Raw:
    return Raw(arguments(call).encode())


def name(call: Call) -> str:
    """The call's name, made legal: a model can call a tool that could not exist."""
    return _illegal_in_name("_", call.name)[:64] or "unnamed"


def spoken(message: Assistant) -> str:
    """A reply's text. Blank beside calls it is left out, and blank alone it is stood in for."""
    text = filled(message.text)
    return "" if text is NOTHING and message.calls else text


def filled(text: str) -> str:
    return NOTHING if not text or text.isspace() else text


def outcome(result: Result) -> str:
    """A result's text, for dialects that have no error flag."""
    unmarked = result.error and result.text[:5].lower() != "error"
    return f"Error: {result.text}" if unmarked else filled(result.text)


def words(said: User | Result) -> list[str]:
    """The text to send before a message's media, if any is needed."""
    return [filled(said.text)] if said.text.strip() or not said.media else []


def cache_mark(cache: str | bool, quirks: frozenset[str]) -> Json | None:
    """What asks Claude to cache a prompt, for that `cache` setting."""
    hour = {"ttl": "1h"} if cache == "1h" else {}
    return {"type": "ephemeral", **hour} if cache and "no_cache" not in quirks else None


def b64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.mime};base64,{b64(media)}"


def as_text(media: Media) -> str:
    """Media that a provider cannot take: a text file's content, or else a description."""
    label = attachments.label(media)
    if attachments.is_text(media):
        return f"[Attachment {label}]\n{media.data.decode('utf-8-sig', errors='replace')}"
    return f"[Attachment {label} cannot be shown to this model]"
