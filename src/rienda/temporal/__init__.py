"""Workers on many machines. Temporal decides only where and when a run is driven."""

from importlib.util import find_spec

from rienda.errors import ConfigError, RiendaError

if not (find_spec("temporalio") and find_spec("psycopg")):
    raise ConfigError("workers need an extra: pip install 'rienda[temporal]'")


class WorkersUnavailable(RiendaError):
    """Temporal cannot be reached. The runs that are stored go on when it is back."""
