import socket
import time

import pytest
from console.hosting import SECRET, decide, eventually, start
from console.office import office

from rienda import Desk
from rienda.console import Webhook
from rienda.errors import ConfigError


def test_each_wait_is_told_once_by_several_servers(receiver, serve):
    settings = {"webhook": Webhook(receiver.url, SECRET), "url": "https://agents.example"}
    before = office(name="elsewhere").run_sync("pay 401 to Zenobia")
    client, _ = serve(**settings).client(), serve(**settings)
    eventually(lambda: receiver.got)
    assert receiver.got[0][2]["data"] == {
        "id": before.pending[0].id,
        "run": before.id,
        "agent": "elsewhere",
        "kind": "call",
        "tool": "transfer",
        "effect": "irreversible",
        "url": f"https://agents.example/runs/{before.id}",
    }
    run = start(client, "pay 402 and 403")
    eventually(lambda: len(receiver.got) == 2)
    decide(client, run)
    eventually(lambda: len(receiver.got) == 3)
    serve(**settings)
    time.sleep(0.3)
    assert len({name for _, name, _ in receiver.got}) == len(receiver.got) == 3
    assert len(Desk().store.select("SELECT 1 FROM meta WHERE name LIKE ?", "webhook/%")) == 2


def test_a_failed_delivery_is_repeated_under_its_id(receiver, serve):
    receiver.statuses += [500, 307]
    start(serve(webhook=Webhook(receiver.url, SECRET)).client(), "pay 401")
    eventually(lambda: len(receiver.got) == 3)
    assert receiver.got == [("hook", *receiver.got[0][1:])] * 3


def test_it_needs_a_url_and_a_strong_secret(monkeypatch):
    monkeypatch.delenv("RIENDA_WEBHOOK_SECRET", raising=False)
    for secret in (None, "whsec_c2hvcnQ=", "not base64, but long enough to be a key", "é" * 40):
        with pytest.raises(ConfigError, match="RIENDA_WEBHOOK_SECRET"):
            Webhook("http://127.0.0.1/hook", secret)
    for url in ("127.0.0.1/hook", "file:///hook", "http://", "http://127.0.0.1:x/"):
        with pytest.raises(ConfigError, match="must be a URL"):
            Webhook(url, SECRET)


def test_it_goes_through_the_environments_proxy(serve, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        with monkeypatch.context() as patch:
            patch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
            patch.setenv("no_proxy", "")
            webhook = Webhook("http://hooks.invalid/hook", SECRET)
        start(serve(webhook=webhook).client(), "pay 401")
        with proxy.accept()[0] as connection:
            assert connection.recv(100).startswith(b"POST http://hooks.invalid/hook ")
