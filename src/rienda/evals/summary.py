"""The words and numbers that the terminal and the HTML report share."""

from rienda.evals.results import Evaluation
from rienda.evals.statistics import Comparison

INTERVALS = "pass^k: all k trials of a task pass. pass@k: at least one does. Intervals are 95%."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(evaluation: Evaluation) -> str:
    text = f"{evaluation.figures['passed']:,} of {counted(len(evaluation.graded), 'trial')} passed"
    text += f", over {counted(len(evaluation.tallies), 'task')}."
    if evaluation.outages:
        text += f" Not counted: {counted(evaluation.outages, 'trial')} lost to a provider outage."
    return text


def chosen_k(evaluation: Evaluation) -> list[int]:
    """Every k up to 10, then a thinning selection."""
    last = len(evaluation.pass_hat)
    return [
        k
        for k in evaluation.pass_hat
        if k <= 10 or k == last or str(k).strip("0") in ("1", "2", "5")
    ]


def measures(evaluation: Evaluation) -> dict[str, str]:
    """What was measured beside success, ready to show."""
    forms = {
        "steps_per_trial": ("Steps a trial", "{:.1f}"),
        "approvals_per_trial": ("Approvals a trial", "{:.2f}"),
        "seconds_median": ("Median time", "{:.2f} s"),
        "seconds_p95": ("95th percentile", "{:.2f} s"),
        "tokens_per_trial": ("Tokens a trial", "{:,.0f}"),
        "tokens_per_success": ("Tokens a success", "{:,.0f}"),
        "cost_per_trial": ("Cost a trial", "${:,.5f}"),
        "cost_per_success": ("Cost a success", "${:,.5f}"),
    }
    found = evaluation.figures
    return {
        title: form.format(found[k]) for k, (title, form) in forms.items() if found[k] is not None
    }


def stand_ins(evaluation: Evaluation) -> str:
    names = ", ".join(evaluation.figures["stood_in"])
    return (
        f"Stand-ins answered for these tools, which did not really run: {names}." if names else ""
    )


def verdict(comparison: Comparison) -> str:
    c = comparison
    direction = "Better" if c.difference > 0 else "Worse"
    left_out = f" Left out: {counted(c.unpaired, 'task')} in only one." if c.unpaired else ""
    return (
        f"{direction if c.p_value < 0.05 else 'No clear difference'}: pass^1 went from "
        f"{c.before:.3f} to {c.after:.3f} on {counted(c.tasks, 'shared task')} "
        f"({c.difference:+.3f}, 95% interval {c.low:+.3f} to {c.high:+.3f}, p = {c.p_value:.2g}). "
        f"{len(c.better)} improved and {len(c.worse)} got worse.{left_out}"
    )
