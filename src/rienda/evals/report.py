"""An evaluation as one HTML file that needs nothing else, and as JUnit XML."""

from collections import defaultdict
from importlib.resources import files
from xml.etree import ElementTree

import jinja2

from rienda.evals import summary
from rienda.evals.results import Evaluation, Trial
from rienda.evals.statistics import Comparison
from rienda.text import inert

_NOT_XML = dict.fromkeys((0xFFFE, 0xFFFF))


def html(evaluation: Evaluation, comparison: Comparison | None = None) -> str:
    missed: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in evaluation.trials:
        if not trial.passed:
            missed[trial.task].append(trial)
    source = files("rienda.evals").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = template.render(e=evaluation, comparison=comparison, missed=missed, summary=summary)
    return inert(page)


def junit(evaluation: Evaluation) -> str:
    """One test a trial. A wrong answer is a failure, and an outage an error."""
    root = ElementTree.Element("testsuites")
    name = evaluation.suite or "evaluation"
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(evaluation.trials)),
        failures=str(len(evaluation.failures)),
        errors=str(evaluation.outages),
        time=f"{sum(trial.seconds or 0 for trial in evaluation.trials):.3f}",
    )
    for trial in evaluation.trials:
        test = ElementTree.SubElement(
            suite,
            "testcase",
            classname=evaluation.agent or name,
            name=f"{trial.task}[{trial.trial}]",
            time=f"{trial.seconds or 0:.3f}",
        )
        if trial.outage or not trial.passed:
            kind, message = "error" if trial.outage else "failure", "; ".join(trial.faults)
            detail = ElementTree.SubElement(test, kind, message=message or "did not pass")
            detail.text = "\n".join(f"{line.kind}: {line.text}" for line in trial.trace)
    ElementTree.indent(root)
    body = inert(ElementTree.tostring(root, encoding="unicode")).translate(_NOT_XML)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
