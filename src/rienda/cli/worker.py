"""The commands for many machines: worker and copy-journal."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rienda.cli import common
from rienda.cli.common import AsJson, JournalAt, ModelName
from rienda.errors import ConfigError

app = typer.Typer()


@app.command()
def worker(
    specs: Annotated[list[str], Argument(metavar="AGENT...", help="The agents to serve.")],
    concurrency: Annotated[int, Option(min=1, help="Runs at once, for each agent.")] = 100,
    grace: Annotated[float, Option(min=0, help="Seconds that draining may take.")] = 20,
    deps: Annotated[
        str | None, Option(help="file.py:name of a function from a run to its tools' deps.")
    ] = None,
    model: ModelName = None,
    journal: JournalAt = None,
) -> None:
    """Drive the runs that Temporal, at RIENDA_TEMPORAL, hands out. SIGTERM or Ctrl-C drains."""
    import asyncio
    import logging
    import signal

    from rienda.references import load_object
    from rienda.temporal.worker import serve

    agents = [common.agent_from(spec, journal, model) for spec in specs]
    make_deps = load_object(deps, Path.cwd()) if deps else None
    if deps and not callable(make_deps):
        raise ConfigError(f"{deps} must be a function from a run to its deps")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rienda").setLevel(logging.INFO)
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # It would repeat ours.

    async def work() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def drain(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, drain)
        await serve(*agents, stop=stop, concurrency=concurrency, grace=grace, deps=make_deps)

    asyncio.run(work())


@app.command("copy-journal")
def copy_journal(
    url: Annotated[str, Argument(metavar="URL", help="An empty postgresql:// journal.")],
    source: Annotated[
        str | None, Option("--journal", help="The SQLite file, in place of RIENDA_JOURNAL.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a SQLite journal into PostgreSQL. Its unfinished runs then go on only there."""
    from rienda.journal.copy import copy_journal

    copied = copy_journal(source, url)
    if as_json:
        common.print_json(copied)
    else:
        typer.echo(
            f"Copied {copied.runs} runs and {copied.events} events to {copied.target}; "
            f"{copied.moved} unfinished runs now go on only there."
        )
