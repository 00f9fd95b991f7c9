import contextlib

import pytest
import standardwebhooks
from console.hosting import SECRET, Site, in_thread
from console.office import office
from fastapi import FastAPI, Request, Response
from postgres_server import postgres, postgres_url  # noqa: F401

from rienda.console import Console, runner, webhook


@pytest.fixture(autouse=True)
def book(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFICE_BOOK", str(tmp_path / "book.jsonl"))


@pytest.fixture
def serve(monkeypatch):
    """Serves agents, by default the office's, until the test ends."""
    monkeypatch.setattr(runner, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(webhook, "POLL_SECONDS", 0.05)
    with contextlib.ExitStack() as stack:

        def serving(*agents, **settings):
            console = Console(*agents or [office()], **settings)
            site = Site(stack.enter_context(in_thread(console)), console.tokens)
            return stack.enter_context(contextlib.closing(site))

        yield serving


@pytest.fixture
def receiver():
    """Checks each delivery with the specification's own library, and answers from `statuses`."""
    app = FastAPI()
    app.got, app.statuses = [], []

    @app.post("/{path}")
    async def receive(request: Request, path: str):
        message = standardwebhooks.Webhook(SECRET).verify(await request.body(), request.headers)
        app.got.append((path, request.headers["webhook-id"], message))
        status = app.statuses.pop(0) if app.statuses else 204
        return Response(status_code=status, headers={"location": "/moved"})

    with in_thread(app) as url:
        app.url = f"{url}/hook"
        yield app
