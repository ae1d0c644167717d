"""Keeps a turn marker that stands in a message as plain text.

A noncharacter is put inside each such marker before the template sees it. The tokenizer splits the
text there and drops the noncharacter, so the marker's own token can never be made.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import Sequence, Split

TOKEN_BREAK = "\ufdd0"

_T = TypeVar("_T")
_CONTROL_TOKEN = re.compile(r"</?[|｜].*>|<.*[|｜]>")


def split_at_breaks(tokenizer: Tokenizer) -> None:
    steps = [Split(TOKEN_BREAK, "removed"), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = Sequence([step for step in steps if step is not None])


def find_markers(tokenizer: Tokenizer, markup: str, vocab_size: int) -> Iterable[str]:
    """The added tokens that structure a chat. Others, such as Gemma's `<table>`, are just text."""
    for token, added in tokenizer.get_added_tokens_decoder().items():
        text = added.content
        is_marker = added.special or _CONTROL_TOKEN.fullmatch(text) or text in markup
        if is_marker and token < vocab_size and len(text.strip()) > 1 and not text.isalnum():
            yield text


class MarkerEscaper:
    def __init__(self, markers: Iterable[str]) -> None:
        self._markers = frozenset(markers)
        self._lengths = sorted({len(marker) for marker in self._markers})
        # A vocabulary may have thousands of reserved tokens, but they begin in only a few ways.
        starts = {marker[:2] for marker in self._markers}
        each = (
            f"{re.escape(first)}(?={re.escape(second)})" for first, second in map(tuple, starts)
        )
        self._starts = re.compile("|".join(each) or "(?!)")

    def escape(self, value: _T) -> _T:
        """Escape every string in a JSON value."""
        escaped: Any = value
        if isinstance(value, str):
            escaped = self._starts.sub(self._break_marker, value)
        elif isinstance(value, dict):
            escaped = {self.escape(key): self.escape(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            escaped = [self.escape(item) for item in value]
        return cast(_T, escaped)

    def _break_marker(self, found: re.Match[str]) -> str:
        text, at = found.string, found.start()
        is_marker = any(text[at : at + length] in self._markers for length in self._lengths)
        return found[0] + TOKEN_BREAK * is_marker
