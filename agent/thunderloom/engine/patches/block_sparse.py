"""Phi-3-small's block-sparse attention, as Microsoft's code has it.

mlx-lm adds a boolean mask to the scores, so tokens see later ones in their chunk. It also aligns
blocks with the chunk, and takes the dense layers for the sparse ones.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept
from thunderloom.models.spec.config import ModelConfig


def apply_block_sparsity(model: Any, config: ModelConfig) -> None:
    if config.architecture != "phi3small":
        return
    for number, layer in enumerate(model.layers, 1):
        layer.self_attn.block_sparse = False
        if number % model.args.dense_attention_every_n_layers:
            intercept(layer.self_attn, partial(_with_sparse_mask, model.args))


def _with_sparse_mask(
    args: Any, attend: Callable[..., Any], x: mx.array, mask: mx.array | None, cache: Any
) -> Any:
    """A head sees the nearest blocks, and every nth one from an offset of its own."""
    if mask is None:  # one token of one sequence
        mask = mx.ones((1, 1 if cache is None else cache.offset + 1), mx.bool_)
    size, stride = args.blocksparse_block_size, args.blocksparse_vert_stride
    key_blocks = (mx.cumsum(mask, axis=-1) - 1) // size  # counting skips a batch's padding
    is_near = key_blocks[..., -1:] - key_blocks < args.blocksparse_num_local_blocks
    heads = args.num_attention_heads
    offsets = mx.arange(heads)[:, None, None] * max(1, stride // heads) + 1
    return attend(x, mask & (is_near | ((key_blocks + offsets) % stride == 0)), cache)
