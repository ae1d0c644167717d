"""The dtype and quantisation in which weights of known shapes are stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from thunderloom.domain.model import Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.quantisation import quantisation_of
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.tensor_parallel import EXPERTS

BITS = ("32", "16", "8", "fp8", "6", "5", "4", "3", "2")

_FLOATS = {"float32": ("F32", 4), "float16": ("F16", 2), "bfloat16": ("BF16", 2)}
_FP8 = {"bits": 8, "group_size": 32, "mode": "mxfp8"}
_MXFP4 = {"bits": 4, "group_size": 32, "mode": "mxfp4"}
_GROUP_SIZE = 64  # mlx-lm's default
_PRECISION = ("quantization", "quantization_config", "torch_dtype", "dtype")
_ROUTER = re.compile(r"\.(?:gate|router)$")
_LAYER_NAMES = re.compile(r"^language_model\.|(?<=mlp\.)(?:switch_mlp|experts)\.")


def check_bits(bits: str | None) -> str | None:
    plain = bits and re.sub(r"[\s-]*bits?$", "", bits.strip().casefold())
    if plain is None or plain in BITS:
        return plain
    cause = f"Weights cannot be kept in {str(bits)[:20]!r} bits."
    raise ThunderloomError.of("input", cause, f"Use one of {', '.join(BITS)}.")


def with_bits(config: dict[str, Any], bits: str, dtype: str) -> dict[str, Any]:
    """The config of a model in `dtype`, as mlx-lm would convert it."""
    changed = {key: value for key, value in config.items() if key not in _PRECISION}
    if text := config.get("text_config"):
        changed["text_config"] = {key: text[key] for key in text if key not in _PRECISION}
    half = "float16" if dtype == "float16" else "bfloat16"
    changed["torch_dtype"] = "float32" if bits == "32" else half
    if bits == "fp8":
        changed["quantization"] = _FP8
    elif int(bits) < 16:
        changed["quantization"] = {"bits": int(bits), "group_size": _GROUP_SIZE}
    return changed


def with_module_bits(
    config: dict[str, Any], weights: Iterable[str], module_bits: Mapping[str, int]
) -> dict[str, Any]:
    """The config of a conversion that keeps the modules that match a pattern in other bits."""
    by_module: dict[str, Any] = {}
    for module in (name.removesuffix(".weight") for name in weights):
        bits = next((bits for key, bits in module_bits.items() if re.search(key, module)), None)
        if bits:
            by_module[module] = bits < 16 and {"bits": bits, "group_size": _GROUP_SIZE}
    return config | {"quantization": config.get("quantization", _MXFP4) | by_module}


@dataclass(frozen=True)
class WeightFormat:
    dtype: str
    quantisation: Quantisation | None = None
    experts_only: bool = False
    by_module: Mapping[str, Quantisation | None] = field(default_factory=dict)

    @classmethod
    def of(cls, dims: ModelDims) -> "WeightFormat":
        """Block-scaled FP8 counts as 16 bits, because mlx-lm widens it when loading."""
        named = dims.settings.get("torch_dtype") or dims.settings.get("dtype")
        dtype = str(named) if named in _FLOATS else "bfloat16"
        quantisation = quantisation_of(dims)
        if quantisation and not (2 <= quantisation.bits <= 8 and quantisation.group_size > 0):
            raise ValueError("its quantization needs from 2 to 8 bits, and a group size")
        by_module = {
            _LAYER_NAMES.sub("", module): Quantisation.model_validate(own) if own else None
            for module, own in (dims.settings.get("quantization") or {}).items()
            if isinstance(own, dict) or own is False
        }
        experts_only = bool(
            quantisation and quantisation.bits == 4 and _quantises_only_experts(dims)
        )
        return cls(dtype, quantisation, experts_only, by_module)

    @property
    def bits(self) -> str:
        if self.quantisation is None:
            return "32" if self.dtype == "float32" else "16"
        return "fp8" if self.quantisation.mode == "mxfp8" else str(self.quantisation.bits)

    def store(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, TensorInfo]:
        return {name: info for item in shapes.items() for name, info in self._tensors(*item)}

    def _tensors(self, name: str, sizes: tuple[int, ...]) -> Iterator[tuple[str, TensorInfo]]:
        module, (dtype, width) = name.removesuffix(".weight"), _FLOATS[self.dtype]
        form = self._quantisation_of(module) if module != name and len(sizes) > 1 else None
        if form is None or sizes[-1] % form.group_size:
            yield name, TensorInfo(dtype, sizes, prod(sizes) * width)
            return
        words = (*sizes[:-1], sizes[-1] * form.bits // 32)
        groups = (*sizes[:-1], sizes[-1] // form.group_size)
        yield name, TensorInfo("U32", words, 4 * prod(words))
        if form.mode == "affine":
            for part in ("scales", "biases"):
                yield f"{module}.{part}", TensorInfo(dtype, groups, prod(groups) * width)
        else:
            yield f"{module}.scales", TensorInfo("U8", groups, prod(groups))

    def _quantisation_of(self, module: str) -> Quantisation | None:
        """A module's quantisation. Routers are small, and most families leave them unquantised."""
        if (key := _LAYER_NAMES.sub("", module)) in self.by_module:
            return self.by_module[key]
        is_unquantised = _ROUTER.search(module) or (
            self.experts_only and not EXPERTS.search(module)
        )
        return None if is_unquantised else self.quantisation


def _quantises_only_experts(dims: ModelDims) -> bool:
    """gpt-oss and Kimi are released with their routed experts in 4 bits, and all else in 16."""
    if dims.architecture == "kimi_k25":  # a conversion keeps that, though its config may not say
        return True
    released = dims.settings.get("quantization_config") or {}
    return released.get("quant_method") == "mxfp4" or any(
        re.search(r"self_attn(\.\*)?$", name) for name in released.get("ignore") or ()
    )
