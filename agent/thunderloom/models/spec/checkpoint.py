"""A checkpoint's config and tensor layout, read without touching the weights."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.safetensors_header import (
    TensorInfo,
    TruncatedFileError,
    parse_header,
    read_header,
)

WEIGHT_FILES = "model*.safetensors"  # the only ones that mlx-lm reads

MAX_JSON_BYTES = 100 << 20
_DOWNLOAD_AGAIN = "Download or copy the model again."
_CONVERT = "Use an MLX or safetensors version of the model, or make one with `mlx_lm.convert`."
_LFS_POINTER = re.compile(rb"(?:\xef\xbb\xbf)?version https://git-lfs")
_SHARD = re.compile(r"model-(\d{1,5})-of-(\d{1,5})\.safetensors")
_VOCABULARY = re.compile(r"(?!\.)(?:tokenizer\.json|tekken\.json|.*vocab|.*\.(?:model|tiktoken)$)")


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, TensorInfo]

    @property
    def fingerprint(self) -> str:
        layout = sorted((name, info.dtype, info.shape) for name, info in self.tensors.items())
        text = json.dumps([self.config, layout], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def read_checkpoint(folder: Path) -> Checkpoint:
    """Blocks. Raises if a weight file is missing, truncated or not in safetensors format."""
    try:
        files = sorted(folder.glob(WEIGHT_FILES))
        if not files:
            raise _no_weights(folder)
        if folder / "config.json" not in folder.iterdir():
            raise _refusal(f"{folder} has no config.json.", _DOWNLOAD_AGAIN)
        config = read_json(folder / "config.json")
        tensors = {name: info for file in files for name, info in _read_tensors(file).items()}
        _check_index(folder, tensors)
        _check_numbering(folder, [file.name for file in files])
        _check_tokenizer(folder)
    except OSError as error:
        raise _unreadable(Path(error.filename or folder), error) from error
    return Checkpoint(config, tensors)


def read_json(path: Path) -> dict[str, Any]:
    _refuse_lfs_pointer(path)
    try:
        with path.open("rb") as file:
            value = json.loads(file.read(MAX_JSON_BYTES))  # as bytes, so a byte-order mark is fine
    except UnicodeDecodeError as error:
        fix = "Save it as UTF-8, or download or copy the model again."
        raise _refusal(f"{path} is not UTF-8 text.", fix) from error
    except (ValueError, RecursionError) as error:
        fix = "Correct it, or download or copy the model again."
        raise _refusal(f"{path} is not valid JSON: {error}.", fix) from error
    if not isinstance(value, dict):
        raise _refusal(f"{path} does not hold a JSON object.", _DOWNLOAD_AGAIN)
    return value


def refuse_other_formats(place: object, names: Collection[str]) -> None:
    """Raise a specific error if these file names show a GGUF or PyTorch-only model."""
    suffixes = {PurePosixPath(name).suffix.lower() for name in names if not name.startswith(".")}
    if ".gguf" in suffixes:
        fix = "Use the model's MLX version; mlx-community on Hugging Face has most."
        raise _refusal(f"{place} holds GGUF weights, which mlx-lm cannot run.", fix)
    if suffixes & {".bin", ".pt", ".pth"} and ".safetensors" not in suffixes:
        raise _refusal(f"{place} holds only PyTorch pickles, which are unsafe to load.", _CONVERT)


def _read_tensors(path: Path) -> dict[str, TensorInfo]:
    _refuse_lfs_pointer(path)
    try:
        return parse_header(read_header(path), path.stat().st_size)
    except TruncatedFileError as error:
        raise _refusal(f"{path} is cut off: {error}.", _DOWNLOAD_AGAIN) from None
    except ValueError:
        raise _refusal(
            f"{path} is cut off, or is not a whole safetensors file.", _DOWNLOAD_AGAIN
        ) from None


def _check_index(folder: Path, tensors: dict[str, TensorInfo]) -> None:
    """Report a weight file that the index lists and the folder lacks.

    Converters leave stale indexes, so an index that names none of the files here is ignored.
    """
    index = folder / "model.safetensors.index.json"
    weight_map = read_json(index).get("weight_map") if index.exists() else None
    if not isinstance(weight_map, dict):
        return
    present = {file.name for file in folder.glob(WEIGHT_FILES)}
    listed = {str(file) for file in weight_map.values()}
    for file in sorted(listed):
        if (path := PurePosixPath(file)).is_absolute() or ".." in path.parts:
            cause = f"{index} names {file[:200]!r}, which is outside the model's folder."
            raise _refusal(cause, "Get the model from a source that you trust.")
    lost = {str(file) for name, file in weight_map.items() if name not in tensors} - present
    if lost and listed & present:
        raise _refusal(f"{folder} lacks the weight file {min(lost)}.", _DOWNLOAD_AGAIN)


def _check_numbering(folder: Path, names: Collection[str]) -> None:
    """Report a missing shard from names such as model-00001-of-00003, which needs no index."""
    shards = [match for match in map(_SHARD.fullmatch, names) if match]
    if len(shards) == len(names) and len({shard[2] for shard in shards}) == 1:
        total, numbers = shards[0][2], {int(shard[1]) for shard in shards}
        if len(numbers) < int(total):
            lost = min(set(range(1, int(total) + 1)) - numbers)
            name = f"model-{lost:0{len(shards[0][1])}}-of-{total}.safetensors"
            raise _refusal(f"{folder} lacks the weight file {name}.", _DOWNLOAD_AGAIN)


def _check_tokenizer(folder: Path) -> None:
    """Require a vocabulary: without one, transformers silently makes an empty tokenizer."""
    names = {path.name for path in folder.iterdir()}
    vocabularies = names & {"tokenizer.json"} or set(filter(_VOCABULARY.match, names))
    if "tokenizer_config.json" in names and not vocabularies:
        raise _refusal(
            f"{folder} lacks its tokenizer's vocabulary, tokenizer.json.", _DOWNLOAD_AGAIN
        )
    settings = {"tokenizer_config.json", "generation_config.json", "chat_template.jinja"}
    for name in sorted(vocabularies | names & settings):
        _refuse_lfs_pointer(folder / name)


def _refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if _LFS_POINTER.match(file.read(64)):
            fix = f"Install Git LFS, and run `git lfs pull` in {path.parent}."
            raise _refusal(f"{path} is a Git LFS pointer, and not the file itself.", fix)


def _no_weights(folder: Path) -> ThunderloomError:
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    refuse_other_formats(folder, names)
    if "adapter_config.json" in names:
        fix = "Merge it into its base model with `mlx_lm.fuse`, and use the result."
        return _refusal(f"{folder} holds a LoRA adapter, and not a whole model.", fix)
    if other := next((name for name in names if name.endswith(".safetensors")), None):
        cause = f"{folder} has {other}, but mlx-lm reads only {WEIGHT_FILES}."
        return _refusal(cause, "Use a newer conversion of the model, or rename the weight files.")
    fix = _DOWNLOAD_AGAIN if "config.json" in names else "Choose the folder that holds config.json."
    if inner := next(folder.glob("*/config.json"), None):
        fix = f"Choose the folder that holds config.json, such as {inner.parent}."
    return _refusal(f"{folder} has no weight files ({WEIGHT_FILES}).", fix)


def _unreadable(path: Path, error: OSError) -> ThunderloomError:
    if isinstance(error, FileNotFoundError) and path.is_symlink():
        fix = "Connect the disk that it is on, or copy the model with `cp -RL`."
        return _refusal(f"{path} is a link to {path.readlink()}, which is missing.", fix)
    cause = f"{path} cannot be read: {error.strerror}."
    return _refusal(cause, "Check that it exists and that you may read it.")


def _refusal(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, fix)
