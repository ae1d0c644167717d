"""The interface of a decoding strategy, and ordinary sampling. Beam search is the other one."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

import mlx.core as mx

from thunderloom.domain.request import Token
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.outputs.detokenizer import IncrementalDetokenizer
from thunderloom.engine.sampling.logits_processors import LogitsProcessors, only_allowed
from thunderloom.engine.sampling.sampled_tokens import SampledToken, pack_sampled, unpack_sampled
from thunderloom.engine.sampling.sampler import Sampler
from thunderloom.protocol.worker import ReplyPart, ResumeState


@dataclass(frozen=True)
class DecodeResult:
    """What a sampled token leads to: the events to emit, and the model's next input."""

    parts: Sequence[ReplyPart] = ()
    token: int | None = None  # append this token
    restart: Sequence[int] | None = None  # or replace the whole sequence, prompt included
    is_last: bool = False


class DecodingStrategy(Protocol):
    def sample(self, logits: mx.array) -> list[mx.array]:
        """Lazily reduce the logits to the few small arrays that `advance` needs."""

    def advance(self, packed: Sequence[mx.array]) -> DecodeResult: ...


class SequentialSampling:
    """Samples a request's sequences one after another, a token at a time."""

    def __init__(self, request: ProcessedRequest, resume: ResumeState) -> None:
        """Replay earlier tokens without emitting them, to restore the detokenizer's state."""
        self._request = request
        self._sampler = Sampler(request.sampling)
        self._detokenizer = IncrementalDetokenizer(
            request, len(resume.sequences) - 1, perf_counter()
        )
        self._processors = LogitsProcessors(
            request.sampling, request.prompt.tokens, request.tokenizer_info.eos_token_ids
        )
        self._grammar = request.grammar
        self._forced: deque[int] = (
            deque()
        )  # the tokens that end reasoning, once its budget is spent
        for token in resume.sequences[-1]:
            self._add_token(SampledToken(token))
        self._detokenizer.last_token_s -= resume.since_last_token_ms / 1000

    def sample(self, logits: mx.array) -> list[mx.array]:
        detokenizer = self._detokenizer
        if self._forced:
            return pack_sampled(
                logits, mx.array([self._forced[0]]), self._request.sampling.logprobs
            )
        processed = only_allowed(self._processors.apply(logits, detokenizer.tokens), self._grammar)
        token = self._sampler.sample(processed, detokenizer.sequence, len(detokenizer.tokens))
        return pack_sampled(logits, token, self._request.sampling.logprobs)

    def advance(self, packed: Sequence[mx.array]) -> DecodeResult:
        request, detokenizer = self._request, self._detokenizer
        (sampled,) = unpack_sampled(packed)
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
