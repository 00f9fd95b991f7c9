"""When each pending decision is next to be announced to one address. Processes share this."""

from collections.abc import Mapping

import msgspec

from rienda.core.pending import Pending
from rienda.journal.store import Journal

_NEVER = 10**12 - 1


def _stamp(seconds: float) -> str:
    """Times are compared as text."""
    return f"{int(seconds):012}"


class Deliveries:
    """Each decision has a row in `meta` with the time of its next attempt. Every method blocks."""

    def __init__(self, journal: Journal, address_digest: str) -> None:
        self._journal, self._prefix = journal, f"webhook/{address_digest}/"

    def claim(self, limit: int, seconds: float) -> list[Pending]:
        """Those that are due. Putting them off that long keeps other processes from them."""
        journal, claimed = self._journal, []
        now = journal.now()
        rows = journal.select(
            "SELECT pending.body FROM pending LEFT JOIN meta ON meta.name = ? || pending.id "
            "WHERE coalesce(meta.value, '') <= ? "
            "AND (SELECT status FROM runs WHERE runs.id = pending.root) <> 'running' "
            "ORDER BY coalesce(meta.value, ''), pending.number LIMIT ?",
            self._prefix,
            _stamp(now),
            limit,
        )
        for (body,) in rows:
            pending = msgspec.json.decode(body, type=Pending)
            with journal.transaction() as sql:
                won = sql.execute(
                    "INSERT INTO meta (name, value) VALUES (?, ?) ON CONFLICT (name) "
                    "DO UPDATE SET value = excluded.value WHERE meta.value <= ? RETURNING name",
                    (self._prefix + pending.id, _stamp(now + seconds), _stamp(now)),
                ).fetchall()
            claimed += [pending] * len(won)
        return claimed

    def schedule(self, next_attempts: Mapping[str, float | None], tidy: bool) -> None:
        """None means that it was delivered. `tidy` also forgets what no longer waits."""
        with self._journal.transaction() as sql:
            for pending_id, at in next_attempts.items():
                row = (_stamp(_NEVER if at is None else at), self._prefix + pending_id)
                sql.execute("UPDATE meta SET value = ? WHERE name = ?", row)
            if tidy:
                sql.execute(
                    "DELETE FROM meta WHERE name LIKE ? AND NOT EXISTS (SELECT 1 FROM pending "
                    f"WHERE pending.id = substr(meta.name, {len(self._prefix) + 1}))",
                    ("webhook/%",),
                )
