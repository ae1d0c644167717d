"""The markup around tool calls: how it is parsed, and its grammar."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from thunderloom.domain.request import Tool
from thunderloom.engine.formats.arguments.base import ArgumentSyntax
from thunderloom.engine.formats.lark import SPACE, Lark, literal, one_of
from thunderloom.engine.formats.reply import ParsedReply, ReplyRules
from thunderloom.engine.formats.scanner import Parsing, Scanner
from thunderloom.engine.formats.schema import Schema


class Tags(NamedTuple):
    open: str = ""
    close: str = ""


class CallSyntax(ABC):
    """A *block* is the opener, and the one or more calls that follow it."""

    only_at_start = False  # of the answer, because the opener is also ordinary text

    @property
    @abstractmethod
    def opener(self) -> str: ...

    @abstractmethod
    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        """Consume one block, with its opener."""

    @abstractmethod
    def grammar(self, lark: Lark, rules: ReplyRules) -> str | None:
        """One block, without its opener. None if the syntax has no grammar."""

    def openers(self, rules: ReplyRules) -> tuple[str, ...]:
        return (self.opener,)

    def is_call(self, scan: Scanner, rules: ReplyRules) -> Parsing[bool]:
        """Whether the opener that comes next begins a block, and is not quoted as code."""
        yield from ()
        return rules.needs_grammar or scan.previous != "`"


def enforced_schema(tool: Tool) -> Schema:
    return Schema.of(tool.parameters if tool.strict else {})


def parse_close(scan: Scanner, marker: str) -> Parsing[None]:
    """The end of the reply also closes a call whose arguments are complete."""
    yield from scan.skip_space()
    if marker and not (yield from scan.at_end()):
        yield from scan.expect(marker)


@dataclass(frozen=True)
class NamedCalls(CallSyntax):
    """`block.open` (`call.open` NAME `name_close` ARGUMENTS `call.close`)+ `block.close`."""

    call: Tags
    name_close: str  # empty if the arguments follow the name directly
    arguments: ArgumentSyntax
    block: Tags = Tags()  # noqa: RUF009
    name_prefix: str = ""
    # Between the name and `name_close`: the marker and the pattern of an id, which is dropped.
    call_id: tuple[str, str] | None = None
    name_ends: tuple[str, ...] = ()  # what else can follow the name
    omits_block_open: bool = False  # models of this family sometimes do

    @property
    def opener(self) -> str:
        return self.block.open or self.call.open

    def openers(self, rules: ReplyRules) -> tuple[str, ...]:
        is_lenient = self.omits_block_open and not rules.needs_grammar
        return (self.opener, self.call.open) if is_lenient else (self.opener,)

    def is_call(self, scan: Scanner, rules: ReplyRules) -> Parsing[bool]:
        if (yield from scan.peek(self.opener)):
            return (yield from super().is_call(scan, rules))
        heads = (self.call.open + tool.name + self.name_close for tool in rules.tools)
        return bool((yield from scan.peek(*heads)))

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        yield from scan.accept(self.block.open)
        while True:
            yield from self._parse_call(scan, reply)
            if not (self.block.open and (yield from scan.peek_past_space(self.call.open))):
                break
        if self.block.close:
            yield from parse_close(scan, self.block.close)

    def grammar(self, lark: Lark, rules: ReplyRules) -> str:
        each = (
            f"{self._name_grammar(lark, tool.name)} {SPACE} "
            + self.arguments.grammar(lark, enforced_schema(tool))
            for tool in rules.tools
        )
        call = lark.rule(f"{one_of(*each)} {SPACE} {literal(self.call.close)}")
        if not self.block.open:
            return call
        calls = f"{SPACE} ({literal(self.call.open)} {call} {SPACE})+"
        return f"{calls} {literal(self.block.close)}"

    def _parse_call(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        yield from scan.expect(self.call.open)
        yield from scan.skip_space()
        yield from scan.accept(self.name_prefix)
        ends = *filter(None, [self.name_close]), *self.name_ends, *(self.call_id or ())[:1]
        name = (yield from scan.take_until(*ends)).strip()
        if self.call_id:
            yield from scan.take_until(self.name_close, *self.name_ends)
        yield from scan.accept(self.name_close)
        reply.begin_call(name)
        yield from self.arguments.parse(scan, reply.rules.schema_of(name), reply.arguments)
        yield from parse_close(scan, self.call.close)
        reply.end_call()

    def _name_grammar(self, lark: Lark, name: str) -> str:
        call_id = f"({literal(self.call_id[0])} /{self.call_id[1]}/)?" if self.call_id else ""
        return lark.lexeme(
            f"{literal(self.name_prefix + name)} {call_id} {literal(self.name_close)}"
        )
