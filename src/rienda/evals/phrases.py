"""Finding an expected phrase in an answer: its words in any case, and its numbers by value."""

import re

from rienda.evals import figures
from rienda.evals.figures import Figure
from rienda.evals.spelling import folded, plain, without_markup

_WORD_CHARACTER = r"[^\W_\u0e00-\u0eff\u2e80-\ud7ff]"
"""Leaves out the scripts that put no space between words."""
_ENDS_IN_ID = re.compile(r"[^\W\d]-?\d+$")
_ENDS_IN_UNIT = re.compile(r"(?<![^\W\d])[^\W\d]{1,3}$")
_TYPESET = str.maketrans("‘’“”–", "''\"\"-")
_HOUR_PADDING = re.compile(r"(?<![\d:])0(?=\d:\d\d)")
_ANSWER_WORD = r"(?:answer|respuesta|réponse|antwort)(?: correct[ae])?"
_IS = r" (?:is|es|est|ist|lautet)"
_CONCLUSION = re.compile(
    rf"(?:^\W{{0,4}}|[.!] |final ){_ANSWER_WORD} ?:"
    rf"|(?:{_ANSWER_WORD}{_IS}|^####)(?=:? [-−$€£]*\d[\d,.]*\W{{0,3}}$)|\\boxed(?=\{{)",
    re.IGNORECASE | re.MULTILINE,
)
_YES_OR_NO = ("yes", "no"), ("true", "false")


def _pattern(words: str, *, whole_start: bool, whole_end: bool) -> str:
    start = f"(?<!{_WORD_CHARACTER})" if whole_start and words[:1].isalnum() else ""
    end = f"(?!{_WORD_CHARACTER})" if whole_end and words[-1:].isalnum() else ""
    return start + re.escape(words) + end


def _words(text: str) -> str:
    return folded(text).translate(_TYPESET)


def _split(text: str) -> tuple[list[Figure], list[str]]:
    """The figures, and the words before, between and after them."""
    found = figures.read(text)
    starts, ends = [0, *(f.end for f in found)], [*(f.start for f in found), len(text)]
    stars = "*" if found else ""  # Emphasis around a figure.
    return found, [_words(text[a:b].strip(stars)) for a, b in zip(starts, ends, strict=True)]


def _same(wanted: Figure, said: Figure, either_style: bool) -> bool:
    if wanted.units and not wanted.units & said.units:
        return False
    if wanted.value is None or any(re.match(r"0\d", each.digits) for each in (wanted, said)):
        return wanted.digits == said.digits  # A version, or a code such as 007.
    return wanted.value == said.value or (either_style and wanted.value == said.other_value)


def says(
    answer: str, phrase: str, *, whole_words: bool = False, either_style: bool = False
) -> bool:
    """Whether the answer holds the phrase. `either_style` lets 1.234 count as 1234 too."""
    if not re.search(r"[*`\\{}]", phrase):  # Else the markup itself is looked for.
        answer = without_markup(answer)
    answer, phrase = (_HOUR_PADDING.sub("", plain(each)) for each in (answer, phrase))
    phrase = phrase.strip()
    wanted, (first, *between) = _split(phrase)
    if not wanted:
        pattern = _pattern(first, whole_start=whole_words, whole_end=whole_words)
        return bool(re.search(pattern, _words(answer)))
    last = between.pop()
    if not (first or between or last):
        answer = figures.without_list_marks(answer)
    opening = re.compile(_pattern(first, whole_start=True, whole_end=False) + "$")
    is_unit = bool(_ENDS_IN_UNIT.search(last))  # 5 m is neither 5 mg nor 5 m/s.
    closing = _pattern(last, whole_start=False, whole_end=whole_words or is_unit)
    closing += r"(?!/\w)" if is_unit else ""
    longer_id = re.compile(r"\w|-\d") if _ENDS_IN_ID.search(phrase) else None
    said, words = _split(answer)

    def found_at(start: int) -> bool:
        end = start + len(wanted)
        return bool(
            all(_same(a, b, either_style) for a, b in zip(wanted, said[start:end], strict=True))
            and words[start + 1 : end] == between
            and opening.search(words[start])
            and re.match(closing, words[end])
            and not (longer_id and longer_id.match(answer, said[end - 1].end))
        )

    return any(map(found_at, range(len(said) - len(wanted) + 1)))


def chosen_letters(answer: str) -> set[str]:
    """The options that an answer picks: `B`, `(B) Lima`, or the last `ANSWER: B`."""
    text = plain(without_markup(answer)).replace("*", "").strip()
    letters = r"(?i:option )?[(\[]?([A-Z](?:(?:, ?| and | or |/)[A-Z])*)\b"
    lead = rf"(?i:{_ANSWER_WORD}(?:{_IS}:?| ?:))\s*|\\boxed\{{"
    stated = re.findall(rf"(?:{lead}){letters}(?! (?!because|since)[a-z])", text)
    ending = r"[.):\]]|$| is (?:the )?(?:correct|right)\b"
    alone = re.match(rf"{letters}(?:{ending})", text.upper() if len(text) < 4 else text)
    return set(re.findall("[A-Z]", stated[-1] if stated else alone[1] if alone else ""))


def gives(answer: str, target: str) -> bool:
    """Whether the target is what the answer concludes, as far as its form tells."""
    target = re.sub(r"(?<=\w)\.$", "", target)
    if re.fullmatch("[A-Z]", target):  # An option of a multiple choice, and not the word `a`.
        return chosen_letters(answer) == {target}
    *working, conclusion = _CONCLUSION.split(plain(without_markup(answer)))
    for pair in _YES_OR_NO:
        if folded(target) in pair:
            # The `no` of "there is no doubt" is no verdict.
            word = f"({'|'.join(pair)})"
            verdict = re.search(rf"^\W*{word}\b|\b{word}\b(?![ -]\w)", conclusion.lower())
            return verdict is not None and (verdict[1] or verdict[2]) == folded(target)
    # Only the whole answer shows its style of numbers.
    return says(answer, target, whole_words=True) and (
        not working or says(conclusion, target, whole_words=True, either_style=True)
    )
