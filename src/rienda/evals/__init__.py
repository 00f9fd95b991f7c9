"""Measure an agent: how often it works, what a success costs, and what to change."""

from rienda.evals.case import Case
from rienda.evals.chains import Chain
from rienda.evals.outcome import Outcome
from rienda.evals.probing import Probe, Variant, probe, probe_sync
from rienda.evals.results import Evaluation, Trial
from rienda.evals.runner import evaluate, evaluate_sync
from rienda.evals.suite import load_suite

__all__ = [
    "Case", "Chain", "Evaluation", "Outcome", "Probe", "Trial", "Variant", "evaluate",
    "evaluate_sync", "load_suite", "probe", "probe_sync",
]  # fmt: skip
