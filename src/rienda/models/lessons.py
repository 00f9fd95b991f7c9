"""The refusals that any provider may give: of a schema, a setting or the length of a reply."""

import re
from collections.abc import Iterator

from rienda.models.adjusting import Lesson, unwanted
from rienda.models.base import Request
from rienda.models.failures import Failed

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
GRAMMAR = r"grammar|schema conversion failed|unrecognized schema|pattern must start"
_TOOL_SCHEMA = (
    rf"{GRAMMAR}|input.?schema|function.?declarations|schema for function|function.parameters"
    r"|tools\W+\d+.{0,40}parameters|too much branching|ref loops|nesting depth"
)
_TOOL_NUMBER = re.compile(r"(?:tools|function_?declarations)[.\[]([0-9]{1,6})", re.IGNORECASE)
_EFFORT = (
    r"effort|thinking.?(level|budget|config|type)|think value|supports? (thinking|reasoning)"
    r"|only works in thinking mode|parameter.{0,4}reasoning\b"
)
NO_TEMPERATURE = Lesson(
    "no_temperature",
    unwanted("temperature") + r"|temperature.{0,20}only|only.{0,40}temperature",
    notice="temperature is left out",
)
NO_CACHE = Lesson("no_cache", unwanted("cache_control"), notice="prompts are not cached")
NO_IMAGES = Lesson(
    "no_images",
    r"image input|not a multimodal|image_url is only|variant .image_url"
    r"|not support (vision|multimodal|image(s|_url)\b)",
    "run",  # The words may be about one user's image, and must not blind the model to all others.
    "images are only described to the model",
)
SHORT_REPLIES = Lesson("short", "max_?(completion_|output_?)?tokens", "run")
_NO_CAUSE = r'invalid argument|bad request|"(message|error)": ?""|\A\s*\Z'
"""All that Gemini, and many a proxy, say of a fault."""
OTHER_HUNCHES = (
    NO_TEMPERATURE._replace(wording=f"temperature|{_NO_CAUSE}", holds_for="run"),
    Lesson("plain_tools", rf"schema|keyword|regex|\b(tool|function)s?\b|{_NO_CAUSE}", "run"),
)


def nearest_levels(asked: str) -> tuple[str, ...]:
    """The levels of reasoning to try, in order. A dearer one comes only after every cheaper one."""
    if asked not in LEVELS:
        return (asked,)
    at, low, high = map(LEVELS.index, (asked, "low", "high"))
    return (asked, *reversed(LEVELS[low:at]), *LEVELS[at + 1 : high + 1])


def refused_level(level: str, wording: str) -> Lesson:
    notice = f"reasoning cannot be {level!r}, so the nearest level is used"
    return Lesson(f"no_level:{level}", wording, notice=notice)


def about_reasoning(level: str, failed: Failed) -> Iterator[Lesson]:
    """Another level if that one is refused; else no level; else no word about reasoning."""
    if failed.says(rf"(?<![a-z]){level}(?![a-z])|\bvalues?\b|one of|should be|budget.{{1,9}}0"):
        yield refused_level(level, _EFFORT)
    yield Lesson("no_levels", _EFFORT, notice="reasoning is asked for without its level")
    yield Lesson("no_thinking", _EFFORT, notice="reasoning is left to the model")


def reasoning_hunches(level: str) -> Iterator[Lesson]:
    wording = rf"think|reasoning|effort|\blevel\b|{_NO_CAUSE}"
    yield refused_level(level, wording)._replace(holds_for="run")
    yield Lesson("no_thinking", wording, "run", "reasoning is left to the model")


def about_tools(request: Request, failed: Failed) -> Iterator[Lesson]:
    """Only the shape of each tool's schema; and then, for the tool that is named, only words."""
    yield Lesson("plain_tools", _TOOL_SCHEMA, "tools")
    numbers = _TOOL_NUMBER.findall(failed.body)
    for number, tool in enumerate(request.tools):
        if [str(number)] == numbers[-1:] or f"function '{tool.name}'" in failed.body:
            notice = f"the schema of the tool {tool.name!r} is sent as a description"
            yield Lesson(f"in_words:{tool.name}", _TOOL_SCHEMA, "tools", notice)
