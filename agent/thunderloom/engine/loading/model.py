"""Opening a checkpoint as a model, lazily and strictly."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.adapters import apply_adapter
from thunderloom.engine.loading.lm import build_lm
from thunderloom.engine.loading.vlm import build_vlm
from thunderloom.engine.loading.weights import read_weights
from thunderloom.engine.patches.arithmetic import patch_arithmetic
from thunderloom.engine.patches.kernels import use_portable_kernels
from thunderloom.engine.patches.layers import patch_layers
from thunderloom.engine.patches.routers import restore_router_bias
from thunderloom.engine.patches.saved_weights import in_library_form
from thunderloom.models.spec.architectures import library_of
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.config import ModelConfig, read_config

_OTHER_CONVERSION = "Use another conversion of the model, or correct its config.json."
_MISMATCH = re.compile(
    r"(Missing|Received) (\d+) parameters.*?:\s*([\w.]+?)[,.]?(?:\s|$)", re.DOTALL
)


def open_model(view: Path, name: str, context_tokens: int = 0) -> Any:
    """Open the model lazily. Refuse a checkpoint that would leave a weight uninitialised."""
    config = read_config(read_json(view / "config.json"), name)
    try:
        config, weights = read_weights(view, config, name)
        weights = in_library_form(weights, config)
        from_vlm = library_of(config.architecture) == "mlx-vlm"
        model = build_vlm(config, weights, view) if from_vlm else build_lm(config, weights)
    except (ValueError, TypeError, KeyError) as error:
        raise ThunderloomError.of("model", _cause(name, error), _OTHER_CONVERSION) from error
    apply_adapter(model, view, name, config.architecture)
    restore_router_bias(model, config, weights)
    patch_model(model, replace(config, context_tokens=context_tokens))
    return model


def patch_model(model: Any, config: ModelConfig) -> None:
    patch_arithmetic(model, config)
    use_portable_kernels(model)
    patch_layers(model)


def _cause(name: str, error: Exception) -> str:
    if match := _MISMATCH.match(str(error)):
        fault = "lacks the" if match[1] == "Missing" else "has the unexpected"
        more = f" and {int(match[2]) - 1} more" if int(match[2]) > 1 else ""
        return f"{name} {fault} weight {match[3]}{more}."
    return f"mlx-lm cannot read {name}: {str(error).rstrip('.')}."
