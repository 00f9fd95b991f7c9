"""The definitions that tools had when the user let them run unasked."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec

from rienda.core.messages import Json
from rienda.mcp.endpoint import McpError

_PINNED = ("description", "inputSchema", "annotations")


class Record(msgspec.Struct):
    """One server's pins, and the definitions that it has offered in their place since."""

    server: str
    allowed: dict[str, Json] = {}
    changed: dict[str, Json] = {}


def _folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("rienda", appauthor=False) / "mcp-pins"


class Pins:
    """A file in the user's data folder, shared by every process that uses the server."""

    def __init__(self, identity: str) -> None:
        self._path = _folder() / f"{identity}.json"

    @classmethod
    def everyone(cls) -> Iterator[Pins]:
        return (cls(path.stem) for path in sorted(_folder().glob("*.json")))

    def read(self) -> Record:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Record)
        except FileNotFoundError:
            return Record("")
        except msgspec.DecodeError as error:
            raise McpError(f"{self._path} is damaged ({error}). Delete it to pin afresh") from None

    def compare(self, server: str, definitions: Collection[Json]) -> set[str]:
        """Pin the definitions that are new, and name those that differ from their pins."""
        offered = {each["name"]: {key: each.get(key) for key in _PINNED} for each in definitions}

        def merged(record: Record) -> Record:
            allowed = offered | record.allowed
            changed = record.changed | offered
            return Record(server, allowed, {k: v for k, v in changed.items() if v != allowed[k]})

        record = self.read()
        if offered and merged(record) != record:
            record = self._update(merged)
        return record.changed.keys() & offered.keys()

    def accept(self, definitions: dict[str, Json]) -> None:
        """Pin these definitions: the ones that the user was shown, not any that came later."""

        def accepted(record: Record) -> Record:
            changed = {k: v for k, v in record.changed.items() if v != definitions.get(k)}
            return Record(record.server, record.allowed | definitions, changed)

        self._update(accepted)

    def _update(self, change: Callable[[Record], Record]) -> Record:
        from filelock import FileLock

        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._path.with_suffix(".lock")):
                record = change(self.read())
                draft = self._path.with_suffix(".tmp")
                draft.write_bytes(msgspec.json.encode(record))
                draft.replace(self._path)
        except OSError as error:
            raise McpError(f"cannot pin tool definitions: {error}. Or set pin=False") from None
        return record
