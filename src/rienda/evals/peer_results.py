"""The trials in an Inspect log or in promptfoo's output."""

from collections.abc import Iterator, Mapping
from typing import Any

from rienda.errors import ConfigError
from rienda.evals.assertions import as_json
from rienda.evals.records import Record, records, truth

_INSPECT_GRADES = {"C": True, "I": False, "P": False, "N": False}
"""Correct, incorrect, partly correct and no answer."""
_PROMPTFOO_ERROR = 2


def trials(name: str, document: Mapping[str, Any]) -> Iterator[Record] | None:
    """Records with rienda's own fields, or None if the document is from neither tool."""
    if "eval" in document and "status" in document:
        return _inspect(name, document)
    results = document.get("results")
    if isinstance(results, dict) and isinstance(results.get("results"), list):
        return _promptfoo(name, results["results"])
    return None


def _inspect(name: str, log: Mapping[str, Any]) -> Iterator[Record]:
    if log["status"] != "success":
        raise ConfigError(f"{name}: the evaluation did not finish (its status is {log['status']})")
    for where, sample in records(name, log.get("samples") or ()):
        trial = {"task": sample.get("id"), "trial": sample.get("epoch")}
        scores = sample.get("scores")
        if sample.get("error") or not scores or not isinstance(scores, dict):
            yield where, trial | {"passed": False, "outage": True, "faults": ["it has no score"]}
            continue
        values = (score.get("value") for _, score in records(where, scores.values()))
        grades = [truth(_INSPECT_GRADES.get(str(v), v), f"{where}: a score") for v in values]
        yield where, trial | {"passed": bool(grades) and all(grades)}


def _promptfoo(name: str, results: list[Any]) -> Iterator[Record]:
    placed = list(records(name, results))
    if len({as_json(result.get("provider")) for _, result in placed}) > 1:
        raise ConfigError(f"{name} mixes several providers: export one with --filter-providers")
    for where, result in placed:
        test = result.get("testCase")
        if not isinstance(test, dict) or not test.get("assert"):
            raise ConfigError(f"{where}: the test has no assertion, so nothing was checked")
        # A repeat has a test index of its own, so the test is known by what it asks and expects.
        what = [test.get("description"), result.get("promptIdx"), test.get("vars"), test["assert"]]
        lost = result.get("failureReason") == _PROMPTFOO_ERROR
        yield where, {"task": as_json(what), "passed": result.get("success"), "outage": lost}
