"""Shards a layer: each attention or MLP block is sliced, and its output is all-reduced once.

Families differ little beyond names, so a block is recognised by the weights that it has. Norms,
routers and indexers are replicated. `models/spec/tensor_parallel.py` lists the tested families,
and `models/spec/layer_shards.py` counts their shards for the planner.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mlx.nn.layers.base import Module

from thunderloom.engine.intercept import intercept
from thunderloom.engine.patches.classes import entry_for
from thunderloom.engine.tensor.attention import slice_attention
from thunderloom.engine.tensor.equal_shares import reduce_within
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.mlps import slice_mlps
from thunderloom.engine.tensor.placement import Partial, Replicate, convert_output
from thunderloom.engine.tensor.slicing import Sharding

# These layers round each projection's inputs to FP8, in blocks that share a scale.
_ACTIVATION_BLOCKS = {"mlx_vlm.models.deepseek_v41.language.DeepseekV41Block": 32}


def shard_layer(layer: Any, sharding: Sharding) -> None:
    sharding = replace(sharding, activation_block=entry_for(layer, _ACTIVATION_BLOCKS) or 1)
    for block in (child for child in layer.values() if isinstance(child, Module)):
        if slice_attention(block, sharding) or slice_mlps(block, sharding):
            reduce = entry_for(block, _EARLY_REDUCTIONS) or _reduce_output
            reduce(block, sharding.tp_group)


def _reduce_output(block: Any, tp_group: TensorParallelGroup) -> None:
    intercept(block, partial(convert_output, Partial(), Replicate(), tp_group))


def _reduce_each_expert(block: Any, tp_group: TensorParallelGroup) -> None:
    _reduce_output(block.experts, tp_group)


# These blocks go on from their experts' sum to a norm or a residual, which needs the whole sum.
_EARLY_REDUCTIONS: dict[str, Callable[[Any, TensorParallelGroup], None]] = {
    "mlx_lm.models.kimi_k3.KimiK3SparseMoE": reduce_within,
    "mlx_lm.models.muse_spark.MoE": _reduce_each_expert,
    "mlx_vlm.models.switch_layers.MoE": reduce_within,
}
