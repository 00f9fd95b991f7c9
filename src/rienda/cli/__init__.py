"""The command line. Each command imports what it needs, so that all of them start quickly."""

import io
import sys

import typer

from rienda.cli import decisions, mcp, measure, records, running, serve, starting, worker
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
for part in (starting, running, decisions, records, measure, serve, worker):
    app.add_typer(part.app)
app.add_typer(mcp.app, name="mcp")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rienda")
    except RiendaError as error:
        typer.echo(f"rienda: {inert(str(error))}", err=True)
        sys.exit(2 if isinstance(error, ConfigError | InvalidArguments | NotFound) else 1)
