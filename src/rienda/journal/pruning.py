"""Deleting runs, with their lines in every index."""

from collections.abc import Mapping, Sequence

from rienda.errors import Conflict
from rienda.journal.ledger import DAY_MICROS
from rienda.journal.queries import RunInfo
from rienda.journal.store import Journal

_RUNS_OF_CONVERSATION = """SELECT number FROM runs WHERE conversation = ?
    UNION SELECT number FROM runs WHERE root IN (SELECT id FROM runs WHERE conversation = ?)"""


def holds_totals_or_effects(journal: Journal, conversation: str) -> bool:
    [(effects, totals)] = journal.select(
        f"""SELECT (SELECT 1 FROM effects WHERE scope = ? LIMIT 1),
            (SELECT 1 FROM ledger WHERE run IN ({_RUNS_OF_CONVERSATION}) LIMIT 1)""",
        *[conversation] * 3,
    )
    return bool(effects or totals)


def delete_runs(
    journal: Journal, doomed: Sequence[RunInfo], newest: int, stand_ins: Mapping[str, str]
) -> None:
    """`newest` is the last run that the caller knew of. Today's cap totals are kept.

    `stand_ins` has, by conversation, a run that takes over its effects and its totals.
    """
    numbers = [(info.number,) for info in doomed]
    with journal.transaction(durable=True) as sql:
        late = sql.execute("SELECT follows FROM runs WHERE number > ?", (newest,)).fetchall()
        if {row[0] for row in late} & {info.id for info in doomed}:
            raise Conflict("an old conversation went on during the prune: nothing was deleted")
        for conversation, run in stand_ins.items():
            sql.execute("UPDATE effects SET run = ? WHERE scope = ?", (run, conversation))
            sql.execute(
                "UPDATE ledger SET run = (SELECT number FROM runs WHERE id = ?) "
                f"WHERE run IN ({_RUNS_OF_CONVERSATION})",
                (run, conversation, conversation),
            )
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
