"""Records from YAML, JSON, JSON Lines and CSV files, each with the place where it was written."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from rienda.errors import ConfigError

MAX_BYTES = 200_000_000
_MAX_ALIASED = 10_000
_HEADER_WITHIN = 30
Record = tuple[str, dict[str, Any]]
"""A place, such as `suite.csv, line 7`, and the fields there that are not blank."""


class _Placed(dict[Any, Any]):
    line = 0


class _Loader(yaml.SafeLoader):
    """YAML with JSON's types, so that `no`, `007` and `20:00` stay as they were typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def placed(self, node: yaml.MappingNode) -> _Placed:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = _Placed(self.construct_mapping(node, deep=True))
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


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        raise ConfigError(f"{where}{line}: not valid JSON ({error.msg})") from None
    except RecursionError, ValueError:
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
    word = re.sub(r"[.,]0+$", "", str(value).strip().lower())
    if word in ("true", "yes", "y", "t", "1", "pass", "passed", "verdadero", "sí", "si"):
        return True
    if word in ("false", "no", "n", "f", "0", "fail", "failed", "falso"):
        return False
    raise ConfigError(f"{what} must be true or false, not {str(value)[:40]!r}")


class Layout:
    """What a kind of file holds: its fields with their other names, and the list that has them."""

    def __init__(self, fields: Mapping[str, str], required: str, listed_under: str) -> None:
        self._names = {
            other: name for name, more in fields.items() for other in (name, *more.split())
        }
        self._required = required
        self._listed_under = listed_under

    def _name(self, key: object) -> str:
        name = re.sub(r"[\s_-]+", "_", str(key).strip().lower())
        return self._names.get(name, name)

    def fields(self, where: str, item: object) -> dict[str, Any]:
        """The fields that are not blank, under their own names."""
        if not isinstance(item, dict):
            raise ConfigError(f"{where}: expected named fields, such as {self._required!r}")
        found: dict[str, Any] = {}
        for key, value in item.items():
            value = value.strip() if isinstance(value, str) else value
            if self._name(key) in found and value not in (None, ""):
                raise ConfigError(f"{where}: {self._name(key)!r} is given twice")
            if value not in (None, ""):
                found[self._name(key)] = value
        return found

    def read(self, path: str | os.PathLike[str]) -> tuple[dict[str, Any], Iterator[Record]]:
        """What the file says beside its records, and the records."""
        text, name, suffix = read_text(path), os.fspath(path), Path(path).suffix.lower()
        if suffix in (".yaml", ".yml"):
            return self._document(name, parse_yaml(text, name))
        if suffix == ".json" or (suffix == ".jsonl" and text.lstrip().startswith("[")):
            return self._document(name, parse_json(text, name))
        lines = suffix in (".jsonl", ".ndjson") or text.lstrip().startswith("{")
        return {}, self._lines(name, text) if lines else self._table(name, text)

    def _document(self, name: str, document: Any) -> tuple[dict[str, Any], Iterator[Record]]:
        beside = self.fields(name, document) if isinstance(document, dict) else {}
        items = beside.pop(self._listed_under, document)
        if not isinstance(items, list):
            raise ConfigError(f"{name} must be a list, or hold one under {self._listed_under!r}")
        places = (
            f"{name}, line {item.line}" if isinstance(item, _Placed) else f"{name}, item {number}"
            for number, item in enumerate(items, 1)
        )
        pairs = zip(places, items, strict=True)
        return beside, ((at, self.fields(at, item)) for at, item in pairs if item is not None)

    def _lines(self, name: str, text: str) -> Iterator[Record]:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip() and not line.lstrip().startswith(("#", "//")):
                where = f"{name}, line {number}"
                yield where, self.fields(where, parse_json(line, where))

    def _header(self, name: str, lines: list[str]) -> tuple[int, str]:
        """The line and the separator that give the most known columns."""
        best, found = 0, None
        for number, line in enumerate(lines[:_HEADER_WITHIN]):
            for separator in ",;\t|":
                names = {self._name(cell.strip().strip('"')) for cell in line.split(separator)}
                if self._required in names and len(names & self._names.keys()) > best:
                    best, found = len(names & self._names.keys()), (number, separator)
        if found is None:
            raise ConfigError(f"{name} has no header row with a {self._required!r} column")
        return found

    def _table(self, name: str, text: str) -> Iterator[Record]:
        lines = list(io.StringIO(text))
        start, separator = self._header(name, lines)
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        where = f"{name}, line {start + 1}"
        try:
            header = [self._name(cell) for cell in next(reader)]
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
                found = self.fields(where, {k: v for k, v in zip(header, row, strict=False) if k})
                if found and [self._name(cell) for cell in row] != header:
                    yield where, found
        except csv.Error as error:
            raise ConfigError(f"{where}: {error}. Check the quotes in this row") from None
