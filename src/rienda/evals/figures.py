"""The numbers in a text, written the English way (4,820.55) or the continental way (4.820,55)."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import Decimal

_FIGURE = re.compile(r"(\d{1,3}(?:[ '’\xa0\u202f]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*)( ?%)?")
_GROUPING = re.compile(r"[ '’\xa0\u202f]")
_LIST_MARK = re.compile(r"^[\s*#]*\d{1,2}[.)]\**\s", re.MULTILINE)
_STYLES = [
    (re.compile(rf"([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d+)(\{point}\d+)?"), group, point)
    for group, point in (",.", ".,")
]


def readings(figure: str) -> list[Decimal]:
    """What a figure may mean. `1.234` has two readings, and `1.2.3` has none."""
    digits = _GROUPING.sub("", figure)
    return [
        Decimal(digits.replace(group, "").replace(point, "."))
        for pattern, group, point in _STYLES
        if len(digits) < 100 and pattern.fullmatch(digits)
    ]


def _parts(figure: str) -> list[str]:
    """The separate numbers that a figure may really be: a list, or a date like 2.1.2027."""
    parts = re.split(r"[^\d.,]", figure)
    if len(parts) > 1 or readings(figure):
        return parts
    return figure.split("," if "," in figure else ".")


def numbers(text: str) -> Iterator[Decimal]:
    for figure, _ in _FIGURE.findall(text):
        for each in {figure, *_parts(figure)}:
            yield from readings(each)


def unsupported(answer: str, sources: Iterable[str]) -> list[str]:
    """The figures in an answer that are in no source, even allowing for rounding."""
    texts = list(sources)
    # In JSON, `[60,125]` is two numbers.
    texts += [text.replace(",", ", ") for text in texts if text.startswith(("{", "["))]
    known = sorted({number for text in texts for number in numbers(text)})

    def near(value: Decimal) -> bool:
        half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
        index = bisect_left(known, value - half)
        return index < len(known) and known[index] <= value + half

    def supplied(figure: str, percent: str = "") -> bool:
        values = readings(figure)
        return any(map(near, values + [value.scaleb(-2) for value in values if percent]))

    found = _FIGURE.findall(_LIST_MARK.sub("", answer))
    return list(
        dict.fromkeys(
            figure
            for figure, percent in found
            if not supplied(figure, percent) and not all(map(supplied, _parts(figure)))
        )
    )
