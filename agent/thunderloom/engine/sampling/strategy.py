"""Ordinary sampling, as a decoding strategy. Beam search is the other one."""

import secrets
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import mlx.core as mx

from thunderloom.domain.request import Token
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.outputs.detokenizer import IncrementalDetokenizer
from thunderloom.engine.sampling.batch import Place, Wanted, row_of
from thunderloom.engine.sampling.filters import Filters
from thunderloom.engine.sampling.logits_processors import LogitsProcessors, only_allowed
from thunderloom.engine.sampling.sampled_tokens import SampledToken
from thunderloom.engine.sampling.sampler import Draw
from thunderloom.protocol.worker import ReplyPart, ResumeState


@dataclass(frozen=True)
class DecodeResult:
    """What a sampled token leads to: the events to emit, and the model's next input."""

    parts: Sequence[ReplyPart] = ()
    token: int | None = None  # append this token
    restart: Sequence[int] | None = None  # or replace the whole sequence, prompt included
    is_last: bool = False


class SequentialSampling:
    """Samples a request's sequences one after another, a token at a time."""

    def __init__(self, request: ProcessedRequest, resume: ResumeState) -> None:
        """Replay earlier tokens without emitting them, to restore the detokenizer's state."""
        self._request = request
        self.logprobs = request.sampling.logprobs
        self._filters = Filters.of(request.sampling)
        seed = request.sampling.seed
        self._seed = secrets.randbits(63) if seed is None else seed
        self._detokenizer = IncrementalDetokenizer(
            request, len(resume.sequences) - 1, perf_counter()
        )
        self._processors = LogitsProcessors(
            request.sampling, request.prompt.tokens, request.tokenizer_info.eos_token_ids
        )
        self._grammar = request.grammar
        # The tokens that end reasoning, once its budget is spent.
        self._forced: deque[int] = deque()
        for token in resume.sequences[-1]:
            self._add_token(SampledToken(token))
        self._detokenizer.last_token_s -= resume.since_last_token_ms / 1000

    @property
    def is_plain(self) -> bool:
        """Whether logits are sampled as they are, from now to the end of this sequence."""
        return (
            not self._grammar
            and not self._request.reasoning_budget
            and self._processors.is_idle(len(self._detokenizer.tokens))
        )

    def wanted(self, logits: mx.array, place: Place) -> Wanted:
        """What the batched sampler needs for the next token, whose logits are at `place`."""
        processed = None if self.is_plain else self._process(row_of(logits, place))
        return Wanted(self.draw(), processed, self.logprobs)

    def draw(self, ahead: int = 0) -> Draw:
        """How to choose the next token, or the one that many after it."""
        return self.draw_at(len(self._detokenizer.tokens) + ahead)

    def draw_at(self, position: int) -> Draw:
        """`position` counts from the start of the reply."""
        return Draw(self._filters, f"{self._seed}:{self._detokenizer.sequence}:{position}")

    def advance(self, sampled: SampledToken) -> DecodeResult:
        request, detokenizer = self._request, self._detokenizer
        event = self._add_token(sampled)
        if detokenizer.ended is None:
            return DecodeResult([event], token=sampled.token)
        if detokenizer.sequence + 1 == request.sampling.num_sequences:
            return DecodeResult([event, detokenizer.ended], token=sampled.token, is_last=True)
        self._detokenizer = IncrementalDetokenizer(
            request, detokenizer.sequence + 1, perf_counter()
        )
        self._grammar, self._forced = request.grammar, deque()
        return DecodeResult([event, detokenizer.ended], restart=request.prompt.tokens)

    def _process(self, logits: mx.array) -> mx.array:
        """Lazily apply the logits processors and the grammar to the next token's row."""
        if self._forced:
            only = mx.arange(logits.shape[-1]) == self._forced[0]
            return mx.where(only, logits, -mx.inf)
        return only_allowed(self._processors.apply(logits, self._detokenizer.tokens), self._grammar)

    def _add_token(self, sampled: SampledToken) -> Token:
        if self._grammar:
            self._grammar = self._grammar.after(sampled.token)
        event = self._detokenizer.add(sampled)
        if self._forced:
            self._forced.popleft()
        elif self._is_over_budget():
            self._forced += self._reasoning_end()
        return event

    def _is_over_budget(self) -> bool:
        budget, detokenizer = self._request.reasoning_budget, self._detokenizer
        return bool(budget and len(detokenizer.tokens) >= budget and detokenizer.can_end_reasoning)

    def _reasoning_end(self) -> list[int]:
        prompt, tokenizer = self._request.prompt, self._request.tokenizer_info.tokenizer
        assert prompt.chat_format.reasoning
        answer = "" if prompt.rules.tools else prompt.chat_format.open_answer
        text = prompt.chat_format.reasoning.close + answer
        return list(tokenizer.encode(text, add_special_tokens=False))
