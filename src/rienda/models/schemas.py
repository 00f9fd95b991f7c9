"""JSON Schemas as providers accept them. Values are always checked against the original."""

from collections.abc import Callable, Collection
from typing import Any

import msgspec

from rienda.core.messages import Json
from rienda.core.schema_drafts import LISTS, MAPS, SINGLES, current, noted

_MAPS = (*MAPS, "$defs")
_UNIONS = ("anyOf", "oneOf", "allOf")
_CHILDREN = (*LISTS, *SINGLES)
_SHAPE = frozenset(
    ("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf")
) | {"$ref", "$defs", "title", "description"}
_COSTLY = ("minLength", "maxLength", "minItems", "maxItems")
_LARGEST_REPEAT = 1000
"""llama.cpp unrolls a length into its grammar, and refuses one of 2,000 or more."""
_MOST_INLINED = 500
_DEEPEST_INLINED = 12


def _rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply a change to a copy of every subschema, innermost first. References are not followed."""
    if isinstance(schema, list):
        return [_rewrite(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            node[key] = {name: _rewrite(each, change) for name, each in value.items()}
        elif key in _CHILDREN:
            node[key] = _rewrite(value, change)
    return change(node)


def _is(node: Json, kind: str) -> bool:
    declared = node.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)


def _fill(node: Json) -> Json:
    if node.get("items") is False:  # It forbids any item after those of the tuple.
        length = len(node.get("prefixItems", ()))
        node["maxItems"] = min(length, node.get("maxItems", length))
    if _is(node, "array") and not isinstance(node.get("items"), dict):
        node["items"] = {}
    if isinstance(properties := node.get("properties"), dict):
        node["properties"] = {
            n: {} if p is True else p for n, p in properties.items() if p is not False
        }
    return node


def _rooted(schema: Json) -> Json:
    """The schema with its gaps filled, and with what its root refers to brought up to the root."""
    root: Json = _rewrite(current(schema), _fill)
    if target := _target(root, root):
        del root["$ref"]
        root = target | root
    return root


def _target(node: Json, root: Json) -> Json | None:
    """What a node's reference points to, if it has one and that is inside the schema."""
    ref, found = node.get("$ref"), root
    if not isinstance(ref, str) or not ref.startswith("#"):
        return None
    for part in ref.split("/")[1:]:
        inner = found.get(part.replace("~1", "/").replace("~0", "~"))
        if not isinstance(inner, dict):
            return None
        found = inner
    return found


def parameters(schema: Json) -> Json:
    """A tool's schema with a plain object at its root, which every provider demands."""
    root = _rooted(schema)
    properties = dict(root.get("properties") or {})
    for union in _UNIONS:
        options = [_target(o, root) or o for o in root.pop(union, ()) if isinstance(o, dict)]
        for option in options:
            for name, each in option.get("properties", {}).items():
                known = properties.setdefault(name, each)
                if known != each:
                    properties[name] = {"allOf" if union == "allOf" else "anyOf": [known, each]}
        needs = [option.get("required", []) for option in options]
        if union == "allOf" and any(needs):
            everything = (name for names in (root.get("required", []), *needs) for name in names)
            root["required"] = list(dict.fromkeys(everything))
        elif any(needs):
            root = noted(root, {f"{union} these are required": needs})
    root = _without(root, ("not", "enum"))
    return root | {"type": "object", "properties": properties}


def _without(node: Json, keys: Collection[str]) -> Json:
    """Move keywords into the description, where the model still reads them."""
    return noted(node, {key: node.pop(key) for key in list(node) if key in keys})


def for_grammar(schema: Json) -> Json:
    """Without the patterns and long lengths that break a server's grammar compiler."""

    def relax(node: Json) -> Json:
        long = [k for k in _COSTLY if isinstance(node.get(k), int) and node[k] > _LARGEST_REPEAT]
        return _without(node, ("pattern", *long))

    relaxed: Json = _rewrite(_rooted(schema), relax)
    return relaxed


def inlined(schema: Json) -> Json:
    """With references spelt out, for the chat templates that would show a bare `$ref`."""
    allowance = _MOST_INLINED

    def expand(node: Any, inside: tuple[str, ...]) -> Any:
        def replace(each: Json) -> Json:
            nonlocal allowance
            if not isinstance(ref := each.get("$ref"), str):
                return each
            target = _target(each, schema)
            del each["$ref"]
            allowance -= 1
            if target is None or ref in inside or len(inside) > _DEEPEST_INLINED or allowance < 0:
                kind = {"type": target["type"]} if target and "type" in target else {}
                return noted(kind | each, {"same shape as": ref.rpartition("/")[2]})
            return {**expand(target, (*inside, ref)), **each}

        return _rewrite(node, replace)

    flat: Json = expand({key: value for key, value in schema.items() if key != "$defs"}, ("#",))
    return flat


def shape(schema: Json, keep: Collection[str] = ()) -> Json:
    """With only the keywords that give a value its shape, and those in `keep`."""

    def relax(node: Json) -> Json:
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        if len(node.get("allOf", ())) == 1 and isinstance(node["allOf"][0], dict):
            node = node.pop("allOf")[0] | node
        if "const" in node:
            node["enum"] = [node.pop("const")]
        # These two speak only of what the keyword before them leaves over.
        if "prefixItems" in node and "prefixItems" not in keep:
            node["items"] = {}
        if "patternProperties" in node:
            node["additionalProperties"] = True
        if "$ref" in node:
            return {key: node[key] for key in ("$ref", "$defs") if key in node}
        return _without(node, [key for key in node if key not in _SHAPE and key not in keep])

    relaxed: Json = _rewrite(_rooted(schema), relax)
    return relaxed


def in_words(schema: Json) -> Json:
    """A tool's schema as a mere description of any object, which no provider can object to."""
    return noted({"type": "object", "properties": {}}, {"JSON Schema": schema})


def closed(schema: Json, *, require_all: bool, recursion: bool) -> Json | None:
    """The schema for a strict decoder, or None if that would forbid values which it allows."""
    fits = True

    def close(node: Json) -> Json:
        nonlocal fits
        if _is(node, "object"):
            fits &= "properties" in node and not node.get("additionalProperties")
            node["additionalProperties"] = False
            if require_all:
                node["required"] = list(node.get("properties", ()))
        fits &= any(key in node for key in ("type", "anyOf", "$ref", "enum"))
        return node

    root: Json = _rewrite(shape(schema), close)
    return root if fits and (recursion or not _recursive(root)) else None


def _recursive(root: Json) -> bool:
    def references(node: Json) -> set[str]:
        found: set[str] = set()

        def note(each: Json) -> Json:
            found.update([each["$ref"]] if "$ref" in each else [])
            return each

        _rewrite(node, note)
        return found

    uses = {f"#/$defs/{name}": references(each) for name, each in root.get("$defs", {}).items()}
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses) or "#" in references(root)


def hardest(schemas: dict[str, Json]) -> str:
    """The name of the schema that is likeliest to have broken a grammar."""

    def difficulty(name: str) -> tuple[bool, int]:
        schema = schemas[name]
        return for_grammar(schema) != _rooted(schema), len(msgspec.json.encode(schema))

    return max(schemas, key=difficulty)
