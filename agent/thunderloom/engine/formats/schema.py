"""The types that a JSON schema allows, for formats that write values without them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

JSON_TYPES = ("string", "object", "array", "integer", "number", "boolean", "null")

_TYPE_OF_VALUE = dict(zip((str, dict, list, int, float, bool, type(None)), JSON_TYPES, strict=True))
_ALIASES = {"str": "string", "dict": "object", "list": "array", "int": "integer"}
_ALIASES |= {"float": "number", "bool": "boolean"}
_IMPLIED_BY = {"properties": "object", "items": "array", "prefixItems": "array"}
_ANYTHING: dict[str, Any] = {}


@dataclass(frozen=True)
class Schema:
    """One node of a schema. Nothing in it is trusted to be well formed."""

    node: dict[str, Any]
    root: dict[str, Any]

    @classmethod
    def of(cls, root: dict[str, Any]) -> "Schema":
        return cls(root, root)

    @cached_property
    def branches(self) -> list["Schema"]:
        """The alternatives, with references and unions expanded."""
        return list(self._expand(set()))

    @cached_property
    def types(self) -> frozenset[str]:
        """Empty if the schema does not say."""
        each = [branch.own_types for branch in self.branches]
        return frozenset().union(*each) if all(each) else frozenset()

    @property
    def own_types(self) -> frozenset[str]:
        if self.values is not None:
            return frozenset(_TYPE_OF_VALUE[type(value)] for value in self.values)
        given = self.node.get("type", [_IMPLIED_BY[key] for key in _IMPLIED_BY.keys() & self.node])
        names = (str(name).lower() for name in (given if isinstance(given, list) else [given]))
        types = frozenset(_ALIASES.get(name, name) for name in names).intersection(JSON_TYPES)
        return types | {"null"} if types and self.node.get("nullable") is True else types

    @property
    def values(self) -> list[Any] | None:
        """The only values allowed, if it lists them."""
        listed = [self.node["const"]] if "const" in self.node else self.node.get("enum")
        return listed if isinstance(listed, list) else None

    @property
    def properties(self) -> dict[str, "Schema"]:
        given = self.node.get("properties")
        items = given.items() if isinstance(given, dict) else ()
        return {name: self.child(node) for name, node in items}

    @property
    def required(self) -> list[str]:
        given = self.node.get("required")
        return [name for name in given if isinstance(name, str)] if isinstance(given, list) else []

    def member(self, name: str) -> "Schema":
        declared = [b.properties[name].node for b in self.branches if name in b.properties]
        others = [b.node.get("additionalProperties") for b in self.branches]
        return self._union(declared or others)

    def item(self, index: int) -> "Schema":
        def item_of(node: dict[str, Any]) -> object:
            leading = node.get("prefixItems")
            is_leading = isinstance(leading, list) and index < len(leading)
            return node["prefixItems"][index] if is_leading else node.get("items")

        return self._union([item_of(branch.node) for branch in self.branches])

    def child(self, node: object) -> "Schema":
        return Schema(node if isinstance(node, dict) else _ANYTHING, self.root)

    def _union(self, nodes: list[Any]) -> "Schema":
        return self.child({"anyOf": [node for node in nodes if isinstance(node, dict)]})

    def _expand(self, seen: set[int]) -> Iterator["Schema"]:
        """`seen` stops references that form a cycle."""
        node = self.node
        if id(node) in seen:
            return
        seen.add(id(node))
        inner = [self._referent()] if "$ref" in node else None
        if not self.own_types:
            inner = inner or node.get("anyOf") or node.get("oneOf") or node.get("allOf")
        if not (inner and isinstance(inner, list)):
            yield self
            return
        for branch in inner:
            yield from self.child(branch)._expand(seen)

    def _referent(self) -> object:
        found: object = self.root
        for key in unquote(str(self.node["$ref"])).split("/")[1:]:
            name = key.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        return found
