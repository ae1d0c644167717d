"""Structured output: constrains a reply to its grammar, with llguidance."""

import re
from dataclasses import dataclass, replace

import mlx.core as mx
import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.lark import UnsupportedSchemaError
from thunderloom.engine.formats.reply import ReplyRules

_LIMITS = LLParserLimits(verbose_errors=False)
_POSITION = re.compile(r"^at \d+\(\d+\): |^\s*\d* \|.*|^\s*\^+$", re.MULTILINE)


class _UnusableError(Exception):
    pass


@dataclass(frozen=True)
class Grammar:
    """An immutable position in a grammar."""

    _matcher: LLMatcher
    _field: str  # of the request, to blame if the grammar outgrows llguidance's limits

    def allowed_tokens(self, vocab_size: int) -> mx.array:
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        return mx.array(np.unpackbits(packed, count=vocab_size, bitorder="little")) > 0

    def after(self, token: int) -> "Grammar":
        matcher = self._matcher.deep_copy()
        if not matcher.consume_token(token) or matcher.is_error():
            cause = f"The schema cannot be followed: {_reason(matcher)}."
            raise ThunderloomError.in_field(self._field, cause, "Correct or simplify it.")
        return replace(self, _matcher=matcher)


def compile_grammar(
    chat_format: ChatFormat, rules: ReplyRules, opening: str, tokenizer: LLTokenizer
) -> Grammar | None:
    """The grammar, after the part of the reply that is already in the prompt."""
    field = "tools" if rules.json_schema is None else "json_schema"
    try:
        matcher = _matcher(chat_format, rules, tokenizer)
    except _UnusableError as error:
        raise _blame(chat_format, rules, tokenizer, error) from error
    if matcher is None:
        return None
    if not matcher.consume_tokens(tokenizer.greedy_tokenize(opening)):
        cause = "The assistant's last message does not begin what the request requires."
        raise ThunderloomError.in_field("messages", cause, "Correct it, or remove it.")
    return Grammar(matcher, field)


def _matcher(
    chat_format: ChatFormat, rules: ReplyRules, tokenizer: LLTokenizer
) -> LLMatcher | None:
    try:
        source = chat_format.grammar(rules)
    except UnsupportedSchemaError as error:
        raise _UnusableError(f"{error} cannot be enforced in this model's format") from error
    except (TypeError, ValueError, RecursionError) as error:
        raise _UnusableError("it is not a valid JSON schema") from error
    if source is None:
        return None
    matcher = LLMatcher(tokenizer, source, log_level=0, limits=_LIMITS)
    if not matcher.is_error():
        matcher.compute_bitmask()  # a schema that nothing can match fails only here
    if matcher.is_error():
        raise _UnusableError(_reason(matcher))
    return matcher


def _blame(
    chat_format: ChatFormat, rules: ReplyRules, tokenizer: LLTokenizer, error: _UnusableError
) -> ThunderloomError:
    """Compile each schema alone, to name the one at fault."""
    parts = [("json_schema", "The JSON schema", ChatFormat(), replace(rules, tools=()))]
    parts *= rules.json_schema is not None
    for tool in rules.tools:
        alone = ReplyRules((tool,), must_call=True)
        parts.append(("tools", f"The schema of {tool.name}", chat_format, alone))
    field, subject = "tools", "The tools' schemas"
    for part_field, part_subject, part_format, part_rules in parts:
        try:
            _matcher(part_format, part_rules, tokenizer)
        except _UnusableError as part_error:
            field, subject, error = part_field, part_subject, part_error
            break
    fix = (
        "Correct or simplify it." if field == "json_schema" else "Simplify it, or turn strict off."
    )
    return ThunderloomError.in_field(field, f"{subject} cannot be followed: {error}.", fix)


def _reason(matcher: LLMatcher) -> str:
    error = matcher.get_error()
    if "NoExtension" in error:
        return "no value can match it, as when it refers only to itself"
    return " ".join(_POSITION.sub("", error).split())[:300].rstrip(".")
