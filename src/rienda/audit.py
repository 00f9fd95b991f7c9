"""Verifying the journal, exporting its calls, and pruning it."""

import csv
import datetime
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

import msgspec

from rienda.core import events as e
from rienda.core.caps import DAY_SECONDS
from rienda.core.history import History
from rienda.core.state import State
from rienda.errors import ConfigError, Conflict, IllegalEvent, JournalError
from rienda.journal import Journal, RunInfo, chain
from rienda.journal.inheritance import folded, inherited, opening
from rienda.journal.ledger import DAY_MICROS
from rienda.journal.log import RunLog
from rienda.run import CallRecord, record_of

Head = Mapping[str, tuple[int, str]]
"""Each run's last sequence number and hash. Kept elsewhere, it exposes later deletions."""
COLUMNS = tuple(n for n in CallRecord.__struct_fields__ if n not in ("media", "structured"))
_PAGE = 500
_PRUNER = "rienda prune"


@dataclass
class Report:
    runs: int = 0
    events: int = 0
    pruned: int = 0
    keyed: bool = False
    faults: list[str] = field(default_factory=list)


def _infos(journal: Journal, condition: str = "1 = 1", *values: Any) -> Iterator[RunInfo]:
    after = 0
    paged = f"({condition}) AND number > ? ORDER BY number LIMIT {_PAGE}"
    while page := journal.find(paged, *values, after):
        yield from page
        after = page[-1].number


class _Folder:
    """Folds runs in order, handing each history on so that a long conversation is read once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._histories: dict[tuple[str, int], History] = {}

    def __call__(self, info: RunInfo, rows: Sequence[chain.Row]) -> tuple[State, list[e.Entry]]:
        entries = list(chain.verified(self._journal.key, info.id, rows))
        after = opening(entries).after
        history = self._histories.pop(after, None) if after else None
        state = folded(entries, history or inherited(self._journal, after))
        if info.conversation != info.id or info.follows:
            self._histories[info.id, state.seq] = state.history
            if len(self._histories) > _PAGE:
                del self._histories[next(iter(self._histories))]
        return state, entries


def verify(journal: Journal, head: Head | None = None) -> Report:
    """Check every hash and every transition and, given an earlier head, that nothing is gone."""
    report, fold, owed = Report(keyed=bool(journal.key)), _Folder(journal), dict(head or {})
    pruned: set[str] = set()
    for info in _infos(journal):
        rows = journal.rows(info.number)
        report.runs, report.events = report.runs + 1, report.events + len(rows)
        seq, digest = owed.pop(info.id, (0, ""))
        try:
            state, entries = fold(info, rows)
        except (JournalError, IllegalEvent) as error:
            report.faults.append(f"run {info.id}: {error}")
            continue
        if seq and (len(rows) < seq or rows[seq - 1][2].hex() != digest):
            report.faults.append(
                f"run {info.id} no longer holds its first {seq} events as they were"
            )
        elif state.status != info.status and state.at <= info.updated:
            report.faults.append(
                f"run {info.id} is listed as {info.status}, but its events stop short"
            )
        if info.agent == _PRUNER:
            pruned.update(
                r for x in entries if isinstance(x.event, e.Pruned) for r in x.event.heads
            )
    report.pruned = len(pruned)
    report.faults += [f"run {run} is gone, and was not pruned" for run in owed if run not in pruned]
    strays = "SELECT count(*) FROM events WHERE run NOT IN (SELECT number FROM runs)"
    if count := journal.select(strays)[0][0]:
        report.faults.append(f"{count} events belong to runs that are no longer listed")
    return report


def head(journal: Journal) -> dict[str, tuple[int, str]]:
    rows = journal.select(
        "SELECT id, seq, hash FROM runs JOIN events ON run = number "
        "AND seq = (SELECT max(seq) FROM events WHERE run = number) ORDER BY number"
    )
    return {run: (seq, digest.hex()) for run, seq, digest in rows}


def records(
    journal: Journal, *, run: str | None = None, agent: str | None = None
) -> Iterator[CallRecord]:
    """Every call, run by run, with secrets masked. `run` includes its sub-agents."""
    infos = _infos(journal, "agent = ?", agent) if agent else _infos(journal)
    if run:
        infos = _infos(journal, "id = ? OR root = ?", journal.info(run).id, run)
    fold = _Folder(journal)
    for info in infos:
        state, _ = fold(info, journal.rows(info.number))
        yield from [record_of(state, call) for call in state.calls]


def _row(record: CallRecord) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in COLUMNS}
    for name in ("proposed_at", "decided_at", "started_at", "finished_at"):
        if row[name] is not None:
            row[name] = datetime.datetime.fromtimestamp(row[name], datetime.UTC).isoformat()
    return row


def write_jsonl(calls: Iterable[CallRecord], file: TextIO) -> None:
    for record in calls:
        file.write(json.dumps(_row(record)) + "\n")


def _cell(value: Any) -> Any:
    """A spreadsheet would run a cell that opens like a formula. An apostrophe makes it text."""
    if isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    risky = isinstance(value, str) and (
        value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    )
    return f"'{value}" if risky else value


def write_csv(calls: Iterable[CallRecord], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, _row(record).values()) for record in calls)


def prune(journal: Journal, days: float, by: str) -> int:
    """Delete the runs that ended more than that many days ago, and say how many there were.

    A run stays while anything tied to it stays: its conversation, sub-agents, forks and undos.
    """
    if not days >= 0:
        raise ConfigError(f"the age to prune must be a number of days, not {days}")
    infos = {info.id: info for info in _infos(journal)}
    cutoff = journal.now() - days * DAY_SECONDS
    kept = {pending.run for pending in journal.pending()} | {
        info.id
        for info in infos.values()
        if info.status in ("running", "waiting") or info.updated > cutoff or info.agent == _PRUNER
    }
    doomed = [infos[run] for run in infos.keys() - _tied_to(kept, infos.values())]
    if not doomed:
        return 0
    heads, run = head(journal), f"prune-{os.urandom(8).hex()}"
    log = RunLog.new(journal, run, e.RunStarted(_PRUNER, f"Prune {len(doomed)} runs", run, by=by))
    log.write(e.Pruned({info.id: heads[info.id] for info in doomed}, by), e.RunEnded("done"))
    numbers, newest = [(info.number,) for info in doomed], max(i.number for i in infos.values())
    with journal.transaction(durable=True) as sql:
        late = sql.execute("SELECT follows FROM runs WHERE number > ?", (newest,)).fetchall()
        if {row[0] for row in late} & {info.id for info in doomed}:
            raise Conflict("an old conversation went on during the prune: nothing was deleted")
        sql.executemany("DELETE FROM events WHERE run = ?", numbers)
        sql.executemany("DELETE FROM runs WHERE number = ?", numbers)
        sql.execute(
            "DELETE FROM ledger WHERE at < ? AND run NOT IN (SELECT number FROM runs)",
            (journal.micros() - DAY_MICROS,),
        )
    return len(doomed)


def _tied_to(kept: set[str], infos: Iterable[RunInfo]) -> set[str]:
    ties: defaultdict[str, list[str]] = defaultdict(list)
    for info in infos:
        for other in (f" {info.conversation}", info.root, info.follows, info.id.partition("~")[0]):
            if other:
                ties[info.id].append(other)
                ties[other].append(info.id)
    reached, frontier = set(kept), list(kept)
    while frontier:
        new = set(ties.pop(frontier.pop(), ())) - reached
        reached |= new
        frontier += new
    return reached
