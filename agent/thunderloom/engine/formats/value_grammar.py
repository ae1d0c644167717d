"""Turns a JSON schema into a grammar, for formats that do not write their values as JSON."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from llguidance import regex_to_lark

from thunderloom.engine.formats.lark import (
    ANY_TEXT,
    Lark,
    UnsupportedSchemaError,
    literal,
    one_of,
    without,
)
from thunderloom.engine.formats.schema import JSON_TYPES, Schema

_UNSUPPORTED = frozenset(
    {"not", "if", "contains", "uniqueItems", "prefixItems", "propertyNames", "patternProperties"}
    | {"minProperties", "maxProperties", "dependentRequired", "dependentSchemas"}
    | {"anyOf", "oneOf", "allOf"}  # beside a type. Alone, `Schema.branches` expands them.
)
_DATE = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-][01][0-9]:[0-5][0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": r"[a-zA-Z0-9_+-]+(\.[a-zA-Z0-9_+-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)+",
    "uri": r"[a-z][a-z0-9+.-]*:[!#-;=?-Z_a-z~]+",
}
_ANCHORS = re.compile(r"(\^?)(.*?)((?<!\\)\$)?", re.DOTALL)


class ValueGrammar(ABC):
    """A value's rule includes `close`, the marker after it, since only that ends a string."""

    separator = ""  # between members, and between items
    sorts_keys = False

    def __init__(self, lark: Lark) -> None:
        self.lark = lark
        self._rules: dict[tuple[int, int, str], str] = {}

    @abstractmethod
    def member(self, name: str | None, schema: Schema) -> str:
        """One member of an object. A name of None stands for any."""

    @abstractmethod
    def string(self, schema: Schema, close: str) -> str: ...

    def container(self, kind: str, schema: Schema, close: str) -> str:
        return self.as_json(kind, schema, close)

    def arguments(self, schema: Schema) -> str:
        return one_of(*map(self.members, self._checked(schema)))

    def value(self, schema: Schema, close: str) -> str:
        key = id(schema.node), id(schema.root), close
        if key not in self._rules:
            self._rules[key] = name = self.lark.reserve()
            self.lark.define(name, one_of(*(rule for _, rule in self.typed_values(schema, close))))
        return self._rules[key]

    def typed_values(self, schema: Schema, close: str) -> Iterator[tuple[str, str]]:
        """Each type that the schema allows, with its grammar."""
        for branch in self._checked(schema):
            for kind in sorted(branch.own_types or JSON_TYPES):
                if kind == "string":
                    yield kind, self.string(branch, close)
                elif kind in ("object", "array"):
                    yield kind, self.container(kind, branch, close)
                else:
                    yield kind, self.as_json(kind, branch, close)

    def as_json(self, kind: str, schema: Schema, close: str) -> str:
        definitions = {key: schema.root[key] for key in {"$defs", "definitions"} & set(schema.root)}
        node = {key: value for key, value in schema.node.items() if key != "nullable"}
        whole = {"$defs": definitions.get("$defs", {}) | {"root": schema.root}}
        if '"$ref": "#"' in json.dumps(schema.root):  # the root is now a definition
            text = json.dumps(definitions | whole | node).replace(': "#"', ': "#/$defs/root"')
            return f"{self.lark.json(json.loads(text) | {'type': kind})} {close}"
        return f"{self.lark.json(definitions | node | {'type': kind})} {close}"

    def text(self, schema: Schema, close: str) -> str:
        """A string's characters, unescaped, and the marker that ends them."""
        limits = list(_string_limits(schema.node, schema.values))
        if not limits:
            return self.lark.text_through(close)
        return self.lark.lexeme(f"({' & '.join([*limits, without(close)])}) {close}", lazy=True)

    def members(self, schema: Schema) -> str:
        names = list(dict.fromkeys([*schema.properties, *schema.required]))
        others = schema.child(schema.node.get("additionalProperties"))
        if not names and schema.node.get("additionalProperties") is not False:
            return self.repeated(self.member(None, others), 0, None)
        rest, first = '""', '""'  # after another member, and from the start
        for name in reversed(sorted(names, key=str.lower) if self.sorts_keys else names):
            member = self.lark.rule(self.member(name, schema.properties.get(name, others)))
            if name in schema.required:
                first, rest = f"{member} {rest}", f"{self.separator} {member} {rest}"
            else:
                first, rest = f"{member} {rest} | {first}", f"({self.separator} {member})? {rest}"
            first, rest = self.lark.rule(first), self.lark.rule(rest)
        return first

    def items(self, schema: Schema, item: str) -> str:
        return self.repeated(item, schema.node.get("minItems", 0), schema.node.get("maxItems"))

    def repeated(self, body: str, least: int, most: int | None) -> str:
        if most == 0:
            return '""'
        each = self.lark.rule(body)
        counts = f"{max(0, least - 1)},{'' if most is None else most - 1}"
        more = "" if most == 1 else f"({self.separator} {each}){{{counts}}}"
        return f"({each} {more}){'' if least else '?'}"

    def _checked(self, schema: Schema) -> Sequence[Schema]:
        if len(schema.node.get("allOf", ())) > 1:
            raise UnsupportedSchemaError("allOf")
        for branch in schema.branches:
            keywords = _UNSUPPORTED & {key for key, value in branch.node.items() if value}
            if keywords:
                raise UnsupportedSchemaError(min(keywords))
        return schema.branches


def _string_limits(node: dict[str, Any], values: list[Any] | None) -> Iterator[str]:
    if values is not None:
        yield one_of(*(literal(value) for value in values if isinstance(value, str)))
    if node.keys() & {"minLength", "maxLength"}:
        yield f"/(?s:.{{{node.get('minLength', 0)},{node.get('maxLength', '')}}})/"
    if (found := _ANCHORS.fullmatch(str(node.get("pattern", "")))) and found[2]:
        before, after = ("" if anchor else ANY_TEXT for anchor in found.group(1, 3))
        yield f"({before} /{regex_to_lark(found[2], 'dw')}/ {after})"
    if "format" in node:
        if node["format"] not in _FORMATS:
            raise UnsupportedSchemaError(f"format: {node['format']}")
        yield f"/{regex_to_lark(_FORMATS[node['format']])}/"
