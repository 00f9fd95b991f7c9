import json
import os
import subprocess
import sys
import time

import pytest

AGENT = '''
import asyncio, os
from rienda import Agent, tool
from rienda.models import Model, Reply
from rienda.testing import call

@tool(effect="read")
def balance() -> int:
    """The balance."""
    return 7

class Scripted(Model):
    async def reply(self, request):
        with open("requests", "a") as file:
            file.write("x")
        if os.environ.get("HANG") and os.path.getsize("requests") > 4:
            await asyncio.sleep(60)
        asked = request.messages[-1].text == "Balance?"
        return Reply(calls=(call("balance"),)) if asked else Reply("[red]7\\x1b[2J")

    async def call_probability(self, request):
        return 0.25 if "brief" in request.instructions else 0.75

def short(outcome):
    return outcome.answer

agent = Agent(Scripted(), instructions="Be kind.", tools=[balance])
'''
RIENDA = [sys.executable, "-c", "from rienda.cli import main; main()"]
EVAL = ["eval", "bot.py:agent", "suite.csv"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RIENDA_CACHE", str(tmp_path / "cache"))
    (tmp_path / "bot.py").write_text(AGENT, encoding="utf-8")
    suite = "Question;Tool;Check;Owner\nBalance?;balance;;Ana\nHi;none;bot.py:short;Ana\n"
    (tmp_path / "suite.csv").write_text(suite, encoding="utf-8")


def rienda(*arguments, code=0):
    done = subprocess.run([*RIENDA, *arguments], capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stderr
    return done


def test_eval_then_score_and_forecast_from_its_results(tmp_path):
    files = ["--out", "out/a.json", "--html", "a.html", "--junit", "a.xml"]
    done = rienda(*EVAL, *files, "--fail-under", "0.6", code=1)
    assert "4 of 8 trials passed" in done.stdout and "pass^1 is 0.500" in done.stderr
    assert "[red]7" in done.stdout and "\x1b" not in done.stdout and "owner" in done.stderr
    assert "<svg" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert 'failures="4"' in (tmp_path / "a.xml").read_text(encoding="utf-8")
    assert not (tmp_path / "journal.db").exists()

    scored = json.loads(rienda("score", "out/a.json", "--compare", "out/a.json", "--json").stdout)
    assert (scored["pass_hat_k"]["4"], scored["comparison"]["difference"]) == (0.5, 0)
    shown = rienda("forecast", "--from", "out/a.json", "--review-cost", "1", "--simulate", "9")
    assert "Measured: 50.0%" in shown.stdout and "independent errors" in shown.stdout


def test_forecast_as_json():
    found = json.loads(rienda("forecast", "--p", "0.95", "--steps", "10", "--json").stdout)
    assert (found["tokens_read"], round(found["tokens_per_success"])) == (56_000, 93_530)
    assert {"success", "half_life", "reviews", "agent_steps"} < found.keys()
    assert "write 0.95 for 95%" in rienda("forecast", "--p", "95", code=2).stderr


def test_probe_draws_its_table():
    shown = rienda("probe", "bot.py:agent", "Balance?", "--append", "Be brief.", "--ablate").stdout
    assert "log-probabilities" in shown and "without: Be kind." in shown
    assert ["Balance?", "0.750", "0.250", "0.750"] in [line.split() for line in shown.splitlines()]


def test_a_killed_evaluation_resumes(tmp_path):
    command, requests = [*EVAL, "--concurrency", "1", "--json"], tmp_path / "requests"
    with subprocess.Popen([*RIENDA, *command], env=os.environ | {"HANG": "1"}) as first:
        while first.poll() is None and not (requests.exists() and requests.stat().st_size > 4):
            time.sleep(0.05)
        first.kill()
    requests.unlink()
    done = rienda(*command)
    assert "Resuming after 2 of 8" in done.stderr and len(json.loads(done.stdout)["trials"]) == 8
    assert requests.stat().st_size == 9
