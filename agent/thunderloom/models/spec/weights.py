"""Groups a checkpoint's tensors by layer, embedding and head, as mlx-lm will load them.

Names may be mlx-lm's own or those of the original Hugging Face checkpoint.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thunderloom.models.spec.completeness import require_complete
from thunderloom.models.spec.config_checks import MAX_LAYERS
from thunderloom.models.spec.conversions import (
    faulty_weights,
    plan_loading,
    require_readable_types,
)
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo

Tensors = Mapping[str, TensorInfo]

_LAYER = re.compile(r"(?:^|\.)(layers|h|blocks|kv_reuse_layers)\.(\d+)\.(.+)")
_NOT_TEXT = re.compile(
    r"(?:^|[._])(?:vision|visual|image|audio|multi_modal|connector|mm_projector|aligner|patch_merge|mtp)[._]"
)
_BUFFER = re.compile(r"inv_freq$|\.(?:attn|attention)\.(?:masked_)?bias$")
_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out|output|head)(?:\.|$)")
_PREDICTS = re.compile(r"nextn|mtp|eh_proj")  # in a setting or a tensor of multi-token prediction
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


def group_weights(stored: Tensors, dims: ModelDims, model_name: str = "The model") -> Weights:
    """The tensors as the model will hold them. Raises if they cannot make up the model."""
    require_readable_types(model_name, stored)
    loaded = plan_loading(model_name, text_tensors(stored, dims), dims).loaded
    weights = group_tensors(loaded, dims)
    require_complete(model_name, loaded, weights, dims)
    _refuse_surplus_layers(model_name, loaded, dims)
    return weights


def text_tensors(stored: Tensors, dims: ModelDims) -> dict[str, TensorInfo]:
    """Leaves out what is never loaded: vision and audio towers, MTP layers and buffers."""
    unused = prediction_layers(stored, dims)
    return {
        name: info
        for name, info in stored.items()
        if not (name in unused or _NOT_TEXT.search(name) or _BUFFER.search(name))
    }


def prediction_layers(stored: Tensors, dims: ModelDims) -> set[str]:
    """Multi-token prediction (MTP) layers may be numbered on from the model's own."""
    names = {name for name in _past_last_layer(stored, dims) if not _NOT_TEXT.search(name)}
    stated = (name for name, value in dims.settings.items() if value)
    return names if any(map(_PREDICTS.search, (*stated, *names))) else set()


def has_head(tensors: Tensors) -> bool:
    """A stored head is used even if the config ties it: fine-tuning may have changed it."""
    return any(len(info.shape) == 2 and is_head(name) for name, info in tensors.items())


def is_head(name: str) -> bool:
    return not _LAYER.search(name) and bool(_HEAD.search(name))


def group_tensors(tensors: Tensors, dims: ModelDims) -> Weights:
    by_layer: dict[int, dict[str, TensorInfo]] = {}
    embedding, head, other = {}, {}, {}
    for name, info in tensors.items():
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
    return Weights(layers, embedding, {} if dims.tied and not has_head(head) else head, other)


def total_bytes(tensors: Tensors, named: re.Pattern[str] | None = None) -> int:
    return sum(info.bytes for name, info in tensors.items() if not named or named.search(name))


def _past_last_layer(tensors: Tensors, dims: ModelDims) -> list[str]:
    count = dims.layers or MAX_LAYERS
    return [name for name in tensors if (match := _LAYER.search(name)) and int(match[2]) >= count]


def _refuse_surplus_layers(model_name: str, loaded: Tensors, dims: ModelDims) -> None:
    """Only in the stack that has the last layer, since a tower may have an unforeseen name."""
    for name in _past_last_layer(loaded, dims):
        last = _LAYER.sub(lambda match: match[0].replace(match[2], str(dims.layers - 1), 1), name)
        if last in loaded and name.startswith(("model.layers.", "language_model.", "layers.")):
            raise faulty_weights(
                f"{model_name} has the weight {name}, "
                f"but its config.json states only {dims.layers} layers."
            )
