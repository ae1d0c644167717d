"""Derives a checkpoint's layout from its manifest, and the files that each node needs. Pure."""

import json
import re
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.plan import Replica
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.adapter_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, StoredAdapter
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.config import read_config
from thunderloom.models.spec.drafters import is_drafter, own_head_tensors
from thunderloom.models.spec.model_files import CONFIG, INDEX, merge_tensors
from thunderloom.models.spec.safetensors_header import TensorInfo, parse_header
from thunderloom.models.spec.tokenizer_files import require_readable_tokenizer
from thunderloom.models.spec.vision import tower_tensors
from thunderloom.models.spec.weights import group_tensors, text_tensors

_FINAL_NORM = re.compile(r"(?:^|model\.|transformer\.|backbone\.)(?:norm|norm_f|ln_f)\.\w+$")


@dataclass(frozen=True)
class _LocatedTensor(TensorInfo):
    files: frozenset[str]  # more than one if the index chooses between copies


def checkpoint_from_manifest(manifest: Manifest) -> Checkpoint:
    """What `read_checkpoint` would return if all the model's files were here."""
    name = manifest.source.name
    by_file = {file.name: _tensors(name, file) for file in weight_files(manifest)}
    tensors = merge_tensors(name, by_file, is_indexed=INDEX in manifest.names)
    config = _document(name, CONFIG, manifest.config)
    if by_file and not is_drafter(config):
        require_readable_tokenizer(name, manifest.names)
    return Checkpoint(config, tensors, _adapter(manifest))


def weight_files(manifest: Manifest) -> list[ModelFile]:
    """The files that are divided among the nodes. Every node gets all the others."""
    files = (file for file in manifest.files if file.header and file.name not in ADAPTER_WEIGHTS)
    return sorted(files, key=lambda file: file.name)


def needed_files(
    manifest: Manifest, replica: Replica, node: str, with_drafter: bool = False
) -> frozenset[str]:
    """The small files, and the weight files with a tensor that the node's stages evaluate."""
    if not weight_files(manifest):
        return manifest.names
    name = manifest.source.name
    config = _document(name, CONFIG, manifest.config)
    if is_drafter(config):
        return manifest.names
    dims = read_config(config, name).dims
    located = _located_tensors(manifest)
    weights = group_tensors(text_tensors(located, dims), dims)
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
    if is_last:
        own += weights.head.values()
    if node == replica.leader:
        own += tower_tensors(config, located).values()
    if with_drafter and node == replica.leader:  # where it runs, on the model's embedding
        own += [*weights.embedding.values(), *own_head_tensors(located, dims).values()]
    small = manifest.names - {file.name for file in weight_files(manifest)}
    return small.union(*(info.files for info in own if isinstance(info, _LocatedTensor)))


def _located_tensors(manifest: Manifest) -> dict[str, _LocatedTensor]:
    located: dict[str, _LocatedTensor] = {}
    for file in weight_files(manifest):
        for name, info in _tensors(manifest.source.name, file).items():
            files = frozenset({file.name}).union(located[name].files if name in located else ())
            located[name] = _LocatedTensor(info.dtype, info.shape, info.bytes, files)
    return located


def _adapter(manifest: Manifest) -> StoredAdapter | None:
    name = manifest.source.name
    file = next(filter(None, map(manifest.file, ADAPTER_WEIGHTS)), None)
    if file is None or manifest.adapter_config is None:
        return None
    config = _document(name, ADAPTER_CONFIG, manifest.adapter_config)
    return StoredAdapter(config, file.name, _tensors(name, file))


def _document(model_name: str, file: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError, RecursionError):
        raise _damaged(f"{model_name}'s {file} does not hold a JSON object.") from None


def _tensors(model_name: str, file: ModelFile) -> dict[str, TensorInfo]:
    try:
        return parse_header(file.header or "", file.size_bytes)
    except ValueError:
        raise _damaged(f"{model_name}'s {file.name} is not a whole safetensors file.") from None


def _damaged(cause: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, "Use another copy or conversion of the model.")
