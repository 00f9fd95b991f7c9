"""Where in its arguments a tool's schema has secrets, as dotted paths such as `cards.*.pin`."""

from collections.abc import Iterator
from typing import Any

from rienda.core.messages import Json


def _forms(
    schema: Any, root: Json, seen: tuple[str, ...]
) -> Iterator[tuple[Json, tuple[str, ...]]]:
    """The schema and each one that it refers to or chooses among, with the references followed."""
    if not isinstance(schema, dict):
        return
    yield schema, seen
    if isinstance(ref := schema.get("$ref"), str) and ref not in seen:
        target: Any = root
        for part in ref.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        yield from _forms(target, root, (*seen, ref))
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _forms(option, root, seen)


def _parts(form: Json) -> Iterator[tuple[str, Any]]:
    """What a value has inside it. `*` is any item of a list, or any value of a mapping."""
    yield from form.get("properties", {}).items()
    items = (form.get("items"), form.get("additionalProperties"), *form.get("prefixItems", ()))
    for each in (*items, *form.get("patternProperties", {}).values()):
        if isinstance(each, dict):
            yield "*", each


def _is_secret(form: Json) -> bool:
    return form.get("format") == "password" or form.get("writeOnly") is True


def _holds_secret(schema: Any, root: Json, visited: set[int]) -> bool:
    forms = [form for form, _ in _forms(schema, root, ()) if id(form) not in visited]
    visited.update(map(id, forms))
    inside = [each for form in forms for _, each in _parts(form)]
    return any(map(_is_secret, forms)) or any(_holds_secret(each, root, visited) for each in inside)


def secret_paths(schema: Any, root: Json, path: str, seen: tuple[str, ...] = ()) -> list[str]:
    """The secrets in the value at that path. A part that no path can reach into is secret whole."""
    if not _holds_secret(schema, root, set()):
        return []
    found: list[str] = []
    for form, refs in _forms(schema, root, seen):
        contains_itself = form.get("$ref") in refs
        if _is_secret(form) or contains_itself or any("." in name for name, _ in _parts(form)):
            return [path]
        for name, each in _parts(form):
            found += secret_paths(each, root, f"{path}.{name}", refs)
    return [*dict.fromkeys(found)]


def has_path(root: Json, path: str) -> bool:
    """Whether the schema describes a value at that dotted path."""
    level: list[Any] = [root]
    for step in path.split("."):
        forms = [form for each in level for form, _ in _forms(each, root, ())]
        level = [each for form in forms for name, each in _parts(form) if name in (step, "*")]
    return bool(level)
