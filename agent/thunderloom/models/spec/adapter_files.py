"""An adapter's files, as mlx-lm and PEFT save them. Pure."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.safetensors_header import TensorInfo

ADAPTER_CONFIG = "adapter_config.json"
MLX_WEIGHTS, PEFT_WEIGHTS = "adapters.safetensors", "adapter_model.safetensors"
ADAPTER_WEIGHTS = (MLX_WEIGHTS, PEFT_WEIGHTS)

_UNREADABLE = {
    "adapter_model.bin": "is a PyTorch pickle, which is unsafe to load",
    "adapters.npz": "is in a format that mlx-lm no longer reads",
}


@dataclass(frozen=True)
class StoredAdapter:
    config: dict[str, Any]  # adapter_config.json
    file: str  # one of `ADAPTER_WEIGHTS`
    tensors: dict[str, TensorInfo]


def adapter_weight_file(place: object, names: Collection[str]) -> str | None:
    """The adapter's weight file among all of a folder's names. Raises for part of an adapter."""
    found = [name for name in ADAPTER_WEIGHTS if name in names]
    if len(found) > 1:
        cause = f"{place} holds two adapters, {' and '.join(found)}."
        raise ThunderloomError.of("model", cause, "Keep each in a folder of its own.")
    if not found and (other := next((name for name in _UNREADABLE if name in names), None)):
        cause = f"The adapter {other} in {place} {_UNREADABLE[other]}."
        raise ThunderloomError.of("model", cause, "Save the adapter as safetensors.")
    if bool(found) != (ADAPTER_CONFIG in names):
        has, lacks = (
            (found[0], ADAPTER_CONFIG) if found else (ADAPTER_CONFIG, " or ".join(ADAPTER_WEIGHTS))
        )
        fix = f"Add that file. If the adapter is already merged into the model, remove {has}."
        raise ThunderloomError.of("model", f"{place} has an adapter's {has}, but no {lacks}.", fix)
    return found[0] if found else None
