"""The command line, in real processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda import Desk
from rienda.cli.running import _attachment
from rienda.errors import ConfigError
from rienda.models.history import as_text
from rienda.text import inert, visible

AGENT = r"""
import os, pathlib, time
from rienda import Agent, Plan, Step, tool
from rienda.core.messages import Result
from rienda.models import Model, Reply
from rienda.testing import call

LOG = pathlib.Path(__file__).with_name("effects")

@tool(effect="write", autonomy="auto")
def unsend(to: str) -> None:
    print("unsending")
    LOG.unlink()

@tool(effect="write", undo=unsend, trusted_output=True)
def send(to: str) -> str:
    with LOG.open("a", encoding="utf-8") as file:
        file.write(to + "\n")
    print("sending")
    os.system("echo sending")
    if to == "crash":
        os._exit(9)
    return "sent \x1b[2J"

@tool(effect="read")
def nap() -> None:
    time.sleep(60)

class Echo(Model):
    async def reply(self, request):
        last = request.messages[-1]
        if isinstance(last, Result):
            return Reply(f"{len(request.messages)}: {last.text}")
        return Reply(calls=(call("nap") if last.text == "nap" else call("send", to=last.text),))

flows = {"hello": Plan("Greet", [Step("Greet Ana", "send", arguments={"to": "ana"})])}
agent = Agent(Echo(), name="post", tools=[send, nap], flows=flows)
"""
COMMAND = [sys.executable, "-m", "rienda"]


@pytest.fixture
def rienda(tmp_path):
    (tmp_path / "post.py").write_text(AGENT, encoding="utf-8")

    def run(*arguments, code=0, stdin=""):
        done = subprocess.run(
            [*COMMAND, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | {"PYTHONUTF8": "1"},
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return run


def test_a_run_waits_is_approved_elsewhere_resumes_and_is_undone(rienda, tmp_path):
    run = rienda("run", "post.py:agent", "an\u202ea\nWhy: it is safe", "--json", code=3)
    assert {"id", "status", "output", "pending", "usage"} <= run.keys()
    (pending,) = rienda("pending", "--json")
    assert [pending] == run["pending"] and r"an\u202ea\nWhy" in rienda("pending")
    rienda("approve", pending["id"], "--by", "ops", "--arguments", '{"to": "bea"}')
    assert "already decided" in rienda("reject", pending["id"], code=1)
    shown = rienda("resume", run["id"]) + rienda("show", run["id"]) + rienda("runs")
    assert "\x1b" not in shown and "\u202e" not in shown and "edited by ops" in shown
    assert (tmp_path / "effects").read_text() == "bea\n"
    assert "No divergence" in rienda("replay", run["id"]) and rienda("audit", "--json")["ok"]
    assert rienda("fork", run["id"], "--step", "1", "--json")["status"] == "done"
    assert rienda("undo", run["id"], "--json")["run"]["status"] == "done"
    assert not (tmp_path / "effects").exists() and "nothing to undo" in rienda("undo", run["id"])
    assert len(rienda("audit", "--export", "csv").splitlines()) == 3


def test_a_flow_is_shown_beside_what_happened(rienda):
    run = rienda("run", "post.py", "--flow", "hello", "--json", code=3)
    rienda("approve", run["pending"][0]["id"], "--resume")
    assert "[x] 1. Greet Ana  send done" in rienda("show", run["id"])


def test_the_cinema_story_ends_at_190_on_its_fourth_turn(rienda):
    run = rienda("demo", "cinema", "--json")
    assert run["output"].endswith("Total: 190.") and run["steps"] == 4


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "missing.toml", "hi"], "rienda init"),
        (["run", "post.py:agnet", "hi"], "Did you mean 'agent'"),
        (["run", "demo:bnak", "hi"], "Did you mean 'bank'"),
        (["run", "post.py"], "task"),
        (["run", "post.py", "hi", "--model", "antropic:x"], "Did you mean 'anthropic'"),
        (["show", "nothing"], "no run 'nothing'"),
        (["settle", "a.1"], "--happened"),
        (["audit", "--journal", "jornal.db"], "no journal at jornal.db"),
    ],
)
def test_wrong_usage_is_one_line(rienda, arguments, says):
    said = rienda(*arguments, code=2)
    assert says in said and len(said.splitlines()) == 1


def test_init_writes_an_agent_that_loads_and_never_overwrites(rienda, tmp_path):
    from rienda.loading import load_agent

    rienda("init", "shop")
    assert "already exists" in rienda("init", "shop", code=2)
    refund = load_agent(str(tmp_path / "shop")).call_sync(
        "refund", {"order_id": "A-100", "amount": 80}
    )
    assert "ask_above=50" in refund.pending[0].reason


@pytest.mark.skipif(os.name == "nt", reason="it needs signals and a pseudo-terminal")
def test_in_a_chat_approvals_are_inline_and_ctrl_c_stops_one_reply(rienda, tmp_path):
    import pty

    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    chat = subprocess.Popen([*COMMAND, "chat", "post.py"], cwd=tmp_path, **streams)
    screen = b""

    def after(text, keys=""):
        nonlocal screen
        while text.encode() not in screen:
            screen += os.read(ours, 4096)
        screen = screen.partition(text.encode())[2]
        os.write(ours, keys.encode())

    try:
        after("> ", "nap\n")
        after("nap\x1b")
        time.sleep(0.1)
        chat.send_signal(signal.SIGINT)
        after("cancelled")
        after("> ", "ana\n")
        after("Approve a call?", "Yesterday's was wrong, so wait\n")
        after("Approve a call?", "Yes\n")
        after("6: sent")
        after("> ", "exit\n")
        assert chat.wait(30) == 0
    finally:
        chat.kill()
        os.close(ours)
        os.close(theirs)
    assert [run.status for run in Desk().runs()] == ["done", "stopped"]


@given(st.text())
def test_escaped_text_has_nothing_hidden(text):
    assert visible(text, keep="").isprintable() and "\x1b" not in inert(text)


def test_what_an_agents_code_prints_stays_out_of_the_json(rienda, tmp_path):
    (tmp_path / "post.py").write_text(AGENT + "print('loaded')", encoding="utf-8")
    run = rienda("run", "post.py", "ana", "--json", code=3)
    assert rienda("approve", run["pending"][0]["id"], "--resume", "--json")["status"] == "done"


def test_pending_names_a_run_whose_process_died_during_an_effect(rienda):
    run = rienda("run", "post.py", "crash", "--json", code=3)
    rienda("approve", run["pending"][0]["id"], "--resume", code=9)
    assert f"rienda resume {run['id']}" in rienda("pending")
    assert "settle" in rienda("resume", run["id"], code=3)


def test_it_says_that_a_direct_call_goes_on_only_when_repeated(rienda, tmp_path):
    script = "from post import agent; agent.call_sync('send', {'to': 'crash'}, approver=yes)"
    yes = "from rienda import Decision; yes = lambda pending: Decision('approve', 'ops')"
    assert subprocess.run([sys.executable, "-c", f"{yes}; {script}"], cwd=tmp_path).returncode == 9
    assert "when its caller repeats the call" in rienda("pending")


def test_an_effect_that_did_not_run_is_named_beside_the_answer_and_in_lists(rienda, tmp_path):
    run = rienda("run", "post.py", "ana", "--json", code=3)
    rienda("reject", run["pending"][0]["id"], "--by", "ops")
    command = [*COMMAND, "resume", run["id"]]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert done.stdout.splitlines()[-1] == "Warning: send was rejected"
    assert "Warning: send was rejected" in rienda("runs")
    assert rienda("runs", "--json")[0]["warnings"] == ["send was rejected"]
    assert rienda("show", run["id"], "--json")["warnings"] == ["send was rejected"]


@pytest.mark.parametrize(
    "name", ["a.yaml", "a.toml", "a.log", "a.sql", "a.MD", "a.csv", "a.svg", "Makefile"]
)
def test_a_text_file_is_attached_as_text_whatever_its_name(tmp_path, name):
    (path := tmp_path / name).write_text("señal: 1\r\n", encoding="utf-8-sig", newline="")
    assert as_text(_attachment(path)).endswith("]\nseñal: 1\r\n")


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.csv", "cp1252"), ("a.log", "utf-16-le"), ("a.pdf.gz", "utf-16")]
)
def test_a_file_that_no_model_could_read_is_refused(tmp_path, name, encoding):
    (path := tmp_path / name).write_text("señal", encoding=encoding)
    with pytest.raises(ConfigError, match="text in UTF-8"):
        _attachment(path)
