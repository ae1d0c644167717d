"""A chat format: how a family marks reasoning and tool calls, as a parser and a grammar."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from thunderloom.engine.formats.calls import CallSyntax, Tags
from thunderloom.engine.formats.lark import ANSWER_SEPARATORS, SPACE, Lark, literal, one_of, without
from thunderloom.engine.formats.reply import ParsedReply, ReplyRules
from thunderloom.engine.formats.scanner import ParseError, Parsing, Scanner, Sink

_NEWLINES = re.compile(r"\n*")


@dataclass(frozen=True)
class ChatFormat:
    """Reasoning, then text and calls in any order. The default is plain text."""

    calls: CallSyntax | None = None
    reasoning: Tags | None = None
    silent: tuple[str, ...] = ()  # markers that are dropped
    end_markers: tuple[str, ...] = ()  # they end a reply, though configs often leave them out
    before_calls: str = ""  # what stands between an empty answer and the first call
    # How a template needs the id of an earlier call: from the id, the tool and the call's number.
    call_id: Callable[[str, str, int], str] | None = None
    instructions: str = ""  # how to write a call, for templates that do not say
    efforts: tuple[str, ...] = ()  # the levels of reasoning, if the template does not list them

    @property
    def open_answer(self) -> str:
        """What follows the prompt or the reasoning, to rule out anything but text."""
        return ""

    @property
    def open_call(self) -> str:
        return self.before_calls + self.calls.opener if self.calls else ""

    def parse(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        """MiniMax M3 begins with only the closing tag when it does not reason."""
        if self.reasoning and (yield from scan.peek_past_space(*self.reasoning)):
            yield from scan.skip_space()
            yield from scan.accept(self.reasoning.open)
            yield from self._parse_reasoning(scan, reply, self.reasoning.close)
        yield from self._parse_answer(scan, reply)

    def grammar(self, rules: ReplyRules) -> str | None:
        """The grammar of a whole reply. None if its calls have none, and are only checked."""
        lark, block, opener = Lark(), "", ""
        gap = one_of('"\\n"', *map(literal, self.silent)) + "{0,4}"
        if self.calls and rules.tools:
            if (body := self.calls.grammar(lark, rules)) is None:
                return (
                    self.grammar(ReplyRules(json_schema=rules.json_schema))
                    if rules.json_schema
                    else None
                )
            opener = literal(self.calls.opener)
            more = "" if self.calls.only_at_start else f"({SPACE} {opener} {lark.rule(body)})*"
            block = lark.rule(f"{body} {more} {gap}")

        answers = [f"{gap} {opener} {block}"] if block else []
        if rules.json_schema is not None:
            ending = gap if self.silent else ""
            answers.append(f"{lark.json(rules.json_schema, ANSWER_SEPARATORS)} {ending}")
        elif not rules.must_call:
            answers = self._free_answers(lark, opener, block)
        is_free = rules.json_schema is None and not rules.must_call
        answer = lark.rule(f"{gap if self.silent and not is_free else ''} {one_of(*answers)}")
        if self.reasoning is None or is_free:  # free text includes any reasoning
            return lark.source(answer)

        start, close = map(literal, self.reasoning)
        after = [f"{lark.text_through(close)} {gap} {answer}"]
        if block and self.calls and not self.calls.only_at_start:
            after.append(f"{lark.text_through(opener)} {block}")
        return lark.source(f"{close}? {answer} | {start} {one_of(*after)}")

    def _free_answers(self, lark: Lark, opener: str, block: str) -> list[str]:
        if self.calls and self.calls.only_at_start:
            openers = one_of(*map(literal, self.calls.openers(ReplyRules())))
            text = f"/(?s:.*)/ & ~(/\\s*/ {openers} /(?s:.*)/)"
            return [lark.lexeme(text), f"{opener} {block}"]
        return [lark.lexeme(without(opener)), f"{lark.text_through(opener)} {block}"]

    def _parse_reasoning(self, scan: Scanner, reply: ParsedReply, close: str) -> Parsing[None]:
        has_markup = self.calls and reply.rules.tools and not self.calls.only_at_start
        openers = self.calls.openers(reply.rules) if self.calls and has_markup else ()
        out, reply.is_reasoning = _TrailingSpace(reply.reasoning), True
        yield from scan.take_run(_NEWLINES)
        while (marker := (yield from scan.stream_until((close, *openers), out.add))) in openers:
            reply.is_reasoning = False
            if (yield from self._ends_with_calls(scan, reply.rules)):
                return
            reply.is_reasoning = True
            out.add((yield from scan.take(len(marker or ""))))
        reply.is_reasoning = False
        yield from scan.accept(close)
        yield from scan.take_run(_NEWLINES)

    def _ends_with_calls(self, scan: Scanner, rules: ReplyRules) -> Parsing[bool]:
        """Whether the rest of the reply is calls. If more follows, they were only thought about."""
        assert self.calls
        if rules.needs_grammar:  # the grammar allows nothing else
            return True
        scan.mark()
        try:
            trial = ParsedReply(ReplyRules(rules.tools), "")
            while (yield from scan.peek(*self.calls.openers(rules))):
                yield from self.calls.parse(scan, trial)
                yield from scan.skip_space()
            return (yield from scan.at_end())
        except ParseError:
            # A call that breaks off is an error, unlike a mere mention of its opener.
            return scan.is_closed and bool(trial.take().call_deltas) and (yield from scan.at_end())
        finally:
            scan.rewind()

    def _parse_answer(self, scan: Scanner, reply: ParsedReply) -> Parsing[None]:
        rules, calls = reply.rules, self.calls if reply.rules.tools else None
        if calls is None:
            while marker := (yield from scan.stream_until(self.silent, reply.text)):
                yield from scan.accept(marker)
            return
        out, openers = _TrailingSpace(reply.text), calls.openers(rules)
        only_at_start = calls.only_at_start or rules.json_schema is not None
        while marker := (yield from self._next_marker(scan, openers, only_at_start, out)):
            if marker in self.silent:
                yield from scan.accept(marker)
            elif (yield from calls.is_call(scan, rules)):
                out.drop()
                yield from calls.parse(scan, reply)
                yield from scan.skip_space()
            else:
                out.add((yield from scan.take(len(marker))))
        out.flush()

    def _next_marker(
        self, scan: Scanner, openers: tuple[str, ...], only_at_start: bool, out: "_TrailingSpace"
    ) -> Parsing[str | None]:
        if not only_at_start:
            return (yield from scan.stream_until((*openers, *self.silent), out.add))
        if not out.has_text and (opener := (yield from scan.peek_past_space(*openers))):
            out.add((yield from scan.skip_space()))
            return opener
        return (yield from scan.stream_until(self.silent, out.add))


class _TrailingSpace:
    """Holds back trailing white space, which is only layout if a marker follows."""

    def __init__(self, out: Sink) -> None:
        self.has_text = False
        self._out = out
        self._space = ""

    def add(self, piece: str) -> None:
        if text := piece.rstrip():
            self._out(self._space + text)
            self._space, self.has_text = "", True
        self._space += piece[len(text) :]

    def drop(self) -> None:
        self._space = ""

    def flush(self) -> None:
        self._out(self._space)
