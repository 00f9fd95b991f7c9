"""How the CPU for a run's decisions grows with their number: `python benchmarks/decisions.py`.

Each way of deciding is timed at 100, 400 and 1,000 decisions, in turn and in one process, on a
journal on disk. Each figure is the median of five runs.
"""

import statistics
import tempfile
import time
from pathlib import Path

from rienda import Agent, Decision, Limits, tool
from rienda.testing import ScriptedModel, call

SIZES, ROUNDS = (100, 400, 1000), 5


@tool(effect="irreversible", trusted_output=True)
def pay(invoice: int) -> None:
    """Pay an invoice."""


def inline(agent: Agent) -> str:
    return agent.run_sync("Pay", approver=lambda _: Decision("approve", "ops")).output


def approve_and_resume(agent: Agent) -> str:
    run = agent.run_sync("Pay")
    while run.status == "waiting":
        for pending in run.pending:
            agent.approve(pending.id, by="ops")
        run = agent.resume_sync(run.id)
    return run.output


def cpu(decide, count: int, one_turn: bool) -> float:
    calls = [call("pay", invoice=number) for number in range(count)]
    model = ScriptedModel(*([calls] if one_turn else calls), "Paid.")
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal.db")
        agent = Agent(model, tools=[pay], limits=Limits(steps=count + 1), journal=journal)
        agent.runs()
        began = time.process_time()
        assert decide(agent) == "Paid."
        used = time.process_time() - began
        agent.store.close()
    return used


def main() -> None:
    cpu(inline, 10, one_turn=False)
    print("| Decided | ms for 100 | 400 against 100 | 1,000 against 100 |\n|---|---|---|---|")
    for title, decide, one_turn in (
        ("By an `approver`, one a step", inline, False),
        ("By `approve` and `resume`, one a step", approve_and_resume, False),
        ("By an `approver`, all in one turn", inline, True),
        ("By `approve` and `resume`, all in one turn", approve_and_resume, True),
    ):
        rounds = [[cpu(decide, size, one_turn) for size in SIZES] for _ in range(ROUNDS)]
        few, more, most = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {title} | {few * 1000:.0f} | {more / few:.1f}× | {most / few:.1f}× |")


if __name__ == "__main__":
    main()
