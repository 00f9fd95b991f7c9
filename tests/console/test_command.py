"""`rienda serve` and `rienda token`, as real processes."""

import json
import subprocess
import sys
from collections import Counter

import pytest
from console.hosting import OFFICE, command, decide, eventually, start
from console.office import payments
from typer.testing import CliRunner

from rienda import Desk, audit
from rienda.cli import app
from rienda.console import Tokens, server
from rienda.errors import ConfigError

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from rienda import Agent
from rienda.testing import ScriptedModel

provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
agent = Agent(ScriptedModel("Hi"))
"""


def test_only_the_first_start_prints_a_link():
    with command(OFFICE, LOGNAME="marta") as site:
        link, _, token = site.process.stdout.readline().strip().partition("#token=")
        assert link == f"{site.url}/signin" and link.startswith("http://127.0.0.1:")
        assert start(site.stranger(authorization=f"Bearer {token}"), "say hi")["by"] == "marta"
    with command() as site:
        assert len(site.stranger(authorization=f"Bearer {token}").get("/api/runs").json()["runs"])
        site.process.kill()
        assert "rnd_" not in "".join(site.process.communicate())


def test_killed_with_100_runs_in_flight():
    """Some are in a payment, some are past one, and some have not yet made one."""
    settings = {"OFFICE_CAP": "1000000", "OFFICE_REPEATABLE": "1"}
    many = "pay " + " and ".join(map(str, range(1, 40)))
    tasks = ["pay 1", "say hi", "Pay the invoice"] * 30 + [many, "pay 1"] * 5
    with command(OFFICE, OFFICE_BANK_SECONDS="0.4", OFFICE_PACE="600", **settings) as site:
        client = site.client()
        for task in tasks:
            assert client.post("/api/runs", json={"task": task}).status_code == 202
        site.process.kill()
    desk = Desk()
    assert [run.status for run in desk.runs()] == ["running"] * 100
    before = len(payments())

    with command(OFFICE, **settings):
        eventually(lambda: not desk.runs(status="running", limit=1), 90)
    runs, paid = desk.runs(), Counter(payments())
    assert {run.status for run in runs} == {"done", "waiting"}
    assert all(run.pending for run in runs if run.status == "waiting")
    assert {pending.kind for pending in desk.pending()} == {"unknown", "call"}
    assert 0 < before <= len(paid) and set(paid.values()) == {1}
    transfers = [c for c in audit.records(desk.store) if c.tool == "transfer"]
    calls = [(c.run, c.arguments["to"], c.arguments["amount"], c.status) for c in transfers]
    done = {each[:3] for each in calls if each[3] == "done"}
    assert done <= paid.keys() <= done | {each[:3] for each in calls if each[3] == "unknown"}
    assert audit.verify(desk.store).faults == []


@pytest.mark.skipif(sys.platform == "win32", reason="terminate() is a kill there")
def test_a_shutdown_lets_an_effect_finish_and_hands_the_run_over():
    with command(OFFICE, OFFICE_BANK_SECONDS="1.5") as site:
        client = site.client()
        run = client.post("/api/runs", json={"task": "pay 1 and 400"}).json()
        with client.stream("GET", f"/api/runs/{run['id']}/events"):
            eventually(payments)
            site.process.terminate()
            assert "Traceback" not in site.process.communicate(timeout=30)[1]
            assert site.process.returncode == 0
    left = Desk().get(run["id"])
    assert (left.status, [call.status for call in left.calls]) == ("running", ["done"])
    with command(OFFICE) as site:
        client = site.client("next")
        waiting = client.get(f"/api/runs/{run['id']}?wait=30").json()
        assert decide(client, waiting).json()["status"] == "done"
    assert [amount for _, _, amount in payments()] == ["1", "400"]


def test_tokens_are_made_listed_and_revoked():
    def rienda(*arguments):
        return CliRunner().invoke(app, ["token", *arguments], catch_exceptions=False).stdout

    text = rienda("create", "Ana Ruiz", "--role", "Approver")
    assert Tokens().check(text).role == "approver"
    assert json.loads(rienda("create", "ci", "--json"))["role"] == "viewer"
    assert rienda("list").splitlines()[0].endswith("approver  Ana Ruiz")
    rienda("revoke", "ana ruiz")
    assert [each["name"] for each in json.loads(rienda("list", "--json"))] == ["ci"]
    assert Tokens().check(text) is None


def test_trace_needs_a_provider_and_then_uses_it(tmp_path):
    assert "opentelemetry-instrument" in str(CliRunner().invoke(app, ["serve", "--otel"]).exception)
    (tmp_path / "traced.py").write_text(TRACED, encoding="utf-8")
    with command(str(tmp_path / "traced.py"), "--otel") as site:
        start(site.client(), "Hello")
        assert any('"name": "invoke_agent agent"' in line for line in site.process.stderr)


def test_a_busy_port_is_one_line():
    with server.bind("127.0.0.1", 0) as mine, pytest.raises(ConfigError, match="--port"):
        server.bind("127.0.0.1", mine.getsockname()[1])


def test_a_missing_extra_is_one_line():
    script = "import sys; sys.modules['fastapi'] = None; from rienda.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", script, "serve"], capture_output=True, text=True)
    assert ended.stderr == "rienda: the web console needs an extra: pip install 'rienda[console]'\n"
