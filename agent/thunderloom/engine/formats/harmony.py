"""gpt-oss's format, Harmony. A reply is a series of messages, each with a header."""

import re
from dataclasses import dataclass

from thunderloom.domain.request import Tool
from thunderloom.engine.formats.arguments.json_values import JsonArguments
from thunderloom.engine.formats.calls import Tags, enforced_schema, parse_close
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.lark import ANSWER_SEPARATORS, Lark, literal, one_of, without
from thunderloom.engine.formats.reply import ParsedReply, ReplyRules
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner

_MESSAGE, _END, _NEXT = "<|message|>", "<|end|>", "<|start|>assistant"
_ANALYSIS = Tags(f"<|channel|>analysis{_MESSAGE}", _END + _NEXT)
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")


@dataclass(frozen=True)
class Harmony(ChatFormat):
    reasoning: Tags | None = _ANALYSIS
    end_markers: tuple[str, ...] = ("<|call|>", "<|return|>")
    efforts: tuple[str, ...] = ("low", "medium", "high")

    @property
    def open_answer(self) -> str:
        return f"<|channel|>final{_MESSAGE}"

    @property
    def open_call(self) -> str:
        return "<|channel|>commentary to=functions."

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        ends = _END, *self.end_markers
        while True:
            pieces: list[str] = []
            has_body = yield from scan.stream_until((_MESSAGE,), pieces.append)
            header = "".join(pieces)
            recipient = _RECIPIENT.search(header)
            if not has_body:
                if recipient:
                    raise ParseError("it has no arguments")
                return
            yield from scan.accept(_MESSAGE)
            if recipient:
                reply.begin_call(recipient[1])
                schema = reply.rules.schema_of(recipient[1])
                yield from JsonArguments().parse(scan, schema, reply.arguments)
                yield from parse_close(scan, (yield from scan.peek_past_space(*ends)) or _END)
                reply.end_call()
            else:
                reply.is_reasoning = "analysis" in header
                out = reply.reasoning if reply.is_reasoning else reply.text
                yield from scan.stream_until(ends, out)
                reply.is_reasoning = False

    def grammar(self, rules: ReplyRules) -> str:
        lark = Lark()
        message = f"{lark.text_through(literal(_END))} {literal(_NEXT)}"
        answers = [_call_grammar(lark, tool) for tool in rules.tools]
        if rules.json_schema is not None:
            text = lark.json(rules.json_schema, ANSWER_SEPARATORS)
            answers.append(f"{literal(self.open_answer)} {text}")
        elif not rules.must_call:
            answers.append(f"{literal(self.open_answer)} {lark.lexeme(without(literal(_END)))}")
        preamble = f"({literal(f'<|channel|>commentary{_MESSAGE}')} {message})?"
        preamble *= rules.json_schema is None
        return lark.source(f"({literal(_ANALYSIS.open)} {message})? {preamble} {one_of(*answers)}")


def _call_grammar(lark: Lark, tool: Tool) -> str:
    recipient, channel = f" to=functions.{tool.name}", "<|channel|>commentary"
    head = one_of(literal(recipient + channel), literal(channel + recipient))
    header = lark.lexeme(f'{head} (" json" | " "? "<|constrain|>json")? {literal(_MESSAGE)}')
    return f"{header} {JsonArguments().grammar(lark, enforced_schema(tool))}"
