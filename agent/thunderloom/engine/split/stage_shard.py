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

    @property
    def modules(self) -> list[Any]:
        """The modules to read from disk, in this order."""
        return [*self.vocabulary.modules, *self.model_shard.own_layers]


def shard_stage(
    model_shard: ModelShard,
    stage: Stage,
    spec: ModelSpec,
    tp_group: TensorParallelGroup | None,
    float32: bool,
) -> StageShard:
    """Weights stay lazy. The cast to float32 comes last, so that only this share is ever cast."""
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
    pictures = (
        PictureInjector(model_shard.model, stage.layers, spec.vision) if spec.vision else None
    )
    return StageShard(model_shard, vocabulary, pictures)
