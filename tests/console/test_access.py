import re
from pathlib import Path

import pytest
from console.hosting import decide, events, start
from console.office import office, payments
from hypothesis import given
from hypothesis import strategies as st

from rienda import Agent, Desk
from rienda.console import Tokens, api, forms, pages, tokens
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.testing import ScriptedModel, call

ROUTES = [
    (method, route.path)
    for module in (api, pages, forms)
    for route in module.router.routes
    for method in route.methods
    if route.path != "/signin"
]


def paths(run, method=None):
    ids = {"run_id": run["id"], "pending_id": run["pending"][0]["id"], "call_id": "c00000001"}
    return [(verb, path.format(**ids)) for verb, path in ROUTES if method in (None, verb)]


def test_no_route_answers_without_a_valid_token(serve):
    site = serve()
    run = start(site.client(), "pay 450 to Zenobia")
    revoked, session = site.client("gone"), site.browser("gone")
    site.tokens.revoke("gone")
    site.tokens.create("gone", "approver")
    altered = site.stranger(authorization=f"Bearer {site.token('ops')[:-1]}x")
    assert len(paths(run)) > 25
    for client in (site.stranger(), revoked, session, altered):
        for method, path in [*paths(run), ("GET", "/nowhere")]:
            reply = client.request(method, path)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
            assert not re.search(f"Zenobia|payments|{run['id']}", reply.text)
    assert "payments" not in site.stranger().get("/openapi.json").text


def test_each_role_may_do_what_the_one_before_may(serve):
    site = serve()
    viewer, operator = site.client("v", "viewer"), site.client("o", "operator")
    run = start(operator, "pay 450")
    browser = site.browser("v")
    bodies = {"runs": {"task": "x"}, "steer": {"message": "x"}}
    for _, path in paths(run, "POST"):
        body = bodies.get(path.rpartition("/")[2], {"choice": "approve"})
        if path.startswith("/api/"):
            assert viewer.post(path, json=body).status_code == 403, path
        elif path != "/signout":
            assert browser.submit(path, **body).status_code == 403, path
    assert viewer.get(f"/api/runs/{run['id']}").json() == run
    assert 'name="choice"' not in browser.get("/").text
    assert "needs the approver role" in decide(operator, run).json()["detail"]
    assert decide(site.client(), run).json()["status"] == "done"


def test_the_approver_is_the_tokens_name(serve):
    site = serve()
    run = start(site.client(), "pay 450")
    assert decide(site.client(), run, by="the boss").status_code == 422
    path = f"/pending/{run['pending'][0]['id']}"
    site.browser("José Núñez").submit(path, choice="approve", by="the boss")
    assert Desk().get(run["id"]).calls[0].decided_by == "José Núñez"


def test_nobody_approves_what_they_asked_for(serve):
    site = serve(separate_approver=True)
    ana, bo, cy, di = map(site.client, ("Ana", "bo", "cy", "di"))
    office().run_sync("say hello", conversation="c", by="ana")
    run = start(bo, "pay 450", conversation="c")
    cy.post(f"/api/runs/{run['id']}/steer", json={"message": "Quickly"})
    for client in (ana, bo, cy):
        assert "someone else must approve" in decide(client, run).json()["detail"]
        assert 'value="approve"' not in client.get("/").text
    assert payments() == []
    assert decide(di, run).json()["status"] == "done"
    assert decide(ana, start(ana, "pay 500"), "reject").status_code == 200


def test_nor_what_a_sub_agent_does_for_them(serve):
    boss = Agent(ScriptedModel(call("payments", task="pay 450"), "Paid."), tools=[office()])
    site = serve(boss, separate_approver=True)
    run = start(site.client("ana"), "See to it")
    assert decide(site.client("ana"), run).status_code == 403
    assert decide(site.client("bo"), run).json()["output"] == "Paid."


def test_host_and_origin(serve):
    site = serve(url="https://Agents.example/", hosts=["desk.example"])

    def status(**headers):
        return site.client().get("/api/runs", headers=headers).status_code

    for host in ("localhost:1", "[::1]:80", "agents.example", "DESK.example:8000"):
        assert status(host=host) == status(host=host, origin=f"http://{host.lower()}") == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "[", ""):
        assert status(host=host) == 400
    assert status(origin="https://agents.example") == 200
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", "http://agents.example"):
        assert status(origin=origin) == 403
    cookie = (
        site.stranger().post("/signin", data={"token": site.token("ops")}).headers["set-cookie"]
    )
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    assert site.token("ops") not in cookie


def test_a_cookie_alone_changes_nothing(serve):
    site = serve()
    run, browser = start(site.client(), "pay 450"), site.browser()
    another = re.search(r'name="csrf" value="(\w+)"', site.browser().get("/").text)[1]
    for _, path in paths(run, "POST"):
        for csrf in ("", "é", another):
            reply = browser.post(path, data={"choice": "approve", "task": "pay 1", "csrf": csrf})
            assert reply.status_code == (401 if path.startswith("/api/") else 403), path
    assert site.client().get(f"/api/runs/{run['id']}").json() == run


def test_a_session_ends_on_signing_out_or_with_age(serve, monkeypatch):
    site = serve()
    browser = site.browser()
    kept = site.stranger(cookie="{}={}".format(*next(iter(browser.cookies.items()))))
    assert kept.get("/").status_code == 200
    browser.submit("/signout")
    assert kept.get("/").status_code == 401
    monkeypatch.setattr(tokens, "SESSION_SECONDS", -1)
    assert site.tokens.signed_in(site.tokens.sign_in(site.tokens.all()[0])) is None


def test_a_stream_ends_when_its_token_is_revoked(serve):
    site = serve()
    run = start(site.client(), "pay 450")
    with site.client("v").stream("GET", f"/api/runs/{run['id']}/events") as response:
        site.tokens.revoke("v")
        assert [name for _, name, _ in events(response)][-1] == "Released"


def test_headers_and_body_size(serve):
    site = serve(max_body=1000)
    client = site.client()
    for reply in (client.get("/"), client.get("/api/runs"), site.stranger().get("/")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["cache-control"] == "no-store"
    large = client.post("/api/runs", json={"task": "x" * 1000})
    assert (large.status_code, "1,000 bytes" in large.json()["detail"]) == (413, True)
    chunks = iter([b'{"task": "', b"x" * 1000, b'"}'])
    assert client.post("/api/runs", content=chunks).status_code == 413
    assert site.stranger().post("/signin", data={"token": "x" * 1000}).status_code == 413


def test_tokens_are_hashed_and_named_once():
    store = Tokens()
    text = store.create("Ana", "operator")
    cookie = store.sign_in(store.check(f" {text}\r\n"))
    files = Path(Desk().store.name).parent.glob("journal.db*")
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"Ana" in stored
    assert text[-48:].encode() not in stored and cookie.encode() not in stored
    with pytest.raises(Conflict, match="revoke it first"):
        store.create("ANA")
    with pytest.raises(NotFound, match="Valid: Ana"):
        store.revoke("Anna")
    for name, role in (("", "viewer"), ("Ana ", "viewer"), ("A\u200bna", "viewer"), ("b", "admin")):
        with pytest.raises(ConfigError):
            store.create(name, role)


@given(st.text() | st.from_regex(r"rnd_[0-9a-f]{60}", fullmatch=True))
def test_no_other_text_is_a_token(text):
    store = Tokens(":memory:")
    real = store.create("ana")
    assert store.check(text) is store.check(real[:16] + text[16:]) is store.signed_in(text) is None
