"""What the commands share: options, output, and finding a run's agent."""

import contextlib
import getpass
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rienda.errors import ConfigError

if TYPE_CHECKING:
    from rienda.agent import Agent
    from rienda.desk import Desk

AgentSpec = Annotated[str, Argument(metavar="AGENT", help="agent.toml, file.py:name or demo:bank.")]
OtherAgent = Annotated[
    str | None, Option("--agent", help="The run's agent, if not the one that it was started from.")
]
RunId = Annotated[str, Argument(metavar="RUN")]
PendingId = Annotated[str, Argument(metavar="ID", help="As listed by `rienda pending`.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
JournalAt = Annotated[
    str | None, Option("--journal", help="A file or postgresql:// URL, in place of RIENDA_JOURNAL.")
]
ModelName = Annotated[str | None, Option("--model", help="Use this model, as provider:name.")]
By = Annotated[str | None, Option(help="Your name, for the audit. Default: your login.")]
_MODEL_OPTION = " --model "


def login() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        return ""


def who(by: str | None) -> str:
    if name := by or login():
        return name
    raise ConfigError("your login name is unknown: say who you are with --by")


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def note(text: str = "", **style: object) -> None:
    """Progress and advice go to stderr, so that stdout holds the result alone."""
    typer.secho(text, err=True, **style)  # type: ignore[arg-type]


@contextlib.contextmanager
def prints_as_notes() -> Iterator[None]:
    """Send to stderr what the user's code prints, and what the programs that it starts print."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def print_json(value: object) -> None:
    import msgspec

    typer.echo(json.dumps(msgspec.to_builtins(value)))


def desk_at(journal: str | None) -> Desk:
    from rienda.desk import Desk

    if journal and "://" not in journal and not Path(journal).expanduser().exists():
        raise ConfigError(f"there is no journal at {journal}")
    return Desk(journal)


def agent_from(spec: str, journal: str | None = None, model: str | None = None) -> Agent:
    from rienda.loading import load_agent

    with prints_as_notes():
        agent = load_agent(spec)
    changes = {key: value for key, value in {"journal": journal, "model": model}.items() if value}
    if model:
        changes["source"] = f"{agent.source}{_MODEL_OPTION}{model}"
    return agent.replace(**changes) if changes else agent


def agent_of(run_id: str, spec: str | None, journal: str | None, model: str | None = None) -> Agent:
    """The agent that a run was started from, on the model that it was started with."""
    if spec:
        return agent_from(spec, journal, model)
    from rienda.journal import locate

    desk = desk_at(journal)
    run = desk.get(desk.get(run_id).root)
    if not run.source:
        raise ConfigError(f"run {run.id} was started from Python: add --agent file.py:name")
    source, _, chosen = run.source.partition(_MODEL_OPTION)
    return agent_from(source, locate(journal), model or chosen)
