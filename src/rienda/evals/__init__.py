"""Measure an agent: how often it works, what a success costs, and what to change."""

from rienda.evals.chains import Chain
from rienda.evals.results import Evaluation, Trial
from rienda.evals.suite import Case, load_suite

__all__ = ["Case", "Chain", "Evaluation", "Trial", "load_suite"]
