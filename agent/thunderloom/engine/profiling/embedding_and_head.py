"""Workloads for the embedding and the output head, on as much vocabulary as the limit allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.embedding import Embedding

from thunderloom.domain.model import ModelSpec
from thunderloom.engine.profiling.dummy_weights import noise
from thunderloom.engine.profiling.stopwatch import Work

LOOKUPS = 16  # in one evaluation


class EmbeddingAndHead:
    def __init__(self, spec: ModelSpec, dtype: str, max_weights: int) -> None:
        rows = min(spec.vocab_size, max(64, max_weights // spec.hidden_size // 64 * 64))
        self.scale = spec.vocab_size / rows
        self._table: Any = Embedding(rows, spec.hidden_size)
        is_packed = spec.head_bytes < 2 * spec.vocab_size * spec.hidden_size
        if (form := spec.quantisation) and is_packed:
            self._table = self._table.to_quantized(**form.model_dump())
        self._table.set_dtype(getattr(mx, dtype))
        self._table.apply(noise)
        self._rows = rows
        self._hidden = noise(mx.zeros((1, 1, spec.hidden_size), getattr(mx, dtype)))
        self.bytes = sum(weight.nbytes for weight in self._table.parameters().values())

    def embedding(self, tokens: int) -> Work:
        starts = mx.arange(LOOKUPS * tokens).reshape(LOOKUPS, 1, tokens)
        steps = list(starts * 7919 % self._rows)  # far apart, as a text's tokens are
        mx.eval(steps, self._table.parameters(), self._hidden)
        return lambda: [self._table(step) for step in steps]

    @property
    def logits(self) -> Callable[[], mx.array]:
        return partial(self._table.as_linear, self._hidden)
