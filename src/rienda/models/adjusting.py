"""Asking again, in a form that the provider takes, after it has refused a part of a request."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rienda.core.messages import Assistant, Native
from rienda.models import attachments
from rienda.models.attachments import Attachment
from rienda.models.base import Reply, Request
from rienda.models.failures import Failed
from rienda.models.history import NO_DATA, Form

MOST_ADJUSTMENTS = 16
"""For one reply."""
_MOST_NAMED = 5
_MOST_REMEMBERED = 64
_ADJUSTABLE = (400, 404, 413, 415, 422, 500)
_UNWANTED = (
    r"unsupported|not (be )?(support|allow|permit)|deprecated|unknown|unrecogni|extra.(input|forb)"
)
_REFUSED_REASONING = r"signature|encrypted.content|thinking.{0,20}block|of type 'reasoning'"
_REASONING = "reasoning"
"""In `Native.left_out`, all the reasoning before that reply."""


def unwanted(field: str) -> str:
    """The wordings in which servers refuse a field that they do not know."""
    return f"({field}).{{0,120}}({_UNWANTED})|({_UNWANTED}).{{0,120}}({field})"


class Lesson(NamedTuple):
    """A quirk of a model or server, and the wording of the refusal that reveals it."""

    quirk: str
    wording: str
    holds_for: Literal["model", "tools", "output", "run"] = "model"
    """Every request, those with the same tools or the same output schema, or only this run's."""
    notice: str = ""
    """The warning to log, if the quirk goes against one of the user's settings."""

    def subject(self, request: Request) -> object:
        if self.holds_for == "tools":
            return tuple(request.tools)
        return request.output_schema if self.holds_for == "output" else None


class Memory:
    """The lessons that led one model to a reply, kept for its other runs."""

    def __init__(self) -> None:
        self.kept: tuple[tuple[Lesson, object], ...] = ()

    def keep(self, lessons: Iterable[Lesson], request: Request) -> None:
        new = ((each, each.subject(request)) for each in lessons if each.holds_for != "run")
        self.kept = (*self.kept, *(e for e in new if e not in self.kept))[-_MOST_REMEMBERED:]

    def quirks(self, request: Request) -> frozenset[str]:
        return frozenset(each.quirk for each, about in self.kept if each.subject(request) == about)


def recorded_form(request: Request, origin: str) -> Form:
    """Without what that model's earlier replies say it refused, in any run or process."""
    form = Form()
    for at, message in enumerate(request.messages):
        native = message.native if isinstance(message, Assistant) else None
        if native and native.left_out and native.origin == origin:
            trusted_from = at if _REASONING in native.left_out else form.trusted_from
            left_out = form.left_out.union(native.left_out) - {_REASONING}
            form = Form(left_out=left_out, trusted_from=trusted_from)
    return form


class Adjuster:
    """Changes the form of one request after each refusal. `write` gives the body for a form."""

    def __init__(self, request: Request, form: Form, write: Callable[[Form], bytes]) -> None:
        self.form = self._first = form
        self.lessons: list[Lesson] = []
        self._request, self._write = request, write
        self._made = 0
        self._body = b""
        self._suspects: list[Attachment] = []
        self._named: frozenset[str] = frozenset()
        self._attachments_blamed = False
        self._guesses: Iterator[list[Attachment]] | None = None
        self._guessed: set[frozenset[str]] = set()
        self._causes: dict[str, str] = {}
        self._hunch_after: str | None = None
        """The refusal that led to the last lesson, if that was only a hunch."""
        self._wrong_hunches: set[str] = set()

    def adjust(
        self,
        failed: Failed,
        lessons: Iterable[Lesson],
        hunches: Callable[[frozenset[str]], Iterable[Lesson]],
    ) -> bool:
        """Whether there is another form to try. One that gives the same body is never tried."""
        if failed.status not in _ADJUSTABLE or self._made == MOST_ADJUSTMENTS:
            return False
        self._undo_wrong_hunch(failed)
        self._body = self._write(self.form)
        changed = (
            self._forget_reasoning(failed)
            or any(self._learn(each, failed) for each in lessons)
            or any(self._follow(each, failed) for each in hunches(self.form.quirks))
            or self._leave_out_attachments(failed)
        )
        self._made += changed
        return changed

    def add_quirk(self, quirk: str) -> None:
        self.form = replace(self.form, quirks=self.form.quirks | {quirk})

    def _try(self, form: Form) -> bool:
        if changes := self._write(form) != self._body:
            self.form = form
        return changes

    def _learn(self, lesson: Lesson, failed: Failed) -> bool:
        quirks = self.form.quirks
        if lesson.quirk in quirks or not failed.says(lesson.wording):
            return False
        if not self._try(replace(self.form, quirks=quirks | {lesson.quirk})):
            return False
        self.lessons.append(lesson)
        self._note(lesson.notice, failed)
        return True

    def _follow(self, hunch: Lesson, failed: Failed) -> bool:
        if failed.kind != "request" or hunch.quirk in self._wrong_hunches:
            return False
        if followed := self._learn(hunch, failed):
            self._hunch_after = str(failed)
        return followed

    def _undo_wrong_hunch(self, failed: Failed) -> None:
        """A change that left the refusal as it was did not help, so the user keeps that setting."""
        if self._hunch_after == str(failed):
            hunch = self.lessons.pop()
            self._wrong_hunches.add(hunch.quirk)
            self._causes.pop(hunch.notice, None)
            self.form = replace(self.form, quirks=self.form.quirks - {hunch.quirk})
        self._hunch_after = None

    def _forget_reasoning(self, failed: Failed) -> bool:
        """Past reasoning may no longer be accepted, as after a change of key."""
        form = replace(self.form, trusted_from=len(self._request.messages))
        return failed.status == 400 and failed.says(_REFUSED_REASONING) and self._try(form)

    def _leave_out_attachments(self, failed: Failed) -> bool:
        if not self._suspects:
            every = attachments.suspects(self._request.messages, self._first.left_out)
            held = {each.key for each in attachments.held_in(self._body, every)}
            self._suspects = [e for e in every if e.key in held or attachments.is_text(e.media)]
        sent = [each for each in self._suspects if each.key not in self._named]
        if not sent or not attachments.may_be_about_them(failed, sent, len(self._body)):
            return False
        self._attachments_blamed |= attachments.are_blamed(failed)
        self._note("an attachment is left out, and the model is told", failed)
        part = attachments.part_named(failed, self._body)
        named = {each.key for each in attachments.held_in(part, sent)}
        if len(named) == 1 and len(self._named) < _MOST_NAMED:
            self._named, self._guesses = self._named | named, None
            return self._leave_out(frozenset())
        self._guesses = self._guesses or attachments.guesses(failed, sent)
        return any(self._leave_out(frozenset(e.key for e in g)) for g in self._guesses if g)

    def _leave_out(self, guess: frozenset[str]) -> bool:
        """A guess takes the place of the one before it, which was wrong."""
        left_out = self._first.left_out | self._named | guess
        if left_out in self._guessed:
            return False
        self._guessed.add(left_out)
        return self._try(replace(self.form, left_out=left_out))

    def _note(self, notice: str, failed: Failed) -> None:
        if notice:
            self._causes.setdefault(notice, str(failed))

    @property
    def notices(self) -> list[str]:
        return [f"{notice}, after: {cause}" for notice, cause in self._causes.items()]

    def record(self, reply: Reply, origin: str) -> Reply:
        """The reply, with what was newly left out of the conversation, for the journal to keep."""
        # One that the provider has taken before gets another chance, unless it was blamed.
        spared = {e.key for e in self._suspects if not (e.new or self._attachments_blamed)}
        left_out = sorted(self.form.left_out - self._first.left_out - (spared - self._named))
        if self.form.trusted_from != self._first.trusted_from:
            left_out.append(_REASONING)
        if not left_out:
            return reply
        data = reply.native.data if reply.native else NO_DATA
        return replace(reply, native=Native(origin, data, tuple(left_out)))
