"""Put back faults of version 0.1.0, one at a time, and see whether the simulation finds them.

Each is planted by patching today's code, in a process of its own.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from rienda import agent
from rienda.core import decisions, gate, outcomes, shown
from rienda.core.secrets import MASK, redacted
from rienda.errors import OutcomeUnknown
from rienda.journal import Journal, ledger
from rienda.runs import sessions
from simulation.__main__ import simulate

FAULTS = {}


def fault(owner, name):
    """The function takes the place of `owner.name`, and gets the real one as its first argument."""

    def add(function):
        real = getattr(owner, name)
        FAULTS[function.__name__] = mock.patch.object(
            owner, name, lambda *args, **kwargs: function(real, *args, **kwargs)
        )
        return function

    return add


@fault(outcomes, "_outcome_is_unknown")
def lost_reply_looks_failed(real, call, policy, error):
    """Only a timeout is an unknown outcome. After any other exception the model tries again."""
    return isinstance(error, OutcomeUnknown | TimeoutError) and real(call, policy, error)


@fault(gate, "check_start")
def rules_not_checked_again(real, case, *more):
    """A payee is frozen while its payment waits, and is paid."""
    authorities = [replace(each, rules=()) for each in case.authorities]
    return real(replace(case, authorities=authorities), *more)


@fault(Journal, "earlier_calls")
def repeat_while_unknown(real, journal, **about):
    """An identical call runs in another conversation while the first is unsettled."""
    return replace(real(journal, **about), open_in="")


@fault(outcomes, "_raised")
def exception_is_trusted(real, call, policy, error):
    """An outsider's words in the exception of a `trusted_output` tool count as trusted."""
    return replace(real(call, policy, error), trusted=policy.trusted_output)


@fault(shown, "arguments")
def secret_blinds_approver(real, state, *more):
    """A payee that the model has named as a password is masked in later calls."""
    return redacted(real(state, *more), state.gate.secrets)


@fault(decisions, "_edited")
def edit_writes_the_mask(real, arguments, changes):
    """An edit with the mask inside an argument is passed to the tool."""
    return arguments | {name: value for name, value in changes.items() if value != MASK}


@fault(sessions, "current")
def restart_ends_the_session(real, journal, server):
    """A new process of the gateway forgets untrusted text, per-run caps and repeats."""
    return f"{real(journal, server)}-{journal.label}"


@fault(gate, "_check_steer")
def plan_ignores_a_steer(real, subject):
    """A plan goes on to its end, whatever the user says meanwhile."""
    if subject.case.call.origin != "plan":
        real(subject)


@fault(agent, "undo_run")
def undo_takes_the_whole_family(real, journal, config, run, by):
    """The undo of a sub-agent's run reverses the top run."""
    return real(journal, config, run.partition("~")[0], by)


# What was spent while the clock was ahead counts until that date.
FAULTS["fast_clock_locks_a_cap"] = mock.patch.object(ledger, "_CLOCK_SLACK", 10**17)


def hunt(name, steps, seed):
    """The seed, the check and the complaint that expose the fault, and the steps that it took."""
    with FAULTS[name]:
        outcome = simulate(steps, seed)
    return next(iter(outcome.failures), None), outcome.counts["steps"]


def main():
    parser = argparse.ArgumentParser("python -m simulation.faults")
    parser.add_argument("--steps", type=int, default=100_000, help="the most for each fault")
    parser.add_argument("--seed", type=int, default=0, help="that of the first episode")
    parser.add_argument("--plant", choices=FAULTS, help="only this one, in this process")
    given = parser.parse_args()
    if given.plant:
        print(json.dumps(hunt(given.plant, given.steps, given.seed)))
        return False
    print(f"{'Fault':29}{'Found':7}{'Steps':>7}{'Seed':>9}  Check")
    found = 0
    for name in FAULTS:
        options = f"--plant {name} --steps {given.steps} --seed {given.seed}".split()
        command = [sys.executable, "-m", "simulation.faults", *options]
        failure, steps = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
        seed, check, _ = failure or ("", "", "")
        found += bool(failure)
        print(f"{name:29}{'yes' if failure else 'no':7}{steps:7,}{seed:>9}  {check}", flush=True)
    print(f"{found} of {len(FAULTS)} found")
    return found < len(FAULTS)


if __name__ == "__main__":
    sys.exit(main())
