"""The console's pages. They read the journal in threads, so as not to hold up the runs."""

import json
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from sse_starlette import EventSourceResponse

from rienda.console import timeline, views
from rienda.console.api import SEND_SECONDS
from rienda.console.cards import card
from rienda.console.export import Format, exported
from rienda.console.inputs import Cursor, Ops, Who, Words
from rienda.console.render import page
from rienda.core.events import Progress, Status, TextDelta
from rienda.errors import IllegalEvent, JournalError, NotFound
from rienda.journal.folding import load_state
from rienda.run import Run, record_of
from rienda.text import inert

CARDS, LINES, ITEMS = 20, 50, 200
router = APIRouter()


def shown(request: Request, name: str, **values: Any) -> Response:
    """A page for someone who is signed in."""
    waiting = request.app.state.operations.journal.count_pending(views.MOST_COUNTED)
    return page(request, name, waiting=waiting, most_counted=views.MOST_COUNTED, **values)


@router.get("/signin")
def sign_in_page(request: Request) -> Response:
    return page(request, "signin")


@router.get("/")
def inbox(request: Request, ops: Ops, who: Who, cursor: Cursor = None) -> Response:
    found = views.pending_page(ops.journal, CARDS, cursor)
    cards, damaged = [], {}
    for pending in found.pending:
        try:
            cards.append(card(ops, who, pending))
        except (JournalError, IllegalEvent) as error:  # One damaged run must not hide the rest.
            damaged[pending.run] = str(error)
    return shown(request, "inbox", cards=cards, damaged=damaged, next=found.next, cursor=cursor)


@router.get("/runs")
def runs(
    request: Request,
    ops: Ops,
    agent: Words = None,
    status: Literal[Status, ""] = "",
    search: Words = None,
    cursor: Cursor = None,
) -> Response:
    found = views.run_page(ops.journal, LINES, cursor, agent, status, search)
    filters = {"agent": agent or "", "status": status, "search": search or ""}
    return shown(
        request,
        "runs",
        found=found,
        filters=filters,
        query=urlencode(filters),
        cursor=cursor,
        statuses=get_args(Status),
        agents=ops.journal.agent_names(views.MOST_COUNTED),
    )


@router.get("/new")
def new_run(request: Request, ops: Ops, who: Who) -> Response:
    who.require("operator")
    agents = list(ops.runner.agents.values())
    return shown(request, "new", agents=agents, key=secrets.token_hex(8))


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    ops: Ops,
    who: Who,
    run_id: str,
    whole: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    journal = ops.journal
    state = load_state(journal, run_id)
    run = Run(journal, state)
    entries = run.events()
    items = timeline.story(run, entries)
    left_out = 0 if whole else max(0, len(items) - ITEMS)
    last = journal.last_turn(run.conversation)
    return shown(
        request,
        "run",
        run=run,
        started=state.started,
        items=items[left_out:],
        left_out=left_out,
        earlier=timeline.earlier_turns(journal, state),
        later=last.id if last and last.id != run.id else None,
        cards=[card(ops, who, each) for each in run.pending],
        bars=timeline.chart(entries),
        served=run.root == run.id and run.agent in ops.runner.agents,
        resumable=not state.ended.final if state.ended else state.due and not state.driver,
        acted=bool(state.delegated) or any(call.may_have_acted for call in state.calls),
        seq=state.seq,
        trouble=ops.runner.trouble(run.root),
    )


@router.get("/runs/{run_id}/calls/{call_id}")
def call_page(request: Request, ops: Ops, run_id: str, call_id: str) -> Response:
    state = load_state(ops.journal, run_id)
    if call_id not in state.history.calls:
        raise NotFound(f"run {run_id} has no call {call_id!r}")
    return shown(request, "call", call=record_of(state, state.history.calls[call_id]))


@router.get("/runs/{run_id}/audit")
def audit(ops: Ops, run_id: str, format: Format = "jsonl") -> Response:
    return exported(ops.journal, run_id, format)


@router.get("/runs/{run_id}/live")
async def live(request: Request, ops: Ops, run_id: str) -> Response:
    """Tells the run's page when to fetch itself again, and gives it the text that streams."""
    await ops.journal.run_blocking(ops.journal.info, run_id)

    async def news() -> AsyncIterator[dict[str, str]]:
        with ops.feed.listen(run_id) as listener:
            async for grown, passing in listener.news(ops.access.recheck(request)):
                if grown:
                    yield {"event": "grown", "data": "{}"}
                for entry in passing:
                    event = entry.event
                    assert isinstance(event, TextDelta | Progress)
                    piece = {"run": entry.run, "seq": entry.seq, "text": inert(event.text)}
                    yield {"event": type(event).__name__, "data": json.dumps(piece)}

    return EventSourceResponse(news(), send_timeout=SEND_SECONDS)
