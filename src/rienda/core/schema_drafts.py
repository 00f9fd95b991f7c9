"""A schema of any JSON Schema draft, or of OpenAPI, rewritten as plain 2020-12."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import msgspec

from rienda.core.messages import Json

MAPS = ("properties", "patternProperties", "dependentSchemas")
"""The keywords that hold subschemas by name. The next two hold a list of them, and one."""
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
SINGLES = (
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties", "contentSchema"),
)
_DEFINITIONS = ("$defs", "definitions")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DATA = ("enum", "const", "default", "example", "examples")
_NOT_FOR_MODELS = re.compile(r"\$.*|x-.*|id|definitions|discriminator|xml|externalDocs").fullmatch
_TYPES = ("null", "boolean", "object", "array", "number", "string", "integer")
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_number(value: Any) -> bool:
    return not isinstance(value, bool) and hasattr(value, "as_integer_ratio")


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _are_types(value: Any) -> bool:
    return value in _TYPES or (_are_names(value) and bool(value) and set(value) <= set(_TYPES))


_CHECKS: dict[tuple[str, ...], Callable[[Any], bool]] = {
    MAPS: lambda value: isinstance(value, dict),
    LISTS: lambda value: isinstance(value, list) and bool(value),
    SINGLES: _is_schema,
    ("type",): _are_types,
    ("const", "default"): lambda value: True,
    ("enum", "examples"): lambda value: isinstance(value, list),
    ("required",): _are_names,
    ("dependentRequired",): lambda v: isinstance(v, dict) and all(map(_are_names, v.values())),
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"): _is_number,
    ("multipleOf",): lambda value: _is_number(value) and value > 0,
    tuple(
        end + what
        for end in ("min", "max")
        for what in ("Length", "Items", "Properties", "Contains")
    ): lambda value: _is_number(value) and value >= 0 and value % 1 == 0,
    ("uniqueItems", "deprecated", "readOnly", "writeOnly"): lambda value: isinstance(value, bool),
    ("title", "description", "pattern", "format", "contentEncoding", "contentMediaType"): (
        lambda value: isinstance(value, str)
    ),
}
_VALID = {keyword: check for keywords, check in _CHECKS.items() for keyword in keywords}
"""The keywords of 2020-12 that describe a value, each with a check of what it may hold."""


def noted(node: Json, lost: Json) -> Json:
    """Put keywords that cannot be sent into the description, where the model still reads them."""
    if lost:
        note = ", ".join(f"{key}: {_encode(value).decode()}" for key, value in lost.items())
        node["description"] = f"{node.get('description') or ''} ({note})".strip()
    return node


def current(schema: Json) -> Json:
    """A copy with only standard keywords, whose references are `#` or name an entry of `$defs`."""
    return _Upgrade(schema).result


def for_validating(schema: Json) -> Json:
    """The same, unless that would lose a constraint which is malformed or lies elsewhere."""
    upgrade = _Upgrade(schema)
    return schema if upgrade.loses_constraint else upgrade.result


class _Upgrade:
    def __init__(self, root: Json) -> None:
        self._root = root
        self.loses_constraint = False
        self._names: dict[int, str] = {}
        """The name in `$defs` of each subschema that has one, by its `id()`."""
        self._definitions: Json = {}
        self._labelled: dict[int, dict[str, Json]] = {}
        self._waiting: list[tuple[str, Any, Json]] = []
        for keyword in _DEFINITIONS:
            if isinstance(root.get(keyword), dict):
                for name, each in root[keyword].items():
                    self._define(name, each, root)
        self.result: Json = self._convert(root, root)
        while self._waiting:
            name, each, resource = self._waiting.pop()
            self._definitions[name] = self._convert(each, resource)
        if self._definitions:
            first = next(iter(root)) in _DEFINITIONS
            self.result = ({"$defs": {}} if first else {}) | self.result
            self.result["$defs"] = self._definitions

    def _define(self, wanted: str, schema: Any, resource: Json) -> str:
        if id(schema) not in self._names:
            name = re.sub(r"[^\w.-]", "_", wanted, flags=re.ASCII) or "_"
            if name in self._definitions:
                name = f"{name}_{len(self._definitions)}"
            self._names[id(schema)], self._definitions[name] = name, {}
            self._waiting.append((name, schema, resource))
        return self._names[id(schema)]

    def _convert(self, schema: Any, resource: Json) -> Any:
        """`resource` is the schema that `#` means here: the nearest one with an address."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        resource = schema if _address(schema) else resource
        old = dict(schema)
        for respell in (_types, _bounds, _tuple, _requirements, _annotations):
            respell(old)
        nullable = old.pop("nullable", None) is True
        node: Json = {}
        lost: Json = {}
        for key, value in old.items():
            if key in _REFERENCES and isinstance(value, str):
                if found := self._reference(value, resource):
                    node["$ref"] = found
                else:
                    lost["described at"] = value
            elif key not in _VALID or not _VALID[key](value):
                if value is not None and not _NOT_FOR_MODELS(str(key)):
                    lost[key] = value
            elif key in MAPS:
                node[key] = {name: self._convert(each, resource) for name, each in value.items()}
            elif key in LISTS:
                node[key] = [self._convert(each, resource) for each in value]
            else:
                node[key] = self._convert(value, resource) if key in SINGLES else value
        self.loses_constraint |= any(key in _VALID or key == "described at" for key in lost)
        return noted(_or_null(node) if nullable else node, lost)

    def _find(self, resource: Json, label: str) -> Json | None:
        if id(resource) not in self._labelled:
            self._labelled[id(resource)] = _by_label(resource)
        return self._labelled[id(resource)].get(label)

    def _reference(self, reference: str, resource: Json) -> str | None:
        address, _, fragment = unquote(reference).partition("#")
        if address:
            holder = self._find(self._root, address)
            if holder is None:
                return None
            resource = holder
        target: Any = resource
        if fragment.startswith("/"):
            for part in fragment.split("/")[1:]:
                inner = dict(enumerate(target)) if isinstance(target, list) else target
                key = int(part) if isinstance(target, list) and part.isdecimal() else None
                name = part.replace("~1", "/").replace("~0", "~")
                target = (
                    inner.get(name if key is None else key) if isinstance(inner, dict) else None
                )
        elif fragment:
            target = self._find(resource, f"#{fragment}")
        if not _is_schema(target):
            return None
        if target is self._root:
            return "#"
        return f"#/$defs/{self._define((fragment or address).rpartition('/')[2], target, resource)}"


def _identifier(schema: Json) -> str:
    found = schema.get("$id", schema.get("id"))
    return found if isinstance(found, str) else ""


def _address(schema: Json) -> str:
    return _identifier(schema).partition("#")[0]


def _by_label(root: Json) -> dict[str, Json]:
    """The schemas inside one, by each ending of their address and by `#` and their anchor."""
    found: dict[str, Json] = {}
    places: list[Any] = [root]
    for place in places:
        if isinstance(place, list):
            places += place
        elif isinstance(place, dict):
            address, _, fragment = _identifier(place).partition("#")
            parts = address.split("/")
            anchors = fragment, place.get("$anchor"), place.get("$dynamicAnchor")
            endings = ("/".join(parts[at:]) for at in range(len(parts)))
            for label in (*endings, *(f"#{each}" for each in anchors if each)):
                found.setdefault(label, place)
            places += (value for key, value in place.items() if key not in _DATA)
    return found


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _also(node: Json, *schemas: Any) -> None:
    node["allOf"] = [*_listed(node.get("allOf", [])), *schemas]


def _types(node: Json) -> None:
    """Draft 3 has the type `any`, schemas among its types, `disallow` and `extends`."""
    for key in ("enum", "required", "type", *LISTS):  # A schema written in Python may hold tuples.
        if isinstance(node.get(key), tuple):
            node[key] = list(node[key])
    kinds = _listed(node.get("type", []))
    if "any" in kinds:
        del node["type"]
    elif any(isinstance(kind, dict) for kind in kinds):
        del node["type"]
        _also(node, {"anyOf": [k if isinstance(k, dict) else {"type": k} for k in kinds]})
    elif kinds and _are_names(kinds):
        lower = list(dict.fromkeys(kind.lower() for kind in kinds))  # Google's are in capitals.
        node["type"] = lower if isinstance(node["type"], list) else lower[0]
    if "disallow" in node:
        _also(node, {"not": {"type": _listed(node.pop("disallow"))}})
    if "extends" in node:
        _also(node, *_listed(node.pop("extends")))


def _bounds(node: Json) -> None:
    """Up to draft 4, a flag makes a bound exclusive."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")


def _tuple(node: Json) -> None:
    """Up to 2019-09, a list of `items` describes a tuple, and `additionalItems` the rest."""
    rest = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        if first := node.pop("items"):
            node["prefixItems"] = first
        if rest is not None:
            node["items"] = rest


def _requirements(node: Json) -> None:
    """Draft 3 marks each required property, and `dependencies` was split in two in 2019-09."""
    if isinstance(node.get("required"), bool):
        del node["required"]
    names = node.get("required", [])
    if _are_names(names):
        properties = node["properties"] if isinstance(node.get("properties"), dict) else {}
        marked = [
            n for n, p in properties.items() if isinstance(p, dict) and p.get("required") is True
        ]
        if names or marked:
            node["required"] = list(dict.fromkeys([*names, *marked]))
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentSchemas" if _is_schema(needs) else "dependentRequired"
            known = node[keyword] if isinstance(node.get(keyword), dict) else {}
            node[keyword] = known | {name: needs if _is_schema(needs) else _listed(needs)}


def _annotations(node: Json) -> None:
    """OpenAPI gives one `example`."""
    if "example" in node and "examples" not in node:
        node["examples"] = [node.pop("example")]


def _or_null(node: Json) -> Json:
    """OpenAPI's `nullable`."""
    if node.keys() & {"$ref", "const", "anyOf", "oneOf", "allOf", "not"}:
        about = {key: node.pop(key) for key in ("title", "description", "default") if key in node}
        return about | {"anyOf": [node, {"type": "null"}]}
    if "type" in node:
        node["type"] = list(dict.fromkeys([*_listed(node["type"]), "null"]))
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node
