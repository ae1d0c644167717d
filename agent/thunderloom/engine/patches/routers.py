"""Where mlx-lm chooses or weighs a token's experts otherwise than the model was trained to."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept
from thunderloom.models.spec.config import ModelConfig


def keep_router_weights(model: Any, config: ModelConfig) -> None:
    """Jamba weighs experts by their probabilities, which mlx-lm scales to a sum of one."""
    if config.architecture == "jamba":
        for block in model.modules():
            if "router" in block:
                intercept(block, partial(_unnormalised, block))


def restore_router_bias(model: Any, config: ModelConfig, weights: Mapping[str, mx.array]) -> None:
    """mlx-lm drops the bias by which ERNIE chooses experts, so its own conversions have none."""
    if config.architecture != "ernie4_5_moe":
        return
    for index, layer in enumerate(model.layers):
        name = f"model.layers.{index}.mlp.moe_statics.e_score_correction_bias"
        if name in weights:
            layer.mlp.e_score_correction_bias = weights[name]
            intercept(layer.mlp, partial(_biased, layer.mlp))


def _unnormalised(block: Any, call: Callable[..., mx.array], x: mx.array) -> mx.array:
    probabilities = mx.softmax(block.router(x), axis=-1, precise=True)
    return call(x) * mx.topk(probabilities, block.num_experts_per_tok).sum(-1, keepdims=True)


def _biased(block: Any, _: object, x: mx.array) -> Any:
    scores = block.gate_act(block.gate(x).astype(mx.float32))
    order = mx.argpartition(-(scores + block.e_score_correction_bias), block.k - 1)
    experts = order[..., : block.k]
    chosen = mx.take_along_axis(scores, experts, axis=-1)
    chosen /= mx.maximum(chosen.sum(-1, keepdims=True), 1e-12)
    routed = (block.switch_mlp(x, experts) * chosen[..., None]).sum(-2).astype(x.dtype)
    return routed if block.shared_experts is None else routed + block.shared_experts(x)
