"""What the console's forms post to. Each answers with a redirect to the page that shows it."""

import asyncio
import hmac
import sys
from typing import Annotated, Any, cast
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from rienda.config import Planning
from rienda.console.cards import fields, filled
from rienda.console.guard import cookie, cookie_name, csrf_token, root
from rienda.console.inputs import Ops, Who
from rienda.console.pages import shown
from rienda.console.tokens import SESSION_SECONDS
from rienda.core.events import Choice
from rienda.core.pending import Decision, run_of
from rienda.errors import ConfigError, Forbidden

router = APIRouter()
_PLANNING: dict[str, Planning] = {"yes": True, "no": False}


async def _form(request: Request) -> dict[str, str]:
    """The guard has already limited its size."""
    async with request.form(max_files=0, max_part_size=sys.maxsize) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}


async def _own_form(request: Request) -> dict[str, str]:
    form = await _form(request)
    if not hmac.compare_digest(form.get("csrf", "").encode(), csrf_token(request).encode()):
        raise Forbidden("this form is not from your session: reload the page and try again")
    return form


Form = Annotated[dict[str, str], Depends(_own_form)]


def _to(request: Request, run: str | None = None) -> Response:
    return RedirectResponse(root(request) + (f"/runs/{quote(run)}" if run else "/"), 303)


@router.post("/signin")
async def sign_in(request: Request, ops: Ops) -> Response:
    tokens, form = ops.access.tokens, await _form(request)
    token = await ops.journal.run_blocking(tokens.check, form.get("token", ""))
    if token is None:
        raise Forbidden("that token is not valid here, or has been revoked")
    response = _to(request)
    response.set_cookie(
        cookie_name(request),
        await ops.journal.run_blocking(tokens.sign_in, token),
        max_age=SESSION_SECONDS,
        path=root(request) or "/",
        secure=ops.access.secure(request),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/signout")
async def sign_out(request: Request, ops: Ops, _: Form) -> Response:
    await ops.journal.run_blocking(ops.access.tokens.sign_out, cookie(request))
    response = RedirectResponse(f"{root(request)}/signin", 303)
    response.delete_cookie(cookie_name(request), root(request) or "/")
    return response


@router.post("/runs")
async def start(request: Request, ops: Ops, who: Who, form: Form) -> Response:
    task, key = form.get("task", ""), form.get("key")
    plan, conversation = _PLANNING.get(form.get("plan", "")), form.get("conversation") or None
    run = await ops.start(who, form.get("agent"), task, conversation, plan, key and key + task)
    return _to(request, run.id)


@router.post("/pending/{pending_id}")
async def decide(request: Request, ops: Ops, who: Who, pending_id: str, form: Form) -> Response:
    who.require("approver")
    choice, note = cast(Choice, form.get("choice", "")), form.get("note", "").strip()
    if choice == "revise" and not note:
        raise ConfigError("say in the note what should change")
    value: Any = None
    run = await ops.journal.run_blocking(ops.desk.get, run_of(pending_id))
    for pending in await ops.journal.run_blocking(getattr, run, "pending"):
        if pending.id == pending_id and choice == "approve":
            value = filled(pending, form) or None
        elif pending.id == pending_id and choice == "answer":
            value = filled(pending, form) if fields(pending) else form.get("answer", "").strip()
    top = await ops.decide(who, pending_id, Decision(choice, note=note, value=value))
    return _to(request, None if form.get("from") == "inbox" else top)


@router.post("/runs/{run_id}/steer")
async def steer(request: Request, ops: Ops, who: Who, run_id: str, form: Form) -> Response:
    await ops.steer(who, run_id, form.get("message", ""))
    return _to(request, run_id)


@router.post("/runs/{run_id}/cancel")
async def cancel(request: Request, ops: Ops, who: Who, run_id: str, _: Form) -> Response:
    await ops.cancel(who, run_id)
    return _to(request, run_id)


@router.post("/runs/{run_id}/resume")
async def resume(request: Request, ops: Ops, who: Who, run_id: str, _: Form) -> Response:
    await ops.resume(who, run_id)
    return _to(request, run_id)


@router.post("/runs/{run_id}/undo")
async def undo(request: Request, ops: Ops, who: Who, run_id: str, _: Form) -> Response:
    undone = await ops.undo(who, run_id)
    if undone.run and not undone.cannot:
        return _to(request, undone.run.id)
    return await asyncio.to_thread(shown, request, "undo", undo=undone, origin=run_id)
