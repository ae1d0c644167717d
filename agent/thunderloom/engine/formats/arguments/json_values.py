"""Arguments as JSON, or in Gemma's variant of it.

Python's literals are accepted too, since many templates show earlier calls in that form. A number
is passed on as it was written.
"""

import re
from dataclasses import dataclass

from pydantic_core import from_json

from thunderloom.domain.request import MAX_JSON_DEPTH
from thunderloom.engine.formats.arguments.base import escaping, quoted
from thunderloom.engine.formats.lark import Lark, literal
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner, Sink
from thunderloom.engine.formats.schema import Schema
from thunderloom.engine.formats.value_grammar import ValueGrammar

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
CONSTANTS = {"true": "true", "false": "false", "null": "null"}
CONSTANTS |= {"True": "true", "False": "false", "None": "null"}

_WORD = re.compile(r"[\w.+-]*")


@dataclass(frozen=True)
class JsonArguments:
    # Gemma writes strings between two of these, with no escapes, and leaves keys bare.
    raw_quote: str | None = None

    def parse(self, scan: Scanner, schema: Schema, out: Sink) -> Parsing[None]:
        yield from scan.skip_space()
        if (yield from scan.peek('"')):  # the object, encoded once more as a string
            out((yield from parse_string(scan)))
        else:
            yield from self.parse_value(scan, out)

    def grammar(self, lark: Lark, schema: Schema) -> str:
        if self.raw_quote is None:
            return lark.json({"type": "object"} | schema.node)
        return f'"{{" {_GemmaGrammar(lark, literal(self.raw_quote)).arguments(schema)} "}}"'

    def parse_value(self, scan: Scanner, out: Sink, depth: int = 0) -> Parsing[None]:
        if depth > MAX_JSON_DEPTH:
            raise ParseError(f"its arguments are nested more than {MAX_JSON_DEPTH} levels deep")
        yield from scan.skip_space()
        if bracket := (yield from scan.accept("{", "[")):
            yield from self._parse_container(scan, out, bracket, depth)
        elif (yield from self._is_at_string(scan)):
            yield from self._parse_string(scan, out)
        else:
            word = yield from scan.take_run(_WORD)
            if not (word in CONSTANTS or NUMBER.fullmatch(word)):
                raise ParseError(f"{word!r} is not a value") if word else scan.error("a value")
            out(CONSTANTS.get(word, word))

    def _parse_container(self, scan: Scanner, out: Sink, bracket: str, depth: int) -> Parsing[None]:
        close, separator = "}" if bracket == "{" else "]", ""
        out(bracket)
        while not (yield from scan.peek_past_space(close)):
            out(separator)
            if bracket == "{":
                yield from self._parse_key(scan, out)
            yield from self.parse_value(scan, out, depth + 1)
            if not (yield from scan.peek_past_space(close)):
                separator = (yield from scan.expect(",")) + " "
        out((yield from scan.expect(close)))

    def _parse_key(self, scan: Scanner, out: Sink) -> Parsing[None]:
        yield from scan.skip_space()
        if (yield from self._is_at_string(scan)):
            yield from self._parse_string(scan, out)
        elif self.raw_quote:
            out(quoted((yield from scan.take_until(":"))))
        else:
            raise scan.error('"')
        out((yield from scan.expect(":")) + " ")

    def _is_at_string(self, scan: Scanner) -> Parsing[bool]:
        return bool((yield from scan.peek('"', "'", self.raw_quote or '"')))

    def _parse_string(self, scan: Scanner, out: Sink) -> Parsing[None]:
        quote = yield from scan.expect('"', "'", self.raw_quote or '"')
        out('"')
        markers = (quote,) if quote == self.raw_quote else (quote, "\\")
        while (yield from scan.stream_until(markers, escaping(out))) == "\\":
            out(_as_json_escape((yield from scan.take(2))))
        yield from scan.expect(quote)
        out('"')


def parse_string(scan: Scanner) -> Parsing[str]:
    """Consume a whole JSON string, and return its value."""
    pieces: list[str] = []
    if not (yield from scan.peek_past_space('"', "'")):
        raise scan.error('"')
    yield from JsonArguments().parse_value(scan, pieces.append)
    try:
        return str(from_json("".join(pieces)))
    except ValueError as error:
        raise ParseError(f"a string is not valid JSON: {error}") from error


def _as_json_escape(escape: str) -> str:
    """An unknown escape, such as a regular expression's `\\d`, keeps its backslash."""
    if escape[1] in '"\\/bfnrtu':
        return escape
    return "'" if escape[1] == "'" else quoted(escape)[1:-1]


class _GemmaGrammar(ValueGrammar):
    separator = '","'
    sorts_keys = True

    def __init__(self, lark: Lark, quote: str) -> None:
        super().__init__(lark)
        self._quote = quote

    def member(self, name: str | None, schema: Schema) -> str:
        key = r"/[\w.$-][\w .$-]*:/" if name is None else literal(f"{name}:")
        return f"{key} {self.value(schema, '')}"

    def string(self, schema: Schema, close: str) -> str:
        return f"{self._quote} {self.text(schema, self._quote)}"

    def container(self, kind: str, schema: Schema, close: str) -> str:
        if kind == "object":
            return f'"{{" {self.members(schema)} "}}"'
        item = self.value(schema.child(schema.node.get("items")), "")
        return f'"[" {self.items(schema, item)} "]"'
