"""Text without the differences that a reader cannot see."""

import re
import unicodedata

_ZERO_WIDTH = re.compile(
    r"[\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
)
_OTHER_SPACE = re.compile(r"[^\S \t\r\n]")
_OTHER_HYPHEN = re.compile(r"[\u2010\u2011]")
_BOLD_OR_CODE = re.compile(r"(?<![\d*`])(\*\*|`)([^\s*`][^\n*`]*)\1(?!(?<=\d\*\*) ?\d)")
_LATEX_MARK = re.compile(r"\{([,.])\}|\\([%$])")
_LATEX_WRAPPER = re.compile(r"\\(?:text|textbf|mathbf|mathrm)\{([^{}]*)\}")


def plain(text: str) -> str:
    """With ordinary spaces and hyphens, composed accents and no zero-width marks."""
    if text.isascii():
        return text
    text = _OTHER_HYPHEN.sub("-", _OTHER_SPACE.sub(" ", _ZERO_WIDTH.sub("", text)))
    return unicodedata.normalize("NFC", text)


def identifier(text: str) -> str:
    """One spelling for all the ids that look alike. Letter case still tells ids apart."""
    return " ".join(plain(text).split())


def folded(text: str) -> str:
    """For comparing words in any letter case, width or spacing."""
    return identifier(unicodedata.normalize("NFKC", text).casefold())


def without_markup(text: str) -> str:
    """Without Markdown's bold and code marks, or LaTeX's ways to write a number."""
    text = _LATEX_WRAPPER.sub(r"\1", _LATEX_MARK.sub(r"\1\2", text.replace("\\,", " ")))
    return _BOLD_OR_CODE.sub(r"\2", text)
