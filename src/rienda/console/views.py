"""What the API returns, and the pages of the two long lists."""

from typing import Any

from msgspec import Struct

from rienda.core.events import Status
from rienda.core.messages import Usage
from rienda.core.pending import Pending
from rienda.core.plan import Plan
from rienda.journal import Journal
from rienda.run import CallRecord, Run, StepRecord

MOST_COUNTED = 1000


class RunView(Struct):
    """A run as it stands. `output` is null until it is done. Times are Unix times."""

    id: str
    agent: str
    conversation: str
    status: Status
    reason: str
    warnings: list[str]
    task: str
    by: str
    started_at: float
    output: Any
    steps: int
    usage: Usage
    pending: list[Pending]
    calls: list[CallRecord]
    plan: Plan | None
    progress: list[StepRecord]
    children: list[str]


class RunLine(Struct):
    """A run in a list. `task` is cut to 300 characters."""

    id: str
    agent: str
    conversation: str
    status: Status
    task: str
    started_at: float
    updated_at: float
    warnings: list[str]


class RunPage(Struct):
    """Newest first. If `next` is not null, pass it as `cursor` for more."""

    runs: list[RunLine]
    next: int | None


class PendingPage(Struct):
    """Oldest first. If `next` is not null, pass it as `cursor` for more."""

    pending: list[Pending]
    next: int | None


class Standing(Struct):
    """An effect that could not be undone."""

    call: CallRecord
    reason: str


class UndoView(Struct):
    """`run` makes the undos, and may wait for approval. It is null if there were none to make."""

    run: RunView | None
    cannot: list[Standing]


class AgentLine(Struct):
    name: str
    description: str


class Problem(Struct):
    detail: str


def run_view(run: Run) -> RunView:
    known: dict[str, Any] = run.summary() | {"children": [child.id for child in run.children]}
    names = RunView.__struct_fields__
    return RunView(*(known[name] if name in known else getattr(run, name) for name in names))


def run_page(
    journal: Journal,
    limit: int,
    cursor: int | None,
    agent: str | None,
    status: str | None,
    search: str | None,
) -> RunPage:
    search = search and search.strip()
    found = journal.runs(agent=agent, status=status, search=search, before=cursor, limit=limit + 1)
    warnings = journal.warnings(found)
    lines = [
        RunLine(
            i.id, i.agent, i.conversation, i.status, i.task, i.started, i.updated, warnings[i.id]
        )
        for i in found[:limit]
    ]
    return RunPage(lines, found[limit - 1].number if len(found) > limit else None)


def pending_page(journal: Journal, limit: int, cursor: int | None) -> PendingPage:
    rows = journal.pending_after(cursor or 0, limit + 1)
    pending = [each for _, each in rows[:limit]]
    return PendingPage(pending, rows[limit - 1][0] if len(rows) > limit else None)
