"""The journal: the one record of every run."""

import os
import threading
import weakref
from importlib.util import find_spec
from pathlib import Path

from rienda.errors import ConfigError
from rienda.journal.queries import RunInfo
from rienda.journal.store import Journal

__all__ = ["Journal", "RunInfo", "open_journal"]

Target = str | os.PathLike[str] | Journal | None
_open: weakref.WeakValueDictionary[tuple[str, str], Journal] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def locate(target: str | os.PathLike[str] | None = None) -> str:
    """The URL, path or `:memory:` that a setting stands for."""
    named = os.fspath(target or os.environ.get("RIENDA_JOURNAL", ""))
    if named:
        return named
    import platformdirs

    return str(platformdirs.user_data_path("rienda", appauthor=False) / "journal.db")


def _remote(url: str, key: str) -> Journal:
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):  # `+` is SQLAlchemy's.
        raise ConfigError("a journal is a file's path, :memory: or a postgresql:// URL")
    if not find_spec("psycopg"):
        raise ConfigError("a PostgreSQL journal needs an extra: pip install 'rienda[postgres]'")
    from rienda.journal.postgres import PostgresJournal

    return PostgresJournal(f"postgresql://{rest}", key)


def open_journal(target: Target = None) -> Journal:
    """Open a journal, or share the one that this process has open. Each `:memory:` is new."""
    from rienda.journal.sqlite import SqliteJournal

    if isinstance(target, Journal):
        return target
    place, key = locate(target), os.environ.get("RIENDA_AUDIT_KEY", "")
    if place == ":memory:":
        return SqliteJournal(None, key)
    if "://" in place:
        with _opening:
            return _open.get((place, key)) or _open.setdefault((place, key), _remote(place, key))
    path = Path(place).expanduser().resolve()
    with _opening:
        journal = _open.get((str(path), key))
        if journal is None or not path.exists():
            journal = _open[str(path), key] = SqliteJournal(path, key)
        return journal
