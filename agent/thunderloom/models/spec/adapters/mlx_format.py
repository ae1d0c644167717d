"""Reads the adapters that `mlx_lm.lora` saves."""

from thunderloom.models.spec.adapter_files import StoredAdapter
from thunderloom.models.spec.adapters.changes import (
    Adapter,
    LowRankUpdate,
    Replacement,
    UnsupportedAdapterError,
    module_key,
    require_number,
)


def read_mlx_adapter(stored: StoredAdapter) -> Adapter:
    """The tensors say which modules were trained. The rest of the config describes the training."""
    kind = stored.config.get("fine_tune_type", "lora")
    if kind == "full":
        paths = (name.rpartition(".") for name in stored.tensors)
        return Adapter(
            (), tuple(Replacement(module_key(at), leaf, at + dot + leaf) for at, dot, leaf in paths)
        )
    if kind not in ("lora", "dora"):
        raise UnsupportedAdapterError(f"has fine_tune_type = {kind!r:.40}")
    parameters = stored.config.get("lora_parameters")
    given = parameters.get("scale") if isinstance(parameters, dict) else None
    scale = require_number("lora_parameters.scale", given)
    modules = [name.removesuffix(".lora_a") for name in stored.tensors if name.endswith(".lora_a")]
    updates = (
        LowRankUpdate(
            module_key(path),
            f"{path}.lora_a",
            f"{path}.lora_b",
            scale,
            "mlx",
            magnitude=f"{path}.m" if kind == "dora" else None,
        )
        for path in modules
    )
    return Adapter(tuple(updates), ())
