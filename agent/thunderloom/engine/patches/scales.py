"""Multipliers that mlx-lm leaves out, and norms that it takes over too many channels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.activations import swiglu

from thunderloom.engine.intercept import intercept
from thunderloom.models.spec.config import ModelConfig


def apply_falcon_multipliers(model: Any, config: ModelConfig) -> None:
    """mlx-lm folds Falcon-H1's multipliers into its weights, except those of keys and values."""
    if config.architecture == "falcon_h1":
        for layer in model.layers:
            layer.self_attn.scale *= model.args.key_multiplier
            intercept(layer.self_attn, partial(_times, model.args.attention_in_multiplier))


def normalise_by_group(model: Any, config: ModelConfig) -> None:
    """A Mamba-2 mixer normalises each group of heads separately."""
    if config.architecture not in ("falcon_h1", "mamba2"):
        return
    eps = config.dims.settings["layer_norm_epsilon" if "backbone" in model else "rms_norm_eps"]
    for mixer in model.modules():
        if "conv1d" in mixer and "norm" in mixer and mixer.n_groups > 1:
            intercept(mixer.norm, partial(_grouped_norm, mixer.norm, mixer.n_groups, eps))


def _times(scale: float, call: Callable[..., mx.array], /, *args: Any, **kwargs: Any) -> mx.array:
    return scale * call(*args, **kwargs)


def _grouped_norm(
    norm: Any, groups: int, eps: float, _: object, x: mx.array, gate: mx.array
) -> Any:
    gates_last = getattr(norm, "norm_before_gate", False)
    grouped = mx.unflatten(x if gates_last else swiglu(gate, x), -1, (groups, -1))
    normed = norm.weight * mx.fast.rms_norm(grouped, None, eps).flatten(-2)
    return swiglu(gate, normed) if gates_last else normed
