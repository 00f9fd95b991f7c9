"""A run at the terminal: its events as they happen, its approvals inline, and its ending."""

import shlex
import sys
from collections.abc import Callable

import typer

from rienda.agent import Agent
from rienda.cli import display
from rienda.cli.common import interactive, note, print_json, prints_as_notes, who
from rienda.core import events as e
from rienda.core.arguments import decode_arguments
from rienda.core.pending import KINDS, Decision, Pending
from rienda.core.plan import Mark
from rienda.errors import ConfigError, Conflict, InvalidArguments
from rienda.gate.ownership import Watcher
from rienda.journal import locate
from rienda.run import Run
from rienda.text import inert

EXIT_CODES = {"done": 0, "waiting": 3}
_ANSWERS = ("y", "yes", "n", "no", "e", "edit", "c", "change", "l", "later")
_KEYS: dict[e.Choice, tuple[str, str]] = {
    "approve": ("y", "[y]es"),
    "happened": ("y", "[y]es"),
    "reject": ("n", "[n]o"),
    "not_happened": ("n", "[n]o"),
    "revise": ("c", "[c]hange"),
}


class Live:
    """Shows events on stderr."""

    def __init__(self) -> None:
        self.run = ""
        self.streamed = ""
        self._mid_line = False
        self._quiet: set[tuple[str, str]] = set()
        self._steps: dict[str, list[str]] = {}
        self._marks: dict[str, dict[int, Mark]] = {}

    def __call__(self, entry: e.Entry) -> None:
        event = entry.event
        self.run = self.run or entry.run
        if isinstance(event, e.TextDelta):
            if entry.run == self.run and sys.stderr.isatty():
                self.streamed = self.streamed * self._mid_line + event.text
                self._mid_line = True
                note(inert(event.text), nl=False)
            return
        if self._mid_line and isinstance(event, e.Replied | e.RunEnded | e.ModelFailed):
            self._mid_line = False
            note()
        indent = "  " * entry.run.removeprefix(self.run).count("~")
        for text in self._lines(entry.run, event):
            note(indent + text)

    def _lines(self, run: str, event: e.Event) -> list[str]:
        match event:
            case e.PlanProposed(plan=plan):
                self._steps[run], self._marks[run] = [each.description for each in plan.steps], {}
            case e.StepMarked() if run in self._steps:
                self._marks[run][event.step] = event.mark
                return [*display.checklist(self._steps[run], self._marks[run])]
            case e.Proposed(origin="plan") if run in self._steps:
                self._marks[run] |= dict.fromkeys(range(1, event.step), "done")
                return [*display.checklist(self._steps[run], self._marks[run])]
            case e.Judged(tool="update_plan" | "propose_plan"):
                self._quiet.add((run, event.call))
            case e.CallFinished(error="") if (run, event.call) in self._quiet:
                return []
        return [*display.event_lines(event)]


def _choose(question: str, choices: str) -> str:
    """A letter or its whole word. Any other line may have been pasted or typed ahead."""
    while True:
        said: str = typer.prompt(question, default="l", show_default=False, err=True)
        said = said.strip().lower()
        if said in _ANSWERS and said[0] in choices + "l":
            return said[0]


def _text(question: str) -> str:
    return str(typer.prompt(question, default="", show_default=False, err=True))


def _decision(pending: Pending, by: str) -> Decision | None:
    """What the person at the terminal decides, or None to leave it for later."""
    if pending.kind == "question":
        answer = _text("Your answer (empty for later)")
        return Decision("answer", by, value=answer) if answer else None
    kind = KINDS[pending.kind]
    keys = {_KEYS[choice][0]: choice for choice in kind.offered}
    offers = [_KEYS[choice][1] for choice in kind.offered] + (["[e]dit"] if kind.editable else [])
    letters = "".join(keys) + ("e" if kind.editable else "")
    letter = _choose(f"{kind.title.rstrip('?')}? {', '.join(offers)}, [l]ater", letters)
    if letter == "e":
        return Decision("approve", by, value=decode_arguments(_text("Changes, as a JSON object")))
    if letter == "l":
        return None
    choice = keys[letter]
    note_prompt = {"revise": "Your note", "reject": "Reason (optional)"}.get(choice)
    return Decision(choice, by, _text(note_prompt) if note_prompt else "")


def _decide_inline(agent: Agent, pending: Pending) -> bool:
    note("\n" + "\n".join(display.pending_lines(pending)))
    while True:
        try:
            if (decision := _decision(pending, who(None))) is None:
                return False
            agent.decide(pending.id, decision)
        except (InvalidArguments, ConfigError) as error:
            note(inert(str(error)), fg="red")
            continue
        except Conflict as error:
            note(inert(str(error)), fg="yellow")
        return True


def attend(agent: Agent, start: Callable[[Watcher], Run | None], as_json: bool) -> Run | None:
    """Drive a run, asking inline where there is someone to ask, and print how it ends."""
    live = Live()
    try:
        with prints_as_notes():
            run = start(live)
        while run and run.status == "waiting" and interactive():
            live.run = run.id
            if not [each for each in run.pending if _decide_inline(agent, each)]:
                break
            with prints_as_notes():
                run = agent.resume_sync(run.id, on_event=live)
    except KeyboardInterrupt, typer.Abort:
        if not live.run:
            raise
        note()
        run = agent.get(live.run)
    if run:
        _report(agent, run, live, as_json)
    return run


def _report(agent: Agent, run: Run, live: Live, as_json: bool) -> None:
    if as_json:
        print_json(run.summary())
        return
    on_screen = (
        sys.stdout.isatty() and run.status == "done" and live.streamed.strip() == run.text.strip()
    )
    if run.status == "done" and run.text and not on_screen:
        typer.echo(inert(run.text))
    for call in run.proposals:
        typer.echo(f"Proposed, not run: {display.signature(call.tool, call.arguments, None)}")
    for warning in (warnings := run.warnings):  # Beside the answer, which may claim the opposite.
        typer.echo(display.warning(warning))
    elsewhere = agent.journal and agent.journal != locate()
    journal = f" --journal {shlex.quote(agent.store.name)}" if elsewhere else ""
    for pending in run.pending:
        typer.echo("\n".join(display.pending_lines(pending)))
        note("\n".join(f"  rienda {each}{journal}" for each in display.commands_for(pending)))
    if run.status == "waiting":
        note(f"Then: rienda resume {run.id}{journal}")
    elif run.reason not in ("", "; ".join(warnings)):
        note(f"{run.status.capitalize()}: {inert(run.reason)}", fg="red")
    note(f"run {run.id}: {run.status}, {display.spending(run)}", dim=True)


def leave(run: Run | None) -> typer.Exit:
    return typer.Exit(EXIT_CODES.get(run.status, 1) if run else 0)
