"""This node's shard of one stage: a range of layers, and its tensor-parallel share of them."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Stage
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.tensor.equal_shares import shard_equally
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.layers import shard_layer
from thunderloom.engine.tensor.slicing import Sharding
from thunderloom.engine.tensor.vocabulary import VocabularyShard, shard_vocabulary
from thunderloom.engine.vision.injection import PictureInjector


@dataclass(frozen=True)
class StageShard:
    model_shard: ModelShard
    vocabulary: VocabularyShard
    pictures: PictureInjector | None = None
    unsliced: tuple[Any, ...] = ()  # the embedding and the head, where one Mac runs them
    share_name: str = ""  # tells its KV heads from those of other members and other shares

    @property
    def modules(self) -> list[Any]:
        """The modules to read from disk, in this order."""
        return [*self.vocabulary.modules, *self.unsliced, *self.model_shard.own_layers]


def shard_stage(
    model_shard: ModelShard,
    stage: Stage,
    spec: ModelSpec,
    tp_group: TensorParallelGroup | None,
    float32: bool,
) -> StageShard:
    """Weights stay lazy, and are sliced on the CPU: a GPU that waits for a slow disk times out."""
    with mx.stream(mx.default_stream(mx.Device(mx.cpu))):
        vocabulary = _slice_weights(model_shard, stage, spec, tp_group, float32)
    pictures = (
        PictureInjector(model_shard.model, stage.layers, spec.vision) if spec.vision else None
    )
    unsliced = () if tp_group else _embedding_and_head(model_shard.model, stage, spec)
    share_name = f"@{tp_group.rank}/{','.join(map(str, stage.shares))}" if tp_group else ""
    return StageShard(model_shard, vocabulary, pictures, unsliced, share_name)


def _embedding_and_head(model: Any, stage: Stage, spec: ModelSpec) -> tuple[Any, ...]:
    """Those that the stage runs, so that the GPU does not wait for them in the warm-up.

    Under other names than the usual ones, the warm-up reads them.
    """
    is_tied = getattr(getattr(model, "args", None), "tie_word_embeddings", False)
    names = {"embed_tokens"} if stage.first == 0 else set()
    if stage.last == spec.layer_count - 1:
        names.add("embed_tokens" if is_tied else "lm_head")
    found = (
        [module for path, module in model.named_modules() if path.rpartition(".")[2] == name]
        for name in sorted(names)
    )
    return tuple(modules[0] for modules in found if len(modules) == 1)


def _slice_weights(
    model_shard: ModelShard,
    stage: Stage,
    spec: ModelSpec,
    tp_group: TensorParallelGroup | None,
    float32: bool,
) -> VocabularyShard:
    """The cast to float32 comes last, so that only this share is ever cast."""
    vocabulary = VocabularyShard()
    if tp_group and spec.splitting.shares == "equal":
        shard_equally(model_shard.model, tp_group)
    elif tp_group:
        for index, layer in enumerate(model_shard.own_layers, stage.first):
            shard_layer(layer, Sharding(tp_group, stage.shares, index))
        has_embedding, has_head = stage.first == 0, stage.last == spec.layer_count - 1
        vocabulary = shard_vocabulary(
            model_shard.model, tp_group, stage.shares, has_embedding, has_head
        )
    if float32:
        model_shard.model.set_dtype(mx.float32)
    return vocabulary
