"""Structured output: constrains an answer to a JSON schema, with llguidance."""

import json
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from llguidance import LLMatcher, LLTokenizer

from thunderloom.domain.problem import ThunderloomError

# Unconstrained, a small model can fill its whole reply with white space.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class JsonGrammar:
    """An immutable position in a JSON schema's grammar."""

    _matcher: LLMatcher

    @classmethod
    def compile(cls, schema: dict[str, Any], tokenizer: LLTokenizer) -> "JsonGrammar":
        try:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=_LAYOUT)
        except ValueError as error:
            raise _unusable(str(error)) from error
        return cls(_checked(LLMatcher(tokenizer, grammar, log_level=0)))

    def mask(self, logits: mx.array) -> mx.array:
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(packed, count=logits.shape[-1], bitorder="little")
        return mx.where(mx.array(allowed) > 0, logits, -mx.inf)

    def after(self, token: int) -> "JsonGrammar":
        """Raises if the grammar has outgrown llguidance's limits."""
        matcher = _checked(self._matcher).deep_copy()
        matcher.consume_token(token)
        return JsonGrammar(_checked(matcher))


def _checked(matcher: LLMatcher) -> LLMatcher:
    if matcher.is_error():
        raise _unusable(matcher.get_error())
    return matcher


def _unusable(reason: str) -> ThunderloomError:
    cause = f"The JSON schema cannot be followed: {reason.strip().splitlines()[0][:300]}"
    return ThunderloomError.in_field("json_schema", cause, "Correct or simplify it.")
