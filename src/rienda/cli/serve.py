"""The commands of the web console: serve and token."""

import contextlib
import logging
import signal
import time
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rienda.cli.common import AsJson, JournalAt, ModelName, agent_from, note, print_json, who
from rienda.errors import ConfigError, Conflict

if TYPE_CHECKING:
    from rienda.agent import Agent
    from rienda.console import Tokens

app = typer.Typer()
token = typer.Typer(help="Tokens for the console and the HTTP API.", no_args_is_help=True)
app.add_typer(token, name="token")
Name = Annotated[str, Argument(help="Whose it is. The audit shows this name.")]


@app.command()
def serve(
    agents: Annotated[
        list[str] | None, Argument(metavar="[AGENT]...", help="The agents to start and resume.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    url: Annotated[str | None, Option(help="Its public address, if behind a proxy.")] = None,
    allow_host: Annotated[list[str] | None, Option(help="Another name to answer to.")] = None,
    separate_approver: Annotated[
        bool, Option("--separate-approver", help="Nobody approves what they asked for.")
    ] = False,
    webhook: Annotated[
        str | None,
        Option(
            envvar="RIENDA_WEBHOOK_URL",
            help="A URL to tell when something waits. Needs RIENDA_WEBHOOK_SECRET.",
        ),
    ] = None,
    otel: Annotated[bool, Option("--otel", help="Make OpenTelemetry spans.")] = False,
    journal: JournalAt = None,
    model: ModelName = None,
) -> None:
    """Serve the web console and the HTTP API."""
    from rienda.console import Console, Webhook, server

    served = [agent_from(spec, model=model) for spec in agents or ()]
    console = Console(
        *(_traced(served) if otel else served),
        journal=journal,
        url=url,
        hosts=[host, *(allow_host or ())],
        separate_approver=separate_approver,
        webhook=Webhook(webhook) if webhook else None,
    )
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    with server.bind(host, port) as listener:
        console.address = console.address or server.address_of(listener)
        note(f"Serving {console.journal.name} at {server.address_of(listener)}")
        if not server.is_loopback(listener) and not console.address.startswith("https:"):
            note("Tokens will cross the network unencrypted: put a TLS proxy in front, with --url.")
        _greet(console.tokens, console.address)
        # uvicorn raises the signal again when it is done. Exiting by it would skip the clean-up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.server_for(console).run([listener])


def _traced(agents: list[Agent]) -> list[Agent]:
    from rienda.otel import Tracing, is_exporting

    if not is_exporting():
        raise ConfigError(
            "--otel needs a tracer provider: pip install 'opentelemetry-distro[otlp]', "
            "and start with `opentelemetry-instrument rienda serve …`"
        )
    return [agent.replace(watchers=[*agent.watchers, Tracing()]) for agent in agents]


def _greet(tokens: Tokens, address: str) -> None:
    if tokens.all():
        note("To let someone else in: rienda token create NAME --role approver")
        return
    try:
        name = who(None)
    except ConfigError:
        name = "owner"
    with contextlib.suppress(Conflict):  # A twin that started at the same moment has shown it.
        text = tokens.create(name, "approver")
        note(f"Sign in as {name}. The link's token also opens the API, and is shown only now:")
        typer.echo(f"{address}/signin#token={text}")


def _tokens(journal: str | None) -> Tokens:
    from rienda.console import Tokens

    return Tokens(journal)


@token.command()
def create(
    name: Name,
    role: Annotated[str, Option(help="viewer, operator or approver.")] = "viewer",
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it this once."""
    role = role.lower()
    text = _tokens(journal).create(name, role)
    if as_json:
        print_json({"name": name, "role": role, "token": text})
    else:
        note(f"A token for {name}, as {role}. It is shown only now:")
        typer.echo(text)


@token.command("list")
def list_tokens(journal: JournalAt = None, as_json: AsJson = False) -> None:
    """List the tokens' names and roles."""
    found = _tokens(journal).all()
    if as_json:
        print_json([{"name": t.name, "role": t.role, "created": t.created} for t in found])
        return
    if not found:
        note("There are no tokens. Make one with: rienda token create NAME")
    for each in found:
        day = time.strftime("%Y-%m-%d", time.localtime(each.created))
        typer.echo(f"{day}  {each.role:8}  {each.name}")


@token.command()
def revoke(name: Name, journal: JournalAt = None) -> None:
    """End a token and its browser sessions, in every server on this journal."""
    _tokens(journal).revoke(name)
    note(f"Revoked the token of {name}.")
