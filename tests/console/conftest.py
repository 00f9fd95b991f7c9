import contextlib

import pytest
from console.hosting import Site, in_thread
from console.office import office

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
