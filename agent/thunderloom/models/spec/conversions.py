"""Decides, from the headers, how the weights of other libraries' formats become MLX's. Pure.

The planner sizes a model by these decisions, and `engine/loading/conversion.py` carries them out.
Nothing is ever quantised again. A weight stays packed where MLX has a format with the same values,
and is otherwise multiplied by its scales, and so widened to the model's float type.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from thunderloom.domain.model import Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.quantisation import (
    AFFINE_GROUPS,
    MXFP4,
    MXFP8,
    Settings,
    gptq_layout,
    is_bitnet,
    released_settings,
    require_known_format,
    unsupported_format,
    weight_schemes,
)
from thunderloom.models.spec.safetensors_header import TensorInfo

Shape = tuple[int, ...]
# GPTQ's first version stores each zero point less one. GPTQModel subtracts from whole words.
Layout = Literal["fp8", "fp4", "int8", "compressed", "awq", "gptq", "gptq_words", "gptq_v2"]

_FLOAT_BYTES = {"BF16": 2, "F16": 2, "F32": 4}
_READABLE = {*_FLOAT_BYTES, "F8_E4M3", "F8_E8M0", "BOOL", "C64"} | {
    f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)
}
_EXPONENTS = ("F8_E8M0", "U8")  # scales that are powers of two
_FP8_BLOCK = (128, 128)

# Activations and the KV cache are not quantised by the checkpoint's scales, but kept as floats.
_CALIBRATION = re.compile(
    r"(?:[._](?:input|activation|output)|\.(?:[qkv]|kv|prob))_(?:scale|scale_ub|zero_point)$"
)
# A `sanitize` splits this one by heads, and would quantise the parts again.
_REARRANGED = re.compile(r"\.kv_b_proj\.weight$")
_QWEN4 = ("qwen4", "qwen4_exp", "qwen4_moe")
# Each architecture's own `sanitize` converts these, or they are in a layout of its own.
_LEFT_TO_LIBRARY = {
    "deepseek_v41": re.compile(r"^(?!model\.)"),
    "mimo_v2": re.compile(r"\.qkv_proj\."),
    "muse_spark": re.compile(r"\.experts\.\w+_proj(?:_weight_scale\w*)?$"),
    **dict.fromkeys(_QWEN4, re.compile(r"\.ngram_embedding\.")),
}
# The last word of a tensor's name, for formats that are not converted.
_FOREIGN_TENSORS = {
    re.compile(r"weight_scale_2$|weight_global_scale$"): "NVFP4",
    re.compile(r"pre_quant_scale$"): "NVIDIA ModelOpt's AWQ or SmoothQuant",
    re.compile(r"\.(?:absmax|quant_map|SCB)$"): "bitsandbytes",
    re.compile(r"\.(?:q_invperm|q_groups|trellis)$"): "ExLlama's format",
    re.compile(r"\.W_q$"): "HQQ",
    re.compile(r"\.codebooks$"): "AQLM",
    re.compile(r"\.qweight$"): "GPTQ or AWQ with no quant_method in config.json",
    re.compile(r"\.(?:weight_packed|weight_scale|weight_scale_inv|bitmask)$"): "an unknown format",
}


@dataclass(frozen=True)
class Conversion:
    """One stored weight, whose value is `scale * (code - zero)` in each block."""

    name: str  # of the weight, once loaded
    layout: Layout
    parts: Mapping[str, str]  # the stored tensors, by role: codes, scales, zeros, groups, ...
    shape: Shape  # of the weight, unpacked
    bits: int
    grid: Shape  # of the scales, with an axis for each of the weight's
    block: tuple[int, int]  # the rows and columns that share a scale
    packing: Quantisation | None = None  # None: widened
    head_rows: range | None = None  # its place in each head, if keys and values share blocks

    @property
    def is_transposed(self) -> bool:
        return self.layout.startswith(("awq", "gptq"))

    def loaded(self, dtype: str) -> Iterator[tuple[str, TensorInfo]]:
        def tensor(kind: str, width: int, columns: int) -> TensorInfo:
            shape = (*self.shape[:-1], columns)
            return TensorInfo(kind, shape, width * prod(shape))

        inputs, module = self.shape[-1], self.name.removesuffix("weight")
        if self.packing is None:
            yield self.name, tensor(dtype, _FLOAT_BYTES[dtype], inputs)
            return
        yield self.name, tensor("U32", 4, inputs * self.bits // 32)
        groups = inputs // self.packing.group_size
        if self.packing.mode == "affine":
            yield f"{module}scales", tensor(dtype, _FLOAT_BYTES[dtype], groups)
            yield f"{module}biases", tensor(dtype, _FLOAT_BYTES[dtype], groups)
        else:
            yield f"{module}scales", tensor("U8", 1, groups)


@dataclass(frozen=True)
class LoadPlan:
    conversions: list[Conversion]
    dropped: set[str]  # the stored tensors that no library is given
    recast: set[str]  # the float tensors that change to `dtype`
    dtype: str  # of widened weights and of scales, as safetensors names it
    loaded: dict[str, TensorInfo]  # the tensors as the model will hold them


def plan_loading(model_name: str, stored: Mapping[str, TensorInfo], dims: ModelDims) -> LoadPlan:
    """`stored` has the text model's tensors. Raises for a format that cannot be run."""
    require_known_format(model_name, dims)
    released = released_settings(dims)
    if is_bitnet(dims):
        return LoadPlan([], set(), set(), "BF16", dict(stored))
    own = _LEFT_TO_LIBRARY.get(dims.architecture)
    left = {name: info for name, info in stored.items() if own and own.search(name)}
    rest = {name: info for name, info in stored.items() if name not in left}
    _refuse_foreign(model_name, filter(_is_never_converted, rest))
    reader = _Reader(model_name, rest, dims, released)
    conversions = [found for name in rest if (found := reader.conversion(name))]
    dropped = {name for each in conversions for name in each.parts.values()}
    if conversions or released:
        dropped |= set(filter(_CALIBRATION.search, rest))
    loaded = {name: info for name, info in rest.items() if name not in dropped}
    _refuse_foreign(model_name, loaded)
    dtype, recast = _activation_dtype(loaded), set()
    scales = {rest[each.parts["scales"]].dtype for each in conversions if each.is_transposed}
    if (dtype, scales) == ("BF16", {"F16"}):  # bfloat16 would round the scales to 8 bits
        dtype, recast = "F16", {name for name, info in loaded.items() if info.dtype == "BF16"}
        loaded |= {name: replace(loaded[name], dtype=dtype) for name in recast}
    loaded |= (tensor for each in conversions for tensor in each.loaded(dtype))
    return LoadPlan(conversions, dropped, recast, dtype, loaded | _as_library_loads(left, dims))


def require_readable_types(model_name: str, stored: Mapping[str, TensorInfo]) -> None:
    """MLX refuses a whole file for one tensor of a type that it lacks."""
    for name, info in stored.items():
        if info.dtype not in _READABLE:
            kind = {"F8": "FP8 ", "F4": "FP4 "}.get(info.dtype[:2], "")
            raise unsupported_format(model_name, f"{kind}{info.dtype} ({name})")


def _is_never_converted(name: str) -> bool:
    return name.endswith(("weight_scale_2", "weight_global_scale", "pre_quant_scale"))


def _refuse_foreign(model_name: str, names: Iterable[str]) -> None:
    usual = (".weight", ".scales", ".biases")
    found = [name for name in names if not name.endswith(usual)]
    for mark, variant in _FOREIGN_TENSORS.items():
        if name := next(filter(mark.search, found), None):
            raise unsupported_format(model_name, f"{variant} ({name})")


def _activation_dtype(tensors: Mapping[str, TensorInfo]) -> str:
    """The embedding's type, which the activations have. It is the largest float tensor left."""
    floats = (info for info in tensors.values() if info.dtype in _FLOAT_BYTES)
    largest = max(floats, key=lambda info: (info.elements, -info.bytes), default=None)
    return largest.dtype if largest else "BF16"


def _as_library_loads(left: Mapping[str, TensorInfo], dims: ModelDims) -> dict[str, TensorInfo]:
    """DeepSeek V4.1 stays packed, with a scale for each row. The others widen their FP8."""
    loaded = {}
    for name, info in left.items():
        if ".engram." in name:  # mlx-lm drops these tables
            continue
        weight = left.get(f"{name.removesuffix('scale')}weight")
        if name.endswith(".scale") and weight:
            shape = (*weight.shape[:-1], info.shape[-1])
            loaded[f"{name}s"] = TensorInfo("U8", shape, prod(shape))
        elif info.dtype == "F8_E4M3" and dims.architecture in ("mimo_v2", *_QWEN4):
            loaded[name] = replace(info, dtype="BF16", bytes=2 * info.bytes)
        elif not name.endswith("_scale_inv"):
            loaded[name] = info
    return loaded


@dataclass(frozen=True)
class _Reader:
    """Recognises a layout by its tensors, since a checkpoint may mix several."""

    model_name: str
    stored: Mapping[str, TensorInfo]
    dims: ModelDims
    released: Settings

    def conversion(self, name: str) -> Conversion | None:
        """The conversion of the weight whose codes this tensor holds, if it holds any."""
        module, _, role = name.rpartition(".")
        dtype = self.stored[name].dtype
        if role == "qweight" and self.released.get("quant_method") in ("awq", "gptq"):
            found = self._awq_or_gptq(module)
        elif role == "weight_packed" and dtype == "I32":
            found = self._compressed(module)
        elif dtype in ("F8_E4M3", "U8", "I8") and (bytewise := self._bytewise(name)):
            found = bytewise
        else:
            return None
        return replace(found, packing=self._packing(found))

    def _awq_or_gptq(self, module: str) -> Conversion:
        parts = self._parts(module, codes="qweight", scales="scales", zeros="qzeros")
        (first, second), (groups, rows) = (self._matrix(module, n) for n in ("qweight", "scales"))
        layout, bits, inputs = self._packed_layout(), 4, first
        if layout != "awq":  # GPTQModel may give a module bits of its own
            bits = 32 * self._matrix(module, "qzeros")[1] // rows
            if bits not in (2, 4, 8):
                raise unsupported_format(self.model_name, f"{bits}-bit GPTQ ({module})")
            inputs = first * 32 // bits
            if self.released.get("desc_act") is not False:  # act-order: g_idx is not in order
                parts |= self._parts(module, groups="g_idx")
            else:
                parts |= self._parts(module, unused="g_idx")
        if second != (rows * bits // 32 if layout == "awq" else rows):
            raise self._misfit(parts["scales"], parts["codes"])
        shape = (rows, inputs)
        block = self._block(parts, shape, (rows, groups), (1, self.released.get("group_size")))
        return Conversion(f"{module}.weight", layout, parts, shape, bits, (rows, groups), block)

    def _packed_layout(self) -> Layout:
        if self.released.get("quant_method") == "awq":
            return "awq"
        if gptq_layout(self.released) == "gptq_v2":
            return "gptq_v2"
        quantiser = str((self.released.get("meta") or {}).get("quantizer"))
        return "gptq_words" if "gptqmodel" in quantiser else "gptq"

    def _compressed(self, module: str) -> Conversion:
        weights = self._scheme(module)
        if weights.get("num_bits") not in (2, 4, 8):
            variant = f"compressed-tensors that config.json does not describe ({module})"
            raise unsupported_format(self.model_name, variant)
        parts = self._parts(module, codes="weight_packed", scales="weight_scale")
        parts |= self._parts(module, zeros="weight_zero_point", groups="weight_g_idx")
        parts |= self._parts(module, unused="weight_shape")
        if not weights.get("symmetric", True):
            self._require(f"{module}.weight_zero_point")
        rows, words = self._matrix(module, "weight_packed")
        shape = (rows, words * 32 // weights["num_bits"])
        grid = _grid(self._require(f"{module}.weight_scale").shape, shape)
        block = self._block(parts, shape, grid, (1, weights.get("group_size")), exactly=True)
        name = f"{module}.weight"
        return Conversion(name, "compressed", parts, shape, weights["num_bits"], grid, block)

    def _bytewise(self, codes: str) -> Conversion | None:
        """FP8, MXFP4 with two codes in a byte, or 8-bit integers."""
        name, info = codes.removesuffix("_packed"), self.stored[codes]
        stem = name.removesuffix("weight")
        names = (f"{name}_scale_inv", f"{name}_scale", f"{name}_weight_scale", f"{stem}scale")
        scales = next((each for each in names if each in self.stored and each != codes), None)
        if scales is None:
            if info.dtype == "F8_E4M3" and not codes.endswith(("_scale", ".scales")):
                self._require(names[0])
            return None
        parts, shape = {"codes": codes, "scales": scales}, info.shape
        if len(shape) not in (2, 3):
            raise self._misfit(scales, codes)
        parts |= self._parts(stem.removesuffix("."), zeros="weight_zero_point")
        grid, has_exponents = _grid(self.stored[scales].shape, shape), self._has_exponents(parts)
        layout: Layout
        if info.dtype != "F8_E4M3" and has_exponents and 16 * grid[-1] == shape[-1]:
            shape = (*shape[:-1], 2 * shape[-1])
            block = self._block(parts, shape, grid, (1, 32))
            return Conversion(name, "fp4", parts, shape, 4, grid, block)
        weights = self._scheme(stem.removesuffix("."))
        if info.dtype == "F8_E4M3" or (info.dtype == "U8" and scales.endswith("_inv")):
            layout = "fp8"
        elif info.dtype == "I8" and len(shape) == 2 and weights.get("type") == "int":
            layout = "int8"
            parts |= self._parts(stem.removesuffix("."), groups="weight_g_idx")
        else:
            return None
        stated = self.released.get("weight_block_size") or weights.get("block_structure")
        rows, columns = stated or (_FP8_BLOCK[0], weights.get("group_size") or _FP8_BLOCK[1])
        if shared := self._shared_with_values(name, rows):
            parts |= shared[0]
            grid = (shape[0], grid[-1])
            block = (rows, self._block(parts, shape, grid, (1, columns))[1])
            return Conversion(name, layout, parts, shape, 8, grid, block, head_rows=shared[1])
        block = self._block(parts, shape, grid, (rows, columns))
        return Conversion(name, layout, parts, shape, 8, grid, block)

    def _shared_with_values(self, name: str, rows: int) -> tuple[dict[str, str], range] | None:
        """MiMo V2 Flash cuts some layers' keys and values into blocks together, head by head."""
        attention, is_keys = name.removesuffix("_proj.weight")[:-1], ".k_proj." in name
        if self.dims.architecture != "mimo_v2_flash" or not (is_keys or ".v_proj." in name):
            return None
        parts = {f"{kind}_scales": f"{attention}{kind}_proj.weight_scale_inv" for kind in "kv"}
        if not all(each in self.stored for each in parts.values()):
            return None
        size, value_size = self.dims.head_size, self.dims.value_size
        key_rows = self._require(f"{attention}k_proj.weight").shape[0]
        blocks, heads = self.stored[parts["k_scales"]].shape[:1], key_rows // size
        if blocks != (heads * -(-size // rows),) or blocks == (-(-key_rows // rows),):
            return None
        return parts, range(size) if is_keys else range(size, size + value_size)

    def _packing(self, found: Conversion) -> Quantisation | None:
        is_module = found.name.endswith(".weight") and not _REARRANGED.search(found.name)
        if not is_module or "groups" in found.parts or found.head_rows:
            return None
        if found.grid[:-2] != found.shape[:-2]:  # stacked experts that share their scales
            return None
        sizes = (n for n in AFFINE_GROUPS if found.block[1] % n == found.shape[-1] % n == 0)
        if (size := next(sizes, None)) is None:
            return None
        if found.layout not in ("fp8", "fp4"):
            return Quantisation(bits=found.bits, group_size=size)
        return {8: MXFP8, 4: MXFP4}[found.bits] if self._has_exponents(found.parts) else None

    def _has_exponents(self, parts: Mapping[str, str]) -> bool:
        """Only the type can show that. Float scales may be anything, whatever `scale_fmt` says."""
        return self.stored[parts["scales"]].dtype in _EXPONENTS

    def _scheme(self, module: str) -> Settings:
        """A scheme that names the module comes before one for every `Linear`."""
        schemes = weight_schemes(self.released)
        if len(schemes) > 1:
            named = [s for s in schemes if any(_names(t, module) for t in s.get("targets") or ())]
            schemes = named or [s for s in schemes if "Linear" in (s.get("targets") or ())]
        return schemes[0]["weights"] if schemes else {}

    def _block(
        self,
        parts: Mapping[str, str],
        shape: Shape,
        grid: Shape,
        stated: tuple[int, int | None],
        exactly: bool = False,
    ) -> tuple[int, int]:
        """The stated size if it explains the grid, or a scale for the whole axis, or the like."""
        sizes = []
        for length, count, size in zip(shape[-2:], grid[-2:], stated, strict=False):
            others = () if exactly else (1, *AFFINE_GROUPS[2:])
            options = (each for each in (size, length, *others) if each and each > 0)
            sizes += [each for each in options if -(-length // each) == count][:1]
        fits = len(grid) == len(shape) and all(
            count in (1, length) for count, length in zip(grid[:-2], shape, strict=False)
        )
        if not fits or len(sizes) != 2:
            raise self._misfit(parts["scales"], parts["codes"])
        return sizes[0], sizes[1]

    def _parts(self, module: str, **roles: str) -> dict[str, str]:
        names = {role: f"{module}.{ending}" for role, ending in roles.items()}
        return {role: name for role, name in names.items() if name in self.stored}

    def _matrix(self, module: str, ending: str) -> tuple[int, int]:
        shape = self._require(f"{module}.{ending}").shape
        if len(shape) != 2 or not all(shape):
            raise unsupported_format(self.model_name, f"{module}.{ending} of shape {list(shape)}")
        return shape[0], shape[1]

    def _require(self, name: str) -> TensorInfo:
        if name not in self.stored:
            raise faulty_weights(f"{self.model_name} lacks the weight {name}.")
        return self.stored[name]

    def _misfit(self, scales: str, codes: str) -> ThunderloomError:
        has, weight = list(self.stored[scales].shape), list(self.stored[codes].shape)
        return faulty_weights(
            f"{self.model_name}'s {scales} has the shape {has}, "
            f"which by its config.json does not fit a weight of {weight}."
        )


def faulty_weights(cause: str) -> ThunderloomError:
    """The files are whole, so a new download would bring the same fault."""
    fix = "Use another conversion of the model, or the config.json that belongs to these weights."
    return ThunderloomError.of("model", cause, fix)


def _grid(scales: Shape, weight: Shape) -> Shape:
    """Scales may omit their last axes of length one, and ModelOpt's blocks have two more."""
    if len(scales) == 4 and len(weight) == 2 and scales[1::2] == (1, 1):
        return scales[::2]
    if prod(scales) == 1:
        return (1,) * len(weight)
    return scales + (1,) * (len(weight) - len(scales))


def _names(target: str, module: str) -> bool:
    """Whether a target of compressed-tensors is this module's name, or a pattern for it."""
    if not target.startswith("re:"):
        return target == module
    try:
        return bool(re.match(target.removeprefix("re:"), module))
    except re.error:
        return False
