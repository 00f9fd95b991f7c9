"""What a run on workers costs PostgreSQL, Temporal and the worker.

A run has five steps: two reads, two payments under a cap, and the answer. Requests to PostgreSQL
are counted in its log, and Temporal's in its metrics. Sweeps and polls are included.
"""

import itertools
import re
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cluster import shop
from cluster.servers import Workers, cluster, cpu_seconds, postmaster, until

RUNS = 100
SIZES = """SELECT pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0'), sum(pg_total_relation_size(relid))
    FROM pg_stat_user_tables"""


def counters(admin, log, temporal, processes):
    time.sleep(2)  # Temporal publishes its metrics once a second.
    with urllib.request.urlopen(f"http://127.0.0.1:{temporal.metrics_port}/metrics") as page:
        metrics = page.read().decode()

    def total(name, label=""):
        lines = re.findall(rf"^{name}(?:_total)?{{(.*)}} (\S+)$", metrics, re.MULTILINE)
        return sum(float(value) for labels, value in lines if label in labels)

    statements, (wal, stored) = log.read_text(encoding="utf-8"), admin.execute(SIZES).fetchone()
    return {
        "PostgreSQL round trips": statements.count("LOG:  statement:"),
        "PostgreSQL commits": len(re.findall(r"[ ;]COMMIT\b", statements)),
        "Events stored": statements.count("INSERT INTO events"),
        "Tables and indexes, kB": float(stored) / 1000,
        "Write-ahead log, kB": float(wal) / 1000,
        "Temporal API calls": total("service_requests", 'service_name="frontend"'),
        "Temporal actions": total("action"),
        "Temporal's database requests": total("persistence_requests"),
        **{f"{name} CPU, ms": cpu_seconds(each) * 1000 for name, each in processes.items()},
    }


INVOICES = itertools.count()


def play(amount):
    look, agent = shop.step("look"), shop.agent
    for _ in range(RUNS):
        first, second = (shop.step("pay", amount=n, invoice=next(INVOICES)) for n in (1, amount))
        agent.submit_sync(shop.script(look, first, look, second))
    until(lambda: not agent.runs(status="running", limit=1), 600, 1)
    for pending in agent.pending():
        agent.approve(pending.id, by="ops")
    until(lambda: not agent.store.due(), 600, 1)
    assert {run.status for run in agent.runs()} == {"done"}


def main():
    with (
        cluster() as (folder, postgres, temporal),
        Workers(folder, shop.SPEC, SHOP_PER_DAY=str(10**9)) as workers,
        psycopg.connect(postgres.url(), autocommit=True) as admin,
    ):
        admin.execute("ALTER SYSTEM SET log_statement = 'all'")
        admin.execute("SELECT pg_reload_conf()")
        log = Path(admin.execute("SHOW data_directory").fetchone()[0]).with_name("log")
        processes = {
            "Worker": psutil.Process(workers.start().pid),
            "PostgreSQL": postmaster(postgres),
            "Temporal": psutil.Process(temporal.process.pid),
        }
        shop.agent.run_sync(shop.script(shop.step("look")))
        readings = [counters(admin, log, temporal, processes)]
        for amount in (2, shop.ASK_ABOVE + 1):
            play(amount)
            readings.append(counters(admin, log, temporal, processes))
    print("| Per run | Straight through | With one approval |")
    for name in readings[0]:
        first, second, third = (reading[name] / RUNS for reading in readings)
        print(f"| {name} | {second - first:.1f} | {third - second:.1f} |")


if __name__ == "__main__":
    main()
