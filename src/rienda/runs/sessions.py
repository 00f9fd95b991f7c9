"""The session of an MCP server that was given no name for one. It outlasts the process.

Hosts restart their servers, and keep their conversations when they do.
"""

import contextlib
import re

import msgspec

from rienda.journal import Journal
from rienda.journal.records import Records
from rienda.journal.store import Taken
from rienda.runs.direct import note_in_session

PREFIX = "mcp-"
ONE_CALL_PREFIX = "typed-"
"""Each call that is typed at the command line has a session of its own."""
IDLE_SECONDS = 12 * 60 * 60
_NOTE_USE_SECONDS = 60


class _Current(msgspec.Struct, frozen=True):
    number: int
    used: float


def servers(journal: Journal) -> list[str]:
    """The names of the servers that have had a session."""
    return [name.removeprefix("session/") for name in Records(journal).under("session", _Current)]


def current(journal: Journal, server: str) -> str:
    """The session that a call made now belongs to."""
    return _use(journal, server, begin_new=False)


def begin_new(journal: Journal, server: str, by: str) -> str:
    """It has read no untrusted text, so the audit says who began it."""
    session = _use(journal, server, begin_new=True)
    note_in_session(journal, server, session, "Begin a new session", by)
    return session


def has_ended(journal: Journal, agent: str, session: str) -> bool:
    """A session that its caller named never ends. An agent served as a tool has `-mcp` added."""
    if session.startswith(ONE_CALL_PREFIX):
        return True
    numbered = re.fullmatch(rf"{PREFIX}(\d+)", session)
    names = (f"session/{name}" for name in (agent, agent.removesuffix("-mcp")))
    last = next(filter(None, (Records(journal).get(name, _Current) for name in names)), None)
    return bool(numbered and last and int(numbered[1]) < last.number)


def _use(journal: Journal, server: str, begin_new: bool) -> str:
    records, name = Records(journal), f"session/{server}"
    while True:  # Until no other process changes it in between.
        now, last = journal.now(), records.get(name, _Current)
        if last is None:
            with contextlib.suppress(Taken):
                records.add(name, _Current(1, now))
            continue
        ended = begin_new or now - last.used > IDLE_SECONDS
        this = _Current(last.number + ended, now)
        if (not ended and now - last.used < _NOTE_USE_SECONDS) or records.swap(name, last, this):
            return f"{PREFIX}{this.number}"
