"""The libraries' Metal kernels as plain MLX operations, under the same names and signatures.

Like the kernels, these compute in float32, and round to the input's type at the same points.
"""

from typing import Any

import mlx.core as mx


def ternary_matmul(layer: Any, x: mx.array, packed: mx.array) -> mx.array:
    """BitNet's product. A byte holds four weights, one from each quarter of the output rows."""
    rows = mx.concatenate([(packed >> shift) & 3 for shift in (0, 2, 4, 6)]).astype(mx.float32) - 1
    scale: mx.array = layer.weight_scale.astype(mx.float32)
    product = x.astype(mx.float32) @ rows.T
    return (product / scale if layer.invert_weight_scales else product * scale).astype(x.dtype)


def qk_norm(
    qkvg: mx.array, *, n_heads: int, n_kv_heads: int, head_dim: int, eps: float, query_scale: float
) -> list[mx.array]:
    heads = mx.unflatten(qkvg, -1, (-1, head_dim))[..., : n_heads + n_kv_heads, :]
    queries, keys = mx.split(_normalise(heads, eps).astype(qkvg.dtype), [n_heads], axis=-2)
    return [(queries.astype(mx.float32) * query_scale).astype(qkvg.dtype), keys]


def qk_norm_rope(
    qkvg: mx.array, *, rope_base: float, offset: int | mx.array, **norm: Any
) -> list[mx.array]:
    def rotate(x: mx.array) -> mx.array:
        by_head = x.swapaxes(1, 2).astype(mx.float32)
        rotated = mx.fast.rope(
            by_head, x.shape[-1], traditional=True, base=rope_base, scale=1.0, offset=offset
        )
        return rotated.swapaxes(1, 2).astype(x.dtype)

    return [rotate(x) for x in qk_norm(qkvg, **norm)]


def rms_norm_sigmoid_gate(x: mx.array, gate: mx.array, *, eps: float) -> mx.array:
    heads = _normalise(x, eps).swapaxes(1, 2).flatten(-2)
    return (heads * mx.sigmoid(gate.astype(mx.float32))).astype(x.dtype)


def pre_norm(stream: mx.array, norm: Any, *, dtype: mx.Dtype) -> mx.array:
    weight: mx.array = norm["weight"]
    return (_normalise(stream, norm.eps) * weight.astype(mx.float32)).astype(dtype)


def norm_add_norm(
    branch: mx.array,
    stream: mx.array,
    *,
    alpha: mx.array,
    beta: mx.array,
    post_weight: mx.array | None,
    post_eps: float,
    next_norm: Any,
) -> tuple[mx.array, mx.array | None]:
    """This stands for two kernels: with `next_norm`, and without."""
    scaled = branch if post_weight is None else post_weight.astype(branch.dtype) * branch
    normed = _normalise(scaled, post_eps).astype(branch.dtype)
    stream = alpha * stream.astype(mx.float32) + beta * normed.astype(mx.float32)
    return stream, None if next_norm is None else pre_norm(stream, next_norm, dtype=branch.dtype)


def expert_routing(
    logits: mx.array,
    expert_bias: mx.array,
    *,
    top_k: int,
    multiplier: float,
    score_eps: float,
    route_scale: float,
) -> list[mx.array]:
    """The best expert comes first. The sort is stable, so a tie goes to the lower index."""
    scores = mx.sigmoid(logits.astype(mx.float32) * multiplier)
    experts = mx.argsort(-(scores + expert_bias), axis=-1)[..., :top_k]
    weights = mx.take_along_axis(scores, experts, axis=-1)
    return [experts, weights / (weights.sum(-1, keepdims=True) + score_eps) * route_scale]


def post_expert_norm_combine(
    experts: mx.array, weights: mx.array, *, norm_weight: mx.array, eps: float
) -> mx.array:
    normed = _normalise(experts.astype(mx.float32) * norm_weight, eps)
    terms = normed * weights.astype(experts.dtype)[..., None]
    total = terms[..., 0, :].astype(experts.dtype)
    for expert in range(1, experts.shape[-2]):
        total = (total + terms[..., expert, :]).astype(experts.dtype)
    return total


def _normalise(x: mx.array, eps: float) -> mx.array:
    return mx.fast.rms_norm(x.astype(mx.float32), None, eps)


def indexed_attention(
    queries: mx.array, keys: mx.array, values: mx.array, indices: mx.array, scale: float
) -> mx.array:
    """Each query attends to the keys at its `indices`, of which those out of range are unused.

    mlx-vlm's own fallback copies those keys for each query and head, 4 GB for 16 tokens of GLM.
    """
    length = keys.shape[2]
    places = mx.where((indices >= 0) & (indices < length), indices, length)
    nothing = mx.zeros((*indices.shape[:2], length + 1), mx.bool_)
    mask = mx.put_along_axis(nothing, places, mx.array(True), axis=-1)[:, None, :, :length]
    return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=mask)
