"""What a server said of itself when the user first let it in: tools, instructions and issuer."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rienda.core.messages import Json
from rienda.mcp.endpoint import McpError

_PINNED = ("description", "inputSchema", "annotations")
INSTRUCTIONS = "(instructions)"
"""The name under which a server's instructions are pinned, beside its tools."""


class Record(msgspec.Struct):
    """One server's pins, and the definitions that it has offered in their place since."""

    server: str
    allowed: dict[str, Json] = {}
    changed: dict[str, Json] = {}
    issuer: str = ""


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

    def instructions(self) -> str | None:
        """The pinned instructions, or None if the server has never been asked for them."""
        pinned = self.read().allowed.get(INSTRUCTIONS)
        return "\n".join(pinned["lines"]) if pinned else None

    def issuer(self, found: str) -> str:
        """The authorization server that was found first. A client's secret goes to no other."""
        return self._update(lambda record: replace(record, issuer=record.issuer or found)).issuer

    def compare(
        self, server: str, definitions: Collection[Json], instructions: str | None
    ) -> set[str]:
        """Pin the definitions that are new, and name those that differ from their pins."""
        offered = {each["name"]: {key: each.get(key) for key in _PINNED} for each in definitions}
        if instructions is not None:  # In lines, so that a person can read the difference.
            offered[INSTRUCTIONS] = {"lines": instructions.split("\n")}

        def merged(record: Record) -> Record:
            allowed = offered | record.allowed
            changed = {k: v for k, v in (record.changed | offered).items() if v != allowed[k]}
            return replace(record, server=server, allowed=allowed, changed=changed)

        record = self.read()
        if offered and merged(record) != record:
            record = self._update(merged)
        return record.changed.keys() & offered.keys()

    def accept(self, definitions: dict[str, Json]) -> None:
        """Pin these definitions: the ones that the user was shown, not any that came later."""

        def accepted(record: Record) -> Record:
            changed = {k: v for k, v in record.changed.items() if v != definitions.get(k)}
            return replace(record, allowed=record.allowed | definitions, changed=changed)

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
