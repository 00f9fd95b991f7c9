"""A SKILL.md's front matter. Much of it is not valid YAML, so each field is read by itself."""

import re
import textwrap
from pathlib import Path
from typing import Any

from rienda.errors import ConfigError

MAX_BYTES = 1_000_000
_OPENING = re.compile(r"\s*+(?:<!--.*?-->\s*+)?---[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w[\w-]*)["']?[ \t]*:(?!//)""", re.MULTILINE)


class NoFrontMatter(ConfigError):
    """The file is plain Markdown."""


def read_text(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is not a file of at most {MAX_BYTES // 10**6} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8: save it in that encoding") from None


def parse_yaml(text: str) -> Any:
    """Every scalar stays text. None if it is not valid."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        return None


class FrontMatter:
    def __init__(self, path: Path) -> None:
        text = read_text(path)
        opening = _OPENING.match(text)
        closing = opening and _CLOSING.search(text, opening.end())
        if not (opening and closing):
            fault = ConfigError if opening else NoFrontMatter
            raise fault(f"{path} must open with a description between two lines of ---")
        header = text[opening.end() : closing.start()].replace("\N{NO-BREAK SPACE}", " ")
        self.header = textwrap.dedent(re.sub(r"(?m)^#.*\n", "", header).expandtabs(2))
        self.body = text[closing.end() :].strip()
        _, *parts = _KEY.split(self.header)
        keys = (re.sub("[_-]", "", key.lower()) for key in parts[::2])
        self._written = dict(zip(keys, parts[1::2], strict=True))

    def written(self, key: str) -> str:
        """A field as it was typed. Its key may be in any case, with `_` for `-`."""
        return self._written.get(re.sub("[_-]", "", key), "").strip()

    def text(self, key: str) -> str:
        """On one line. Unquoted text is kept whole, though YAML would stop at `: ` or ` #`."""
        written = self.written(key)
        if block := re.match(r"[|>][-+\d]*[ ]*(#.*)?$", written, re.MULTILINE):
            written = written[block.end() :]
        elif written.startswith(("'", '"')) and isinstance(parsed := parse_yaml(written), str):
            written = parsed
        return " ".join(written.split())

    def items(self, key: str) -> list[str]:
        """A list in YAML, or separated by commas or spaces. `Bash(git *)` is one item."""
        written = re.sub(r"(?m)(^|\s)#.*", "", self.written(key))
        found = re.findall(r"""(?:[^\s,\[\]"'(){}]|\([^()]*\)|\{[^{}]*\})+""", written)
        return [each for each in found if each not in ("-", "|", ">", ">-", "|-")]
