"""The `rienda mcp` commands: look at a server, call it, serve an agent, or guard other servers."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rienda.cli import common
from rienda.cli.common import AgentSpec, AsJson, By, JournalAt, ModelName, note
from rienda.errors import ConfigError, NotFound, nearest

if TYPE_CHECKING:
    from rienda.serving import AgentServer

app = typer.Typer(help="Inspect MCP servers, serve an agent, or guard other servers.")
app.info.no_args_is_help = True

Target = Annotated[
    str,
    Argument(
        metavar="SERVER", help='A URL, a "quoted command", a host\'s config file or an AGENT.'
    ),
]
Only = Annotated[str | None, Option("--server", help="Only this server of a host's file.")]
Headers = Annotated[list[str] | None, Option("--header", help='For a URL: "Name: value".')]
Variables = Annotated[list[str] | None, Option("--env", help="For a command: NAME=value, or NAME.")]
Tracing = Annotated[bool, Option("--trace", help="Print each JSON-RPC message to stderr.")]
Http = Annotated[bool, Option("--http", help="Listen on loopback, with a token, and not on stdio.")]
Port = Annotated[int, Option(min=0, max=65535, help="For --http. 0 picks a free one.")]
Session = Annotated[str, Option(help="Use the session of this name, which never ends by itself.")]
Elicit = Annotated[bool, Option(help="Ask for approvals in the host, where it can show a form.")]
PrintConfig = Annotated[bool, Option("--print-config", help="Print each host's config and exit.")]
_PASSED_ON = ("RIENDA_JOURNAL", "RIENDA_MODEL")


@app.command("list")
def list_(
    target: Target,
    only: Only = None,
    headers: Headers = None,
    variables: Variables = None,
    trace: Tracing = False,
    as_json: AsJson = False,
) -> None:
    """List a server's tools, resources and prompts, and flag weak descriptions."""
    from rienda.background import block_on
    from rienda.cli import mcp_inspect

    agent = mcp_inspect.agent_for(target, only, headers or [], variables or [], trace)
    reports = block_on(mcp_inspect.survey(agent))
    if as_json:
        common.print_json(reports)
    else:
        typer.echo("\n\n".join("\n".join(mcp_inspect.report_lines(each)) for each in reports))
    raise typer.Exit(any("error" in each for each in reports))


@app.command()
def call(
    target: Target,
    tool: Annotated[str, Argument(metavar="TOOL")],
    words: Annotated[list[str] | None, Argument(metavar="[JSON | NAME=VALUE...]")] = None,
    only: Only = None,
    headers: Headers = None,
    variables: Variables = None,
    trace: Tracing = False,
    by: By = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Call one tool. Typing the call approves it; caps and the audit still apply."""
    from rienda.cli import mcp_inspect

    agent = mcp_inspect.agent_for(target, only, headers or [], variables or [], trace)
    agent = agent.replace(journal=journal) if journal else agent
    raise typer.Exit(mcp_inspect.call(agent, tool, words or [], common.who(by), as_json))


@app.command()
def accept(
    server: Annotated[str | None, Argument(metavar="[SERVER]", help="Its name.")] = None,
    yes: Annotated[bool, Option("--yes", help="Accept without being asked.")] = False,
) -> None:
    """Show the tools and instructions that changed since you allowed them, and accept them."""
    from rienda.cli import mcp_inspect
    from rienda.mcp.catalogue import legal_name
    from rienda.mcp.pins import Pins

    records = [(pins, pins.read()) for pins in Pins.everyone()]
    names = {legal_name(record.server) for _, record in records}
    if server and legal_name(server) not in names:
        raise NotFound(f"no server {server!r} has pinned tools. {nearest(server, sorted(names))}")
    changes = [
        (pins, record, name)
        for pins, record in records
        for name in record.changed
        if not server or legal_name(server) == legal_name(record.server)
    ]
    if not changes:
        note("No tool has changed.")
    for pins, record, name in changes:
        typer.echo("\n".join(mcp_inspect.change_lines(record, name)))
        if yes or (common.interactive() and typer.confirm("Accept it?", err=True)):
            pins.accept({name: record.changed[name]})
            note("Accepted.")
    if changes and not yes and not common.interactive():
        note("To accept, run this again with --yes.")
        raise typer.Exit(3)


@app.command()
def serve(
    spec: AgentSpec,
    as_tool: Annotated[bool, Option("--as-tool", help="Offer the agent itself as a tool.")] = False,
    http: Http = False,
    port: Port = 8765,
    session: Session = "",
    elicit: Elicit = True,
    model: ModelName = None,
    journal: JournalAt = None,
    print_config: PrintConfig = False,
    as_json: AsJson = False,
) -> None:
    """Offer an agent's tools to any MCP host, through the agent's gate."""
    from rienda.journal import locate
    from rienda.serving import AgentServer

    agent = common.agent_from(spec, journal, model)
    again = ["serve", agent.source.partition(" --model ")[0], *["--as-tool"] * as_tool]
    again += _options(model=model, session=session, journal=journal and locate(journal))
    server = AgentServer(agent, as_tool=as_tool, session=session, elicit=elicit)
    _run(server, again + ["--no-elicit"] * (not elicit), http, port, print_config, as_json)


@app.command()
def gateway(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A host's file of MCP servers.")],
    read: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Tools that only read, and run unasked.")
    ] = None,
    trust_annotations: Annotated[
        bool, Option("--trust-annotations", help="Believe what the servers say their tools do.")
    ] = False,
    name: Annotated[str, Option(help="Its name in the audit, and for daily caps.")] = "gateway",
    http: Http = False,
    port: Port = 8765,
    session: Session = "",
    elicit: Elicit = True,
    journal: JournalAt = None,
    print_config: PrintConfig = False,
    as_json: AsJson = False,
) -> None:
    """Put the gate and the audit in front of the servers in a config file."""
    from rienda.journal import locate
    from rienda.serving.gateway import Gateway, guarded_servers

    config = config.expanduser().absolute()
    servers = guarded_servers(config, read or [], trust_annotations)
    again = ["gateway", str(config), *["--trust-annotations"] * trust_annotations]
    again += [word for pattern in read or () for word in _options(read=pattern)]
    named = name if name != "gateway" else None
    again += _options(name=named, session=session, journal=journal and locate(journal))
    server = Gateway(servers, name=name, journal=journal, session=session, elicit=elicit)
    _run(server, again + ["--no-elicit"] * (not elicit), http, port, print_config, as_json)


@app.command("new-session")
def new_session(
    name: Annotated[
        str, Argument(metavar="[NAME]", help="The gateway's --name, or the served agent's name.")
    ] = "gateway",
    by: By = None,
    journal: JournalAt = None,
) -> None:
    """Forget what hosts have read and spent per run. Do it as you begin a new conversation."""
    from rienda.runs import sessions

    store = common.desk_at(journal).store
    if name not in (known := sessions.servers(store)):
        raise NotFound(f"no server {name!r} has a session in {store.name}. {nearest(name, known)}")
    typer.echo(f"Session {sessions.begin_new(store, name, common.who(by))} of {name} has begun.")


def _options(**given: str | None) -> list[str]:
    return [f"--{key}={value}" for key, value in given.items() if value]


def _run(
    server: AgentServer, again: list[str], http: bool, port: int, only_print: bool, as_json: bool
) -> None:
    """Serve, or print the config. `again` is this command as it works from any folder."""
    import logging
    import secrets

    from rienda.background import block_on
    from rienda.journal import locate
    from rienda.mcp.hosts import FILES, host_configs

    token = os.environ.get("RIENDA_MCP_TOKEN", "")
    env = {name: os.environ[name] for name in _PASSED_ON if os.environ.get(name)}
    if "RIENDA_JOURNAL" in env:
        env["RIENDA_JOURNAL"] = locate()

    def show(url: str = "", **where: Any) -> None:
        command = [sys.executable, "-m", "rienda", "mcp", *again]
        configs = host_configs(server.name, command, env, url, token)
        texts = (f"# {FILES[host]}\n{json.dumps(each, indent=2)}" for host, each in configs.items())
        typer.echo(json.dumps(configs) if as_json else "\n\n".join(texts), **where)

    if only_print:
        if http and not token:
            raise ConfigError("set RIENDA_MCP_TOKEN, or the token changes at each start")
        return show(f"http://127.0.0.1:{port}/mcp" if http else "")
    # What the servers behind it say goes to stderr, which is where hosts keep their logs.
    logging.getLogger("rienda.mcp").addHandler(logging.StreamHandler())
    logging.getLogger("rienda.mcp").setLevel(logging.INFO)
    with contextlib.suppress(KeyboardInterrupt):
        if http:
            token = token or secrets.token_urlsafe(32)
            return block_on(server.http(port, token, show))
        if sys.stdin.isatty():
            note("A host starts this command by itself. Add it to the host's config:\n")
            return show()
        block_on(server.stdio())
    return None
