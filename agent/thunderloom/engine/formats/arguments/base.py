"""The interface of an argument syntax."""

import json
from typing import Protocol

from thunderloom.engine.formats.lark import Lark
from thunderloom.engine.formats.scanner import Parsing, Scanner, Sink
from thunderloom.engine.formats.schema import Schema


class ArgumentSyntax(Protocol):
    def parse(self, scan: Scanner, schema: Schema, out: Sink) -> Parsing[None]:
        """Consume a call's arguments, and write them to `out` as a JSON object."""

    def grammar(self, lark: Lark, schema: Schema) -> str: ...


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def escaping(out: Sink) -> Sink:
    """A sink for the characters of a JSON string."""
    return lambda text: out(quoted(text)[1:-1])
