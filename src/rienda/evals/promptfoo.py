"""promptfoo's configurations and test files, as the fields of cases."""

import functools
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rienda.errors import ConfigError
from rienda.evals import assertions
from rienda.evals.case import Case, numbered
from rienda.evals.peer_fields import question
from rienda.evals.records import (
    Layout,
    Record,
    located,
    parse_json,
    parse_yaml,
    read_text,
    records,
)

if TYPE_CHECKING:
    import jinja2

_MAX_COMBINATIONS = 1000
_TESTS = Layout({}, header_has=(), listed_under=["tests"])
_CONFIG_KEYS = {
    "prompts", "tests", "defaultTest", "assertionTemplates",
    # These choose a model or shape a report.
    "$schema", "description", "tags", "metadata", "providers", "targets", "env", "outputPath",
    "sharing", "writeLatestResults", "evaluateOptions", "commandLineOptions", "derivedMetrics",
}  # fmt: skip
_QUESTION_NAMES = ("question", "input", "prompt", "query")
_TEST_KEYS = {"description", "vars", "assert", "options", "metadata"}
_OPTIONS = {"prefix", "suffix", "provider", "disableVarExpansion", "disableDefaultAsserts"}
_UNSUPPORTED_IN_A_CELL = re.compile(
    r"javascript|fn|eval|python|ruby|file|webhook|similar|levenshtein|bleu|gleu|meteor|pi|g-eval"
    r"|classifier|moderation|guardrails|perplexity|trajectory|word-count|finish-reason|skill-used"
    r"|tool-call-f1|(is|contains|icontains|context|rouge|trace|perplexity|model-graded)-[a-z-]+"
    r"|[a-z]+-(rubric|relevance)"
)
"""promptfoo's other types. Any other text before a colon is part of an expected answer."""


def is_row(item: Mapping[Any, Any]) -> bool:
    return any(str(key).lower().startswith("__expected") for key in item)


def _from_cell(cell: str) -> dict[str, Any]:
    """`icontains: Lima`, `latency(500)`, or an answer that must be equal."""
    if found := re.fullmatch(r"(not-)?([a-z\d-]+)(?:\(([\d.]+)\))?(?::(.*))?", cell, re.DOTALL):
        kind = "llm-rubric" if found[2] == "grade" else found[2]
        if assertions.known(kind) or _UNSUPPORTED_IN_A_CELL.fullmatch(kind):
            threshold = {"threshold": found[3]} if found[3] else {}
            return {"type": (found[1] or "") + kind, "value": (found[4] or "").strip(), **threshold}
    return {"type": "equals", "value": cell}


def from_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A table's columns are variables, except for those that start with two underscores."""
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}}
    for column, cell in row.items():
        name = str(column).lower() if str(column).startswith("__") else str(column)
        if re.match(r"(?i)_expected", name):
            raise ConfigError(f"write the column {name!r} as '__expected'")
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif cell is None or name.startswith(("__metadata", "__metric")):
            continue
        elif name.startswith("__expected"):
            test["assert"].append(_from_cell(str(cell)))
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        else:
            test[name[2:]] = cell
    return test


def _refuse_others(given: Mapping[Any, Any], known: Iterable[str], what: str) -> None:
    for key in sorted(map(str, given.keys() - known)):
        raise ConfigError(f"rienda cannot follow promptfoo's {key!r} in {what}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@functools.lru_cache(100)
def _template(text: str) -> jinja2.Template:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.filters["dump"] = assertions.as_json
    return environment.from_string(text)


def _rendered(value: Any, variables: Mapping[str, Any]) -> Any:
    """Nunjucks is close to Jinja. A variable that is missing is an error, not an empty text."""
    if isinstance(value, list):
        return [_rendered(each, variables) for each in value]
    if isinstance(value, Mapping):
        return {key: _rendered(each, variables) for key, each in value.items()}
    if not isinstance(value, str) or not re.search(r"\{[{%]", value):
        return value
    try:
        return _template(value).render(variables)
    except Exception as error:  # A template's expressions can raise anything.
        raise ConfigError(f"cannot fill in {value[:60]!r}: {error}") from None


class Config:
    """A configuration, or an empty one for a file that has only tests."""

    def __init__(self, path: str, document: Mapping[Any, Any]) -> None:
        self._path, self._document = path, document
        self._ids: Counter[str] = Counter()
        with located(path):
            _refuse_others(document, _CONFIG_KEYS, "a configuration")
            self._default = self._test(self._loaded(document.get("defaultTest") or {}))
            self._prompts = [
                p for each in _listed(document.get("prompts")) for p in self._prompt(each)
            ]

    def _file(self, reference: str, suffixes: Iterable[str]) -> Path:
        path = Path(self._path).parent / reference.removeprefix("file://")
        if path.suffix.lower() not in suffixes or "*" in reference:
            raise ConfigError(f"cannot use {reference}: name one file, as {', '.join(suffixes)}")
        return path

    def _loaded(self, value: Any) -> Any:
        """What a `file://` or a `$ref` stands for. Code is never run."""
        if isinstance(value, Mapping) and "$ref" in value:
            target: Any = {"#": self._document}
            for key in str(value["$ref"]).split("/"):
                if not isinstance(target, Mapping) or key not in target:
                    raise ConfigError(f"there is no {value['$ref']} in this file")
                target = target[key]
            return target
        if not isinstance(value, str) or not value.startswith("file://"):
            return value
        path = self._file(value, (".txt", ".md", ".j2", ".json", ".yaml", ".yml"))
        parse = {".json": parse_json, ".yaml": parse_yaml, ".yml": parse_yaml}.get(path.suffix)
        return parse(read_text(path), str(path)) if parse else read_text(path).strip()

    def _prompt(self, given: Any) -> list[Any]:
        if isinstance(given, Mapping):
            _refuse_others(given, ("id", "raw", "label"), "a prompt")
            given = given.get("raw") or given.get("id")
        if not isinstance(given, str):
            raise ConfigError("a prompt is text, or file:// and a path")
        if given.startswith("exec:") or re.fullmatch(r"\S+\.[a-z\d]{2,5}(:\w+)?", given):
            given = "file://" + given.removeprefix("file://")
        prompt = self._loaded(given)
        if given.startswith("file://") and given.endswith(".txt"):
            return [each.strip() for each in re.split(r"(?m)^---$", prompt) if each.strip()]
        if isinstance(prompt, str) and re.match(r'\s*\[\s*\{\s*"', prompt):
            prompt = parse_json(prompt, "a prompt")
        return [prompt]

    def _test(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise ConfigError("a test must have named fields")
        test = dict(given)
        _refuse_others(test, _TEST_KEYS, "a test")
        for key in ("vars", "options"):
            test[key] = self._loaded(test.get(key) or {})
            if not isinstance(test[key], Mapping):
                raise ConfigError(f"{key} must map names to values")
        _refuse_others(test["options"], _OPTIONS, "a test's options")
        test["assert"] = [self._loaded(each) for each in _listed(self._loaded(test.get("assert")))]
        return test

    def tests(self) -> Iterator[Record]:
        for each in _listed(self._document.get("tests")):
            if not isinstance(each, str):
                yield from records(self._path, [each])
                continue
            with located(self._path):
                path = self._file(each, (".csv", ".tsv", ".jsonl", ".json", ".yaml", ".yml"))
            for where, item in _TESTS.read(path)[1]:
                with located(where):
                    test = from_row(item) if path.suffix.lower() in (".csv", ".tsv") else item
                yield where, test

    def _combinations(self, variables: Mapping[str, Any], expand: bool) -> Iterator[dict[str, Any]]:
        """A variable that lists texts makes a case for each."""
        values = [
            each
            if expand and isinstance(each, list) and each and isinstance(each[0], str)
            else [each]
            for each in variables.values()
        ]
        if math.prod(map(len, values)) > _MAX_COMBINATIONS:
            raise ConfigError(f"a test's variables make over {_MAX_COMBINATIONS:,} combinations")
        for chosen in itertools.product(*values):
            loaded = ("" if each is None else self._loaded(each) for each in chosen)
            yield dict(zip(map(str, variables), loaded, strict=True))

    def _assertions(self, given: list[Any], variables: Mapping[str, Any]) -> Iterator[Any]:
        for each in given:
            if not isinstance(each, Mapping) or not assertions.known(each.get("type")):
                yield each  # The case refuses it, and says why.
            elif each.get("weight") != 0:  # With no weight, it is only reported.
                yield {**each, "value": _rendered(self._loaded(each.get("value")), variables)}

    def _question(self, prompt: Any, variables: Mapping[str, Any]) -> str:
        """With no prompt, the question is the only variable, or the one that is named so."""
        if prompt is not None:
            return str(question(_rendered(prompt, _rendered(variables, variables))))
        asking = [name for name in variables if name.lower() in _QUESTION_NAMES] or [*variables]
        if len(asking) != 1:
            raise ConfigError(
                f"no prompt says how the variables {[*variables]} make a question: "
                "name the configuration that has `prompts` as the suite"
            )
        if unused := sorted(variables.keys() - asking):
            warnings.warn(
                f"{self._path}: with no prompt, the agent is not told {unused}", stacklevel=1
            )
        return str(question(variables[asking[0]]))

    def cases(self, item: Mapping[Any, Any]) -> Iterator[Case]:
        """A case for each prompt and each value of the test's variables."""
        test = self._test(item)
        options = {**self._default["options"], **test["options"]}
        shared = [] if options.get("disableDefaultAsserts") else self._default["assert"]
        merged = {**self._default["vars"], **test["vars"]}
        for variables in self._combinations(merged, not options.get("disableVarExpansion")):
            expected = list(self._assertions(shared + test["assert"], variables))
            for prompt in self._prompts or [None]:
                asked = self._question(prompt, variables)
                asked = f"{options.get('prefix', '')}{asked}{options.get('suffix', '')}"
                name = numbered(str(test.get("description") or asked), self._ids)
                yield Case(asked, name, assertions=expected)
