"""How a checkpoint's weights are quantised, by its config, and which formats are refused. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from thunderloom.domain.model import Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims

Settings = Mapping[str, Any]

MXFP4 = Quantisation(bits=4, group_size=32, mode="mxfp4")
MXFP8 = Quantisation(bits=8, group_size=32, mode="mxfp8")
AFFINE_GROUPS = (128, 64, 32)  # the sizes that MLX has kernels for

_METHODS = ("awq", "bitnet", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq", "mxfp4", "mxfp8")
_MODELOPT_ALGORITHMS = ("FP8", "FP8_PB_WO", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "MIXED_PRECISION")
_COMPRESSED_FORMATS = (
    "float-quantized",
    "int-quantized",
    "mixed-precision",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "naive-quantized",
    "pack-quantized",
)
_READS_NVFP4 = ("muse_spark",)  # its `sanitize` does


def released_settings(dims: ModelDims) -> Settings:
    """Another library's `quantization_config`. A conversion to MLX may keep it, out of date."""
    stated = dims.settings.get("quantization_config")
    return stated if isinstance(stated, Mapping) and not dims.settings.get("quantization") else {}


def is_bitnet(dims: ModelDims) -> bool:
    """Its ternary weights stay in their own format, even in a conversion to MLX."""
    stated = dims.settings.get("quantization_config") or {}
    return dims.architecture == "bitnet" or stated.get("quant_method") == "bitnet"


def weight_schemes(released: Settings) -> list[Settings]:
    """The groups of modules whose weights compressed-tensors has quantised alike."""
    groups = (released.get("config_groups") or {}).values()
    return [group for group in groups if isinstance(group, Mapping) and group.get("weights")]


def quantisation_of(dims: ModelDims) -> Quantisation | None:
    """What most weights are kept in once loaded, as far as the config tells."""
    if settings := dims.settings.get("quantization"):
        return Quantisation.model_validate(settings)
    released = released_settings(dims)
    method = released.get("quant_method")
    if method == "gptq" and released.get("desc_act") is not False:
        return None  # a group's inputs are not neighbours, so the weights are widened
    if method in ("awq", "gptq"):
        return _affine(released.get("bits", 4), released.get("group_size", 128))
    if method == "compressed-tensors":
        method = released.get("format")
    if method == "pack-quantized":
        schemes = (scheme["weights"] for scheme in weight_schemes(released))
        weights: Mapping[str, Any] = next(schemes, {})
        return _affine(weights.get("num_bits", 4), weights.get("group_size", 32))
    return {"mxfp4": MXFP4, "mxfp8": MXFP8}.get(str(method).partition("-")[0])


def require_known_format(model_name: str, dims: ModelDims) -> None:
    """Raises if the config states a number format that cannot be run."""
    if dims.settings.get("quantize_activations"):
        cause = f"{model_name} sets quantize_activations, which Thunderloom does not apply."
        raise ThunderloomError.of("model", cause, "Remove that setting from its config.json.")
    if variant := next(_unsupported(released_settings(dims), dims.architecture), None):
        raise unsupported_format(model_name, variant)


def unsupported_format(model_name: str, variant: str) -> ThunderloomError:
    cause = f"{model_name}'s weights are stored as {variant}, which Thunderloom cannot run."
    fix = "Use an MLX version of the model, or the original weights, which `mlx_lm.convert` reads."
    return ThunderloomError.of("model", cause, fix)


def _affine(bits: int, group_size: int | None) -> Quantisation | None:
    """A size of -1 or None means one group for each row."""
    inputs = group_size if group_size and group_size > 0 else AFFINE_GROUPS[0]
    size = next((size for size in AFFINE_GROUPS if inputs % size == 0), None)
    return Quantisation(bits=bits, group_size=size) if size else None


def _unsupported(released: Settings, architecture: str) -> Iterator[str]:
    method = released.get("quant_method")
    layers = (released.get("quantized_layers") or {}).values()
    for algorithm in (part.get("quant_algo") for part in (released, *layers)):
        is_known = algorithm == "NVFP4" and architecture in _READS_NVFP4
        if algorithm and algorithm not in _MODELOPT_ALGORITHMS and not is_known:
            yield f"NVIDIA ModelOpt's {algorithm}"
    if released.get("load_in_4bit") or released.get("load_in_8bit"):
        yield "bitsandbytes"
    if method not in (None, "modelopt", *_METHODS):
        yield f"{method} (quant_method)"
    if method == "fp8" and "e5m2" in str(released.get("fmt")):
        yield "FP8 E5M2"
    if method == "awq":
        yield from _unsupported_awq(released)
    if method == "gptq":
        yield from _unsupported_gptq(released)
    if method == "compressed-tensors":
        yield from (f"compressed-tensors {each}" for each in _unsupported_compression(released))


def _unsupported_awq(released: Settings) -> Iterator[str]:
    layout = str(released.get("version") or released.get("format") or "gemm").lower()
    if layout != "gemm":
        yield f"AWQ in its {layout} layout"
    if released.get("backend") == "llm-awq":
        yield "AWQ in the layout of llm-awq"
    if (bits := released.get("bits", 4)) != 4:
        yield f"{bits}-bit AWQ"


def _unsupported_gptq(released: Settings) -> Iterator[str]:
    layout = "marlin" if released.get("is_marlin_format") else gptq_layout(released)
    if layout not in ("gptq", "gptq_v2"):
        yield f"GPTQ in its {layout} layout"
    if (bits := released.get("bits", 4)) not in (2, 4, 8):
        yield f"{bits}-bit GPTQ"
    if released.get("rotation"):
        yield "GPTQ with a rotation"


def gptq_layout(released: Settings) -> str:
    return str(released.get("checkpoint_format") or released.get("format") or "gptq").lower()


def _unsupported_compression(released: Settings) -> Iterator[str]:
    for scheme in weight_schemes(released):
        layout = scheme.get("format") or released.get("format")
        if layout not in _COMPRESSED_FORMATS:
            yield f"in its {layout} format"
        bits = scheme["weights"].get("num_bits")
        if layout == "pack-quantized" and bits not in (2, 4, 8):
            yield f"of {bits} bits"
    if (sparse := (released.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        yield f"in its {sparse} format"
    if (released.get("transform_config") or {}).get("config_groups"):
        yield "with a transform_config"
