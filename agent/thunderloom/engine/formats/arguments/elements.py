"""Arguments as nested elements, as MiniMax M3 writes them. An array's children are named `item`."""

from dataclasses import dataclass

from thunderloom.domain.request import MAX_JSON_DEPTH
from thunderloom.engine.formats.arguments.bare_values import BareValue
from thunderloom.engine.formats.arguments.base import quoted
from thunderloom.engine.formats.lark import Lark, literal
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner, Sink
from thunderloom.engine.formats.schema import Schema
from thunderloom.engine.formats.value_grammar import ValueGrammar


@dataclass(frozen=True)
class NestedElements:
    prefix: str  # a special token before every tag

    def parse(self, scan: Scanner, schema: Schema, out: Sink) -> Parsing[None]:
        yield from self._parse_children(scan, schema, out, is_array=False, depth=0)

    def grammar(self, lark: Lark, schema: Schema) -> str:
        return _ElementGrammar(lark, self.prefix).arguments(schema)

    def _parse_children(
        self, scan: Scanner, schema: Schema, out: Sink, is_array: bool, depth: int
    ) -> Parsing[None]:
        if depth > MAX_JSON_DEPTH:
            raise ParseError(f"its arguments are nested more than {MAX_JSON_DEPTH} levels deep")
        names: list[str] = []
        out("[" if is_array else "{")
        while not (yield from scan.peek_past_space(f"{self.prefix}</")):
            yield from scan.expect(f"{self.prefix}<")
            name = yield from scan.take_until(">")
            yield from scan.accept(">")
            out(", " * bool(names) + ("" if is_array else f"{quoted(name)}: "))
            child = schema.item(len(names)) if is_array else schema.member(name)
            yield from self._parse_content(scan, child, out, depth)
            yield from scan.expect(f"{self.prefix}</")
            yield from scan.take_until(">")
            yield from scan.accept(">")
            names.append(name)
        for name in () if is_array else _omitted_nulls(schema, names):
            out(f"{', ' * bool(names)}{quoted(name)}: null")
            names.append(name)
        out("]" if is_array else "}")

    def _parse_content(self, scan: Scanner, schema: Schema, out: Sink, depth: int) -> Parsing[None]:
        tags = f"{self.prefix}</", f"{self.prefix}<item>", f"{self.prefix}<"
        first = yield from scan.peek_past_space(*tags)
        if first in tags[1:]:
            is_array = first == tags[1] and ("array" in schema.types or not schema.types)
            yield from self._parse_children(scan, schema, out, is_array, depth + 1)
        elif first and schema.types == {"object"}:
            yield from self._parse_children(scan, schema, out, False, depth + 1)
        else:
            value = BareValue(schema.types, out)
            yield from scan.stream_until(tags[:1], value.add)
            value.finish()


def _omitted_nulls(schema: Schema, written: list[str]) -> list[str]:
    """The format has no null: it leaves the member out."""
    required = (name for branch in schema.branches[:1] for name in branch.required)
    return [n for n in required if n not in written and "null" in schema.member(n).types]


class _ElementGrammar(ValueGrammar):
    def __init__(self, lark: Lark, prefix: str) -> None:
        super().__init__(lark)
        self._prefix = prefix

    def member(self, name: str | None, schema: Schema) -> str:
        key = r"/[\w.$-]+/" if name is None else literal(name)
        start = self.lark.lexeme(f'{literal(f"{self._prefix}<")} {key} ">"')
        close = literal(f"{self._prefix}</")
        if name is None or "null" not in schema.types:
            return f'{start} {self.value(schema, close)} {key} ">"'
        empty = "" if "string" in schema.types else f" | {close}"  # null is empty, or left out
        return f'({start} ({self.value(schema, close)}{empty}) {key} ">")?'

    def string(self, schema: Schema, close: str) -> str:
        return self.text(schema, close)

    def container(self, kind: str, schema: Schema, close: str) -> str:
        if kind == "object":
            return f"{self.members(schema)} {close}"
        item = self.member("item", schema.child(schema.node.get("items")))
        return f"{self.items(schema, item)} {close}"
