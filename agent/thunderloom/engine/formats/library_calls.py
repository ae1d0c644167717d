"""Calls in a rarer syntax that mlx-lm parses. They arrive whole, and have no grammar."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thunderloom.engine.formats.calls import CallSyntax, Tags
from thunderloom.engine.formats.lark import Lark, UnsupportedSchemaError
from thunderloom.engine.formats.reply import ParsedReply, ReplyRules
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner


@dataclass(frozen=True)
class LibraryCalls(CallSyntax):
    tags: Tags
    parse_calls: Callable[[str, list[dict[str, Any]]], Any]  # one or a list of {name, arguments}

    @property
    def opener(self) -> str:
        return self.tags.open

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        body: list[str] = []
        yield from scan.accept(self.opener)
        yield from scan.stream_until((self.tags.close,), body.append)
        yield from scan.expect(self.tags.close)
        try:
            found = self.parse_calls("".join(body), [t.declaration for t in reply.rules.tools])
            calls = [
                (str(call["name"]), json.dumps(call.get("arguments") or {}, ensure_ascii=False))
                for call in (found if isinstance(found, list) else [found])
            ]
        except Exception as error:  # each of mlx-lm's parsers fails in its own way
            raise ParseError(str(error)) from error
        if not calls:
            raise ParseError("it names no tool")
        for name, arguments in calls:
            reply.begin_call(name)
            reply.arguments(arguments)
            reply.end_call()

    def grammar(self, lark: Lark, rules: ReplyRules) -> None:
        if any(tool.strict for tool in rules.tools):
            raise UnsupportedSchemaError("strict")
