"""Rotary position settings that mlx-lm drops.

Many of its models never read `rope_scaling`. Its YaRN ignores `truncate` (gpt-oss) and
`attention_factor`. Its LongRoPE uses the factors for long sequences at every length.
"""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.positional_encoding import RoPE
from mlx_lm.models.rope_utils import SuScaledRoPE, YarnRoPE, initialize_rope

from thunderloom.models.spec.config import ModelConfig
from thunderloom.models.spec.rotary import Rotary, rotaries

_IGNORE_SCALING = frozenset(
    {"cohere", "cohere2", "dbrx", "ernie4_5", "ernie4_5_moe", "gemma", "gemma2", "glm", "glm4"}
    | {"glm4_moe", "gpt_neox", "granitemoehybrid", "helium", "Klear", "lfm2", "lfm2_moe"}
    | {"lfm2-vl", "minicpm3", "minimax", "mixtral", "olmo_hybrid", "phi", "qwen3_moe"}
    | {"qwen2_moe", "qwen3_vl_moe", "solar_open", "stablelm", "starcoder2"}
)
_ALWAYS_INTERLEAVE = frozenset({"deepseek_v3", "glm4_moe_lite", "kimi_k25"})
_OWN_YARN = frozenset({"deepseek_v41"})  # follows its reference code, which has no magnitude
_DEFAULT_BASE = 10_000


class StretchedRoPE(Module):
    """YaRN or LongRoPE: each pair of dimensions turns at its own rate, and all are enlarged."""

    def __init__(self, dims: int, traditional: bool, base: float, rotary: Rotary) -> None:
        Module.__init__(self)
        self.dims, self.traditional, self.magnitude = dims, traditional, rotary.magnitude
        stretches = enumerate(rotary.stretches(dims, base))
        self._periods = mx.array([times * base ** (2 * pair / dims) for pair, times in stretches])

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> mx.array:
        if self.magnitude != 1:
            x = x.at[..., : self.dims].multiply(self.magnitude)
        return mx.fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=None,
            scale=1.0,
            offset=offset,
            freqs=self._periods,
        )


def apply_pairing(model: Any, config: ModelConfig) -> None:
    """mlx-lm turns all of GLM's head, and always pairs neighbouring dimensions in DeepSeek's."""
    settings = config.dims.settings
    if config.architecture == "glm":
        for layer in model.layers:
            layer.self_attn.rope.dims = int(
                config.dims.head_size * settings["partial_rotary_factor"]
            )
    if config.architecture in _ALWAYS_INTERLEAVE and settings.get("rope_interleave") is False:
        for layer in model.layers:
            layer.self_attn.rope.traditional = False


def apply_rotary(model: Any, config: ModelConfig) -> None:
    if config.architecture in _OWN_YARN:
        return
    stale: tuple[type, ...] = (YarnRoPE, SuScaledRoPE)
    if config.architecture in _IGNORE_SCALING:
        stale += (RoPE,)
    by_type = rotaries(config.dims.settings)
    for index, layer in enumerate(model.layers):
        if rotary := by_type.get("") or by_type.get(config.dims.layer_type(index)):
            for module in layer.modules():
                for name, child in module.items():
                    if type(child) in stale:
                        module[name] = _rebuilt(child, rotary.for_context(config.context_tokens))


def _rebuilt(rope: Any, rotary: Rotary) -> Any:
    """The library's module knows which dimensions turn, and how they are paired."""
    is_longrope = isinstance(rope, SuScaledRoPE)
    dims, traditional = (rope.dim, False) if is_longrope else (rope.dims, rope.traditional)
    base = getattr(rope, "base", None) or rotary.parameters["rope_theta"] or _DEFAULT_BASE
    if rotary.kind in ("yarn", "longrope"):
        return StretchedRoPE(dims, traditional, base, rotary)
    if isinstance(rope, YarnRoPE):  # a vendor's own kind, or one that the model chose itself
        return rope
    scaling = {**rotary.parameters, "type": rotary.kind}
    return initialize_rope(dims, base, traditional, scaling, rotary.longest)
