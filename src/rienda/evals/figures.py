"""The numbers in a text, with their signs and units, as the usual locales write them.

Only the standard library is imported here, so that any layer can use this module.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal

_DOLLARS = "USD CAD AUD NZD SGD HKD MXN ARS CLP COP"
_CODES = f"{_DOLLARS} EUR GBP JPY CNY INR CHF BRL SEK NOK DKK PLN CZK KRW ZAR"
_SYMBOLS = {
    "$": _DOLLARS, "us$": "USD", "c$": "CAD", "ca$": "CAD", "a$": "AUD", "r$": "BRL",
    "€": "EUR", "£": "GBP", "¥": "JPY CNY", "₹": "INR", "₩": "KRW", "fr.": "CHF",
} | {code.lower(): code for code in _CODES.split()}  # fmt: skip
"""What may stand before or after a number, and the currencies that it may mean."""
_WORDS = {
    **dict.fromkeys(("euro", "euros"), "EUR"),
    **dict.fromkeys(("dollar", "dollars", "dólar", "dólares"), _DOLLARS),
    **dict.fromkeys(("us dollar", "us dollars", "u.s. dollars", "us-dollar"), "USD"),
    **dict.fromkeys(("franc", "francs", "swiss francs", "franken", "franchi", "francos"), "CHF"),
    **dict.fromkeys(("pound", "pounds"), "GBP"),
    **dict.fromkeys(("%", "percent", "per cent", "por ciento", "pour cent", "prozent"), "%"),
    "yen": "JPY", "円": "JPY", "元": "CNY", "‰": "‰",
}  # fmt: skip
_UNITS = {name: frozenset(codes.split()) for name, codes in (_SYMBOLS | _WORDS).items()}
_PERCENT = _UNITS["%"]
_POWERS = {
    **dict.fromkeys(("thousand", "mil"), 3),
    **dict.fromkeys(("million", "millions", "millón", "millones", "millionen", "mio"), 6),
    **dict.fromkeys(("billion", "bn", "mil millones", "milliard", "milliards", "milliarden"), 9),
    **dict.fromkeys(("milliarde", "mrd"), 9),
    "trillion": 12,
}
_LETTER_POWERS = {"k": 3, "m": 6, "b": 9}


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


_LETTER = "a-zà-öø-ɏ"
_GAP = r"[*\t\x20\xa0\u2009\u202f]{0,3}"  # The stars are Markdown's.
_GROUP_SPACE = r"[ '’\xa0\u2007\u2009\u202f]"
_MINUS = r"[-\u2010-\u2013]\**|−[ *]{0,3}|(?<!\d\s)(?:minus|negative)\s"
_FIGURE = re.compile(
    rf"""
    (?P<sign>(?<![\d{_LETTER}%€$£)-])(?:{_MINUS}))?  # The hyphen of 5-10 or A-1 is no sign.
    (?:(?<![{_LETTER}])(?P<before>{_any_of(_SYMBOLS)}){_GAP}(?P<inner_sign>[-−\u2013])?)?
    (?P<digits>
        (?(before)|(?<![\d{_LETTER}:/])(?<![\d{_LETTER}]-))  # A-1 200 is an id and a number.
        [1-9]\d{{0,2}}(?:{_GROUP_SPACE}\d{{3}})+(?!\d)(?:[.,]\d+)?
      | \d+(?:[.,]\d+)*
      | (?<![\w.)\]])\.\d+
    )
    (?P<raised>[²³¹⁰-⁹¼-¾⅐-⅞]+)?
    (?: e(?P<exponent>[-+]?\d{{1,3}})(?!\w)
      | {_GAP}(?P<power>{_any_of(_POWERS)})(?![{_LETTER}])(?:(?<=mio|mrd)\.)?
      | (?:\x20(?=[km][€$]))?  # 1,2 M€
        (?P<letter>k|(?(before)[mb]|(?-i:M)))(?!\w)  # 5m is a length, but $5m is not.
    )?
    (?(before)|(?:{_GAP}(?:de\s)?(?P<after>{_any_of(_UNITS)})(?![\d{_LETTER}]))?)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_STYLES = {
    ".": re.compile(r"([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d+)?"),
    ",": re.compile(r"([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?"),
}
"""By decimal mark. The second form with a point is India's: 12,34,567."""
_COMMON_WORDS = {
    ".": re.compile(r"\b(the|it|is|are|was|of|and|you|your|for|with|that|this|at|about)\b"),
    ",": re.compile(
        r"\b(el|la|los|las|es|de|del|que|una|por|con|tu|su|tienes?|son|y|le|les|est|et|des|votre"
        r"|der|das|ist|sind|und|ihr|beträgt|il|è|di|é|het|een|van"
        r"|hay|en|un|une|para|vous|pour|sont|du|ein|eine|sie|für|haben|gibt)\b"
    ),
}
"""English, and the languages of Western Europe that write a decimal comma."""
_LIST_MARK = re.compile(r"^[ \t*#]*(\d{1,2})[.)]\**[ \t]", re.MULTILINE)
_RANGE_WORDS = (" to ", " bis ", " à ")
_IN_ID = re.compile(r"(?<=[^\W\d])\d|(?<=[^\W\d]-)\d")
_CSV_ROW = re.compile(r"[^\W\d],\d|\d,[^\W\d]")
_SAME_WIDTH = str.maketrans("٫٬．％－＄", ".'.%-$")
_MAX_DIGITS = 100
_EXACT = Context(prec=3 * _MAX_DIGITS)


@dataclass(frozen=True, slots=True)
class Figure:
    start: int
    end: int
    digits: str
    """As written, without the sign and the unit."""
    value: Decimal | None
    """None for what only looks like a number, such as 2.1.2027."""
    other_value: Decimal | None
    """What 1.234 or 1,234 would be in the other style."""
    units: frozenset[str]
    """Each unit that it may have: `$` stands for several. Empty if it names none."""

    def may_share_unit(self, units: frozenset[str]) -> bool:
        return not self.units or not units or bool(self.units & units)


def _readings(digits: str) -> dict[str, str]:
    """The number in Python's spelling, for each decimal mark under which it is one."""
    joined = re.sub(_GROUP_SPACE, "", digits)
    return {
        mark: joined.replace("," if mark == "." else ".", "").replace(mark, ".")
        for mark, style in _STYLES.items()
        if len(joined) <= _MAX_DIGITS and style.fullmatch(joined)
    }


def _language_mark(text: str) -> str:
    """The decimal mark of the text's language, or nothing if its words do not tell."""
    lower = text.lower()
    point, comma = (len(words.findall(lower)) for words in _COMMON_WORDS.values())
    return "" if point == comma else "." if point > comma else ","


def read(text: str) -> list[Figure]:
    """Each figure, with one value, which never depends on what the caller hopes to find.

    1.234 and 1,234 follow the text's other figures, or else its language, or else English.
    Outside English, a round sum of money such as 2.400 € or 2,400 € is in thousands, and so is
    1.234 € if nothing else tells.
    """
    found = [(m, _readings(m["digits"])) for m in _FIGURE.finditer(text.translate(_SAME_WIDTH))]
    doubtful = any(len(set(readings.values())) > 1 for _, readings in found)
    language = _language_mark(text) if doubtful else ""
    marks = {
        mark
        for match, readings in found
        for mark in readings
        # In English, 1,2 is more often a list than a number.
        if len(readings) == 1
        and not (language == "." and re.fullmatch(r"\d+,\d+", match["digits"]))
    }
    mark = marks.pop() if len(marks) == 1 else language
    figures = [_figure(match, readings, mark, language == ".") for match, readings in found]
    for n in range(len(found) - 1):
        figures[n : n + 2] = _as_range(figures[n], figures[n + 1], found[n][0], found[n + 1][0])
    return figures


def _power(match: re.Match[str]) -> int:
    return (
        _POWERS.get((match["power"] or "").lower())
        or _LETTER_POWERS.get((match["letter"] or "").lower())
        or int(match["exponent"] or 0)
    )


def _as_range(
    low: Figure, high: Figure, low_match: re.Match[str], high_match: re.Match[str]
) -> tuple[Figure, Figure]:
    """The ends of $5-10, 15-20% or 2 to 3 million share what is written only once."""
    between = low_match.string[low.end : high.start]
    dash = between in ("-", "–")
    is_range = (dash or between in _RANGE_WORDS) and not _IN_ID.match(low_match.string, low.start)
    if not is_range or low.value is None or high.value is None:
        return low, high
    power = 0 if _power(low_match) else _power(high_match)
    value = low.value.scaleb(power, _EXACT)
    if value >= high.value:  # As in 500 to 1 million.
        return low, high
    if power:
        low = replace(low, value=value, other_value=None)
    if dash and low_match["before"]:  # Not so in "$5 to 10 people".
        high = replace(high, units=high.units or low.units)
    if high_match["after"]:
        low = replace(low, units=low.units or high.units)
    return low, high


def _figure(match: re.Match[str], readings: dict[str, str], mark: str, english: bool) -> Figure:
    digits = match["digits"]
    units = _UNITS.get((match["before"] or match["after"] or "").lower(), frozenset())
    power = _power(match)
    in_thousands = digits.endswith("00") or (units == {"EUR"} and not mark)
    if units - {"%", "‰"} and in_thousands and not (english or power):
        mark = "," if "." in digits else "."
    sign = "-" if match["sign"] or match["inner_sign"] else ""
    spellings = dict.fromkeys(readings[each] for each in (mark, ".", ",") if each in readings)
    values = [Decimal(f"{sign}{each}E{power}") for each in spellings if not match["raised"]]
    value, other_value, *_ = *values, None, None
    return Figure(*match.span(), digits + (match["raised"] or ""), value, other_value, units)


def without_list_marks(text: str) -> str:
    """The 1. and 2. of a numbered list state nothing. A lone `42.` may be the answer."""
    numbers = {int(each) for each in _LIST_MARK.findall(text)}

    def unless_counted(mark: re.Match[str]) -> str:
        return "" if numbers >= set(range(1, max(int(mark[1]), 2) + 1)) else mark[0]

    return _LIST_MARK.sub(unless_counted, text)


def _numbers(figure: Figure) -> list[Decimal]:
    """Its value, or the separate numbers of a list or of a date such as 2.1.2027."""
    if figure.value is not None:
        return [figure.value]
    parts = re.findall(r"[\d.]+" if "," in figure.digits else r"\d+", figure.digits)
    if len(parts) == 1:
        return []
    return [number for part in parts for each in read(part) for number in _numbers(each)]


def _prose(source: str) -> Iterator[str | Decimal]:
    """JSON is read as JSON, where `[60,125]` is two numbers and 1.234 is never a thousand."""
    try:
        waiting = [json.loads(source, parse_float=Decimal, parse_int=Decimal)]
    except ValueError, RecursionError, ArithmeticError:
        waiting = [source]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict):
            waiting += [*each, *each.values()]
        elif isinstance(each, list):
            waiting += each
        elif isinstance(each, str | Decimal):
            yield each


def _cells_apart(line: str) -> str:
    """In a row of CSV, such as `rent,100,200`, a comma outside quotes is not part of a number."""
    if not _CSV_ROW.search(line):
        return line
    return re.sub(r'("[^"]*")|,', lambda found: found[1] or ", ", line)


class _Known:
    """The numbers of some sources, in order, by their units."""

    def __init__(self, sources: Iterable[str]) -> None:
        found: defaultdict[frozenset[str], set[Decimal]] = defaultdict(set)
        self._spellings: set[str] = set()
        for piece in (piece for source in sources for piece in _prose(source)):
            if isinstance(piece, Decimal):
                found[frozenset()].add(piece)
                continue
            for figure in read("\n".join(map(_cells_apart, piece.split("\n")))):
                found[figure.units].update(_numbers(figure))
                self._spellings.add(figure.digits)
        self._sorted = {units: sorted(numbers) for units, numbers in found.items()}

    def _rounds_to(self, value: Decimal, units: frozenset[str]) -> bool:
        known = self._sorted.get(units, [])
        half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
        index = bisect_left(known, _EXACT.subtract(value, half))
        return index < len(known) and known[index] <= _EXACT.add(value, half)

    def supply(self, figure: Figure) -> bool:
        if not (numbers := _numbers(figure)):
            return figure.digits in self._spellings
        fitting = [units for units in self._sorted if figure.may_share_unit(units)]
        return all(
            any(self._rounds_to(number, units) for units in fitting)
            or (figure.units == _PERCENT and self._rounds_to(number.scaleb(-2), frozenset()))
            for number in numbers
        )


def unsupported(answer: str, sources: Iterable[str]) -> list[str]:
    """The figures in an answer that no source has with that sign and unit, even if rounded."""
    known, text = _Known(sources), without_list_marks(answer)
    missing = (text[each.start : each.end] for each in read(text) if not known.supply(each))
    return list(dict.fromkeys(missing))
