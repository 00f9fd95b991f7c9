"""Records from YAML, JSON, JSON Lines and CSV files, each with the place where it was written."""

import contextlib
import csv
import functools
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from rienda.errors import ConfigError
from rienda.evals.spelling import identifier

MAX_BYTES = 200_000_000
_MAX_ALIASED = 10_000
_HEADER_WITHIN = 30
Record = tuple[str, dict[Any, Any]]
"""A place, such as `suite.csv, line 7`, and the fields as written. An empty cell is None."""


class YamlMapping(dict[Any, Any]):
    """A mapping that was written in YAML."""

    line = 0


class _Loader(yaml.SafeLoader):
    """YAML with JSON's types, so that `no`, `007` and `20:00` stay as they were typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def placed(self, node: yaml.MappingNode) -> YamlMapping:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = YamlMapping(self.construct_mapping(node, deep=True))
        mapping.line = node.start_mark.line + 1
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        aliased = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        level, size = [node] if aliased else [], 0
        while level:  # Aliases of aliases grow exponentially, and one may even hold itself.
            inside = (each.value if isinstance(each, yaml.Node) else each for each in level)
            level = [part for each in inside if not isinstance(each, str) for part in each]
            if (size := size + len(level)) > _MAX_ALIASED:
                raise yaml.MarkedYAMLError(problem="an alias stands for too much data")
        return node


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]{0,99})",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: Decimal(node.value))
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.placed)


def parse_yaml(text: str, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        shown = line if "\n" in text else ""
        raise ConfigError(f"{where}{shown}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError, ArithmeticError) as error:
        raise ConfigError(f"{where}: {str(error).splitlines()[0]}") from None


def _not_a_number(word: str) -> None:
    raise json.JSONDecodeError(f"{word} is not a value", word, 0)


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise KeyError(key)
        found[key] = value
    return found


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(
            text,
            parse_float=Decimal,
            parse_constant=_not_a_number,
            object_pairs_hook=_distinct_keys,
        )
    except KeyError as error:
        raise ConfigError(f"{where}: {error} is given twice") from None
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        raise ConfigError(f"{where}{line}: not valid JSON ({error.msg})") from None
    except RecursionError, ValueError, ArithmeticError:
        raise ConfigError(f"{where}: nested too deeply, or a number is too long") from None


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES // 10**6} MB")
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f'{path} is not UTF-8 text: save it as UTF-8 (in Excel, "CSV UTF-8")')
    return text


def truth(value: object, what: str) -> bool:
    """A yes or a no, as a program, a spreadsheet or a person writes it."""
    word = re.sub(r"[.,]0+$", "", identifier(str(value)).lower())
    if word in ("true", "yes", "y", "t", "1", "pass", "passed", "verdadero", "sí", "si"):
        return True
    if word in ("false", "no", "n", "f", "0", "fail", "failed", "falso"):
        return False
    raise ConfigError(f"{what} must be true or false, not {str(value)[:40]!r}")


@functools.lru_cache(1000)
def field_name(key: str) -> str:
    """`Expected tool`, `expected-tool` and `expectedTool` are all `expected_tool`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", identifier(key))
    return re.sub(r"[\s_-]+", "_", words.lower())


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Puts the place before any error about what is written there."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _record(where: str, item: object) -> Record:
    if not isinstance(item, dict):
        raise ConfigError(f"{where}: expected named fields")
    return where, item


def records(name: str, items: Iterable[Any]) -> Iterator[Record]:
    """The items of a list in the file of that name."""
    for number, item in enumerate(items, 1):
        place = f"line {item.line}" if isinstance(item, YamlMapping) else f"item {number}"
        if item is not None:
            yield _record(f"{name}, {place}", item)


class Layout:
    """What a kind of file holds: its fields with their other names, and the list that has them.

    A table's header is the row with one of the columns in `header_has`, or else the first row.
    """

    def __init__(
        self, fields: Mapping[str, str], header_has: Sequence[str], listed_under: Sequence[str]
    ) -> None:
        self._names = {
            other: name for name, more in fields.items() for other in (name, *more.split())
        }
        self._header_has = header_has
        self._listed_under = listed_under

    def name(self, key: object) -> str:
        name = field_name(str(key)[:200])
        return self._names.get(name, name)

    def fields(self, where: str, item: object) -> dict[str, Any]:
        """The fields that are not blank, under their own names."""
        found: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for key, value in _record(where, item)[1].items():
            value = value.strip() if isinstance(value, str) else value
            if value in (None, ""):
                continue
            if (name := self.name(key)) in found:
                raise ConfigError(f"{where}: {written[name]!r} and {key!r} are the same field")
            found[name], written[name] = value, key
        return found

    def read(self, path: str | os.PathLike[str]) -> tuple[dict[Any, Any], Iterator[Record]]:
        """What the file says beside its records, and the records."""
        text, name, suffix = read_text(path), os.fspath(path), Path(path).suffix.lower()
        if suffix in (".yaml", ".yml"):
            return self._document(name, parse_yaml(text, name))
        if suffix == ".json" or (suffix == ".jsonl" and text.lstrip().startswith("[")):
            return self._document(name, parse_json(text, name))
        lines = suffix in (".jsonl", ".ndjson") or text.lstrip().startswith("{")
        return {}, self._lines(name, text) if lines else self._table(name, text)

    def _document(self, name: str, document: Any) -> tuple[dict[Any, Any], Iterator[Record]]:
        beside = dict(document) if isinstance(document, dict) else {}
        key = next((key for key in beside if field_name(str(key)) in self._listed_under), None)
        items = beside.pop(key, document)

        def listed() -> Iterator[Record]:
            if not isinstance(items, list):
                under = self._listed_under[0]
                raise ConfigError(f"{name} must be a list, or hold one under {under!r}")
            yield from records(name, items)

        return beside, listed()

    def _lines(self, name: str, text: str) -> Iterator[Record]:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip() and not line.lstrip().startswith(("#", "//")):
                where = f"{name}, line {number}"
                yield _record(where, parse_json(line, where))

    def _header(self, name: str, lines: list[str]) -> tuple[int, str]:
        """The line and the separator that give the most known columns."""
        if not self._header_has:
            return 0, "\t" if name.lower().endswith(".tsv") else ","
        best, found = -1, None
        for number, line in enumerate(lines[:_HEADER_WITHIN]):
            for separator in ",;\t|":
                names = {self.name(cell.strip().strip('"')) for cell in line.split(separator)}
                if (
                    not names.isdisjoint(self._header_has)
                    and len(names & self._names.keys()) > best
                ):
                    best, found = len(names & self._names.keys()), (number, separator)
        if found is None:
            raise ConfigError(f"{name} has no header row with a {self._header_has[0]!r} column")
        return found

    def _table(self, name: str, text: str) -> Iterator[Record]:
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        lines = list(io.StringIO(text))
        start, separator = self._header(name, lines)
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        where = f"{name}, line {start + 1}"
        try:
            titles = [cell.strip() for cell in next(reader, ())]
            header = [self.name(cell) for cell in titles]
            if twice := [each for each in header if each and header.count(each) > 1]:
                raise ConfigError(f"{where}: there are two {twice[0]!r} columns")
            while True:
                where = f"{name}, line {start + reader.line_num + 1}"
                if (row := next(reader, None)) is None:
                    return
                if any(cell.strip() for cell in row[len(header) :]):
                    raise ConfigError(
                        f"{where} has more cells than the header: "
                        f"put quotes around text that holds {separator!r}"
                    )
                cells = [cell.strip() or None for cell in row]
                if any(cells) and [self.name(cell) for cell in row] != header:
                    yield where, {k: v for k, v in zip(titles, cells, strict=False) if k or v}
        except csv.Error as error:
            raise ConfigError(f"{where}: {error}. Check the quotes in this row") from None
