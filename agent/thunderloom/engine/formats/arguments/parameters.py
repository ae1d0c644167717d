"""Arguments as a list of tagged parameters, as Qwen3-Coder, GLM and DeepSeek write them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thunderloom.engine.formats.arguments.bare_values import BareValue
from thunderloom.engine.formats.arguments.base import quoted
from thunderloom.engine.formats.arguments.json_values import JsonArguments
from thunderloom.engine.formats.lark import SPACE, Lark, literal, one_of
from thunderloom.engine.formats.scanner import Parsing, Scanner, Sink
from thunderloom.engine.formats.schema import JSON_TYPES, Schema
from thunderloom.engine.formats.value_grammar import ValueGrammar


@dataclass(frozen=True)
class TaggedParameters:
    """`name_open` NAME `name_close` `value_open` VALUE `value_close`, for each parameter."""

    name_open: str
    name_close: str
    value_close: str
    call_close: str
    value_open: str | Mapping[str, str] = ""  # by type, if the markup states it
    padding: str = ""  # on both sides of each value

    def parse(self, scan: Scanner, schema: Schema, out: Sink) -> Parsing[None]:
        out("{")
        separator = ""
        while (yield from scan.peek_past_space(self.name_open)):
            yield from scan.expect(self.name_open)
            name = yield from scan.take_until(self.name_close)
            yield from scan.accept(self.name_close)
            out(f"{separator}{quoted(name)}: ")
            types = yield from self._parse_value_open(scan)
            yield from self._parse_value(scan, types or schema.member(name).types, out)
            separator = ", "
        if not (yield from scan.peek_past_space(self.call_close)):
            raise scan.error(self.call_close)
        out("}")

    def grammar(self, lark: Lark, schema: Schema) -> str:
        return _ParameterGrammar(lark, self).arguments(schema)

    def value_open_for(self, kind: str) -> str:
        return self.value_open if isinstance(self.value_open, str) else self.value_open[kind]

    def _parse_value_open(self, scan: Scanner) -> Parsing[frozenset[str]]:
        """The types that the markup states, if any."""
        found = ""
        if self.value_open:
            found = yield from scan.expect(*map(self.value_open_for, JSON_TYPES))
        yield from scan.accept(self.padding)
        stated = frozenset(kind for kind in JSON_TYPES if self.value_open_for(kind) == found)
        return frozenset() if isinstance(self.value_open, str) else stated

    def _parse_value(self, scan: Scanner, types: frozenset[str], out: Sink) -> Parsing[None]:
        if types and "string" not in types and (yield from scan.peek_past_space("{", "[")):
            yield from JsonArguments().parse_value(scan, out)
            yield from scan.expect(self.value_close)
            return
        value, closes = BareValue(types, out), (self.padding + self.value_close, self.value_close)
        while close := (yield from scan.stream_until(closes, value.add)):
            yield from scan.accept(close)
            if (yield from scan.peek_past_space(self.name_open, self.call_close)):
                value.finish()
                return
            value.add(close)  # the value itself has this tag
        raise scan.error(self.value_close)


class _ParameterGrammar(ValueGrammar):
    def __init__(self, lark: Lark, syntax: TaggedParameters) -> None:
        super().__init__(lark)
        self._syntax = syntax

    def member(self, name: str | None, schema: Schema) -> str:
        syntax = self._syntax
        key = r"/[\w.$-]+/" if name is None else literal(name)
        head = self.lark.lexeme(f"{literal(syntax.name_open)} {key} {literal(syntax.name_close)}")
        space = SPACE if syntax.value_open else ""
        values = (
            f"{literal(syntax.value_open_for(kind) + syntax.padding)} {rule}"
            for kind, rule in self.typed_values(
                schema, literal(syntax.padding + syntax.value_close)
            )
        )
        return f"{head} {space} {one_of(*values)} {SPACE}"

    def string(self, schema: Schema, close: str) -> str:
        return self.text(schema, close)

    def typed_values(self, schema: Schema, close: str) -> Iterator[tuple[str, str]]:
        """Any value may be written where any string may, unless the markup states the type."""
        values = super().typed_values(schema, close)
        is_free = isinstance(self._syntax.value_open, str) and not schema.types
        return (pair for pair in values if pair[0] == "string" or not is_free)
