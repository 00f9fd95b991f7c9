"""The commands that read the record: runs, show, replay, audit and prune."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from rienda.cli import common
from rienda.cli.common import AsJson, By, JournalAt, OtherAgent, RunId, note
from rienda.errors import ConfigError

app = typer.Typer()
Only = Annotated[str | None, Option("--agent", help="Only this agent's, by its name.")]


@app.command()
def runs(
    agent: Only = None,
    status: Literal["running", "waiting", "done", "stopped", "failed"] | None = None,
    search: Annotated[str | None, Option(help="Only those whose task holds this text.")] = None,
    limit: Annotated[int, Option(min=1)] = 20,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from rienda.cli import display

    store = common.desk_at(journal).store
    found = store.runs(agent=agent, status=status, search=search, limit=limit)
    warnings = store.warnings(found)
    if as_json:
        names = ("id", "agent", "conversation", "status", "task", "started", "updated")
        lines = [{name: getattr(info, name) for name in names} for info in found]
        common.print_json([each | {"warnings": warnings[each["id"]]} for each in lines])
        return
    width = max((len(info.agent) for info in found), default=0)
    for info in found:
        task = display.line(info.task[:60]) + "…" * (len(info.task) > 60)
        start = f"{info.id}  {display.when(info.started)}  {display.status(info.status, 7)}"
        noted = [display.warning("; ".join(warnings[info.id]))] if warnings[info.id] else []
        typer.echo("  ".join([start, f"{info.agent:{width}}", task, *noted]))
    if not found:
        note("No runs.")


@app.command()
def show(run_id: RunId, journal: JournalAt = None, as_json: AsJson = False) -> None:
    """Show a run: its plan beside what happened, each call and verdict, and its cost."""
    from rienda.cli import display

    run = common.desk_at(journal).get(run_id)
    if as_json:
        more = {name: getattr(run, name) for name in ("task", "plan", "progress", "calls")}
        children = [child.id for child in run.children]
        common.print_json(run.summary() | more | {"children": children, "events": run.events()})
        return
    typer.echo("\n".join(display.run_lines(run)))
    for pending in run.pending:
        typer.echo("\n".join(display.pending_lines(pending)))


@app.command()
def replay(
    run_id: RunId, spec: OtherAgent = None, journal: JournalAt = None, as_json: AsJson = False
) -> None:
    """Put a run's recorded replies through today's agent, with no effects. Exit 1 if they part."""
    from rienda.cli.display import line

    with common.prints_as_notes():
        report = common.agent_of(run_id, spec, journal).replay_sync(run_id)
    if as_json:
        common.print_json(dataclasses.asdict(report))
    else:
        for change in report.changes:
            typer.echo(f"Note: {line(change)}.")
        if found := report.divergence:
            typer.echo(f"First divergence, at step {found.step} of run {found.run}:")
            typer.echo(f"  then:  {line(found.recorded, 2000)}\n  today: {line(found.today, 2000)}")
        else:
            typer.echo(f"No divergence: all {report.calls} verdicts are the same today.")
    raise typer.Exit(report.divergence is not None)


@app.command()
def audit(
    export: Annotated[
        Literal["jsonl", "csv"] | None, Option(help="Print every call in this format.")
    ] = None,
    run: Annotated[str | None, Option(help="Export only this run's calls.")] = None,
    agent: Only = None,
    save_head: Annotated[
        Path | None, Option(help="Write the head here, to keep elsewhere.")
    ] = None,
    head: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Check against an earlier head.")
    ] = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Verify the journal's hash chain, or export its calls."""
    import msgspec

    from rienda import audit
    from rienda.text import inert

    store = common.desk_at(journal).store
    if export:
        if export == "csv":  # The byte order mark tells spreadsheets the encoding.
            sys.stdout.reconfigure(encoding="utf-8-sig", newline="")  # type: ignore[union-attr]
        write = audit.write_csv if export == "csv" else audit.write_jsonl
        write(audit.records(store, run=run, agent=agent), sys.stdout)
        return
    if run or agent:
        raise ConfigError("--run and --agent choose what to export: add --export jsonl or csv")
    try:
        earlier = (
            msgspec.json.decode(head.read_text("utf-8-sig"), type=audit.Head) if head else None
        )
    except ValueError as error:
        raise ConfigError(f"{head} is not a head written by --save-head: {error}") from None
    report = audit.verify(store, earlier)
    if save_head and not report.faults:
        try:
            save_head.write_bytes(msgspec.json.encode(audit.head(store)))
        except OSError as error:
            raise ConfigError(f"cannot write {save_head}: {error.strerror}") from None
    if as_json:
        common.print_json({"ok": not report.faults} | dataclasses.asdict(report))
    elif report.faults:
        typer.echo(inert("\n".join(report.faults)))
    else:
        pruned = f"; {report.pruned:,} runs were pruned" * bool(report.pruned)
        typer.echo(f"The chain holds: {report.events:,} events in {report.runs:,} runs{pruned}.")
        if not report.keyed and not head:
            note("With no key and no saved head, this cannot expose someone who rewrote the chain.")
    raise typer.Exit(bool(report.faults))


@app.command()
def prune(
    older_than: Annotated[float, Option(min=0, metavar="DAYS", help="The age of what to delete.")],
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    by: By = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Delete old runs for good. The journal records that you did."""
    from rienda import audit

    store = common.desk_at(journal).store
    if not yes:
        question = f"Delete the runs in {store.name} that ended over {older_than:g} days ago?"
        typer.confirm(question, abort=True, err=True)
    count = audit.prune(store, older_than, common.who(by))
    common.print_json({"pruned": count}) if as_json else typer.echo(f"Pruned {count:,} runs.")
