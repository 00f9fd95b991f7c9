"""The errors that rienda raises, and those that a tool may raise to it."""

import difflib
from collections.abc import Iterable
from typing import Any

from rienda.text import storable


class RiendaError(Exception):
    """Something went wrong that one line can explain."""


class ConfigError(RiendaError, ValueError):
    """An agent, a tool, a file or an argument was declared wrongly."""


class NotFound(RiendaError, LookupError):
    """No run or pending decision has that id."""


class Conflict(RiendaError):
    """Someone else got there first: the run has a live driver, or the decision was taken."""


class Forbidden(RiendaError):
    """The person is known, but may not do this."""


class NotDone(RiendaError):
    """The run has no output, because it waits, stopped or failed."""


class JournalError(RiendaError):
    """The journal cannot be read or written. No effect starts without it."""


class JournalUnavailable(JournalError):
    """The journal's server cannot be reached now. The run can be resumed when it is back."""


class Overtaken(RiendaError):
    """Another call took the room under a cap, or made the same effect, so this did not start."""


class IllegalEvent(RiendaError):
    """The event cannot follow those before it, so it was not stored."""


class InvalidArguments(RiendaError, ValueError):
    """A call's arguments do not fit the tool. The message says how to correct them."""

    faults: tuple[tuple[str, str], ...] = ()
    """Each fault's dotted path, and what is wrong there."""
    from_user_code = False
    """The message holds what a user's own validator said, which may quote outside text."""


class ToolError(Exception):
    """Raised by a tool to promise that nothing happened. The model reads the message."""


class OutcomeUnknown(Exception):
    """Raised by a tool that cannot tell whether its effect happened. It is treated as a crash."""


class Question(Exception):
    """Raised by a tool to make the run wait for a person's answer.

    The tool is then called again, perhaps in another process, and finds the answer and its `memo`
    in `Context.answers`. It must raise this before it acts, or know from `memo` where it was.
    """

    def __init__(self, text: str, schema: dict[str, Any] | None = None, memo: str = "") -> None:
        super().__init__(text)
        self.schema = schema
        self.memo = memo


def described(error: BaseException) -> str:
    """The exception's type and message, whatever its `__str__` does."""
    try:
        message = storable(str(error))
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the valid ones."""
    names = list(valid)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    shown = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"{hint}Valid: {shown or 'none'}."
