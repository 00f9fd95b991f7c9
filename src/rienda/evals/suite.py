"""Reading a suite: rienda's own, or one of Inspect, promptfoo or pydantic-evals."""

import dataclasses
import difflib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from rienda.errors import ConfigError, nearest
from rienda.evals import peer_fields, promptfoo
from rienda.evals.case import EXPECTATIONS, Case, numbered, structured
from rienda.evals.records import Layout, Record, YamlMapping, located

_FIELDS = {each.name: "" for each in dataclasses.fields(Case)} | {
    "question": "input inputs prompt query task problem user_input pregunta",
    "id": "name case",
    "tags": "tag",
    "tool": "tools expected_tool expected_tools herramienta",
    "arguments": "args expected_arguments expected_args",
    "forbid": "forbidden",
    "target": "targets ideal answers",
    "reference": "answer expected expected_answer expected_output expected_response ground_truth "
    "truth reference_answer correct_answer gold gold_answer respuesta",
    "assertions": "assert",
    "choices": "options",
    "evaluators": "",
    "notes": "note comment comments description",
    "metadata": "",
}
_CASES = Layout(
    _FIELDS,
    header_has=("question", "customer", "_expected", "_expected1"),
    listed_under=("cases", "samples", "examples"),
)
_EXPECTING = re.compile(
    r"^not_|expect|must|should|assert|target|correct|gold|output|answer|truth|reference|ideal"
    r"|solution|response|label|rubric|criteri|regex|pattern|contain|includ|exclud|match|equal"
    r"|forbid|keyword|grad(er|ing)|scorer|evaluator|judge|check|tool|trajectory|esperad"
)
"""An unknown field with such a word was meant to be graded: ignoring it would pass bad trials."""
_NEVER_EMPTY = ("target", "reference", "contains", "tool", "state")
_NEEDS_A_SANDBOX = ("sandbox", "files", "setup")
_BESIDE_CASES = ("id", "title", "notes", "metadata", "$schema", "report_evaluators", "version")


def distinct(cases: Iterable[tuple[str, Case]]) -> list[Case]:
    """The cases, given with their places, if no two have one id."""
    found: dict[str, Case] = {}
    for where, case in cases:
        if found.setdefault(case.id, case) is not case:
            raise ConfigError(
                f"{where}: there is already a case {case.id[:80]!r}. Give each its own id"
            )
    if not found:
        raise ConfigError("the suite has no cases")
    return list(found.values())


def load_suite(path: str | os.PathLike[str]) -> list[Case]:
    """Read cases from YAML, JSON, JSON Lines or CSV. `demo:bank` names the packaged suite."""
    name = str(files("rienda") / "demos" / "bank_suite.yaml") if path == "demo:bank" else str(path)
    beside, records = _CASES.read(name)
    if beside.keys() & {"tests", "prompts"}:
        config = promptfoo.Config(name, beside)
        return distinct(case for test in config.tests() for case in _promptfoo_cases(config, test))
    reader = _Reader(name, beside)
    cases = distinct(case for record in records for case in reader.cases(record))
    if reader.ignored:
        warnings.warn(f"{name}: no grader reads {sorted(reader.ignored)}", stacklevel=2)
    return cases


def _promptfoo_cases(config: promptfoo.Config, test: Record) -> list[tuple[str, Case]]:
    with located(test[0]):
        return [(test[0], case) for case in config.cases(test[1])]


class _Reader:
    """Makes cases of the records of one file."""

    def __init__(self, path: str, beside: Mapping[Any, Any]) -> None:
        self._path, self._promptfoo = path, promptfoo.Config(path, {})
        self.ignored: set[str] = set()
        self._ids: Counter[str] = Counter()
        self._defaults: dict[str, Any] = {}
        top = _CASES.fields(path, beside)
        self._defaults = self._fields(f"{path}, defaults", top.pop("defaults", {}))
        self._evaluators = top.pop("evaluators", [])
        for key in sorted(top.keys() - _BESIDE_CASES):
            raise ConfigError(f"{path}: unknown key {key!r}. {nearest(key, ('cases', 'defaults'))}")

    def cases(self, record: Record) -> Iterator[tuple[str, Case]]:
        where, item = record
        if promptfoo.is_row(item):
            with located(where):
                item = promptfoo.from_row(item)
        if "vars" in item:
            if self._defaults or self._evaluators:
                raise ConfigError(
                    f"{where}: promptfoo's tests go under `tests`, with `defaultTest`"
                )
            yield from _promptfoo_cases(self._promptfoo, (where, item))
            return
        fields = self._defaults | self._fields(where, item)
        with located(where):
            case = self._case(fields)
        yield where, case

    def _fields(self, where: str, item: Any) -> dict[str, Any]:
        """The fields that a case is made of. None that was meant to be graded is dropped."""
        fields = _CASES.fields(where, item)
        with located(where):
            self._refuse_empty(item)
        for name in sorted(fields.keys() - _FIELDS.keys() - self.ignored):
            if name in _NEEDS_A_SANDBOX:
                raise ConfigError(f"{where}: {name!r} needs Inspect's sandbox, which rienda lacks")
            if _EXPECTING.search(name) or difflib.get_close_matches(name, _FIELDS, cutoff=0.75):
                raise ConfigError(
                    f"{where}: unknown field {name!r}. Put a right answer under `target`, and "
                    f"what is not graded under `notes` or `metadata`. {nearest(name, _FIELDS)}"
                )
            self.ignored.add(name or "a column with no name")
        return {k: v for k, v in fields.items() if k in _FIELDS and k not in ("notes", "metadata")}

    def _refuse_empty(self, item: Mapping[Any, Any]) -> None:
        for key, value in item.items():
            name = _CASES.name(key)
            if (
                value is None
            ):  # Tables and exports give every field in every row, but people do not.
                empty = name in EXPECTATIONS and isinstance(item, YamlMapping)
            elif value in ([], {}, "[]", "{}"):  # This may switch off a default.
                empty = name in _NEVER_EMPTY and name not in self._defaults
            else:
                empty = name in (*EXPECTATIONS, "reference") and not str(value).strip()
            if empty:
                advice = "write `none` if no tool may be called" if name == "tool" else "fill it in"
                raise ConfigError(f"{key} is empty, so it checks nothing: {advice}")

    def _case(self, fields: dict[str, Any]) -> Case:
        fields["question"] = peer_fields.question(fields.get("question"))
        own = structured(fields.get("assertions", []), "assertions")
        fields["assertions"] = [
            *(own if isinstance(own, list) else [own]),
            *peer_fields.evaluators(fields, self._evaluators),
        ]
        if "reference" in fields:
            _expect_reference(fields)
        if "choices" in fields:
            peer_fields.multiple_choice(fields)
        if isinstance(check := fields.get("check"), str) and ".py:" in check:
            fields["check"] = str(Path(self._path).parent / check)
        if "id" not in fields:
            fields["id"] = numbered(str(fields["question"] or fields.get("customer")), self._ids)
        return Case(**fields)


def _expect_reference(fields: dict[str, Any]) -> None:
    """One right answer: text is a target, all of a list must be said, and a mapping is JSON."""
    reference = fields.pop("reference")
    if isinstance(reference, Mapping):
        fields["assertions"].append({"type": "equals", "value": reference})
        return
    if isinstance(reference, str) and (result := re.search(r"\n#### ([-\d,.]+)\s*$", reference)):
        reference = result[1]  # A worked solution, as in GSM8K.
    listed = isinstance(reference, list) or re.fullmatch(r"\[.*,.*\]", str(reference))
    name = "contains" if listed else "target"
    if name in fields:
        raise ConfigError(f"there is a right answer beside `{name}`: keep one of them")
    fields[name] = reference
