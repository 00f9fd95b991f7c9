"""Reading the journal: runs, their events, and what waits."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rienda.core.events import Entry, RunStarted, Status
from rienda.core.pending import Pending
from rienda.errors import JournalError, NotFound
from rienda.journal import chain

_PAGE = 500


class RunInfo(msgspec.Struct, frozen=True):
    """A run's line in a list. `root` is set for a sub-agent's run, and `task` may be cut short."""

    number: int
    id: str
    agent: str
    conversation: str
    turn: int | None
    root: str | None
    follows: str | None
    started: float
    task: str
    status: Status
    due: float | None
    """From when a driver would have work: at once, at an expiry, or never."""
    untrusted: str | None
    direct_call_key: str | None
    updated: float
    warnings: str | None
    """One line for each of its own effects that was denied or is in doubt."""


_SELECT_RUNS = f"SELECT {', '.join(RunInfo.__struct_fields__)} FROM runs"
_decode_pending = msgspec.json.Decoder(Pending).decode


def _limited(limit: int | None) -> str:
    return "" if limit is None else f" LIMIT {max(0, int(limit))}"


def opening(entries: Sequence[Entry]) -> RunStarted:
    if not entries or not isinstance(first := entries[0].event, RunStarted):
        raise JournalError("the journal is corrupt: a run has lost its first event")
    return first


class Queries(ABC):
    """Every method blocks. Code outside this package writes no SQL: it adds a method here."""

    def __init__(self, name: str, key: bytes) -> None:
        self.name = name
        self.key = key

    @abstractmethod
    def select(self, query: str, *parameters: Any) -> list[Any]: ...

    def find(self, condition: str, *parameters: Any) -> list[RunInfo]:
        rows = self.select(f"{_SELECT_RUNS} WHERE {condition}", *parameters)
        return [RunInfo(*row) for row in rows]

    # Events

    def rows(self, number: int, first: int = 1) -> list[chain.Row]:
        query = "SELECT seq, at, hash, body FROM events WHERE run = ? AND seq >= ? ORDER BY seq"
        return self.select(query, number, first)

    def entries(self, run: str, after: int = 0) -> list[Entry]:
        """A run's events after that number, verified, with their secrets still in them."""
        rows = self.rows(self.info(run).number, after)
        previous = rows.pop(0)[2] if after and rows else b""
        return list(chain.verified(self.key, run, rows, previous))

    def first_event(self, run: str) -> RunStarted:
        query = "SELECT seq, at, hash, body FROM events WHERE run = ? AND seq = 1"
        return opening([*chain.verified(self.key, run, self.select(query, self.info(run).number))])

    def last_seq(self, info: RunInfo) -> int:
        return int(self.select("SELECT max(seq) FROM events WHERE run = ?", info.number)[0][0])

    def heads(self) -> dict[str, tuple[int, str]]:
        """Each run's last sequence number and hash."""
        rows = self.select(
            "SELECT id, seq, hash FROM runs JOIN events ON run = number "
            "AND seq = (SELECT max(seq) FROM events WHERE run = number) ORDER BY number"
        )
        return {run: (seq, digest.hex()) for run, seq, digest in rows}

    def stray_events(self) -> int:
        query = "SELECT count(*) FROM events WHERE run NOT IN (SELECT number FROM runs)"
        return int(self.select(query)[0][0])

    # Runs

    def info(self, run: str) -> RunInfo:
        found = self.find("id = ?", run) if isinstance(run, str) and run.isprintable() else []
        if not found:
            raise NotFound(f"no run {run!r} in {self.name}")
        return found[0]

    def descendants(self, root: str) -> list[RunInfo]:
        """The runs of the sub-agents under a top-level run, at any depth, oldest first."""
        return self.find("root = ? ORDER BY number", root)

    def with_warnings(self, root: str) -> list[RunInfo]:
        """Of a top-level run and its sub-agents, those that have any."""
        return self.find("(id = ? OR root = ?) AND warnings IS NOT NULL", root, root)

    def last_turn(self, conversation: str) -> RunInfo | None:
        latest = "conversation = ? AND turn IS NOT NULL ORDER BY turn DESC LIMIT 1"
        return next(iter(self.find(latest, conversation)), None)

    def undos_in(self, conversation: str) -> list[RunInfo]:
        """They belong to a conversation and take no turn in it."""
        undos = "conversation = ? AND turn IS NULL AND root IS NULL AND id LIKE ? ORDER BY number"
        return self.find(undos, conversation, "%~undo%")

    def runs(
        self,
        *,
        agent: str | None = None,
        status: str | None = None,
        search: str | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """Top-level runs, newest first. `before` is the `number` that the last page ended on."""
        like = search and "%" + "".join(f"!{c}" if c in "%_!" else c for c in search.lower()) + "%"
        tests = {
            "agent = ?": agent,
            "status = ?": status,
            "lower(id || ' ' || task) LIKE ? ESCAPE '!'": like,
            "number < ?": before,
        }
        given = {test: value for test, value in tests.items() if value}
        where = " AND ".join(["root IS NULL", *given])
        return self.find(f"{where} ORDER BY number DESC{_limited(limit)}", *given.values())

    def every_run(self, *, agent: str | None = None, under: str | None = None) -> Iterator[RunInfo]:
        """Oldest first, sub-agents' runs too: all, one agent's, or one run and those below it."""
        condition, values, after = "1 = 1", list[str](), 0
        if under:
            condition, values = "(id = ? OR root = ?)", [self.info(under).id, under]
        elif agent:
            condition, values = "agent = ?", [agent]
        paged = f"{condition} AND number > ? ORDER BY number LIMIT {_PAGE}"
        while page := self.find(paged, *values, after):
            yield from page
            after = page[-1].number

    def warnings(self, runs: Sequence[RunInfo]) -> dict[str, list[str]]:
        """For each of these top-level runs, its warnings and those of its sub-agents."""
        found = {info.id: (info.warnings or "").splitlines() for info in runs}
        for start in range(0, len(runs), _PAGE):
            ids = [info.id for info in runs[start : start + _PAGE]]
            marks = ", ".join("?" * len(ids))
            for below in self.find(f"root IN ({marks}) AND warnings IS NOT NULL", *ids):
                found[below.root or ""] += (below.warnings or "").splitlines()
        return found

    def agent_names(self, most: int) -> list[str]:
        """Hops along the index, where DISTINCT would read every run."""
        names, following = [""], "SELECT min(agent) FROM runs WHERE agent > ?"
        while len(names) <= most and (name := self.select(following, names[-1])[0][0]):
            names.append(name)
        return names[1:]

    def due_by(self, now: float, agent: str | None = None) -> list[RunInfo]:
        due = "id IN (SELECT coalesce(root, id) FROM runs WHERE due <= ?)"
        live = "status IN ('running', 'waiting') AND agent = coalesce(?, agent)"
        return self.find(f"{due} AND {live} ORDER BY number", now, agent)

    def due_at(self, run: str) -> float | None:
        """From when a driver would have work in an unfinished run or in its sub-agents' runs."""
        query = "SELECT min(due) FROM runs WHERE id = ? OR root = ?"
        at: float | None = self.select(query, run, run)[0][0]
        return at

    # Direct calls

    def owed_call(self, key: str) -> RunInfo | None:
        """The latest run of that direct call whose outcome its caller has not collected."""
        return next(iter(self.find("direct_call_key = ? ORDER BY number DESC LIMIT 1", key)), None)

    def owed_calls(self) -> list[RunInfo]:
        return self.find("direct_call_key > ''")

    def untrusted_in(self, session: str) -> str:
        """Where a session met untrusted text, if it has."""
        found = self.find("conversation = ? AND untrusted IS NOT NULL LIMIT 1", session)
        return (found[0].untrusted or "") if found else ""

    def untrusted_calls(self, session: str, before: float, limit: int) -> list[RunInfo]:
        """A session's latest calls that read untrusted text or came after some."""
        earlier = "conversation = ? AND untrusted IS NOT NULL AND started < ? ORDER BY number DESC"
        return self.find(earlier + _limited(limit), session, before)

    # Decisions

    def pending(
        self, *, root: str | None = None, agent: str | None = None, limit: int | None = None
    ) -> list[Pending]:
        """What waits, oldest first: everywhere, or under one top-level run or agent."""
        query, parameters = "SELECT body FROM pending", []
        if root:
            query, parameters = f"{query} WHERE root = ?", [root]
        elif agent:
            owner = "(SELECT agent FROM runs WHERE runs.id = pending.root)"
            query, parameters = f"{query} WHERE {owner} = ?", [agent]
        rows = self.select(f"{query} ORDER BY number{_limited(limit)}", *parameters)
        return [_decode_pending(row[0]) for row in rows]

    def pending_after(self, number: int, limit: int) -> list[tuple[int, Pending]]:
        """A page of what waits, each with the number that the next page may start after."""
        query = "SELECT number, body FROM pending WHERE number > ? ORDER BY number LIMIT ?"
        return [(at, _decode_pending(body)) for at, body in self.select(query, number, limit)]

    def count_pending(self, most: int) -> int:
        """Counting stops early, so that it costs the same however many wait."""
        query = "SELECT count(*) FROM (SELECT 1 FROM pending LIMIT ?) AS counted"
        return int(self.select(query, most)[0][0])
