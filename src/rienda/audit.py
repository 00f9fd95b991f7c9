"""Verifying the journal, exporting its calls, and pruning it."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TextIO

import msgspec

from rienda.core import events as e
from rienda.core.caps import DAY_SECONDS
from rienda.errors import ConfigError, IllegalEvent, JournalError
from rienda.journal import Journal, RunInfo, pruning
from rienda.journal.folding import InOrder
from rienda.journal.log import RunLog
from rienda.run import CallRecord, record_of
from rienda.runs import stand_ins
from rienda.times import moment

Head = Mapping[str, tuple[int, str]]
"""Each run's last sequence number and hash. Kept elsewhere, it exposes later deletions."""
COLUMNS = tuple(n for n in CallRecord.__struct_fields__ if n not in ("media", "structured"))
_PRUNER = "rienda prune"


@dataclass
class Report:
    runs: int = 0
    events: int = 0
    pruned: int = 0
    keyed: bool = False
    faults: list[str] = field(default_factory=list)


def verify(journal: Journal, head: Head | None = None) -> Report:
    """Check every hash and every transition and, given an earlier head, that nothing is gone."""
    report, folder, owed = Report(keyed=bool(journal.key)), InOrder(journal), dict(head or {})
    pruned: set[str] = set()
    for info in journal.every_run():
        rows = journal.rows(info.number)
        report.runs, report.events = report.runs + 1, report.events + len(rows)
        seq, digest = owed.pop(info.id, (0, ""))
        try:
            state, entries = folder.fold(info, rows)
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
    if count := journal.stray_events():
        report.faults.append(f"{count} events belong to runs that are no longer listed")
    return report


def head(journal: Journal) -> dict[str, tuple[int, str]]:
    return journal.heads()


def records(
    journal: Journal, *, run: str | None = None, agent: str | None = None
) -> Iterator[CallRecord]:
    """Every call, run by run, with secrets masked. `run` includes its sub-agents.

    A damaged run does not hide the others: the error for it comes after all of theirs.
    """
    folder, faults = InOrder(journal), []
    for info in journal.every_run(agent=agent, under=run):
        try:
            state, _ = folder.fold(info, journal.rows(info.number))
        except (JournalError, IllegalEvent) as error:
            faults.append(str(error))
        else:
            yield from [record_of(state, call) for call in state.calls]
    if faults:
        raise JournalError(f"the export lacks {len(faults)} damaged runs. The first: {faults[0]}")


def _row(record: CallRecord) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in COLUMNS}
    for name in ("proposed_at", "decided_at", "started_at", "finished_at"):
        if row[name] is not None:
            row[name] = moment(row[name]).isoformat()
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
    infos = {info.id: info for info in journal.every_run()}
    cutoff = journal.now() - days * DAY_SECONDS
    kept = {pending.run for pending in journal.pending()} | {
        info.id
        for info in infos.values()
        if info.status in ("running", "waiting")
        or info.agent == _PRUNER
        or (info.updated > cutoff and not stand_ins.is_stand_in(info))
    }
    doomed = [infos[run] for run in infos.keys() - _tied_to(kept, infos.values())]
    doomed, heirs = stand_ins.keep_sessions_going(journal, doomed, by)
    if doomed:
        heads, run = journal.heads(), f"prune-{os.urandom(8).hex()}"
        started = e.RunStarted(_PRUNER, f"Prune {len(doomed)} runs", run, by=by)
        pruned = e.Pruned({info.id: heads[info.id] for info in doomed}, by)
        RunLog.new(journal, run, started).write(pruned, e.RunEnded("done"))
        newest = max(info.number for info in infos.values())
        pruning.delete_runs(journal, doomed, newest, heirs)
    journal.forget_deleted()  # Even if none is doomed: an earlier prune may have been cut off.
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
