"""A model's tokenizer, with its end-of-sequence ids and its default sampling settings."""

from contextlib import suppress
from functools import cached_property

import llguidance.hf
from llguidance import LLTokenizer
from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.formats.chat_format import HARMONY_MARKERS
from thunderloom.engine.formats.encoders import ENCODERS
from thunderloom.engine.loading.tokenizer import CHAT_ENCODER


class TokenizerInfo:
    def __init__(self, tokenizer: TokenizerWrapper, defaults: Sampling, vocab_size: int) -> None:
        """`vocab_size` is the width of the logits, which is often padded beyond the tokenizer's."""
        self.tokenizer = tokenizer
        self.defaults = defaults
        self.vocab_size = vocab_size
        self.tokenizer_size = len(tokenizer)
        self.chat_encoder = ENCODERS.get(tokenizer.init_kwargs.get(CHAT_ENCODER))
        added = tokenizer.get_added_vocab()
        # Such as Gemma 3's <image_soft_token>, in a checkpoint of its text model alone.
        self.texts_outside_model = [text for text, token in added.items() if token >= vocab_size]
        vocabulary = tokenizer.get_vocab()
        self.uses_harmony = all(marker in vocabulary for marker in HARMONY_MARKERS)
        eos_token_ids = set(tokenizer.eos_token_ids)
        if self.uses_harmony:  # early gpt-oss configs leave out the end of a call
            eos_token_ids |= {vocabulary["<|call|>"], vocabulary["<|return|>"]}
        self.eos_token_ids = frozenset(token for token in eos_token_ids if token < vocab_size)

    @cached_property
    def needs_content_parts(self) -> bool:
        """Whether the template, as some vision models' do, drops content that is a plain string."""
        text = "Thunderloom probe"

        def shows(content: object) -> bool:
            with suppress(Exception):  # a template may raise anything
                messages = [{"role": "user", "content": content}]
                return text in self.tokenizer.apply_chat_template(messages, tokenize=False)
            return False

        return not shows(text) and shows([{"type": "text", "text": text}])

    @cached_property
    def llg_tokenizer(self) -> LLTokenizer:
        """llguidance's tokenizer. Building it takes a second, so it waits for the first schema."""
        size = max(self.vocab_size, self.tokenizer_size)
        return llguidance.hf.from_tokenizer(
            self.tokenizer._tokenizer, size, sorted(self.eos_token_ids)
        )
