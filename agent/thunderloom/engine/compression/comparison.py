"""Compares link compressions: one passage runs uncompressed and then under each, for its logits."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import isfinite

import mlx.core as mx

from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.tuning import Compression
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loop.step import UNCOMPRESSED, Close, Open, Step
from thunderloom.engine.outputs.reporter import Reporter
from thunderloom.protocol import worker

PASSAGE = (
    "The ferry left the island at six every morning, and for thirty years the same woman had "
    "steered it. She knew where the sand moved after a storm, and which of her passengers would "
    "arrive late. One day in November the fog was so thick that she could not see the front of "
    "the boat. She stopped the engine, opened the window and listened. Somewhere to the left a "
    "dog was barking, and she knew that it belonged to the baker, whose shop stood next to the "
    'harbour. "We are nearly there," she said. Ten minutes later the ferry touched the pier, '
    "exactly on time, and nobody on board had noticed anything unusual."
)
MAX_TOKENS = 128
_STEP_TOKENS = 16  # each comes back with a whole vocabulary of logits

_caches = count(-1, -1)  # the scheduler's own numbers are never negative


@dataclass
class _Totals:
    """One compression's totals over the positions that have returned so far."""

    compression: Compression
    link_bytes: int = 0
    divergence: float = 0.0
    agreed: int = 0


class CompressionComparison:
    """Holds one KV cache at a time, and the uncompressed log-probabilities."""

    def __init__(
        self, command: worker.Compare, tokenizer_info: TokenizerInfo, context_tokens: int
    ) -> None:
        tokens = tokenizer_info.tokenizer.encode(PASSAGE)[: min(MAX_TOKENS, context_tokens)]
        self._length = len(tokens)
        self._chunks = [
            tuple(tokens[start : start + _STEP_TOKENS])
            for start in range(0, len(tokens), _STEP_TOKENS)
        ]
        self._cache = next(_caches)
        self._totals = [_Totals(item) for item in (UNCOMPRESSED, *command.compressions)]
        self._unsent = deque(self._steps())
        self._begun = False
        self._taken = 0
        self._expected: list[mx.array] = []

    def next_step(self) -> Step | None:
        self._begun = True
        return self._unsent.popleft() if self._unsent else None

    def cancel(self) -> None:
        """Drop every step but the one that frees the cache. The result is then empty."""
        if self._unsent:
            opening = () if self._begun else (Open(cache=self._cache),)
            self._unsent = deque([Step((*opening, Close(cache=self._cache)), self._cache)])

    def process_step(
        self, step: Step, logits: mx.array | None, link_bytes: int
    ) -> worker.Compared | None:
        """Record a finished step. Steps return in order, and the last one gives the result."""
        if not step.tokens:
            whole = self._taken == len(self._totals) * len(self._chunks)
            return worker.Compared(effects=tuple(map(self._effect, self._totals)) if whole else ())
        if not step.needs_logits or logits is None:
            return None
        number, chunk = divmod(self._taken, len(self._chunks))
        self._taken += 1
        found = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
        if number == 0:
            self._expected.append(found)
        totals, expected = self._totals[number], self._expected[chunk]
        probabilities = mx.exp(expected)
        totals.link_bytes += link_bytes
        totals.divergence += float(
            mx.where(probabilities > 0, probabilities * (expected - found), 0).sum()
        )
        totals.agreed += int(mx.equal(expected.argmax(-1), found.argmax(-1)).sum())
        return None

    def _steps(self) -> Iterator[Step]:
        opening, closing = Open(cache=self._cache), Close(cache=self._cache)
        # A tensor stage's all-reduce bytes are counted a step late. With this lead-in, the first
        # pass is charged for the end of an earlier one, just as the others are.
        yield Step((opening,), self._cache, (self._chunks[-1],))
        for totals in self._totals:
            for index, chunk in enumerate(self._chunks):
                operations = () if index else (closing, opening)
                yield Step(operations, self._cache, (chunk,), True, totals.compression)
        yield Step((closing,), self._cache)

    def _effect(self, totals: _Totals) -> CompressionEffect:
        plain_bytes, divergence = self._totals[0].link_bytes, totals.divergence / self._length
        return CompressionEffect(
            compression=totals.compression,
            link_bytes_per_token=totals.link_bytes / self._length,
            saved=1 - totals.link_bytes / plain_bytes if plain_bytes else 0.0,
            kl_divergence=max(0.0, divergence) if isfinite(divergence) else None,
            top1_agreement=totals.agreed / self._length,
        )


class ComparisonQueue:
    """Runs the requested comparisons one at a time."""

    def __init__(
        self, tokenizer_info: TokenizerInfo, context_tokens: int, reporter: Reporter
    ) -> None:
        self._tokenizer_info = tokenizer_info
        self._context_tokens = context_tokens
        self._reporter = reporter
        self._queue: dict[str, CompressionComparison] = {}  # the first is running

    def add(self, command: worker.Compare) -> None:
        self._queue[command.request_id] = CompressionComparison(
            command, self._tokenizer_info, self._context_tokens
        )

    def cancel(self, request_id: str) -> None:
        if comparison := self._queue.get(request_id):
            comparison.cancel()

    def next_step(self) -> Step | None:
        return next(iter(self._queue.values())).next_step() if self._queue else None

    def process_step(self, step: Step, logits: mx.array | None, link_bytes: int) -> None:
        request_id, comparison = next(iter(self._queue.items()))
        if result := comparison.process_step(step, logits, link_bytes):
            del self._queue[request_id]
            self._reporter.emit(request_id, result)
