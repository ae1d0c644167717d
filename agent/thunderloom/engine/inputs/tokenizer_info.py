"""A model's tokenizer, with its end-of-sequence ids and its default sampling settings."""

from functools import cached_property

import llguidance.hf
from llguidance import LLTokenizer
from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.formats.chat_format import HARMONY_MARKERS


class TokenizerInfo:
    def __init__(self, tokenizer: TokenizerWrapper, defaults: Sampling, vocab_size: int) -> None:
        """`vocab_size` is the width of the logits, which is often padded beyond the tokenizer's."""
        self.tokenizer = tokenizer
        self.defaults = defaults
        self.vocab_size = vocab_size
        self.tokenizer_size = len(tokenizer)
        vocabulary = tokenizer.get_vocab()
        self.uses_harmony = all(marker in vocabulary for marker in HARMONY_MARKERS)
        eos_token_ids = set(tokenizer.eos_token_ids)
        if self.uses_harmony:  # early gpt-oss configs leave out the end of a call
            eos_token_ids |= {vocabulary["<|call|>"], vocabulary["<|return|>"]}
        self.eos_token_ids = frozenset(token for token in eos_token_ids if token < vocab_size)

    @cached_property
    def llg_tokenizer(self) -> LLTokenizer:
        """llguidance's tokenizer. Building it takes a second, so it waits for the first schema."""
        size = max(self.vocab_size, self.tokenizer_size)
        return llguidance.hf.from_tokenizer(
            self.tokenizer._tokenizer, size, sorted(self.eos_token_ids)
        )
