"""Decides which of the files in a folder, or in a repository on the Hub, make up its model. Pure.

The index decides which weights load. Other weight files, such as those of an earlier save, are
neither read nor downloaded. Without an index, a folder that could be read in two ways is refused.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import PurePosixPath
from typing import Any

from thunderloom.domain.manifest import MAX_FILES, Manifest, ModelFile, is_model_file
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.adapter_files import ADAPTER_CONFIG, adapter_weight_file
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.sentence_transformers import (
    embedding_documents,
    with_embedding_settings,
)

CONFIG, INDEX = "config.json", "model.safetensors.index.json"
_MODELOPT_CONFIG = "hf_quant_config.json"
_DOCUMENTS = (CONFIG, INDEX, _MODELOPT_CONFIG, ADAPTER_CONFIG)

_SHARD = re.compile(r"(.*-)(\d{1,6})(-of-(\d{1,6})\.safetensors)")
_NOT_THE_MODEL = re.compile(r"^consolidated|adapter")  # Mistral's own layout; training checkpoints
_ADD_IT = "Add that file from where the model came, or use another copy of the model."
_CONVERT = "Use an MLX or safetensors version of the model, or make one with `mlx_lm.convert`."
_KEEP_ONE = "Move the files of the save that you do not want out of the folder."


@dataclass(frozen=True)
class ModelFiles:
    config: dict[str, Any]  # empty for an adapter without its base model
    weights: tuple[str, ...]
    weight_map: Mapping[str, str]  # each tensor's file; empty without an index that applies
    small: tuple[str, ...]  # settings and the tokenizer
    adapter: str | None  # its weight file
    adapter_config: dict[str, Any] | None

    @property
    def with_headers(self) -> tuple[str, ...]:
        return (*self.weights, self.adapter) if self.adapter else self.weights

    @property
    def names(self) -> list[str]:
        return sorted((*self.small, *self.with_headers))

    def manifest(self, source: ModelSource, files: Iterable[ModelFile]) -> Manifest:
        return Manifest(
            source=source,
            config=json.dumps(self.config),
            adapter_config=json.dumps(self.adapter_config) if self.adapter else None,
            files=tuple(files),
        )


def documents_among(names: Collection[str]) -> list[str]:
    """The files whose contents `choose_files` must be given."""
    return [name for name in _DOCUMENTS if name in names] + embedding_documents(names)


def choose_files(
    place: object, names: Collection[str], documents: Mapping[str, dict[str, Any]]
) -> ModelFiles:
    """`names` are all the files there, and `documents` the contents of `documents_among` them."""
    usable = set(filter(is_model_file, names))
    tensor_files = {name for name in usable if name.endswith(".safetensors")}
    weight_map = _weight_map(place, documents.get(INDEX, {}), tensor_files)
    weights = sorted(set(weight_map.values())) or _unindexed(place, tensor_files)
    adapter = adapter_weight_file(place, names)
    if not weights and not adapter:
        raise _no_weights(place, names)
    if weights and CONFIG not in documents:
        raise _refusal(f"{place} has no {CONFIG}.", _ADD_IT)
    small = usable - tensor_files - (set() if weight_map else {INDEX})
    files = ModelFiles(
        config=with_embedding_settings(_config(documents), documents) if weights else {},
        weights=tuple(weights),
        weight_map=weight_map,
        small=tuple(sorted(small)),
        adapter=adapter,
        adapter_config=documents.get(ADAPTER_CONFIG),
    )
    if (count := len(files.names)) > MAX_FILES:
        cause = f"{place} has {count:,} files, and the limit for a model is {MAX_FILES:,}."
        raise _refusal(cause, "Save the model in fewer, larger shards, as `mlx_lm.convert` does.")
    return files


def merge_tensors(
    place: object, by_file: Mapping[str, Mapping[str, TensorInfo]], is_indexed: bool
) -> dict[str, TensorInfo]:
    """The tensors of all weight files. Only an index can choose between two copies of one."""
    tensors: dict[str, TensorInfo] = {}
    for file, own in by_file.items():
        for name in sorted(own.keys() & tensors.keys()):
            if not is_indexed or own[name] != tensors[name]:
                first = next(other for other in by_file if name in by_file[other])
                raise _refusal(f"{place} has {name} in both {first} and {file}.", _KEEP_ONE)
        tensors |= own
    return tensors


def refuse_other_formats(place: object, names: Collection[str]) -> None:
    """Raise a specific error if these file names show a GGUF or PyTorch-only model."""
    suffixes = {PurePosixPath(name).suffix.lower() for name in names if not name.startswith(".")}
    if ".gguf" in suffixes:
        fix = "Use the model's MLX version; mlx-community on Hugging Face has most."
        raise _refusal(f"{place} holds GGUF weights, which mlx-lm cannot run.", fix)
    if suffixes & {".bin", ".pt", ".pth"} and ".safetensors" not in suffixes:
        raise _refusal(f"{place} holds only PyTorch pickles, which are unsafe to load.", _CONVERT)


def _weight_map(place: object, index: Mapping[str, Any], present: set[str]) -> dict[str, str]:
    """Converters copy the original's index, so one is stale if it names only other weights."""
    stated = index.get("weight_map")
    if not isinstance(stated, dict):
        return {}
    weight_map = {name: str(file).removeprefix("./") for name, file in stated.items()}
    listed = set(weight_map.values())
    for file in sorted(listed):
        if (path := PurePosixPath(file)).is_absolute() or ".." in path.parts:
            cause = f"The index of {place} names {file[:200]!r}, outside the model's folder."
            raise _refusal(cause, "Get the model from a source that you trust.")
    if not listed & present and _candidates(present):
        return {}
    if lost := min(listed - present, default=None):
        if not is_model_file(lost):
            cause = f"The index of {place} names {lost[:200]!r}, not a safetensors file beside it."
            raise _refusal(cause, _CONVERT)
        raise _refusal(f"{place} lacks the weight file {lost}.", _ADD_IT)
    return weight_map


def _candidates(present: set[str]) -> list[str]:
    """Files named `model*` if there are any, since transformers and mlx-lm read no others."""
    names = sorted(name for name in present if not _NOT_THE_MODEL.search(name))
    return [name for name in names if name.startswith("model")] or names


def _unindexed(place: object, present: set[str]) -> list[str]:
    """Names such as model-00001-of-00003 show a missing shard, and the shards of two saves."""
    names = _candidates(present)
    shards = [match for match in map(_SHARD.fullmatch, names) if match]
    if not shards:
        return names
    first, stem, digits, ending, total = shards[0].group(0, 1, 2, 3, 4)
    rivals = [shard[0] for shard in shards if shard.group(1, 3) != (stem, ending)]
    if rivals := rivals + [name for name in names if name == f"{stem[:-1]}.safetensors"]:
        cause = f"{place} has both {first} and {rivals[0]}, and no index that says which to load."
        raise _refusal(cause, _KEEP_ONE)
    if len(shards) < int(total):
        numbers = {int(shard[2]) for shard in shards}
        lost = next(number for number in range(1, int(total) + 1) if number not in numbers)
        name = f"{stem}{lost:0{len(digits)}}{ending}"
        raise _refusal(f"{place} lacks the weight file {name}.", _ADD_IT)
    return names


def _config(documents: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """NVIDIA's ModelOpt may state its number format only in a file of its own."""
    config, stated = documents[CONFIG], documents.get(_MODELOPT_CONFIG, {})
    settings = stated.get("quantization", stated)
    if not isinstance(settings, dict) or "quant_algo" not in settings:
        return config
    if config.get("quantization") or config.get("quantization_config"):
        return config
    return config | {"quantization_config": settings | {"quant_method": "modelopt"}}


def _no_weights(place: object, names: Collection[str]) -> ThunderloomError:
    refuse_other_formats(place, names)
    if own := min(matching(names, "consolidated*.safetensors"), default=None):
        cause = f"{place} has its weights only in {own}, in the layout of Mistral's own code."
        return _refusal(cause, "Use the model's version for transformers or MLX.")
    if inner := min(matching(names, f"*/{CONFIG}"), default=None):
        fix = f"Choose the folder that holds {CONFIG}, such as {place}/{inner.rpartition('/')[0]}."
    elif CONFIG in names:
        fix = "Add the model's safetensors files, or use another copy of the model."
    else:
        fix = f"Choose a model that has a {CONFIG} and safetensors files."
    return _refusal(f"{place} has no weight files (*.safetensors).", fix)


def _refusal(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, fix)
