"""What docs/architecture.md says of the source."""

import graphlib
import re
import typing
from pathlib import Path

import grimp

import rienda
from rienda.core import events, fold
from rienda.core.pending import KINDS, Kind

SOURCE = Path(rienda.__file__).parent


def test_imports_form_no_cycle_type_only_ones_included():
    graph = grimp.build_graph("rienda", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)


def files_that_match(pattern):
    found = (p for p in SOURCE.rglob("*.py") if re.search(pattern, p.read_text(encoding="utf-8")))
    return {path.relative_to(SOURCE).parts[0] for path in found}


def test_the_journals_sql_stays_in_its_package():
    tables = "runs|events|pending|ledger|effects|meta"
    assert files_that_match(
        rf"(FROM|INTO|UPDATE) ({tables})\b|(journal|store)\.(find|select)\("
    ) == {"journal"}


def test_only_the_core_makes_or_alters_a_verdict():
    assert files_that_match(r"(?<!case e\.)\b(Judged|Decided)\(|\bverdict=") == {"core", "run.py"}
    assert not re.search(r"(Judged|Decided)\(", (SOURCE / "run.py").read_text(encoding="utf-8"))


def test_every_event_and_kind_of_decision_is_handled():
    assert fold._HANDLERS.keys() == set(typing.get_args(events.Stored))
    assert KINDS.keys() == set(typing.get_args(Kind))
