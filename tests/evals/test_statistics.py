import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.errors import ConfigError
from rienda.evals import Evaluation, Trial
from rienda.evals.statistics import compare, pass_at, pass_hat, wilson


def test_the_published_tau_bench_figures(shared_data):
    figures = Evaluation.load(shared_data / "tau-airline-gpt-4o.jsonl").figures
    assert figures["pass_hat_k"] == pytest.approx({1: 0.42, 2: 0.273, 3: 0.22, 4: 0.2}, abs=5e-4)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=6))
def test_both_curves_equal_a_count_over_subsets(tasks):
    tallies = [(sum(task), len(task)) for task in tasks]
    for curve, combine in ((pass_hat(tallies), all), (pass_at(tallies), any)):
        assert list(curve) == list(range(1, max(map(len, tasks)) + 1))
        for k, estimate in curve.items():
            subsets = [list(itertools.combinations(task, k)) for task in tasks if len(task) >= k]
            rates = [sum(map(combine, each)) / len(each) for each in subsets]
            assert estimate.value == pytest.approx(sum(rates) / len(rates))
            assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
            assert estimate.low < estimate.high


@pytest.mark.parametrize("rates", [(0.6,), (0.05, 0.95), (1, 1, 1, 0.7), (0.2, 0.5, 0.9)])
@pytest.mark.parametrize("tasks", [8, 40])
def test_intervals_cover_the_truth(rates, tasks):
    rng, covered = random.Random(1), {1: 0, 4: 0}
    for _ in range(400):
        chosen = rng.choices(rates, k=tasks)
        curve = pass_hat((sum(rng.random() < p for _ in range(4)), 4) for p in chosen)
        for k in covered:
            covered[k] += curve[k].low <= sum(p**k for p in rates) / len(rates) <= curve[k].high
    assert min(covered.values()) / 400 >= 0.91


def test_wilson_matches_the_textbook():
    assert wilson(0.8, 10) == pytest.approx((0.490, 0.943), abs=5e-4)


def test_a_paired_comparison():
    before = {f"t{n}": (2, 4) for n in range(30)}
    clear = compare(before, before | {f"t{n}": (4, 4) for n in range(10)} | {"new": (0, 4)})
    assert (clear.tasks, clear.unpaired, len(clear.better), clear.worse) == (30, 1, 10, [])
    assert clear.low > 0 and clear.difference == pytest.approx(1 / 6)
    assert clear.p_value == pytest.approx(2 / 2**10, abs=0.002)
    assert compare(before, before | {"t0": (4, 4)}).p_value == compare(before, before).p_value == 1
    with pytest.raises(ConfigError, match="no task in common"):
        compare(before, {"other": (1, 1)})


def test_outages_count_apart_and_cannot_pass_a_threshold():
    trials = [Trial("a", 1, True), Trial("a", 2, False, outage=True)]
    assert Evaluation(trials).figures["pass_hat_k"] == {1: 1}
    assert Evaluation(trials).shortfall(1) == ""
    assert "unknown" in Evaluation(trials).shortfall(1, k=2)
    with pytest.raises(AssertionError, match="1 of 2 tasks"):
        Evaluation([*trials, Trial("b", 1, False, outage=True)]).require(0.5)


def test_ids_that_look_alike_are_one_task():
    spellings = ["café 1", "café\xa01", "cafe\u0301\u202f1", "\u200bcafé 1 "]
    after = Evaluation([Trial(task, n, n > 0) for n, task in enumerate(spellings)])
    assert after.tallies == {"café 1": (3, 4)}
    assert after.compare(Evaluation([Trial(spellings[1], 1, False)])).tasks == 1
    assert len(Evaluation([Trial(task, 1, True) for task in ("x²", "x2", "X2")]).tallies) == 3


def test_trials_from_a_spreadsheet(tmp_path):
    path = tmp_path / "trials.csv"
    path.write_text(
        "Results\n\nTask;Trial;Passed;Who\na;1;TRUE;x\na;2;falso;x\nb;1;1,0;x\n", "utf-8"
    )
    assert Evaluation.load(path).tallies == {"a": (1, 2), "b": (1, 1)}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"task": 1, "trial": "00", "passed": True}, "line 2: trial 0 of task 1 is there twice"),
        ({"task": 2, "passed": 0.5}, "line 2: passed must be true or false"),
        ({"task": 2, "passed": None}, "line 2: 'passed' is missing"),
        ({"task": "\ufeff1\xa0", "trial": 0, "passed": False}, "of task 1 is there twice"),
        ({"task": 2, "passed": True, "error": "timed out"}, "marked as passed, but has error"),
        ({"task": 2, "passed": True, "status": "waiting"}, "marked as passed, but has the status"),
        ([1], "line 2: expected named fields"),
    ],
)
def test_a_bad_trial_is_named_by_its_line(tmp_path, row, message):
    path = tmp_path / "trials.jsonl"
    path.write_text('{"task": "1", "trial": 0, "passed": true}\n' + json.dumps(row), "utf-8")
    with pytest.raises(ConfigError, match=message):
        Evaluation.load(path)
