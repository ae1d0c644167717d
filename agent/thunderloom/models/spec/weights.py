"""Groups a checkpoint's tensors by layer, embedding and head, as mlx-lm will load them.

Names may be mlx-lm's own or those of the original Hugging Face checkpoint.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo

Tensors = Mapping[str, TensorInfo]

MAX_LAYERS = 1024

_LAYER = re.compile(r"(?:^|\.)(layers|h|blocks|kv_reuse_layers)\.(\d+)\.(.+)")
_NOT_TEXT = re.compile(
    r"(?:^|[._])(?:vision|visual|image|audio|multi_modal|mm_projector|aligner|patch_merge|mtp)[._]"
)
_BUFFER = re.compile(r"inv_freq$|\.(?:attn|attention)\.(?:masked_)?bias$")
_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out|output|head)(?:\.|$)")
_EMBEDDING = re.compile(r"(?:^|\.)(?:embed|embed_tokens|embed_in|\w*embeddings?|wte|wpe)\.")


@dataclass(frozen=True)
class Weights:
    layers: list[dict[str, TensorInfo]]  # names are relative to the layer
    embedding: dict[str, TensorInfo]
    head: dict[str, TensorInfo]  # empty if the embedding serves as the head
    other: dict[str, TensorInfo]

    def __iter__(self) -> Iterator[TensorInfo]:
        for tensors in (*self.layers, self.embedding, self.head, self.other):
            yield from tensors.values()


def group_weights(stored: Tensors, dims: ModelDims) -> Weights:
    """Leaves out what mlx-lm never loads: vision and audio towers, MTP layers and buffers."""
    by_layer: dict[int, dict[str, TensorInfo]] = {}
    embedding, head, other = {}, {}, {}
    for name, info in _as_loaded(stored, dims):
        if match := _LAYER.search(name):
            first = dims.layers - dims.kv_shared_layers if match[1] == "kv_reuse_layers" else 0
            by_layer.setdefault(first + int(match[2]), {})[match[3]] = info
        elif _HEAD.search(name):
            head[name] = info
        elif _EMBEDDING.search(name):
            embedding[name] = info
        else:
            other[name] = info
    count = dims.layers or len(by_layer)
    if not 0 < count <= MAX_LAYERS:
        raise ValueError(f"it has {count} layers, and the limit is {MAX_LAYERS}")
    layers = [by_layer.get(index, {}) for index in range(count)]
    return Weights(layers, embedding, {} if dims.tied else head, other)


def total_bytes(tensors: Tensors, named: re.Pattern[str] | None = None) -> int:
    return sum(info.bytes for name, info in tensors.items() if not named or named.search(name))


def _as_loaded(stored: Tensors, dims: ModelDims) -> Iterator[tuple[str, TensorInfo]]:
    widens = _widens_fp8(dims)
    for name, info in stored.items():
        if _NOT_TEXT.search(name) or _BUFFER.search(name):
            continue
        if widens and info.dtype == "F8_E4M3":
            yield name, replace(info, dtype="BF16", bytes=2 * info.bytes)
        elif not (widens and name.endswith("_scale_inv")):
            yield name, info


def _widens_fp8(dims: ModelDims) -> bool:
    """mlx-lm multiplies FP8 weights by their scales as it loads them, unless they are MXFP8."""
    stored = dims.settings.get("quantization_config") or {}
    is_mxfp8 = stored.get("scale_fmt") == "ue8m0" and stored.get("weight_block_size") == [32, 32]
    return stored.get("quant_method") == "fp8" and not is_mxfp8
