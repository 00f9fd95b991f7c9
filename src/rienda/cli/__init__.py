"""The command line. Each command imports what it needs, so that all of them start quickly."""

import importlib.util
import io
import sys

import typer

from rienda.cli import deciding, looking, measure, running, starting
from rienda.errors import ConfigError, InvalidArguments, NotFound, RiendaError
from rienda.text import inert

app = typer.Typer(
    help="A runtime for AI agents whose tools have consequences. Start with `rienda demo`.",
    epilog="Exit codes: 0 done, 1 stopped or failed, 2 wrong usage, 3 waiting for a person.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for part in (starting, running, deciding, looking, measure):
    app.add_typer(part.app)
for name in ("serve", "worker", "mcp"):
    if importlib.util.find_spec(f"rienda.cli.{name}"):
        found = importlib.import_module(f"rienda.cli.{name}").app
        app.add_typer(found, name="mcp") if name == "mcp" else app.add_typer(found)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rienda")
    except RiendaError as error:
        typer.echo(f"rienda: {inert(str(error))}", err=True)
        sys.exit(2 if isinstance(error, ConfigError | InvalidArguments | NotFound) else 1)
