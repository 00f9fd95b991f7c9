"""Deleting runs, with their lines in every index."""

from collections.abc import Sequence

from rienda.errors import Conflict
from rienda.journal.ledger import DAY_MICROS
from rienda.journal.queries import RunInfo
from rienda.journal.store import Journal


def delete_runs(journal: Journal, doomed: Sequence[RunInfo], newest: int) -> None:
    """`newest` is the last run that the caller knew of. Today's cap totals are kept."""
    numbers = [(info.number,) for info in doomed]
    with journal.transaction(durable=True) as sql:
        late = sql.execute("SELECT follows FROM runs WHERE number > ?", (newest,)).fetchall()
        if {row[0] for row in late} & {info.id for info in doomed}:
            raise Conflict("an old conversation went on during the prune: nothing was deleted")
        sql.executemany("DELETE FROM events WHERE run = ?", numbers)
        sql.executemany("DELETE FROM runs WHERE number = ?", numbers)
        sql.execute(
            "DELETE FROM effects WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = effects.run)"
        )
        sql.execute(
            "DELETE FROM ledger WHERE coalesce(moved_from, at) < ? "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.number = ledger.run)",
            (journal.micros() - DAY_MICROS,),
        )
