"""Derives a checkpoint's layout from its manifest, and the files that each node needs. Pure."""

import json
import re
from dataclasses import dataclass

from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.plan import Replica
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.architectures import architecture_of
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo, parse_header
from thunderloom.models.spec.weights import group_weights

_FINAL_NORM = re.compile(r"(?:^|model\.|transformer\.|backbone\.)(?:norm|norm_f|ln_f)\.\w+$")


@dataclass(frozen=True)
class _LocatedTensor(TensorInfo):
    files: frozenset[str]  # the file with the tensor, and the file with its FP8 scales


def checkpoint_from_manifest(manifest: Manifest) -> Checkpoint:
    """What `read_checkpoint` would return if all the model's files were here."""
    name = manifest.source.name
    try:
        config = dict(json.loads(manifest.config).items())
    except (ValueError, AttributeError, RecursionError):
        raise _damaged(f"{name}'s config.json does not hold a JSON object.") from None
    tensors: dict[str, TensorInfo] = {}
    for file in sorted(manifest.files, key=lambda file: file.name):
        try:
            tensors |= _tensors(file)
        except ValueError:
            raise _damaged(f"{name}'s {file.name} is not a whole safetensors file.") from None
    return Checkpoint(config, tensors)


def needed_files(manifest: Manifest, replica: Replica, node: str) -> frozenset[str]:
    """The small files, and the weight files with a tensor that the node's stages evaluate."""
    config = checkpoint_from_manifest(manifest).config
    dims = ModelDims(architecture_of(config, manifest.source.name), config)
    tensors = _located_tensors(manifest)
    weights = group_weights(tensors, dims)
    layers = {index for stage in replica.stages if node in stage.nodes for index in stage.layers}
    is_first, is_last = 0 in layers, len(weights.layers) - 1 in layers

    own = [
        found
        for index, layer in enumerate(weights.layers)
        if index in layers
        for found in layer.values()
    ]
    own += [info for name, info in weights.other.items() if is_last or not _FINAL_NORM.search(name)]
    if is_first or dims.layers_read_embedding or (is_last and not weights.head):
        own += weights.embedding.values()
    if is_last:  # some models read a head that their config calls tied
        own += [*weights.head.values(), *(tensors[name] for name in tensors if "lm_head." in name)]
    small = frozenset(file.name for file in manifest.files if file.header is None)
    return small.union(*(info.files for info in own if isinstance(info, _LocatedTensor)))


def _located_tensors(manifest: Manifest) -> dict[str, TensorInfo]:
    found = {
        name: (info, file.name) for file in manifest.files for name, info in _tensors(file).items()
    }
    located: dict[str, TensorInfo] = {}
    for name, (info, file) in found.items():
        _, scales = found.get(f"{name}_scale_inv", (info, file))
        located[name] = _LocatedTensor(
            info.dtype, info.shape, info.bytes, frozenset({file, scales})
        )
    return located


def _tensors(file: ModelFile) -> dict[str, TensorInfo]:
    return {} if file.header is None else parse_header(file.header, file.size_bytes)


def _damaged(cause: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, "Use another copy or conversion of the model.")
