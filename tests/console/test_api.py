import contextlib
import csv
import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from console.hosting import Site, decide, events, eventually, in_thread, start
from console.office import office, payments
from fastapi import FastAPI

from rienda import Agent, Context, Desk, tool
from rienda.console import Console
from rienda.errors import ConfigError, OutcomeUnknown
from rienda.models import ModelError
from rienda.testing import ScriptedModel, call


def amounts():
    return [amount for _, _, amount in payments()]


def test_a_run_waits_is_edited_and_goes_on(serve):
    api = serve().client("Marta")
    run = start(api, "pay 450")
    assert (run["status"], run["by"], run["output"]) == ("waiting", "Marta", None)
    assert api.get("/api/pending").json() == {"pending": run["pending"], "next": None}

    for wrong in ({"amount": "lots"}, ["amount"]):
        assert decide(api, run, value=wrong).status_code == 422
    assert decide(api, run, "happened").status_code == 422
    path, kind = f"/api/pending/{run['pending'][0]['id']}", {"content-type": "application/json"}
    assert api.post(path, content='{"choice":"approve","value":NaN}', headers=kind).is_client_error
    done = decide(api, run, value={"amount": 320}).json()
    assert done["output"].endswith("Sent 320 EUR to ana.")
    assert [(c["decided_by"], c["edited"]) for c in done["calls"]] == [("Marta", True)]
    assert amounts() == ["320"]
    again = decide(api, run)
    assert (again.status_code, "already decided" in again.json()["detail"]) == (409, True)


def test_decisions_that_race_give_one_effect(serve):
    first, second = serve(), serve()
    clients = [first.client("a"), second.client("b")] * 4
    run = start(clients[0], "pay 450")
    with ThreadPoolExecutor(8) as pool:
        codes = sorted(pool.map(lambda api: decide(api, run).status_code, clients))
    assert codes == [200] + [409] * 7
    assert amounts() == ["450"]


def test_an_idempotency_key_starts_one_run(serve):
    site = serve()

    def post(name="a", **body):
        headers = {"idempotency-key": "order 17"}
        return site.client(name).post("/api/runs?wait=30", json=body, headers=headers)

    site.token("a")
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: post(task="pay 10"), range(6)))
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert site.client().get(replies[0].headers["location"]).json()["status"] == "done"
    assert post(task="pay 11").status_code == 409
    assert post(task="pay 10", conversation="other").status_code == 409
    assert amounts() == ["10"]
    assert post("b", task="pay 10").json()["id"] != replies[0].json()["id"]


def test_a_repeated_start_does_not_reopen_a_failed_run(serve):
    model = ScriptedModel(ModelError("outage", "it is down"), "Back.")
    api = serve(Agent(model)).client()
    api.headers["idempotency-key"] = "k"
    run = start(api, "Hello")
    assert run["status"] == start(api, "Hello")["status"] == "failed"
    assert api.post(f"/api/runs/{run['id']}/resume?wait=30").json()["output"] == "Back."


def test_lists_page_filter_and_search(serve):
    agent = office()
    ids = [agent.run_sync(task).id for task in ("say 50%", "pay 400", "say 500", "pay 401")]
    office(name="other").run_sync("say hello")
    api = serve().client()

    def listed(**query):
        return [run["id"] for run in api.get("/api/runs", params=query).json()["runs"]]

    page = api.get("/api/runs?agent=payments&limit=3").json()
    assert [run["id"] for run in page["runs"]] == ids[:0:-1]
    assert listed(cursor=page["next"]) == ids[:1]
    assert listed(status="waiting") == [ids[3], ids[1]]
    assert listed(search=" 50% ") == listed(search=ids[0].upper()) == ids[:1]
    page = api.get("/api/pending?limit=1").json()
    rest = api.get(f"/api/pending?limit=1&cursor={page['next']}").json()
    assert [p["run"] for p in page["pending"] + rest["pending"]] == [ids[1], ids[3]]
    assert rest["next"] is None


def test_events_stream_and_resume_from_the_last_id(serve):
    api = serve(office(pace=0.05)).client()
    run = start(api, "pay 450")
    path, seen = f"/api/runs/{run['id']}/events", []
    with api.stream("GET", path) as response:
        for number, name, _ in events(response):
            seen.append(int(number))
            if name == "Judged":
                break
    with api.stream("GET", path, headers={"last-event-id": str(seen[-1])}) as response:
        api.post(f"/api/pending/{run['pending'][0]['id']}", json={"choice": "approve"})
        rest = list(events(response))
    seen += [int(number) for number, _, _ in rest if number]
    assert seen == [entry.seq for entry in Desk().get(run["id"]).events()]
    text = "".join(data["event"]["text"] for _, name, data in rest if name == "TextDelta")
    assert text == "All done. Sent 450 EUR to ana."
    assert [name for _, name, _ in rest[-3:]] == ["TextDelta", "Replied", "RunEnded"]
    assert api.get(path, headers={"last-event-id": str(seen[-1])}).status_code == 204


def test_a_late_follower_gets_the_reply_so_far(serve):
    api = serve(office(pace=0.1)).client()
    run = api.post("/api/runs", json={"task": "say " + "word " * 10}).json()
    time.sleep(0.35)
    with api.stream("GET", f"/api/runs/{run['id']}/events") as response:
        pieces = [data["event"]["text"] for _, n, data in events(response) if n == "TextDelta"]
    assert pieces == ["word "] * 10


def test_a_run_driven_elsewhere_is_followed_and_left_alone(serve):
    entered, go = threading.Event(), threading.Event()

    @tool(effect="write", autonomy="auto")
    def slow(context: Context) -> str:
        """Take a while."""
        entered.set()
        go.wait(30)
        return context.deps

    agent = Agent(ScriptedModel(call("slow"), "Done."), tools=[slow])
    api = serve(agent).client()
    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(agent.run_sync, "Go", id="r", deps="theirs")
        assert entered.wait(30)
        with api.stream("GET", "/api/runs/r/events") as response:
            threading.Timer(0.5, go.set).start()
            names = [name for _, name, _ in events(response)]
    assert (names.count("Claimed"), names[-1]) == (1, "RunEnded")
    assert elsewhere.result().calls[0].result == "theirs"


def test_it_resumes_what_was_decided_or_has_expired_elsewhere(serve):
    agent = office(permissions={"transfer": {"expires_in": 1}})
    expiring, decided = agent.run_sync("pay 400"), office().run_sync("pay 500")
    Desk().approve(decided.pending[0].id, by="cli")
    api = serve(agent).client()
    assert api.get(f"/api/runs/{decided.id}?wait=30").json()["status"] == "done"
    eventually(lambda: agent.get(expiring.id).status == "done")
    assert agent.get(expiring.id).calls[0].status == "expired"
    assert amounts() == ["500"]


@pytest.mark.parametrize(
    "theirs", [{"name": "other"}, {"instructions": "Another job"}, {"source": "b.py:agent"}]
)
def test_it_records_decisions_on_other_programs_runs_and_no_more(serve, theirs):
    other = office(**theirs)
    run = other.run_sync("pay 400")
    api = serve(office(source="a.py:agent")).client()
    reply = api.post(f"/api/pending/{run.pending[0].id}?wait=0.5", json={"choice": "approve"})
    assert (reply.json()["status"], reply.json()["pending"], payments()) == ("waiting", [], [])
    assert other.resume_sync(run.id).status == "done"


def test_deps_are_made_for_each_run_and_a_failure_is_tried_again(serve):
    @tool(effect="read")
    def whose(context: Context) -> str:
        """Who it is for."""
        return context.deps

    outages = [ConfigError("the directory is down")]

    async def deps(run):
        if outages:
            raise outages.pop()
        return f"for {run.by}"

    agent = Agent(ScriptedModel(call("whose"), "Done."), tools=[whose])
    site = serve(agent, deps=deps)
    run = start(site.client("Marta"), "Go")
    assert "the directory is down" in site.client().get(f"/runs/{run['id']}").text
    eventually(lambda: agent.get(run["id"]).status == "done")
    assert agent.get(run["id"]).calls[0].result == "for Marta"


def test_steer_cancel_and_chat(serve):
    api = serve().client("Marta")
    run = start(api, "pay 400", conversation="c")
    path = f"/api/runs/{run['id']}"
    assert api.post("/api/runs", json={"task": "say hi", "conversation": "c"}).status_code == 409
    assert api.post(f"{path}/steer", json={"message": "say Never mind."}).status_code == 200
    assert decide(api, run, "reject").json()["output"] == "Never mind."
    assert api.post(f"{path}/steer", json={"message": "more"}).status_code == 409

    run = start(api, "pay 500", conversation="c")
    ended = api.post(f"/api/runs/{run['id']}/cancel").json()
    assert (ended["status"], ended["reason"], payments()) == ("stopped", "cancelled by Marta", [])


def test_questions_and_unknown_outcomes(serve):
    @tool(autonomy="auto")
    def wire() -> str:
        """Send."""
        raise OutcomeUnknown("the line dropped")

    wiring = Agent(ScriptedModel(call("wire"), "Sent."), name="wiring", tools=[wire])
    api = serve(office(), wiring).client()
    assert "payments, wiring" in api.post("/api/runs", json={"task": "ask"}).json()["detail"]
    asked = start(api, "ask", agent="payments")
    assert "savings" in decide(api, asked, "answer", value="savings").json()["output"]
    settled = decide(api, start(api, "Go", agent="wiring"), "happened").json()
    assert (settled["output"], settled["calls"][0]["settled_by"]) == ("Sent.", "ops")


def test_undo_passes_the_gate_and_names_what_stands(serve):
    held = []

    @tool(effect="write", trusted_output=True)
    def release(seat: str) -> str:
        """Free a seat."""
        held.remove(seat)
        return "freed"

    @tool(effect="write", autonomy="auto", trusted_output=True, undo=release)
    def hold(seat: str) -> str:
        """Hold a seat."""
        held.append(seat)
        return "held"

    model = ScriptedModel([call("hold", seat="A1"), call("transfer", to="x", amount=9)], "Done.")
    site = serve(Agent(model, tools=[hold, *office().tools]))
    api = site.client()
    path = f"/runs/{start(api, 'Book')['id']}/undo"
    undo = api.post(f"/api{path}").json()
    assert [each["call"]["tool"] for each in undo["cannot"]] == ["transfer"]
    assert held == ["A1"]
    assert decide(api, undo["run"]).json()["status"] == "done"
    assert held == []
    assert "These effects stand" in site.browser().submit(path).text


def test_the_audit_is_exported(serve):
    api = serve().client("Marta")
    run = start(api, "pay 450")
    decide(api, run)
    path = f"/api/runs/{run['id']}/audit"
    assert json.loads(api.get(path).text)["decided_by"] == "Marta"
    (row,) = csv.DictReader(io.StringIO(api.get(f"{path}?format=csv").text))
    assert (row["tool"], row["status"]) == ("transfer", "done")


def test_secrets_are_masked_on_every_route(serve):
    site = serve(office(permissions={"transfer": {"secret": ["to"]}}))
    api = site.client()
    run = start(api, "pay 450 to hunter2", conversation="c")
    own = f"/runs/{run['id']}"
    paths = ["/", "/runs", own, f"{own}/calls/c00000001", "/api/pending", "/api/runs"]
    paths += [f"/api{own}", f"/api{own}/audit", f"/api{own}/events?follow=false"]
    shown = [api.get(path).text for path in paths]
    with api.stream("GET", f"/api{own}/events") as response:
        assert (
            site.browser()
            .submit(
                f"/pending/{run['pending'][0]['id']}",
                choice="approve",
                field0="[secret]",
                field1="99",
            )
            .is_redirect
        )
        shown.append(response.read().decode())
    shown.append(api.get(f"/runs/{start(api, 'say ok', conversation='c')['id']}").text)
    assert [("[secret]" in text, "hunter2" in text) for text in shown] == [(True, False)] * 11
    assert payments() == [(run["id"], "hunter2", "99")]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b'{"task": ""}',
        b'{"task": " "}',
        b'{"task": "\\ud800", "agent": 1}',
        b'{"task": "x", "agent": "nobody"}',
        b'{"task": "x", "conversation": "a\\u0000b"}',
        b'{"task": "x", "by": "the boss"}',
        b"[" * 100_000,
        b"\xff\xfe",
    ],
    ids=lambda body: repr(body[:40]),
)
def test_a_bad_body_gets_a_reason(serve, body):
    api = serve().client()
    reply = api.post("/api/runs", content=body, headers={"content-type": "application/json"})
    assert reply.status_code in (400, 422)
    assert isinstance(reply.json()["detail"], str)
    assert Desk().runs() == []


@pytest.mark.parametrize("with_lifespan", [True, False])
def test_it_mounts_in_another_app(with_lifespan):
    agent = office()
    console = Console(agent)
    app = FastAPI(lifespan=console.lifespan if with_lifespan else None)
    app.mount("/agents", console)
    with in_thread(app) as url, contextlib.closing(Site(f"{url}/agents", console.tokens)) as site:
        run = start(site.client(), "pay 450")
        browser = site.browser()
        assert [cookie.path for cookie in browser.cookies.jar] == ["/agents"]
        assert f'action="/agents/pending/{run["pending"][0]["id"]}"' in browser.get("/").text
        assert site.stranger().get("/static/console.css").status_code == 200
        assert site.stranger().get("/api/runs").json()["detail"]
        assert site.stranger().get("/openapi.json").json()["servers"] == [{"url": "/agents"}]
        assert decide(site.client(), run).json()["status"] == "done"


def test_agents_need_their_own_names_and_one_journal():
    with pytest.raises(ConfigError, match="two agents are named 'payments'"):
        Console(office(), office())
    with pytest.raises(ConfigError, match="one journal"):
        Console(office(), office(name="b", journal=":memory:"))
