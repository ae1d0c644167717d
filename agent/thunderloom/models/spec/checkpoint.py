"""A checkpoint's config and tensor layout, read without touching the weights."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.adapter_files import StoredAdapter
from thunderloom.models.spec.drafters import is_drafter
from thunderloom.models.spec.model_files import (
    ModelFiles,
    choose_files,
    documents_among,
    merge_tensors,
)
from thunderloom.models.spec.safetensors_header import (
    TensorInfo,
    TruncatedFileError,
    parse_header,
    read_header,
)
from thunderloom.models.spec.sentence_transformers import as_document
from thunderloom.models.spec.tokenizer_files import (
    SETTINGS_FILES,
    TEMPLATE_FILE,
    TOKENIZER_JSON,
    require_readable_tokenizer,
)

WEIGHT_FILES = "*.safetensors"

MAX_JSON_BYTES = 100 << 20
_DOWNLOAD_AGAIN = "Download or copy the model again."  # only ever for a damaged file
_LFS_POINTER = re.compile(rb"(?:\xef\xbb\xbf)?version https://git-lfs")


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, TensorInfo]
    adapter: StoredAdapter | None = None

    @property
    def needs_base(self) -> bool:
        """Whether this is an adapter alone, without the model that it was trained on."""
        return self.adapter is not None and not self.tensors

    @property
    def fingerprint(self) -> str:
        parts = [self.config, _layout(self.tensors)]
        if self.adapter:
            parts += [self.adapter.config, _layout(self.adapter.tensors)]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def read_checkpoint(folder: Path) -> Checkpoint:
    """Blocks. Raises if a weight file is missing, truncated or not in safetensors format."""
    try:
        files = list_files(folder)
        by_file = {name: read_tensors(folder / name) for name in files.weights}
        tensors = merge_tensors(folder, by_file, is_indexed=bool(files.weight_map))
        adapter = None
        if files.adapter:
            own = read_tensors(folder / files.adapter)
            adapter = StoredAdapter(files.adapter_config or {}, files.adapter, own)
        if files.weights and not is_drafter(files.config):
            _check_tokenizer(folder)
    except OSError as error:
        raise _unreadable(Path(error.filename or folder), error) from error
    return Checkpoint(files.config, tensors, adapter)


def list_files(folder: Path) -> ModelFiles:
    """Blocks. The files in this folder that make up its model."""
    names = {path.name for path in folder.iterdir() if not path.is_dir()}
    names |= {f"{path.parent.name}/{path.name}" for path in folder.glob("*/config.json")}
    documents = {name: read_json(folder / name) for name in documents_among(names)}
    return choose_files(folder, names, documents)


def read_json(path: Path) -> dict[str, Any]:
    _refuse_lfs_pointer(path)
    try:
        with path.open("rb") as file:
            value = json.loads(file.read(MAX_JSON_BYTES))  # as bytes, so a byte-order mark is fine
    except UnicodeDecodeError as error:
        raise _refusal(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        fix = "Correct it, or download or copy the model again."
        raise _refusal(f"{path} is not valid JSON: {error}.", fix) from error
    if not isinstance(value := as_document(path.name, value), dict):
        raise _refusal(f"{path} does not hold a JSON object.", _DOWNLOAD_AGAIN)
    return value


def read_tensors(path: Path) -> dict[str, TensorInfo]:
    _refuse_lfs_pointer(path)
    try:
        return parse_header(read_header(path), path.stat().st_size)
    except TruncatedFileError as error:
        raise _refusal(f"{path} is cut off: {error}.", _DOWNLOAD_AGAIN) from None
    except ValueError:
        raise _refusal(
            f"{path} is cut off, or is not a whole safetensors file.", _DOWNLOAD_AGAIN
        ) from None


def _layout(tensors: dict[str, TensorInfo]) -> list[tuple[str, str, tuple[int, ...]]]:
    return sorted((name, info.dtype, info.shape) for name, info in tensors.items())


def _check_tokenizer(folder: Path) -> None:
    """Require a vocabulary: without one, transformers silently makes an empty tokenizer."""
    names = {path.name for path in folder.iterdir()}
    settings = {name: read_json(folder / name) for name in SETTINGS_FILES if name in names}
    stated = settings.get("tokenizer_config.json", {})
    vocabulary = require_readable_tokenizer(str(folder), names, stated)
    for name in (*vocabulary, *names & {TEMPLATE_FILE}):
        _refuse_lfs_pointer(folder / name)
    if TOKENIZER_JSON in vocabulary and not _ends_as_json(folder / TOKENIZER_JSON):
        raise _refusal(f"{folder / TOKENIZER_JSON} is cut off.", _DOWNLOAD_AGAIN)


def _ends_as_json(path: Path) -> bool:
    """For a file that is too large to parse each time that models are listed."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        return file.read().rstrip(b" \t\r\n\0").endswith(b"}")


def _refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if _LFS_POINTER.match(file.read(64)):
            fix = f"Install Git LFS, and run `git lfs pull` in {path.parent}."
            raise _refusal(f"{path} is a Git LFS pointer, and not the file itself.", fix)


def _unreadable(path: Path, error: OSError) -> ThunderloomError:
    if isinstance(error, FileNotFoundError) and path.is_symlink():
        fix = "Connect the disk that it is on, or copy the model with `cp -RL`."
        return _refusal(f"{path} is a link to {path.readlink()}, which is missing.", fix)
    cause = f"{path} cannot be read: {error.strerror}."
    return _refusal(cause, "Check that it exists and that you may read it.")


def _refusal(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, fix)
