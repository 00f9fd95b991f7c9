"""The commands that drive runs."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rienda.cli import common
from rienda.cli.common import AgentSpec, AsJson, By, JournalAt, ModelName, OtherAgent, RunId, note
from rienda.errors import ConfigError, nearest

if TYPE_CHECKING:
    from rienda.agent import Running
    from rienda.core.messages import Media
    from rienda.gate.ownership import Watcher
    from rienda.run import Run

app = typer.Typer()
Conversation = Annotated[str | None, Option(help="Go on with the conversation of this name.")]
MAX_ATTACHMENT = 50_000_000
_NOT_TEXT = ("image/", "audio/", "video/", "application/pdf")


def _attachment(path: Path) -> Media:
    import mimetypes

    from rienda.core.messages import Media

    if path.stat().st_size > MAX_ATTACHMENT:
        raise ConfigError(f"{path} is larger than {MAX_ATTACHMENT // 10**6} MB")
    # A table of its own, since the system's differs: Windows may call a CSV file a spreadsheet.
    mime, packed = mimetypes.MimeTypes().guess_file_type(path)
    data = path.read_bytes()
    if mime and not packed and mime.startswith(_NOT_TEXT) and not mime.endswith("+xml"):
        return Media(mime, data, path.name)
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return Media("text/plain", data, path.name)
    raise ConfigError(
        f"{path} is not an image, a PDF, a recording or text in UTF-8: save it as one"
    )


@app.command()
def run(
    spec: AgentSpec,
    task: Annotated[str, Argument(metavar="TASK", help="What to do; - reads it from stdin.")] = "",
    plan: Annotated[bool, Option("--plan", help="Write a plan for review first.")] = False,
    flow: Annotated[str | None, Option(help="Run this flow of the agent.")] = None,
    review_every: Annotated[
        int | None, Option(min=1, help="Wait for review every N steps.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        Option(exists=True, dir_okay=False, help="An image, a PDF, a recording or text."),
    ] = None,
    conversation: Conversation = None,
    by: By = None,
    model: ModelName = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Do a task. Approvals are asked here on a terminal; elsewhere the run waits."""
    from rienda.cli.live import attend, leave

    agent = common.agent_from(spec, journal, model)
    task = typer.get_text_stream("stdin").read() if task == "-" else task
    options: Running = {"conversation": conversation, "media": [*map(_attachment, attach or ())]}
    options["by"] = by or common.login()
    if review_every:
        options["review_every"] = review_every
    if flow and flow not in agent.flows:
        raise ConfigError(f"{agent.name} has no flow {flow!r}. {nearest(flow, agent.flows)}")
    if flow or plan:
        options["plan"] = agent.flows[flow] if flow else True
    task = task or (agent.flows[flow].goal if flow else "")

    def start(live: Watcher) -> Run:
        options["on_event"] = live
        return agent.run_sync(task, **options)

    raise leave(attend(agent, start, as_json))


@app.command()
def chat(
    spec: AgentSpec,
    conversation: Conversation = None,
    by: By = None,
    model: ModelName = None,
    journal: JournalAt = None,
) -> None:
    """Talk to an agent. Ctrl-C stops a reply; Ctrl-D or "exit" leaves."""
    from functools import partial

    from rienda.cli.live import attend, leave

    agent = common.agent_from(spec, journal, model)
    name = conversation or os.urandom(8).hex()

    def say(words: str, live: Watcher) -> Run:
        return agent.run_sync(words, conversation=name, by=by or common.login(), on_event=live)

    note(f"Talking to {agent.name}. To come back later, add --conversation {name}", dim=True)
    while True:
        note("> ", nl=False, bold=True)
        try:
            words = input().strip()
        except EOFError, KeyboardInterrupt:
            note()
            return
        if words.lower() in ("exit", "quit"):
            return
        ended = attend(agent, partial(say, words), as_json=False) if words else None
        if ended and ended.status == "waiting":
            raise leave(ended)


@app.command()
def resume(
    run_id: RunId,
    spec: OtherAgent = None,
    model: ModelName = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Go on with a run after a decision, a crash or an outage."""
    from rienda.cli.live import attend, leave

    agent = common.agent_of(run_id, spec, journal, model)
    raise leave(attend(agent, lambda live: agent.resume_sync(run_id, on_event=live), as_json))


@app.command()
def fork(
    run_id: RunId,
    step: Annotated[int, Option(min=0, help="How many of the model's replies to keep.")],
    message: Annotated[str, Argument(metavar="[MESSAGE]", help="Something to add.")] = "",
    spec: OtherAgent = None,
    model: ModelName = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a step of an earlier one. No effect repeats unasked."""
    from rienda.cli.live import attend, leave

    agent = common.agent_of(run_id, spec, journal, model)
    raise leave(
        attend(agent, lambda live: agent.fork_sync(run_id, step, message, on_event=live), as_json)
    )


@app.command()
def undo(
    run_id: RunId,
    spec: OtherAgent = None,
    by: By = None,
    journal: JournalAt = None,
    as_json: AsJson = False,
) -> None:
    """Run a run's declared undos, latest first, and list what cannot be undone."""
    from rienda.cli import display
    from rienda.cli.live import Live, attend, leave

    agent = common.agent_of(run_id, spec, journal)
    with common.prints_as_notes():
        undone = agent.undo_sync(run_id, by=common.who(by), on_event=Live())
    if as_json:
        cannot = [{"call": call, "why": why} for call, why in undone.cannot]
        common.print_json({"run": undone.run and undone.run.summary(), "cannot": cannot})
        raise leave(undone.run)
    for call, why in undone.cannot:
        typer.echo(f"Cannot undo {display.signature(call.tool, call.arguments)}: {why}")
    if undone.run is None:
        note("There is nothing to undo.")
    raise leave(attend(agent, lambda live: undone.run, as_json))
