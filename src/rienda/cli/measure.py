"""The commands that measure: eval, score, probe and forecast."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rienda.errors import ConfigError

if TYPE_CHECKING:
    from rienda.evals import Evaluation

app = typer.Typer()

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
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


def _print_json(value: object) -> None:
    import msgspec

    typer.echo(msgspec.json.encode(value))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _report(
    evaluation: "Evaluation",
    before: "Evaluation | None",
    as_json: bool,
    html: Path | None,
    junit: Path | None,
) -> None:
    from rienda.evals import report, terminal

    comparison = evaluation.compare(before) if before and evaluation.graded else None
    if as_json:
        typer.echo(evaluation.to_json(comparison).encode())
    else:
        _show(terminal.evaluation(evaluation, comparison))
    if html:
        _write(html, report.html(evaluation, comparison))
    if junit:
        _write(junit, report.junit(evaluation))


def _require(evaluation: "Evaluation", rate: float | None, k: int) -> None:
    if rate is not None and (why := evaluation.shortfall(rate, k)):
        typer.echo(why, err=True)
    elif evaluation.graded:
        return
    raise typer.Exit(1)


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
        _print_json(found)
    else:
        _show(terminal.forecast(chain, found))
