"""The amounts reserved under caps.

Each row carries its account's running total, so a check costs the same however many came before.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Protocol

from rienda.core.caps import DAY_SECONDS, EXACT, fits
from rienda.core.events import Charge
from rienda.errors import CapExceeded

DAY_MICROS = DAY_SECONDS * 1_000_000


class Sql(Protocol):
    """A connection that takes `?` placeholders."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, parameters: Sequence[Sequence[Any]], /) -> Any: ...


def _standing(sql: Sql, charge: Charge, now: int) -> tuple[int, Decimal, Decimal]:
    """The account's last time and running total, and what counts against its cap now."""
    last = sql.execute(
        "SELECT at, total FROM ledger WHERE account = ? ORDER BY at DESC LIMIT 1", (charge.account,)
    ).fetchone()
    at, total = (last[0], Decimal(last[1])) if last else (0, Decimal(0))
    if charge.kind != "day" or not last:
        return at, total, total
    first = sql.execute(
        "SELECT total, amount FROM ledger WHERE account = ? AND at > ? ORDER BY at LIMIT 1",
        (charge.account, now - DAY_MICROS),
    ).fetchone()
    before = EXACT.subtract(Decimal(first[0]), Decimal(first[1])) if first else total
    return at, total, EXACT.subtract(total, before)


def spent(sql: Sql, charge: Charge, now: int) -> Decimal:
    return _standing(sql, charge, now)[2]


def reserve(sql: Sql, run: int, call: str, charges: Sequence[Charge], now: int) -> None:
    for charge in charges:
        at, total, used = _standing(sql, charge, now)
        if not fits(charge, used):
            raise CapExceeded(call)
        total = EXACT.add(total, charge.amount)
        refundable = call if charge.kind != "once" else ""
        sql.execute(
            "INSERT INTO ledger (account, at, run, call, amount, total) VALUES (?, ?, ?, ?, ?, ?)",
            (charge.account, max(now, at + 1), run, refundable, str(charge.amount), str(total)),
        )


def accounts_of(sql: Sql, run: int, call: str) -> list[tuple[str, int, str]]:
    query = "SELECT account, at, amount FROM ledger WHERE run = ? AND call = ?"
    return list(sql.execute(query, (run, call)).fetchall())


def refund(sql: Sql, run: int, call: str) -> None:
    for account, at, amount in accounts_of(sql, run, call):
        later = "SELECT at, total FROM ledger WHERE account = ? AND at >= ?"
        sql.executemany(
            "UPDATE ledger SET total = ? WHERE account = ? AND at = ?",
            [
                (str(EXACT.subtract(Decimal(total), Decimal(amount))), account, when)
                for when, total in sql.execute(later, (account, at)).fetchall()
            ],
        )
        sql.execute("UPDATE ledger SET amount = '0' WHERE account = ? AND at = ?", (account, at))
