"""Whether a tool's description tells a model what it needs in order to choose the tool."""

import re

from rienda.core.messages import Json

_SAYS_WHEN = re.compile(
    r"\b(when(ever)?|use (this|it|for|to|only|if|before|after|instead)|used (for|to)|useful"
    r"|call (this|it)|(ideal|best|perfect|great|essential) for|instead of|if (you|the user|asked)"
    r"|cuando|[uú]sa(l[oa]|r)?|util[ií]za(l[oa]|r)?|sirve para)\b",
    re.IGNORECASE,
)


def remarks(definition: Json) -> list[str]:
    """What is missing. "When to use it" is judged by common English and Spanish wordings."""
    description = definition.get("description", "").strip()
    if not description:
        return ["It has no description."]
    if not _SAYS_WHEN.search(description):
        return ["Its description does not say when to use it."]
    return []
