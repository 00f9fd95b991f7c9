"""The commands that measure: eval, score, probe and forecast."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rienda.cli.common import AgentSpec, AsJson, ModelName, print_json
from rienda.errors import ConfigError

if TYPE_CHECKING:
    from rienda.agent import Agent
    from rienda.evals import Evaluation

app = typer.Typer()

Tags = Annotated[list[str] | None, Option("--tag", help="Only cases with this tag or id.")]
Concurrency = Annotated[int | None, Option(min=1, show_default="8; 1 for the embedded model")]
Html = Annotated[Path | None, Option(help="Write a report to this file.", dir_okay=False)]
Junit = Annotated[Path | None, Option(help="Write JUnit XML to this file.", dir_okay=False)]
Compare = Annotated[Path | None, Option(help="An earlier evaluation, to compare task by task.")]
FailUnder = Annotated[float | None, Option(min=0, max=1, help="Exit with 1 if pass^k is lower.")]
FailK = Annotated[int, Option(min=1, help="The k for --fail-under.")]


def _show(parts: Iterable[Any]) -> None:
    from rich.console import Console

    console = Console(highlight=False)
    for part in parts:
        console.print(part)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _report(
    evaluation: Evaluation,
    before: Evaluation | None,
    as_json: bool,
    html: Path | None,
    junit: Path | None,
) -> None:
    from rienda.evals import report, terminal

    comparable = before and before.tallies.keys() & evaluation.tallies.keys()
    comparison = evaluation.compare(before) if before and comparable else None
    if as_json:
        typer.echo(evaluation.to_json(comparison).encode())
    else:
        _show(terminal.evaluation(evaluation, comparison))
    if html:
        _write(html, report.html(evaluation, comparison))
    if junit:
        _write(junit, report.junit(evaluation))
    if before and not comparable:
        raise ConfigError("--compare: the two evaluations have no graded task in common")


def _require(evaluation: Evaluation, rate: float | None, k: int) -> None:
    if rate is not None and (why := evaluation.shortfall(rate, k)):
        typer.echo(why, err=True)
    elif evaluation.graded:
        return
    raise typer.Exit(1)


@contextlib.contextmanager
def _working(
    spec: str, model: str | None, title: str
) -> Iterator[tuple[Agent, Callable[[int, int], None]]]:
    """The agent, and a progress bar on stderr. Warnings are shown there as plain lines."""
    from rich import progress
    from rich.console import Console

    from rienda.evals.terminal import plain
    from rienda.loading import load_agent

    agent = load_agent(spec)
    agent = agent.replace(model=model) if model else agent
    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress(title, *columns, console=console, transient=True)
    task = bar.add_task(title, total=None)

    def advance(done: int, total: int) -> None:
        if done and bar.tasks[0].total is None:
            console.print(f"Resuming after {done} of {total} trials; --fresh starts again.")
        elif done and not console.is_terminal and done % -(-total // 10) == 0:
            console.print(f"{title}: {done}/{total}")
        bar.update(task, completed=done, total=total)

    with contextlib.closing(agent), bar, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: console.print(plain(str(message), "yellow"))
        yield agent, advance


@app.command("eval")
def evaluate(
    agent: AgentSpec,
    suite: Annotated[
        str | None, Argument(help="Cases as YAML, JSON Lines or CSV. demo:bank brings its own.")
    ] = None,
    trials: Annotated[int, Option("--trials", "-k", min=1, help="Runs of each case.")] = 4,
    model: ModelName = None,
    tags: Tags = None,
    concurrency: Concurrency = None,
    world: Annotated[
        str | None, Option(help="file.py:name of a function that makes each trial's state.")
    ] = None,
    live: Annotated[
        list[str] | None, Option(help="Let this tool really act, in place of its stand-in.")
    ] = None,
    judge: Annotated[str | None, Option(help="The judging model.")] = None,
    judge_targets: Annotated[
        bool, Option("--judge-targets", help="The judge compares each answer with its target.")
    ] = False,
    customer: Annotated[str | None, Option(help="The model that plays the customer.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Do not resume an interrupted one.")] = False,
    out: Annotated[Path | None, Option(help="Save the results as JSON.", dir_okay=False)] = None,
    compare: Compare = None,
    fail_under: FailUnder = None,
    fail_k: FailK = 1,
    html: Html = None,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Run each case of a suite several times, and say how often the agent gets it right."""
    from rienda.evals import Evaluation, evaluate_sync
    from rienda.evals.runner import function_at
    from rienda.models.local.weights import cache_folder

    if suite is None and agent != "demo:bank":
        raise ConfigError("name the suite too: rienda eval AGENT SUITE")
    if fail_k > trials:
        raise ConfigError(f"--fail-k {fail_k} needs at least that many --trials")
    before = Evaluation.load(compare) if compare else None
    for path in filter(None, (out, html, junit)):  # Find out before the trials are paid for.
        if suite and path.resolve() == Path(suite).resolve():
            raise ConfigError(f"{path} is the suite: write the results to another file")
        if not path.exists():
            _write(path, "")
            path.unlink()
    with _working(agent, model, "Trials") as (loaded, advance):
        evaluation = evaluate_sync(
            loaded,
            suite or agent,
            trials=trials,
            tags=tags or (),
            concurrency=concurrency,
            world=function_at(world) if world else None,
            live=live or (),
            judge=judge,
            judge_targets=judge_targets,
            customer=customer,
            progress=cache_folder("evaluations"),
            fresh=fresh,
            on_trial=advance,
        )
    if out:
        _write(out, evaluation.to_json())
    _report(evaluation, before, as_json, html, junit)
    _require(evaluation, fail_under, fail_k)


@app.command()
def probe(
    agent: AgentSpec,
    questions: Annotated[list[str] | None, Argument(help="What a user might ask.")] = None,
    suite: Annotated[str | None, Option(help="Take the questions from this suite.")] = None,
    tags: Tags = None,
    append: Annotated[
        list[str] | None, Option(help="A variant with this line added to the instructions.")
    ] = None,
    instructions: Annotated[
        list[str] | None, Option(help="A variant with these instructions.")
    ] = None,
    describe: Annotated[
        list[str] | None, Option(metavar="TOOL=TEXT", help="A variant with this description.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Drop each rule, and rank them.")] = False,
    samples: Annotated[int, Option(min=1, help="For models with no log-probabilities.")] = 20,
    model: ModelName = None,
    concurrency: Concurrency = None,
    as_json: AsJson = False,
) -> None:
    """Give the chance that the model opens with a tool call, under variants of its words."""
    from rienda.evals import Variant, probe_sync, terminal
    from rienda.evals.runner import select

    variants = [Variant(f"with: {text}", append=text) for text in append or ()]
    variants += [Variant(f"instructions: {text}", text) for text in instructions or ()]
    for pair in describe or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(f"--describe takes TOOL=TEXT, not {pair!r}")
        variants.append(Variant(f"{name}: {text}", describe={name: text}))
    with _working(agent, model, "Requests") as (loaded, advance):
        cases = select(suite, tags or ()) if suite else []
        found = probe_sync(
            loaded,
            [*(questions or ()), *(case.question for case in cases if case.question)],
            variants=variants,
            ablate=ablate,
            samples=samples,
            concurrency=concurrency,
            on_step=advance,
        )
    if as_json:
        print_json(found)
    else:
        _show(terminal.probe(found))


@app.command()
def score(
    file: Annotated[Path, Argument(help="Trials with task, trial and passed, or a saved eval.")],
    compare: Compare = None,
    fail_under: FailUnder = None,
    fail_k: FailK = 1,
    html: Html = None,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Give pass^k and pass@k for trials that were graded elsewhere."""
    from rienda.evals import Evaluation

    evaluation = Evaluation.load(file)
    _report(evaluation, Evaluation.load(compare) if compare else None, as_json, html, junit)
    _require(evaluation, fail_under, fail_k)


def _number(help: str, default: str, **more: Any) -> Any:
    return Option(help=help, show_default=default, **more)


@app.command()
def forecast(
    p: Annotated[float | None, _number("The chance that a step is right.", "0.95")] = None,
    steps: Annotated[int | None, _number("Steps in the task.", "20")] = None,
    review_every: Annotated[int | None, _number("Steps between reviews.", "never")] = None,
    catch: Annotated[float | None, _number("The chance of catching an error.", "0.9")] = None,
    base_tokens: Annotated[float | None, _number("Instructions and tools.", "2000")] = None,
    tokens_per_step: Annotated[float | None, _number("What each step adds.", "800")] = None,
    source: Annotated[Path | None, Option("--from", help="Fit to a saved evaluation.")] = None,
    simulate: Annotated[int, Option(min=0, help="Also play out this many runs.")] = 0,
    seed: Annotated[int, Option(min=0, help="For --simulate.")] = 0,
    review_cost: Annotated[
        float | None, Option(help="What a review costs. With it, an interval is recommended.")
    ] = None,
    step_cost: Annotated[float, Option(help="What a step costs, in the same unit.")] = 1,
    failure_cost: Annotated[float, Option(help="What a wrong result costs.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Predict the success, reviews and tokens of a long task, assuming independent errors."""
    from rienda.evals import Chain, Evaluation, terminal
    from rienda.evals.chains import outlook

    given: dict[str, Any] = {
        "p": p,
        "steps": steps,
        "review_every": review_every,
        "catch": catch,
        "base_tokens": base_tokens,
        "tokens_per_step": tokens_per_step,
    }
    if review_cost is None and (step_cost, failure_cost) != (1, 0):
        raise ConfigError("a recommendation needs --review-cost too")
    measured = Evaluation.load(source) if source else None
    chain = dataclasses.replace(
        Chain.fitted(measured) if measured else Chain(),
        **{name: value for name, value in given.items() if value is not None},
    )
    costs = None if review_cost is None else (step_cost, review_cost, failure_cost)
    found = outlook(chain, simulate, seed, costs, measured)
    if as_json:
        print_json(found)
    else:
        _show(terminal.forecast(chain, found))
