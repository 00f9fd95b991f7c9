"""One clear line in place of an ImportError."""

from importlib.util import find_spec

from rienda.errors import ConfigError


def require(extra: str, what: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ConfigError(f"{what} needs an extra: pip install 'rienda[{extra}]'")
