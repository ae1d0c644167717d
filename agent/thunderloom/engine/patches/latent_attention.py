"""Latent attention (MLA) in its absorbed form, for steps of a few tokens.

mlx-lm attends to the cached latent vectors directly only in a step of one token. A longer step, as
with draft tokens or a short new message, first expands the whole cache into keys and values. Here
each step takes the form that needs less arithmetic. mlx-vlm's models already do.

The model's own attention still runs, with its masks, sparse selection and gates. Its expansion is
replaced by keys of no width, and its call of `scaled_dot_product_attention` is answered here.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import mlx.core as mx

from thunderloom.engine.intercept import intercept

ATTENTION_CLASSES = (
    "mlx_lm.models.bailing_hybrid.MultiLatentAttention",
    "mlx_lm.models.bailing_moe_v3.BailingMLA",
    "mlx_lm.models.deepseek_v3.DeepseekV3Attention",
    "mlx_lm.models.deepseek_v32.DeepseekV32Attention",
    "mlx_lm.models.glm4_moe_lite.Glm4MoeLiteAttention",
    "mlx_lm.models.kimi_k3.KimiK3MLAAttention",
    "mlx_lm.models.kimi_linear.KimiMLAAttention",
    "mlx_lm.models.longcat_flash.LongcatFlashMLA",
    "mlx_lm.models.mistral4.Mistral4Attention",
)

_Call = Callable[..., mx.array]


@dataclass
class _Step:
    """One call of an attention module, while its graph is being built."""

    current: ClassVar["_Step | None"] = None

    attention: Any
    tokens: int
    latent: mx.array | None = None  # set if the step is absorbed


def absorbing_is_cheaper(tokens: int, cached: int, latent_width: int, head_width: int) -> bool:
    """`cached` counts the step's own tokens, and `head_width` a key and a value together."""
    absorbed = tokens * latent_width * (head_width + 2 * cached)
    return absorbed < cached * head_width * (latent_width + tokens)


def absorb_short_steps(attention: Any) -> None:
    modules = (kind.__module__ for kind in type(attention).__mro__)
    _install(next(name for name in modules if name.startswith("mlx_lm.")))
    intercept(attention, partial(_run, attention))
    intercept(attention.embed_q, _expand_keys)


def _run(attention: Any, call: _Call, x: mx.array, /, *args: Any, **kwargs: Any) -> mx.array:
    _Step.current = _Step(attention, x.shape[1])
    try:
        return call(x, *args, **kwargs)
    finally:
        _Step.current = None


def _expand_keys(call: _Call, x: mx.array, transpose: bool = True) -> mx.array:
    """The expanded values stay lazy, so they cost nothing once the attention ignores them."""
    if transpose or not (step := _Step.current):
        return call(x, transpose=transpose)
    attention = step.attention
    head_width = attention.qk_nope_head_dim + attention.v_head_dim
    if not absorbing_is_cheaper(step.tokens, x.shape[2], x.shape[3], head_width):
        return call(x, transpose=False)
    step.latent = x
    return mx.zeros((len(x), attention.embed_q["weight"].shape[0], x.shape[2], 0), x.dtype)


@cache
def _install(module_name: str) -> None:
    module: Any = sys.modules[module_name]
    module.scaled_dot_product_attention = partial(_attend, module.scaled_dot_product_attention)


def _attend(
    call: _Call, queries: mx.array, keys: mx.array, values: mx.array, **options: Any
) -> mx.array:
    step = _Step.current
    if step is None or (latent := step.latent) is None:
        return call(queries, keys, values, **options)
    attention, width = step.attention, step.attention.qk_nope_head_dim
    absorbed = attention.embed_q(queries[..., :width])
    if keys.shape[-1]:  # Mistral 4 joins the rotary part to its queries and keys
        absorbed = mx.concatenate([absorbed, queries[..., width:]], axis=-1)
        output = call(absorbed, mx.concatenate([latent, keys[:, :1]], axis=-1), latent, **options)
    else:
        # Every head reads the same latents, so as rows of one head they are one matrix product.
        rows, heads, tokens, _ = absorbed.shape
        as_one = rows, 1, heads * tokens, -1
        options["mask"] = options["mask"].reshape(as_one)
        output = call(absorbed.reshape(as_one), latent, latent, **options).reshape(absorbed.shape)
    unembedded: mx.array = attention.unembed_out(output)
    return unembedded
