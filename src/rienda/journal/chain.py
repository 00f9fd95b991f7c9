"""How stored events are linked to one another by hashes."""

import hashlib
import hmac
from collections.abc import Iterable, Iterator

from rienda.core.encoding import decode
from rienda.core.events import Entry
from rienda.errors import JournalError

Row = tuple[int, int, bytes, bytes]
"""An event as stored: its sequence number, time in microseconds, hash and JSON."""


def link(key: bytes, previous: bytes, run: str, seq: int, micros: int, body: bytes) -> bytes:
    """An event's hash, which covers its place, its time and the hash before it."""
    message = b"%b%b\n%d\n%d\n%b" % (previous, run.encode(), seq, micros, body)
    return hmac.digest(key, message, "sha256") if key else hashlib.sha256(message).digest()


def verified(key: bytes, run: str, rows: Iterable[Row], previous: bytes = b"") -> Iterator[Entry]:
    """Decode a run's rows, and refuse them at the first that its hash does not vouch for."""
    for seq, micros, digest, body in rows:
        try:
            if digest != link(key, previous, run, seq, micros, body):
                raise ValueError("it does not match its hash, or the one before it is missing")
            event = decode(body)
        except (ValueError, TypeError) as error:
            raise JournalError(
                f"the journal is corrupt at event {seq} of run {run}: {error}"
            ) from None
        previous = digest
        yield Entry(run, seq, micros / 1e6, event)
