"""Start PostgreSQL, Temporal and two workers on loopback, and run the cinema demo across them."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from cluster.servers import Workers, cluster, until

from rienda.demos.cinema import QUESTION, agent

RUNS = 12


def show(workers: Workers) -> None:
    print(f'\n$ rienda run demo:cinema "{QUESTION}"', flush=True)
    subprocess.run([sys.executable, "-m", "rienda", "run", "demo:cinema", QUESTION], check=True)
    print(f"\nSubmitting {RUNS} more from Python.")
    runs = [agent.submit_sync(QUESTION).id for _ in range(RUNS)]
    for run in runs:
        drivers = until(
            lambda run=run: [
                n for n, w in enumerate(workers, 1) if f"{run}: done" in workers.log(w)
            ]
        )
        print(f"  {run} on worker {drivers[0]}: {agent.get(run).output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stay", action="store_true", help="keep it all running until Ctrl-C")
    stay = parser.parse_args().stay
    with cluster() as (folder, _, _), Workers(folder, "demo:cinema") as workers:
        for name in ("RIENDA_JOURNAL", "RIENDA_TEMPORAL"):
            print(f"$ export {name}={os.environ[name]}")
        for _ in range(2):
            print("$ rienda worker demo:cinema &", flush=True)
            workers.start()
        show(workers)
        if stay:
            print("\nUse those settings in another terminal. Ctrl-C removes it all.", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    time.sleep(60)


if __name__ == "__main__":
    main()
