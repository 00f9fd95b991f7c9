"""The commands with which a person decides. They need the journal, and not the agent."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from rienda.cli import common
from rienda.cli.common import AsJson, By, JournalAt, PendingId, RunId, note
from rienda.errors import ConfigError

app = typer.Typer()
Resume = Annotated[bool, Option("--resume", help="Go on with the run at once.")]


@app.command()
def pending(
    limit: Annotated[int, Option(min=1, help="How many to show, oldest first.")] = 100,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person."""
    desk = common.desk_at(journal)
    waiting = desk.pending(limit=limit + 1)
    if as_json:
        common.print_json(waiting[:limit])
    elif not waiting:
        note("Nothing waits.")
    else:
        from rienda.cli import display

        for each in waiting[:limit]:
            commands = " | ".join(f"rienda {command}" for command in display.commands_for(each))
            typer.echo(
                "\n".join((*display.pending_lines(each), typer.style(f"  {commands}\n", dim=True)))
            )
    if len(waiting) > limit:
        note(f"More than {limit} wait: raise --limit to see the rest.")
    for run in desk.orphans(limit=limit):
        if desk.store.info(run.root).direct_call_key:
            way_on = f"run {run.id} goes on when its caller repeats the call"
        else:
            way_on = f"rienda resume {run.id}"
        note(f"The process of a run died, perhaps during an effect: {way_on}")


def _decide(
    name: str, journal: str | None, resume: bool, as_json: bool, by: str | None, **decision: Any
) -> None:
    from rienda.core.pending import Decision, run_of

    desk, made = common.desk_at(journal), Decision(by=common.who(by), **decision)
    desk.decide(name, made)
    info = desk.store.info(run_of(name))
    run = info.root or info.id
    if resume:
        from rienda.cli import running

        running.resume(run, journal=journal, as_json=as_json)
    elif as_json:
        common.print_json({"id": name, "choice": made.choice, "by": made.by, "run": run})
    else:
        typer.echo(f"Recorded: {made.choice.replace('_', ' ')}, by {made.by}.")
        if desk.store.info(run).direct_call_key:
            note("The call goes on when its caller repeats it.")
        elif info.status in ("waiting", "running"):
            note(f"To go on: rienda resume {run}" + " (with the same --journal)" * bool(journal))


@app.command()
def approve(
    name: PendingId,
    arguments: Annotated[str | None, Option(help="Change these arguments, as JSON.")] = None,
    remark: Annotated[str, Option("--note", help="A note for the audit.")] = "",
    by: By = None,
    resume: Resume = False,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Approve a call, a plan or a stretch."""
    edit = None
    if arguments is not None:
        from rienda.core.arguments import decode_arguments

        edit = decode_arguments(arguments)
    _decide(name, journal, resume, as_json, by, choice="approve", note=remark, value=edit)


@app.command()
def reject(
    name: PendingId,
    reason: Annotated[str, Option(help="Why. The model is told.")] = "",
    by: By = None,
    resume: Resume = False,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a call for good, stop at a plan, or decline a question."""
    _decide(name, journal, resume, as_json, by, choice="reject", note=reason)


@app.command()
def revise(
    name: PendingId,
    remark: Annotated[str, Argument(metavar="NOTE")],
    by: By = None,
    resume: Resume = False,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Send a plan or a stretch back, with a note."""
    _decide(name, journal, resume, as_json, by, choice="revise", note=remark)


@app.command()
def answer(
    name: PendingId,
    text: Annotated[str, Argument(metavar="TEXT")],
    by: By = None,
    resume: Resume = False,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Answer the agent's question, or a plan's."""
    _decide(name, journal, resume, as_json, by, choice="answer", value=text)


@app.command()
def settle(
    name: PendingId,
    happened: Annotated[
        bool | None, Option("--happened/--not-happened", show_default=False)
    ] = None,
    remark: Annotated[str, Option("--note", help="How you know.")] = "",
    by: By = None,
    resume: Resume = False,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a call whose outcome is unknown took effect."""
    if happened is None:
        raise ConfigError("say which: --happened or --not-happened")
    choice = "happened" if happened else "not_happened"
    _decide(name, journal, resume, as_json, by, choice=choice, note=remark)


@app.command()
def steer(
    run_id: RunId,
    message: Annotated[str, Argument(metavar="MESSAGE")],
    by: By = None,
    journal: JournalAt = None,
) -> None:
    """Add a message to a run that has not ended."""
    common.desk_at(journal).steer(run_id, message, by=common.who(by))
    note("The model will read it before its next step.")


@app.command()
def cancel(
    run_id: RunId, by: By = None, journal: JournalAt = None, as_json: AsJson = False
) -> None:
    """Stop a run. Its conversation can go on."""
    desk = common.desk_at(journal)
    desk.cancel(run_id, by=common.who(by))
    run = desk.get(run_id)
    if as_json:
        common.print_json(run.summary())
    else:
        typer.echo(f"Run {run.id} is {'stopping' if run.status == 'running' else run.status}.")
