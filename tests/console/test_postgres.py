"""The console's own SQL, and two servers on one PostgreSQL journal."""

import time

import pytest
from console.hosting import OFFICE, SECRET, command, decide, events, eventually, start
from console.office import payments

from rienda import Desk
from rienda.console import Webhook
from rienda.errors import Conflict

pytestmark = pytest.mark.real


def test_two_servers_share_tokens_runs_and_webhooks(postgres_url, receiver, serve, monkeypatch):
    monkeypatch.setenv("RIENDA_JOURNAL", postgres_url)
    here = serve(webhook=Webhook(receiver.url, SECRET))
    token = here.token("ops")
    with pytest.raises(Conflict):
        here.tokens.create("OPS")
    with command(OFFICE, "--webhook", receiver.url, RIENDA_WEBHOOK_SECRET=SECRET) as there:
        client, other = here.client(), there.stranger(authorization=f"Bearer {token}")
        run, browser = start(client, "Pay the invoice"), here.browser()
        for path in ("/", "/runs?search=INVOICE&agent=payments", f"/runs/{run['id']}"):
            assert "Pay the invoice" in browser.get(path).text
        for path in ("/api/runs/%00", "/api/runs?search=%00", "/api/runs?cursor=9999999999999"):
            assert client.get(path).status_code < 500
        eventually(lambda: receiver.got)
        time.sleep(1.2)
        assert len(receiver.got) == 1

        with client.stream("GET", f"/api/runs/{run['id']}/events") as response:
            assert decide(other, run).json()["status"] == "done"
            assert [name for _, name, _ in events(response)][-1] == "RunEnded"
        assert len(payments()) == 1
        start(client, "pay 400")
        rows = "SELECT name FROM meta WHERE name LIKE ?"
        eventually(lambda: len(receiver.got) == 2 and len(Desk().store.select(rows, "web%")) == 1)
        here.tokens.revoke("ops")
        assert other.get("/api/runs").status_code == browser.get("/").status_code == 401
