"""Small named values that processes share through the journal, outside the chain of events."""

import msgspec

from rienda.journal.store import Journal


class Records:
    """Every method blocks. A name is `kind/key`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get[T](self, name: str, kind: type[T]) -> T | None:
        found = self._journal.select("SELECT value FROM meta WHERE name = ?", name)
        return msgspec.json.decode(found[0][0], type=kind) if found else None

    def under[T](self, prefix: str, kind: type[T]) -> dict[str, T]:
        rows = self._journal.select("SELECT name, value FROM meta WHERE name LIKE ?", f"{prefix}/%")
        return {name: msgspec.json.decode(value, type=kind) for name, value in rows}

    def add(self, name: str, value: msgspec.Struct) -> None:
        """Raises `Taken` if the name is."""
        self._write("INSERT INTO meta (value, name) VALUES (?, ?)", _text(value), name)

    def replace(self, name: str, value: msgspec.Struct) -> bool:
        return self._write("UPDATE meta SET value = ? WHERE name = ?", _text(value), name)

    def swap(self, name: str, old: msgspec.Struct, new: msgspec.Struct) -> bool:
        """Replace it only if no other writer has."""
        statement = "UPDATE meta SET value = ? WHERE name = ? AND value = ?"
        return self._write(statement, _text(new), name, _text(old))

    def delete(self, name: str) -> bool:
        return self._write("DELETE FROM meta WHERE name = ?", name)

    def _write(self, statement: str, *values: str) -> bool:
        with self._journal.transaction(durable=True) as sql:
            return bool(sql.execute(f"{statement} RETURNING name", values).fetchall())


def _text(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()
