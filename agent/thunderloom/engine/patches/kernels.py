"""Runs a library's Metal kernel on Metal, and plain MLX operations on any other device.

The libraries make this choice themselves for most kernels. These are the ones that they call on
any device. The choice is made at each call, and both forms give the same shapes and types, so a
model's trace and shards do not depend on it.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import mlx.core as mx

from thunderloom.domain.node import DEVICE_TITLES, DeviceChoice
from thunderloom.engine.patches import portable_kernels as portable
from thunderloom.engine.patches.classes import modules_in


@dataclass(frozen=True)
class Kernels:
    title: str  # for the person who reads the fallback's reason
    module: str  # the library's module that calls them
    portable_forms: tuple[tuple[str, Callable[..., Any]], ...]  # by their name in that module


def _decline(*_: Any, **__: Any) -> None:
    """Given None in place of a kernel's result, mlx-vlm uses its own plain operations."""


_MUSE_SPARK = (
    portable.qk_norm,
    portable.qk_norm_rope,
    portable.rms_norm_sigmoid_gate,
    portable.pre_norm,
    portable.norm_add_norm,
    portable.expert_routing,
    portable.post_expert_norm_combine,
)

KERNELS = {  # by the class that needs them
    "mlx_lm.models.bitlinear_layers.BitLinear": Kernels(
        "BitNet's ternary products",
        "mlx_lm.models.bitlinear_layers",
        (("BitLinear.execute_matmul_kernel", portable.ternary_matmul),),
    ),
    "mlx_lm.models.muse_spark.TransformerBlock": Kernels(
        "Muse Spark's norms, rotations and routing",
        "mlx_lm.models.muse_spark",
        tuple((form.__name__, form) for form in _MUSE_SPARK),
    ),
    "mlx_vlm.models.glm5_next.language.Glm5NextAttention": Kernels(
        "Sparse attention's prefill steps",
        "mlx_vlm.models.glm5_next.language",
        (("indexed_sparse_attention", portable.indexed_attention),),
    ),
    # mlx-vlm asks only whether the machine has Metal, so these fail on a Mac that uses its CPU.
    "mlx_vlm.models.rope_utils.MRoPERotaryEmbedding": Kernels(
        "Rotary embeddings",
        "mlx_vlm.models.rope_utils",
        (("_compiled_mrope_apply", _decline), ("_maybe_fast_precomputed_rotary", _decline)),
    ),
    "mlx_vlm.models.qwen3_5.language.Qwen3_5Attention": Kernels(
        "Batched attention steps",
        "mlx_vlm.models.qwen3_5.language",
        (("_qwen3_5_ragged_decode_attention", _decline),),
    ),
}


def use_portable_kernels(model: Any) -> None:
    for kernels in _needed_by(model):
        _install(kernels)


def with_kernel_fallback(choice: DeviceChoice, model: Any) -> DeviceChoice:
    """Add the reason why this model's kernels do not run on the chosen device, if they do not."""
    if choice.device == "metal":
        return choice
    reasons = [
        f"{kernels.title} run as plain MLX operations on {DEVICE_TITLES[choice.device]}, "
        "which is slower, since their kernels need Metal."
        for kernels in _needed_by(model)
    ]
    fallback = " ".join(filter(None, [choice.fallback, *reasons]))
    return choice.model_copy(update={"fallback": fallback or None})


def on_metal() -> bool:
    """A Mac has Metal even while it computes on its CPU, and CUDA is a GPU too."""
    return mx.metal.is_available() and mx.default_device() == mx.Device(mx.gpu)


def _needed_by(model: Any) -> list[Kernels]:
    return list(dict.fromkeys(kernels for _, kernels in modules_in(model, KERNELS)))


@cache
def _install(kernels: Kernels) -> None:
    for path, portable_form in kernels.portable_forms:
        owner_name, _, name = path.rpartition(".")
        module = sys.modules[kernels.module]
        owner = getattr(module, owner_name) if owner_name else module
        setattr(owner, name, _by_device(getattr(owner, name), portable_form))


def _by_device(kernel: Callable[..., Any], portable_form: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        return (kernel if on_metal() else portable_form)(*args, **kwargs)

    return run
