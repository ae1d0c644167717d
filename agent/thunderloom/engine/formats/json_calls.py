"""Calls that are JSON objects with a name and arguments: Hermes and Qwen, Mistral Nemo, Llama 3."""

from dataclasses import dataclass

from thunderloom.engine.formats.arguments.base import quoted
from thunderloom.engine.formats.arguments.json_values import JsonArguments, parse_string
from thunderloom.engine.formats.calls import CallSyntax, Tags, enforced_schema, parse_close
from thunderloom.engine.formats.lark import SPACE, Lark, literal, one_of
from thunderloom.engine.formats.reply import ParsedReply, ReplyRules
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner
from thunderloom.engine.formats.schema import Schema

_ARGUMENT_KEYS = ("arguments", "parameters")
_PYTHON_TAG = "<|python_tag|>"


@dataclass(frozen=True)
class JsonCalls(CallSyntax):
    tags: Tags
    is_list: bool = False  # the block is a JSON array of calls

    @property
    def opener(self) -> str:
        return self.tags.open

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        yield from scan.accept(self.opener)
        if (yield from scan.peek_past_space("[")):
            after = yield from scan.expect("[")
            while after != "]":
                yield from _parse_object(scan, reply)
                reply.end_call()
                after = yield from scan.expect(",", "]")
            yield from parse_close(scan, self.tags.close)
        else:
            yield from _parse_object(scan, reply)
            yield from parse_close(scan, self.tags.close)
            reply.end_call()

    def grammar(self, lark: Lark, rules: ReplyRules) -> str:
        members = _members_grammar(lark, rules, "arguments")
        if not self.is_list:
            return f'{SPACE} "{{" {members} "}}" {SPACE} {literal(self.tags.close)}'
        call_id = r'/, "id": "[a-zA-Z0-9]{9}"/?'
        call = lark.rule(f'"{{" {members} {call_id} "}}"')
        return f'{SPACE} "[" {call} (", " {call})* "]"'


class LlamaCalls(CallSyntax):
    """The whole answer is the call. Only its keys tell it from an answer that is JSON."""

    only_at_start = True
    opener = "{"

    def openers(self, rules: ReplyRules) -> tuple[str, ...]:
        return _PYTHON_TAG, self.opener

    def is_call(self, scan: Scanner, rules: ReplyRules) -> Parsing[bool]:
        if (yield from scan.peek(_PYTHON_TAG)):
            return True
        scan.mark()
        try:
            return (yield from _starts_like_call(scan, rules))
        except ParseError:
            return False
        finally:
            scan.rewind()

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        yield from scan.accept(_PYTHON_TAG)
        while True:
            yield from _parse_object(scan, reply)
            reply.end_call()
            yield from scan.accept(";")
            if not (yield from scan.peek_past_space("{")):
                return

    def grammar(self, lark: Lark, rules: ReplyRules) -> str:
        return f'{_members_grammar(lark, rules, "parameters")} "}}"'


def _starts_like_call(scan: Scanner, rules: ReplyRules) -> Parsing[bool]:
    yield from scan.expect("{")
    name = None
    while (key := (yield from _parse_key(scan))) in ("type", "name"):
        value = yield from parse_string(scan)
        name = value if key == "name" else name
        if name and rules.tool(name) and rules.json_schema is None:
            return True
        yield from scan.expect(",")
    return name is not None and key in _ARGUMENT_KEYS


def _parse_key(scan: Scanner) -> Parsing[str]:
    key = yield from parse_string(scan)
    yield from scan.expect(":")
    return key


def _parse_object(scan: Scanner, reply: ParsedReply) -> Parsing[None]:
    """The arguments stream if the name comes first, as it nearly always does."""
    syntax, name, has_arguments = JsonArguments(), None, False
    early_arguments: list[str] = []
    after = yield from scan.expect("{")
    while after != "}":
        key = yield from _parse_key(scan)
        if key == "name" and name is None:
            name = yield from parse_string(scan)
            reply.begin_call(name)
            reply.arguments("".join(early_arguments))
        elif key in _ARGUMENT_KEYS and not has_arguments:
            has_arguments = True
            out = early_arguments.append if name is None else reply.arguments
            yield from syntax.parse(scan, Schema.of({}), out)
        elif key in ("id", "type"):
            yield from syntax.parse_value(scan, lambda _: None)
        else:
            raise ParseError(f"{key!r} stands outside its arguments")
        after = yield from scan.expect(",", "}")
    if name is None:
        raise ParseError("it names no tool")
    if not has_arguments:
        reply.arguments("{}")


def _members_grammar(lark: Lark, rules: ReplyRules, key: str) -> str:
    each = (
        literal(f'"name": {quoted(tool.name)}, "{key}": ')
        + f" {JsonArguments().grammar(lark, enforced_schema(tool))}"
        for tool in rules.tools
    )
    return lark.rule(one_of(*each))
