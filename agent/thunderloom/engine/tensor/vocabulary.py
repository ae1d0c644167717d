"""Vocabulary parallelism: shards the embedding and the output head."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.domain.shares import divide
from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.placement import Partial, Replicate, Shard, redistribute
from thunderloom.engine.tensor.slicing import Portion, slice_outputs


@dataclass
class VocabularyShard:
    modules: list[Any] = field(default_factory=list)  # those that were sliced
    gathers: bool = True  # an all-gather runs even if unread, so prefill chunks turn it off


def shard_vocabulary(
    model: Any,
    tp_group: TensorParallelGroup,
    shares: tuple[int, ...],
    has_embedding: bool,
    has_head: bool,
) -> VocabularyShard:
    """Slice the embedding and the head, as far as this stage runs them."""
    named = {path.rpartition(".")[2]: module for path, module in model.named_modules()}
    embedding = named["embed_tokens"]
    head = named.get("lm_head", named.get("head", embedding))
    tied = head is embedding
    spans = divide(embedding["weight"].shape[0], 1, shares)
    assert spans, "a vocabulary has more rows than a stage has members"
    portion = Portion.of(spans, tp_group.rank)
    vocabulary = VocabularyShard(
        [embedding] * has_embedding + [head] * (has_head and not (has_embedding and tied))
    )
    for module in vocabulary.modules:
        slice_outputs(module, portion)
    if has_embedding:
        intercept(embedding, partial(_look_up, tp_group, spans[tp_group.rank]))
    if has_head:
        # Not on the head itself: on Metal, mlx-vlm may read its weight without calling it.
        intercept(model, partial(_logits, vocabulary, tp_group, Shard(-1, portion.sizes)))
    return vocabulary


def _look_up(
    tp_group: TensorParallelGroup, rows: range, call: Callable[..., mx.array], ids: mx.array
) -> mx.array:
    own = mx.logical_and(ids >= rows.start, ids < rows.stop)
    vectors = call(mx.where(own, ids - rows.start, 0))
    return redistribute(mx.where(own[..., None], vectors, 0), Partial(), Replicate(), tp_group)


def _logits(
    vocabulary: VocabularyShard,
    tp_group: TensorParallelGroup,
    shard: Shard,
    call: Callable[..., mx.array],
    /,
    *args: Any,
    **kwargs: Any,
) -> mx.array:
    """A model may scale or cap its logits after the head, but treats each one alike."""
    own = call(*args, **kwargs)
    return redistribute(own, shard, Replicate(), tp_group) if vocabulary.gathers else own
