"""The first two commands: see it work, and write a starter agent."""

import importlib
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument

from rienda.cli import common
from rienda.cli.common import AsJson, ModelName, note
from rienda.errors import ConfigError

app = typer.Typer()

_NEXT = """
Next, try:
  rienda run demo:bank "Open a ticket for IB-1001: my card was stolen"   an effect asks first
  rienda run demo:bank "¿Cuál es el saldo del cliente IB-1003?"          in Spanish
  rienda demo cinema                                                     a rule refuses a purchase
  rienda show {run}                                           what the journal holds
  rienda init my-agent                                                   an agent of your own"""


@app.command()
def demo(
    name: Annotated[Literal["bank", "cinema", "support"], Argument()] = "bank",
    model: ModelName = None,
    as_json: AsJson = False,
) -> None:
    """See an agent work. The first use downloads the embedded model."""
    from rienda.cli.live import attend, leave

    agent = common.agent_from(f"demo:{name}", model=model)
    question = importlib.import_module(f"rienda.demos.{name}").QUESTION
    note(f"> {question}", bold=True)
    run = attend(agent, lambda live: agent.run_sync(question, on_event=live), as_json)
    if run and run.status == "done":
        note(_NEXT.format(run=run.id))
    raise leave(run)


@app.command()
def init(folder: Annotated[Path, Argument(file_okay=False)] = Path()) -> None:
    """Write a starter agent into a folder."""
    from importlib.resources import files

    starter = files("rienda.demos") / "starter"
    names = ("agent.toml", "tools.py")
    if present := [name for name in names if (folder / name).exists()]:
        raise ConfigError(f"{folder / present[0]} already exists, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes((starter / name).read_bytes())
            typer.echo(f"Wrote {folder / name}")
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}") from None
    spec = shlex.quote(str(folder / "agent.toml"))
    note(f'Try: rienda run {spec} "Refund 80 euros of order A-100"')
