"""The amounts reserved under caps.

Each row carries its account's running total, so a check costs the same however many came before.

A row from the future means that a clock is wrong: the one that wrote it, or the one that reads it.
Such a row is moved to the present, so that it counts for one day and not until its date. It keeps
the time that it was moved from, and counts again if the clock soon goes back to that.
"""

import hashlib
from collections.abc import Sequence
from decimal import Decimal

from rienda.core.caps import DAY_SECONDS, EXACT, fits
from rienda.core.events import Charge
from rienda.errors import Overtaken
from rienda.journal.sql import Sql

DAY_MICROS = DAY_SECONDS * 1_000_000
_CLOCK_SLACK = 60 * 1_000_000
_LAST = "SELECT at, total FROM ledger WHERE account = ? ORDER BY at DESC LIMIT 1"
# `at + 0` keeps the second search on the small index of moved rows.
_FIRST_OF_THE_DAY = """SELECT total, amount FROM ledger WHERE account = ? AND at = (
    SELECT min(at) FROM (
        SELECT min(at) AS at FROM ledger WHERE account = ? AND at > ?
        UNION ALL
        SELECT min(at + 0) FROM ledger WHERE account = ? AND moved_from > ? AND moved_from <= ?
    ) AS candidates)"""


def stored_name(account: str) -> str:
    """A digest, since a cap's key comes from a call's arguments and its total outlives pruning."""
    return hashlib.sha256(account.replace("\0", "\ufffd").encode()).hexdigest()


def spent(sql: Sql, charge: Charge, now: int) -> Decimal | None:
    """What counts against the charge's cap now. None if `move_from_future` must come first."""
    account = stored_name(charge.account)
    last = sql.execute(_LAST, (account,)).fetchone()
    if last and charge.kind == "day" and last[0] > now + _CLOCK_SLACK:
        return None
    return _counted(sql, account, charge, Decimal(last[1]), now) if last else Decimal(0)


def _counted(sql: Sql, account: str, charge: Charge, total: Decimal, now: int) -> Decimal:
    if charge.kind != "day":
        return total
    since = now - DAY_MICROS
    bounds = (account, account, since, account, since, now + _CLOCK_SLACK)
    first = sql.execute(_FIRST_OF_THE_DAY, bounds).fetchone()
    before = EXACT.subtract(Decimal(first[0]), Decimal(first[1])) if first else total
    return EXACT.subtract(total, before)


def move_from_future(sql: Sql, charge: Charge, now: int) -> None:
    account = stored_name(charge.account)
    recent = "SELECT at, moved_from FROM ledger WHERE account = ? AND at >= ? ORDER BY at"
    moves, place = [], now
    for at, moved_from in sql.execute(recent, (account, now)).fetchall():
        if at > now + _CLOCK_SLACK:
            moves.append((place, max(at, moved_from or 0), account, at))
        else:
            place = at
        place += 1
    sql.executemany("UPDATE ledger SET at = ?, moved_from = ? WHERE account = ? AND at = ?", moves)


def reserve(sql: Sql, run: int, call: str, charges: Sequence[Charge], now: int) -> None:
    """The caller holds the accounts' locks."""
    for charge in charges:
        account = stored_name(charge.account)
        at, total = sql.execute(_LAST, (account,)).fetchone() or (0, 0)
        if charge.kind == "day" and at > now + _CLOCK_SLACK:
            move_from_future(sql, charge, now)
            at, total = sql.execute(_LAST, (account,)).fetchone()
        used = _counted(sql, account, charge, Decimal(total), now) if at else Decimal(0)
        if not fits(charge, used):
            raise Overtaken(call)
        total = EXACT.add(Decimal(total), charge.amount)
        sql.execute(
            "INSERT INTO ledger (account, at, run, call, amount, total) VALUES (?, ?, ?, ?, ?, ?)",
            (account, max(now, at + 1), run, call, str(charge.amount), str(total)),
        )
        if charge.kind == "day":  # The clock has kept to its new time for a day, so that is right.
            sql.execute(
                "UPDATE ledger SET moved_from = NULL WHERE account = ? AND moved_from > ? "
                "AND at + 0 < ?",
                (account, now + _CLOCK_SLACK, now - DAY_MICROS),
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
