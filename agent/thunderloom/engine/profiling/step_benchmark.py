"""Times decode and prefill on the sampled layers, and scales the times up to the whole model."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from thunderloom.domain.profile import Component, StepBreakdown, format_share
from thunderloom.engine.profiling.embedding_and_head import LOOKUPS, EmbeddingAndHead
from thunderloom.engine.profiling.layer_work import WHOLE, LayerWork
from thunderloom.engine.profiling.sampled_layers import LayerKind, capture_arguments
from thunderloom.engine.profiling.stopwatch import Work, evaluation_ms, time_interleaved
from thunderloom.engine.profiling.trimming import HELD_EXPERTS
from thunderloom.planner.memory_model.chunk_limits import PREFILL_CHUNK_TOKENS

_DECODE_S, _PREFILL_S = 2.5, 0.8
_FIRST_CHUNK_TOKENS = 16
_LONGEST_CHUNK_MS = 150  # through one layer of each kind


class StepTimes(NamedTuple):
    breakdown: StepBreakdown
    weights_ms: float
    cache_ms: float
    crowding: float


class StepBenchmark:
    def __init__(
        self,
        model: Any,
        kinds: Sequence[LayerKind],
        ends: EmbeddingAndHead,
        context_tokens: int,
        max_tokens: int,
    ) -> None:
        self._model = model
        self._kinds = kinds
        self._ends = ends
        self._context_tokens = context_tokens
        self._timed_tokens = min(context_tokens, max_tokens)

    def decode(self) -> StepTimes:
        # An odd length never fills a cache's buffer, which every step would then have to grow.
        taken = capture_arguments(self._model, (self._timed_tokens - 1) | 1, 1)
        return self._time([LayerWork(kind.samples, taken) for kind in self._kinds], 1, _DECODE_S)

    def prefill(self) -> StepTimes:
        """Time the longest quick-enough chunk. It reuses each weight, so one layer will do."""
        tokens, longest = _FIRST_CHUNK_TOKENS, min(PREFILL_CHUNK_TOKENS, self._timed_tokens)
        layers = self._chunk_layers(tokens)
        chunk_ms = sum(evaluation_ms(work.whole) for work in layers)
        while 2 * tokens <= longest and 2 * chunk_ms <= _LONGEST_CHUNK_MS:
            tokens, chunk_ms = 2 * tokens, 2 * chunk_ms
        if tokens > _FIRST_CHUNK_TOKENS:
            layers = self._chunk_layers(tokens)
        return self._time(layers, tokens, _PREFILL_S)

    def scaled(self) -> Iterator[str]:
        samples = [sample for kind in self._kinds for sample in kind.samples]
        trims = [kept for sample in samples for kept in sample.trims]
        if len(samples) < (count := sum(kind.count for kind in self._kinds)):
            yield f"{len(samples)} of {count} layers"
        if any(kept.few_experts for kept in trims):
            yield f"{HELD_EXPERTS} experts"
        if any(kept.scale > 1 for kept in trims):
            yield "part of each large matrix"
        if self._ends.scale > 1:
            yield f"{format_share(1 / self._ends.scale)} of the vocabulary"
        if self._timed_tokens < self._context_tokens:
            yield f"a context of {self._timed_tokens:,}"

    def _chunk_layers(self, tokens: int) -> list[LayerWork]:
        taken = capture_arguments(self._model, self._timed_tokens - tokens, tokens)
        return [LayerWork(kind.samples[:1], taken) for kind in self._kinds]

    def _time(self, layers: Sequence[LayerWork], tokens: int, budget_s: float) -> StepTimes:
        works: dict[Hashable, Work] = {"embedding": self._ends.embedding(tokens)}
        if tokens == 1:  # a prefill chunk computes no logits
            works["logits"] = self._ends.logits
            works["paired"] = layers[-1].paired()
        works |= {(work, piece): run for work in layers for piece, run in work.pieces.items()}
        times_ms = time_interleaved(works, budget_s)

        total_ms: defaultdict[Component, float] = defaultdict(float)
        total_ms["embedding"] = times_ms["embedding"] / LOOKUPS
        if "logits" in times_ms:
            total_ms["logits"] = times_ms["logits"] * self._ends.scale
        weights_ms, cache_ms = total_ms.get("logits", 0.0), 0.0
        for kind, work in zip(self._kinds, layers, strict=True):
            layer = work.add_up({piece: times_ms[work, piece] for piece in work.pieces})
            for component, ms in layer.component_ms.items():
                total_ms[component] += ms * kind.count
            weights_ms += layer.weights_ms * kind.count
            if timed_ms := layer.cache_ms * kind.count:
                growth = self._attention_growth(kind)
                total_ms["attention"] += timed_ms * (growth - 1)
                cache_ms += timed_ms * growth
        crowding = max(1, times_ms.get("paired", 0) / times_ms[layers[-1], WHOLE])
        breakdown = StepBreakdown(tokens=tokens, component_ms=total_ms)
        return StepTimes(breakdown, weights_ms, cache_ms, crowding)

    def _attention_growth(self, kind: LayerKind) -> float:
        reach = min(kind.window or self._context_tokens, self._context_tokens)
        return reach / min(reach, self._timed_tokens)
