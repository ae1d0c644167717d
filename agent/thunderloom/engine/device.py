"""Choosing Metal, CUDA or the CPU, by testing the model's kinds of operation on each in turn."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np

from thunderloom.domain.model import Quantisation
from thunderloom.domain.node import DEVICE_TITLES, Device, DeviceChoice, DevicePin
from thunderloom.domain.problem import ThunderloomError

_CPU_ONLY_VARIABLE = "THUNDERLOOM_CPU_ONLY"
_WIDTH, _HEADS, _TOKENS = 256, 4, 4
_TOLERANCE = 0.1  # of the largest value: rounding stays far below, a broken kernel far above


@dataclass(frozen=True)
class DeviceRequirements:
    dtype: str = "bfloat16"
    quantisation: Quantisation | None = None
    experts: bool = False
    cpu_float32: bool = False  # there is room to widen the weights, and only float32 uses BLAS

    def dtype_on(self, device: Device) -> str:
        return "float32" if device == "cpu" and self.cpu_float32 else self.dtype


def why_unusable(device: Device, requirements: DeviceRequirements) -> str | None:
    present = {"metal": mx.metal.is_available, "cuda": mx.cuda.is_available}.get(device)
    if present and not present():
        return "is not available"
    if present and os.environ.get(_CPU_ONLY_VARIABLE):
        return f"is switched off by {_CPU_ONLY_VARIABLE}"
    try:
        with mx.stream(mx.default_stream(_mlx_device(device))):
            result = _run_test_layer(getattr(mx, requirements.dtype_on(device)), requirements)
        with mx.stream(mx.default_stream(_mlx_device("cpu"))):
            expected = _run_test_layer(mx.float32, requirements)
    except (RuntimeError, ValueError) as error:
        return f"failed a test run in {requirements.dtype_on(device)} ({str(error).rstrip('.')})"
    close = np.abs(result - expected).max() <= _TOLERANCE * np.abs(expected).max()
    return None if close else f"gave wrong results in {requirements.dtype_on(device)}"


def choose_device(
    pin: DevicePin,
    requirements: DeviceRequirements,
    probe: Callable[[Device, DeviceRequirements], str | None] = why_unusable,
) -> DeviceChoice:
    reasons: list[str] = []
    for device in DEVICE_TITLES if pin == "auto" else [pin]:
        reason = probe(device, requirements)
        if reason is None:
            fallback = " ".join(reasons) or None
            return DeviceChoice(
                device=device, fallback=fallback, dtype=requirements.dtype_on(device)
            )
        reasons.append(f"{DEVICE_TITLES[device]} {reason}.")
    fix = "Give it fewer layers, so that float32 fits, or choose another model."
    if pin not in ("auto", "cpu"):
        fix = "Set its device back to automatic."
    raise ThunderloomError.of("input", " ".join(reasons), fix)


def use_device(device: Device, *, wired: bool = True) -> None:
    mx.set_default_device(_mlx_device(device))
    if wired and device == "metal" and (ceiling := gpu_ceiling_bytes()):
        mx.set_wired_limit(ceiling)  # or macOS pages the weights out between tokens
    if device == "cpu" and _compiler_would_prompt():
        mx.disable_compile()


def release_wired_memory() -> None:
    """Memory that is still wired when a process ends can stay wired until the Mac restarts."""
    if mx.metal.is_available():
        mx.set_wired_limit(0)
        mx.clear_cache()


def gpu_ceiling_bytes() -> int | None:
    facts = mx.device_info()
    ceiling = facts.get("max_recommended_working_set_size")
    if ceiling is None and mx.cuda.is_available():
        ceiling = facts.get("total_memory")
    return int(ceiling) if ceiling else None


def _compiler_would_prompt() -> bool:
    """MLX runs `g++` to fuse CPU kernels. Without developer tools, that raises a dialog."""
    command = ["/usr/bin/xcode-select", "--print-path"]
    is_mac = sys.platform == "darwin"
    return is_mac and subprocess.run(command, capture_output=True, check=False).returncode != 0


def _mlx_device(device: Device) -> mx.Device:
    return mx.Device(mx.cpu if device == "cpu" else mx.gpu)


def _run_test_layer(dtype: mx.Dtype, requirements: DeviceRequirements) -> np.ndarray:
    """One small layer: a norm, a projection or routed experts, and rotary attention."""
    random = np.random.default_rng(0)
    x = mx.array(random.standard_normal((1, _TOKENS, _WIDTH), np.float32)).astype(dtype)
    weights = mx.array(random.standard_normal((2, _WIDTH, _WIDTH), np.float32) / _WIDTH**0.5)
    x = _project(mx.fast.rms_norm(x, None, 1e-5), weights, requirements)
    x = x.reshape(1, _TOKENS, _HEADS, -1).transpose(0, 2, 1, 3)
    size = _WIDTH // _HEADS
    x = mx.fast.rope(x, size, traditional=False, base=1e4, scale=1.0, offset=0)
    x = mx.fast.scaled_dot_product_attention(x, x, x, scale=size**-0.5, mask="causal")
    return np.array(x.astype(mx.float32))


def _project(x: mx.array, weights: mx.array, requirements: DeviceRequirements) -> mx.array:
    weights, route = (weights, mx.array([1])) if requirements.experts else (weights[0], None)
    if requirements.quantisation is None:
        weights = weights.astype(x.dtype)
        return x @ weights if route is None else mx.gather_mm(x, weights, rhs_indices=route)
    form = requirements.quantisation.model_dump()
    packed, *scaling = mx.quantize(weights, **form)
    stored: Any = [packed, *(s.astype(x.dtype) if s.dtype == mx.float32 else s for s in scaling)]
    if route is None:
        return mx.quantized_matmul(x, *stored, **form)
    form["rhs_indices"] = route
    return mx.gather_qmm(x, *stored, **form)
