"""GELU has an exact form and an approximate one, and mlx-lm's models ignore the config's choice."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import gelu, gelu_approx

from thunderloom.engine.intercept import intercept
from thunderloom.engine.patches.classes import modules_in
from thunderloom.models.spec.config import ModelConfig

_PROJECTIONS = {  # before and after the activation
    "mlx_lm.models.gpt2.MLP": ("c_fc", "c_proj"),
    "mlx_lm.models.gpt_bigcode.MLP": ("c_fc", "c_proj"),
    "mlx_lm.models.gpt_neox.MLP": ("dense_h_to_4h", "dense_4h_to_h"),
    "mlx_lm.models.gptj.GPTJMLP": ("fc_in", "fc_out"),
    "mlx_lm.models.phi.PhiMLP": ("fc1", "fc2"),
    "mlx_lm.models.starcoder2.MLP": ("c_fc", "c_proj"),
}


def apply_gelu(model: Any, config: ModelConfig) -> None:
    if config.architecture == "gemma":  # even where its first configs say "gelu"
        for layer in model.layers:
            intercept(layer.mlp, partial(_gated, layer.mlp))
    get = config.dims.settings.get
    if named := get("activation_function") or get("hidden_act"):
        chosen = gelu if named == "gelu" else gelu_approx
        for mlp, (up, down) in modules_in(model, _PROJECTIONS):
            intercept(mlp, partial(_plain, mlp, up, down, chosen))


def _plain(mlp: Any, up: str, down: str, act: Callable[..., Any], _: object, x: mx.array) -> Any:
    return mlp[down](act(mlp[up](x)))


def _gated(mlp: Any, _: object, x: mx.array) -> Any:
    return mlp.down_proj(gelu_approx(mlp.gate_proj(x)) * mlp.up_proj(x))
