"""How text becomes search terms, and which English words can stand for one another."""

import re

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_FILLERS = """
    a about am an and any are as at be been by can could did do does for from had has have how i if
    in inside into is it its me my of on one onto or our please s should so some someone something
    that the their them these this those to us was we were what when where which who whom whose why
    will with would you your
"""

# One group a line: the usual verbs of an API, then nouns common to much software.
_THESAURUS = """
    get fetch retrieve read show view display see inspect look load download
    list all every overview show enumerate
    search find look lookup locate query discover
    create make new add generate build
    add append insert attach
    update edit change modify set replace rewrite rename
    delete remove clear discard erase drop forget
    save write store export record
    start begin launch run execute trigger
    stop end close terminate kill cancel quit
    finish complete done
    send submit post publish
    copy duplicate clone fork
    choose select pick
    click press tap
    fill type enter input
    convert turn transform
    compare versus vs diff
    check verify validate audit
    analyze analyse investigate research
    plot draw chart graph diagram visualize visualise
    info information details metadata
    latest newest recent current
    several multiple many batch
    user member person people account
    organization organisation org company
    directory folder dir
    image picture photo screenshot
    web internet online website browser
    url link
    text words content
    email mail
    document doc docs documentation
    presentation powerpoint pptx ppt deck slide
    spreadsheet excel worksheet workbook sheet
    package library module dependency
    repo repository
    config configuration setting
    db database
    stats statistics metrics
    command shell terminal process program
    empty blank
    near nearby
"""
_GROUPS = [set(line.split()) for line in _THESAURUS.splitlines()]
_SPELLED_OUT = {"pr": "pull request", "ci": "workflow", "js": "javascript"}


def words(text: str) -> list[str]:
    """Names are split at their humps, and scripts that use no spaces into overlapping pairs."""
    return [pair or word for pair, word in _WORD.findall(_HUMP.sub(" ", text).lower())]


def keywords(query: str) -> list[str]:
    """Its distinct words, less those that say nothing, unless it has no others."""
    distinct, fillers = [*dict.fromkeys(words(query))], set(_FILLERS.split())
    return [word for word in distinct if word not in fillers] or distinct


def alternatives(word: str) -> set[str]:
    """Other words and phrases for it, whether it is singular or plural."""
    forms = {word, word.removesuffix("s")}
    related = {other for group in _GROUPS if group & forms for other in group}
    return (related - forms) | {_SPELLED_OUT[form] for form in forms & _SPELLED_OUT.keys()}
