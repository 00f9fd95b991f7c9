"""The HTTP API."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool
from sse_starlette import EventSourceResponse, ServerSentEvent

from rienda.console import views
from rienda.console.export import Format, exported
from rienda.console.feed import is_passing
from rienda.console.guard import root
from rienda.console.inputs import LARGEST, Cursor, Ops, Who, Words
from rienda.console.operations import Operations
from rienda.core.events import Entry, Status
from rienda.core.pending import Decision

SEND_SECONDS = 30
_REF = "#/components/schemas/{name}"
_SHAPES = (
    views.RunView, views.RunPage, views.PendingPage, views.UndoView, views.AgentLine, views.Problem,
)  # fmt: skip
_PROBLEMS = {
    400: "The request is malformed, or names a host that is not allowed.",
    401: "The token is missing, wrong or revoked.",
    403: "The token may not do this.",
    404: "There is no such run or pending decision.",
    409: "Someone else got there first, or the run is in the wrong state for this.",
    413: "The body is too large.",
    422: "A value is not valid.",
    503: "The journal or a tool's server cannot be reached now.",
}


def _content(shape: Any, description: str = "Success.") -> dict[str, Any]:
    schema = msgspec.json.schema_components([shape], ref_template=_REF)[0][0]
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _gives(shape: Any, status: int = 200) -> dict[str, Any]:
    return {"status_code": status, "responses": {status: _content(shape)}}


def complete(document: dict[str, Any]) -> dict[str, Any]:
    """Add to the OpenAPI document what FastAPI cannot see: the guard, and msgspec's types."""
    components = document["components"]
    components["schemas"] |= msgspec.json.schema_components(_SHAPES, ref_template=_REF)[1]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}]}


router = APIRouter(
    prefix="/api",
    responses={status: _content(views.Problem, why) for status, why in _PROBLEMS.items()},
    generate_unique_id_function=lambda route: route.name,
)
Limit = Annotated[int, Query(ge=1, le=500)]
Wait = Annotated[
    float,
    Query(ge=0, le=300, description="Seconds to wait for the run to end or to need a person."),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Start(Body):
    task: str = Field(min_length=1)
    agent: str | None = Field(None, description="Needed if the server has several.")
    conversation: str | None = Field(None, description="Any name; runs that share it are a chat.")
    plan: StrictBool | Literal["auto"] | None = Field(None, description="Default: the agent's.")


class Decide(Body):
    choice: Literal["approve", "reject", "revise", "answer", "happened", "not_happened"]
    note: str = ""
    value: JsonValue = Field(None, description="The arguments to change, or the answer.")


class Steer(Body):
    message: str = Field(min_length=1)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def _run(ops: Operations, run_id: str, wait: float = 0, status: int = 200) -> Response:
    if wait:
        info = await ops.journal.run_blocking(ops.journal.info, run_id)
        await ops.runner.settle(info.root or run_id, wait)
    return _json(
        await ops.journal.run_blocking(lambda: views.run_view(ops.desk.get(run_id))), status
    )


@router.get("/agents", **_gives(list[views.AgentLine]))
async def list_agents(ops: Ops) -> Response:
    """The agents whose runs this server starts and resumes."""
    return _json([views.AgentLine(a.name, a.description) for a in ops.runner.agents.values()])


@router.post("/runs", **_gives(views.RunView, 202))
async def start_run(
    request: Request,
    ops: Ops,
    who: Who,
    body: Start,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
    wait: Wait = 0,
) -> Response:
    """Start a run. A repeat with the same token and key gives the same run. Role: operator."""
    run = await ops.start(who, body.agent, body.task, body.conversation, body.plan, idempotency_key)
    response = await _run(ops, run.id, wait, 202)
    response.headers["location"] = f"{root(request)}/api/runs/{run.id}"
    return response


@router.get("/runs", **_gives(views.RunPage))
async def list_runs(
    ops: Ops,
    agent: Words = None,
    status: Status | None = None,
    search: Words = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Response:
    """Top-level runs, newest first. `search` looks in ids and tasks."""
    page = asyncio.to_thread(views.run_page, ops.journal, limit, cursor, agent, status, search)
    return _json(await page)


@router.get("/runs/{run_id}", **_gives(views.RunView))
async def read_run(ops: Ops, run_id: str, wait: Wait = 0) -> Response:
    return await _run(ops, run_id, wait)


def _event(entry: Entry) -> ServerSentEvent:
    name, number = type(entry.event).__name__, None if is_passing(entry) else str(entry.seq)
    return ServerSentEvent(msgspec.json.encode(entry).decode(), event=name, id=number)


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "The run has ended, and you have all its events."},
    },
)
async def follow_run(
    request: Request,
    ops: Ops,
    run_id: str,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
    after: Annotated[int, Query(ge=0, le=LARGEST, description="As `Last-Event-ID`.")] = 0,
    follow: Annotated[bool, Query(description="If false, send what is stored, and close.")] = True,
) -> Response:
    """Server-sent events until the run ends. Each stored event's id is its sequence number."""
    after = after if last_event_id is None else last_event_id
    run = await ops.journal.run_blocking(ops.desk.get, run_id)
    if not follow or run.status not in ("running", "waiting"):
        stored = await ops.journal.run_blocking(run.events, after)
        if not stored and follow:
            return Response(status_code=204)
        whole = b"".join(_event(entry).encode() for entry in stored)
        return Response(whole, media_type="text/event-stream")

    async def events() -> AsyncIterator[ServerSentEvent]:
        async for entry in ops.feed.entries(run_id, after, ops.access.recheck(request)):
            yield _event(entry)

    return EventSourceResponse(events(), send_timeout=SEND_SECONDS)


@router.get(
    "/runs/{run_id}/audit",
    response_class=Response,
    responses={200: {"content": {"application/jsonl": {}, "text/csv": {}}}},
)
def export_audit(ops: Ops, run_id: str, format: Format = "jsonl") -> Response:
    """One record for each call of the run and its sub-agents."""
    return exported(ops.journal, run_id, format)


@router.post("/runs/{run_id}/cancel", **_gives(views.RunView))
async def cancel_run(ops: Ops, who: Who, run_id: str, wait: Wait = 0) -> Response:
    """Stop a run and its sub-agents. Role: operator."""
    await ops.cancel(who, run_id)
    return await _run(ops, run_id, wait)


@router.post("/runs/{run_id}/steer", **_gives(views.RunView))
async def steer_run(ops: Ops, who: Who, run_id: str, body: Steer) -> Response:
    """Add a message, which the model reads before its next step. Role: operator."""
    await ops.steer(who, run_id, body.message)
    return await _run(ops, run_id)


@router.post("/runs/{run_id}/resume", **_gives(views.RunView))
async def resume_run(ops: Ops, who: Who, run_id: str, wait: Wait = 0) -> Response:
    """Go on with a run that an outage or a limit ended. Role: operator."""
    await ops.resume(who, run_id)
    return await _run(ops, run_id, wait)


@router.post("/runs/{run_id}/undo", **_gives(views.UndoView))
async def undo_run(ops: Ops, who: Who, run_id: str) -> Response:
    """Put an ended run's declared undos through the gate. Role: operator."""
    undo = await ops.undo(who, run_id)
    run = await ops.journal.run_blocking(views.run_view, undo.run) if undo.run else None
    return _json(views.UndoView(run, [views.Standing(*each) for each in undo.cannot]))


@router.get("/pending", **_gives(views.PendingPage))
async def list_pending(ops: Ops, cursor: Cursor = None, limit: Limit = 50) -> Response:
    """Everything that waits for a person, oldest first."""
    return _json(await ops.journal.run_blocking(views.pending_page, ops.journal, limit, cursor))


@router.post("/pending/{pending_id}", **_gives(views.RunView))
async def decide(ops: Ops, who: Who, pending_id: str, body: Decide, wait: Wait = 0) -> Response:
    """Decide, once, under the token's name. The run goes on by itself. Role: approver."""
    decision = Decision(body.choice, note=body.note, value=body.value)
    return await _run(ops, await ops.decide(who, pending_id, decision), wait)
