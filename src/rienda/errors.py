"""The errors that rienda raises, and those that a tool may raise to it."""

import difflib
from collections.abc import Iterable


class RiendaError(Exception):
    """Something went wrong that one line can explain."""


class ConfigError(RiendaError, ValueError):
    """An agent, a tool, a file or an argument was declared wrongly."""


class NotFound(RiendaError, LookupError):
    """No run or pending decision has that id."""


class Conflict(RiendaError):
    """Someone else got there first: the run has a live driver, or the decision was taken."""


class NotDone(RiendaError):
    """The run has no output, because it waits, stopped or failed."""


class JournalError(RiendaError):
    """The journal cannot be read or written. No effect starts without it."""


class JournalUnavailable(JournalError):
    """The journal's server cannot be reached now. The run can be resumed when it is back."""


class CapExceeded(RiendaError):
    """A reservation did not fit under its cap, so the call did not start."""


class IllegalEvent(RiendaError):
    """The event cannot follow those before it, so it was not stored."""


class InvalidArguments(RiendaError, ValueError):
    """A call's arguments do not fit the tool. The message says how to correct them."""

    faults: tuple[tuple[str, str], ...] = ()
    """Each fault's dotted path, and what is wrong there."""


class ToolError(Exception):
    """Raised by a tool to promise that nothing happened. The model reads the message."""


class OutcomeUnknown(Exception):
    """Raised by a tool that cannot tell whether its effect happened. It is treated as a crash."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the valid ones."""
    names = list(valid)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    shown = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"{hint}Valid: {shown or 'none'}."
