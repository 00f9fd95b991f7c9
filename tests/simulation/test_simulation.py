"""A short run of the simulation. `python -m simulation` makes a long one."""

import os
import subprocess
import sys
from pathlib import Path

from simulation import faults
from simulation.__main__ import simulate
from simulation.episode import play

STEPS = 4000
MUST_HAPPEN = """
    effects unasked, effects approved, effects under a plan, approvals at hand, edits, rejections,
    bad edits refused, asked again after approval, repeats that asked, warnings of a done run,
    denied by a cap, denied by a rule, rules changed, terms changed, warnings of expiry,
    later turns, sub-agents, nested sub-agents, forks, reviews accepted, reviews sent back,
    plans accepted by a person, plans accepted by a reviewer, plans written by the caller,
    faulty plans, undos made, undos of a top run, undos of a sub-agent's run,
    requests that told of an undo, steers, steers in mid-step, cancels, tasks interrupted,
    tasks interrupted at every wait, work left undone,
    takeovers, gateway calls, gateway calls as a tool, gateway calls repeated, new sessions,
    idle sessions ended, lost requests, lost replies, timeouts, error results,
    retries under one key, retries by the model, settled as happened, settled as not_happened,
    injections obeyed from a result, injections obeyed from an exception,
    injections obeyed from an error, injections obeyed from a sub-agent,
    injections obeyed by the host, pins: secret, pins: the payee, pins: copied into memo,
    bad calls, oversize requests, model outages, clock jumps ahead, clock jumps behind,
    crash before a commit, crash after a commit, crash before an effect, crash after an effect,
    crash between steps, journal outage
"""


def test_the_promises_hold_and_every_feature_is_exercised():
    outcome = simulate(STEPS)
    assert not outcome.failures, outcome.report()
    names = [name.strip() for name in MUST_HAPPEN.split(",")]
    assert [name for name in names if not outcome.counts[name]] == []


def test_a_seed_gives_the_same_trace_in_any_process():
    command = [sys.executable, "-m", "simulation", "--replay", "3"]
    env = os.environ | {"PYTHONHASHSEED": "1", "PYTHONUTF8": "1"}
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=env, capture_output=True)
    assert done.stdout.decode().splitlines() == "\n".join(play(3).trace).splitlines()
    assert play(3).trace != play(4).trace


def test_a_planted_fault_fails_with_a_seed_that_replays_it():
    with faults.FAULTS["lost_reply_looks_failed"]:
        outcome = simulate(STEPS)
        [(seed, *failure)] = outcome.failures
        assert play(seed).failures[0] == tuple(failure)
    assert f"--replay {seed}" in outcome.report()
