"""Evaluations, forecasts and probes, drawn for a terminal. No text is read as markup."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from rienda.evals import summary
from rienda.evals.chains import Chain, Forecast
from rienda.evals.probing import Probe
from rienda.evals.results import Evaluation
from rienda.evals.statistics import Comparison, Estimate
from rienda.text import inert

_FAILURES_SHOWN = 15
_VARIANTS_A_TABLE = 6


def plain(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def _short(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def _table(header: Iterable[str], rows: Iterable[Iterable[str | Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(plain(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _estimate(each: Estimate) -> Text:
    return Text.assemble(
        (f"  {each.value:.3f}", "bold"), (f" {each.low:.2f}-{each.high:.2f}", "dim")
    )


def evaluation(e: Evaluation, comparison: Comparison | None) -> Iterator[RenderableType]:
    yield plain(" · ".join(filter(None, (e.agent, e.model, e.suite))), "bold")
    yield plain(summary.headline(e))
    if e.graded:
        yield _table(
            ("k", "pass^k", "pass@k", "  tasks"),
            (
                (
                    str(k),
                    _estimate(e.pass_hat[k]),
                    _estimate(e.pass_at[k]),
                    str(e.pass_hat[k].tasks),
                )
                for k in summary.chosen_k(e)
            ),
        )
        yield plain(summary.INTERVALS, "dim")
    if e.confusion:
        yield _matrix(e.confusion)
    for title, value in summary.measures(e).items():
        yield plain(f"{title:<19}{value}")
    if note := summary.stand_ins(e):
        yield plain(note, "yellow")
    yield from _faults(e)
    if comparison:
        yield plain(f"\n{summary.verdict(comparison)}", "bold")
        if comparison.worse:
            yield plain(_short(f"Worse: {', '.join(comparison.worse)}", 400))


def _matrix(confusion: Mapping[str, Mapping[str, int]]) -> Table:
    """Columns go by the numbers of the rows, since names would not fit across."""
    names = list(next(iter(confusion.values())))

    def cell(expected: str, called: str) -> str | Text:
        count = confusion.get(expected, {}).get(called)
        return plain(str(count), "green" if called == expected else "red") if count else "·"

    return _table(
        ("expected \\ called", *(f"{number:>3}" for number in range(1, len(names) + 1))),
        ((f"{n} {name}", *(cell(name, to) for to in names)) for n, name in enumerate(names, 1)),
    )


def _faults(e: Evaluation) -> Iterator[Text]:
    faults = {trial.task: trial.faults for trial in e.failures if trial.faults}
    if faults:
        yield Text()
    for task, found in list(faults.items())[:_FAILURES_SHOWN]:
        passed, trials = e.tallies[task]
        name = plain(f"{_short(task, 40)} {passed}/{trials} ", "red")
        yield Text.assemble(name, plain(_short("; ".join(found), 200)))
    if len(faults) > _FAILURES_SHOWN:
        yield plain(f"… and {len(faults) - _FAILURES_SHOWN} more tasks: see --html", "dim")
    if why := next((trial.faults for trial in e.trials if trial.outage), ()):
        yield plain(_short(f"Outage: {'; '.join(why)}", 200), "yellow")


def forecast(chain: Chain, found: Mapping[str, Any]) -> Iterator[RenderableType]:
    """What `chains.outlook` found."""

    def name(interval: int) -> str:
        return f"every {interval}" if interval else "never"

    text = f"{summary.counted(chain.steps, 'step')} at p = {chain.p:.4g}"
    yield plain(f"{text}: {found['success']:.1%} of tasks succeed.", "bold")
    if found["half_life"]:
        yield plain(f"Without reviews, success halves every {found['half_life']:,.1f} steps.")
    best = found.get("recommended")
    others = {0, best["review_every"] if best else 0} - {chain.review_every}
    intervals = (*sorted(others), chain.review_every)
    rows = {name(n): dataclasses.replace(chain, review_every=n).forecast() for n in intervals}
    if "simulated" in found:
        rows["  simulated"] = found["simulated"]
    yield _forecasts(rows)
    yield from _curves(chain)
    if best:
        cost = f"{best['cost_per_success']:,.4g}"
        yield plain(f"Cheapest: review {name(best['review_every'])}, at {cost} a success.", "bold")
    if measured := found.get("measured"):
        length = summary.counted(measured["steps"], "step")
        yield plain(f"Measured: {measured['success']:.1%} succeed, at about {length}.", "bold")
        k, constancy = max(measured["pass_hat_k"].items())
        if k > 1:
            predicted = measured["pass_hat_k_if_independent"][k]
            yield plain(f"pass^{k} was {constancy:.3f}; independence predicts {predicted:.3f}.")
    yield plain(found["assumption"], "dim")


def _forecasts(named: Mapping[str, Forecast]) -> Table:
    def amount(value: float | None, digits: int = 0) -> str:
        return "-" if value is None else f"{value:,.{digits}f}" if value < 1e12 else f"{value:.2g}"

    return _table(
        ("Review", "Success", "Reviews", "Agent steps", "Tokens read", "Tokens a success"),
        (
            (
                name,
                f"{f.success:.1%}",
                amount(f.reviews, 1),
                amount(f.agent_steps, 1),
                amount(f.tokens_read),
                amount(f.tokens_per_success),
            )
            for name, f in named.items()
        ),
    )


def _curves(chain: Chain) -> Iterator[Text]:
    """Success and tokens against the length of the task, with and without the reviews."""
    width, height = 60, 8
    lengths = [max(1, round(chain.steps * (x + 1) / width)) for x in range(width)]
    marks = {"·": 0} | ({"o": chain.review_every} if chain.review_every else {})
    series = {
        mark: [dataclasses.replace(chain, steps=n, review_every=every).forecast() for n in lengths]
        for mark, every in marks.items()
    }
    legend = "   (· never reviewed, o reviewed)" if chain.review_every else ""
    for title, name, form in (
        ("Success", "success", ".0%"),
        ("Tokens read", "tokens_read", ",.0f"),
    ):
        values = {mark: [getattr(f, name) for f in found] for mark, found in series.items()}
        top = max(1, *map(max, values.values()))
        rows = [[" "] * width for _ in range(height + 1)]
        for mark, line in values.items():
            for x, value in enumerate(line):
                rows[height - round(value / top * height)][x] = mark
        yield Text.assemble((f"{title} by length of task", "bold"), (legend, "dim"))
        for y, row in enumerate(rows):
            label = "" if y % 4 else format(top * (1 - y / height), form)
            yield Text(f"{label:>12} │{''.join(row).rstrip()}", no_wrap=True)
        yield Text(f"{'':13}└{'─' * width}\n{'':14}1{f'{chain.steps} steps':>{width - 1}}")


def _heat(chance: float) -> Text:
    shade = ",".join(str(round(255 - chance * fall)) for fall in (230, 160, 75))
    return Text(f" {chance:.3f} ", f"{'white' if chance > 0.6 else 'black'} on rgb({shade})")


def probe(found: Probe) -> Iterator[RenderableType]:
    how = (
        f"estimated from {found.samples} sampled replies each, as it gives no log-probabilities"
        if found.samples
        else "read from its log-probabilities"
    )
    yield plain(f"The chance that {found.model} opens with a tool call, {how}.")
    rows: list[list[str | Text]] = [
        [_short(question, 60), *(_heat(column[index]) for column in found.chances.values())]
        for index, question in enumerate(found.questions)
    ]
    rows.append([Text("mean", "bold"), *(_heat(fmean(each)) for each in found.chances.values())])
    for start in range(0, len(found.chances), _VARIANTS_A_TABLE):
        numbers = range(start + 1, min(start + _VARIANTS_A_TABLE, len(found.chances)) + 1)
        header = ("Question", *(f"{number} " for number in numbers))
        yield _table(header, ([row[0], *(row[number] for number in numbers)] for row in rows))
    for number, name in enumerate(found.chances, 1):
        yield plain(f"{number:>2}  {_short(name, 100)}")
    if found.ablation:
        yield _table(
            ("Rule", "Adds to the chance", "Mean size"),
            ((_short(e.rule, 70), f"{e.mean:+.3f}", f"{e.size:.3f}") for e in found.ablation),
        )
