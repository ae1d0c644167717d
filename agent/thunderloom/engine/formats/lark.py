"""Builds a grammar in llguidance's dialect of Lark."""

import json
from typing import Any

ANY_TEXT = "/(?s:.*)/"
SPACE = r"/[ \n]{1,3}/?"  # bounded, or a small model could fill its reply with it

# The separators of JSON, as regular expressions.
ANSWER_SEPARATORS = ", ", ": "
ARGUMENT_SEPARATORS = ", ?", ": ?"  # some families were trained on compact JSON


class UnsupportedSchemaError(Exception):
    """A schema asks for something that this format's grammar cannot guarantee."""


class Lark:
    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}

    def reserve(self) -> str:
        """Name a rule that `define` will complete, so that it can refer to itself."""
        name = f"r{len(self._definitions)}"
        self._definitions[name] = ""
        return name

    def define(self, name: str, body: str) -> str:
        self._definitions[name] = f"{name}: {body}"
        return name

    def rule(self, body: str) -> str:
        return self.define(self.reserve(), body)

    def lexeme(self, body: str, *, lazy: bool = False) -> str:
        """Match as one lexeme. The lexer never backtracks, so lexemes should not end early."""
        name = self.reserve()
        header = f"{name}[lazy]" if lazy else name
        self._definitions[name] = f"{header}: {name.upper()}\n{name.upper()}: {body}"
        return name

    def text_through(self, end: str) -> str:
        """Any text, up to and including the first `end`."""
        return self.lexeme(f"{ANY_TEXT} {end}", lazy=True)

    def json(
        self, schema: dict[str, Any], separators: tuple[str, str] = ARGUMENT_SEPARATORS
    ) -> str:
        layout = dict(zip(("item_separator", "key_separator"), separators, strict=True))
        options = {"whitespace_flexible": False, "coerce_one_of": True} | layout
        options["json_allow_general_unicode_escapes"] = True
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': options})}")

    def source(self, start: str) -> str:
        # With forcing, only one tokenization of a marker would be allowed.
        header = '%llguidance {"no_forcing": true}', f"start: {start}"
        return "\n".join((*header, *self._definitions.values()))


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def one_of(*expressions: str) -> str:
    return f"({' | '.join(expressions)})"


def without(marker: str) -> str:
    """Any text that does not contain the marker."""
    return f"({ANY_TEXT} & ~({ANY_TEXT} {marker} {ANY_TEXT}))"
