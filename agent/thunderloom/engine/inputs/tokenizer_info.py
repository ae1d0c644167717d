"""A model's tokenizer, with its chat format, its template and its default sampling settings."""

from functools import cached_property

from llguidance import LLTokenizer
from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.problem import Problem
from thunderloom.domain.request import REASONING_EFFORTS
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.formats.encoders import ENCODER_EFFORTS, ENCODERS, jinja_encoder
from thunderloom.engine.formats.families import chat_format_of
from thunderloom.engine.formats.markers import MarkerEscaper, find_markers, split_at_breaks
from thunderloom.engine.inputs.template import ChatTemplate
from thunderloom.engine.inputs.token_bytes import TokenBytes
from thunderloom.engine.loading.tokenizer import CHAT_ENCODER, TOOL_FAMILY
from thunderloom.engine.vision.tower import NO_TOWER, VisionTower
from thunderloom.models.spec.chat_features import lex


class TokenizerInfo:
    def __init__(
        self,
        tokenizer: TokenizerWrapper,
        defaults: Sampling,
        vocab_size: int,
        tower: VisionTower | Problem = NO_TOWER,
    ) -> None:
        """`vocab_size` is the width of the logits, which is often padded beyond the tokenizer's.

        `tower` is the vision tower, or why pictures are refused.
        """
        self.tower = tower
        self.tokenizer = tokenizer
        self.defaults = defaults
        self.vocab_size = vocab_size
        self.tokenizer_size = len(tokenizer)
        self.token_bytes = TokenBytes(tokenizer)
        added = tokenizer.get_added_vocab()
        # Such as Gemma 3's <image_soft_token>, in a checkpoint of its text model alone.
        self.texts_outside_model = [text for text, token in added.items() if token >= vocab_size]

        templates = tokenizer.chat_template or {}
        templates = {"default": templates} if isinstance(templates, str) else templates
        self._source = "\n".join(templates.values())
        self._encoder_family = tokenizer.init_kwargs.get(CHAT_ENCODER)
        encoder = ENCODERS.get(self._encoder_family) or (templates and jinja_encoder(templates))
        self.template = ChatTemplate(encoder, tokenizer.special_tokens_map) if encoder else None
        family = tokenizer.init_kwargs.get(TOOL_FAMILY)
        self.chat_format = chat_format_of(family, tokenizer, self._source, added)

        ends = {added[marker] for marker in self.chat_format.end_markers if marker in added}
        ends.update(tokenizer.eos_token_ids)
        self.eos_token_ids = frozenset(token for token in ends if token < vocab_size)

        backend, end_texts = tokenizer.backend_tokenizer, tokenizer.decode(sorted(ends))
        split_at_breaks(backend)
        markup = f"{self._source}\n{self.chat_format}\n{end_texts}"
        self.escaper = MarkerEscaper(find_markers(backend, markup, vocab_size))

    @cached_property
    def efforts(self) -> tuple[str, ...] | None:
        """The levels of reasoning that the template names. None if it reads no level."""
        if self._encoder_family in ENCODERS:
            return ENCODER_EFFORTS.get(self._encoder_family)
        variables, literals = lex(self._source)
        if "reasoning_effort" not in variables:
            return None
        quoted = {line.strip("'\"") for line in literals.splitlines()}
        return self.chat_format.efforts or tuple(e for e in REASONING_EFFORTS if e in quoted)

    @cached_property
    def llg_tokenizer(self) -> LLTokenizer:
        """Building it takes a second, so it waits for the first grammar."""
        size = max(self.vocab_size, self.tokenizer_size)
        return self.token_bytes.for_llguidance(size, sorted(self.eos_token_ids))
