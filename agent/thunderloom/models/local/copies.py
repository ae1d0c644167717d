"""Finds models outside the store: the Hugging Face cache, LM Studio and the user's folders.

These files are only read, never changed. Everything here blocks.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants

from thunderloom.domain.inventory import ModelLocation
from thunderloom.domain.manifest import Manifest, ModelFile, is_model_file
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.revision import folder_revision
from thunderloom.models.spec.adapter_files import ADAPTER_CONFIG
from thunderloom.models.spec.architectures import architecture_of
from thunderloom.models.spec.checkpoint import list_files, read_checkpoint
from thunderloom.models.spec.safetensors_header import read_header
from thunderloom.models.spec.sentence_transformers import is_embedding_model

_Listing = tuple[tuple[str, int, int], ...]  # each file's name, size and mtime in ns
_BLOB = re.compile(r"(?P<sha256>[0-9a-f]{64})|(?P<git>[0-9a-f]{40})")


@dataclass(frozen=True)
class LocalCopy:
    """One revision of a model in one folder on this Mac. `held` names the files present."""

    manifest: Manifest
    place: ModelLocation
    folder: Path
    held: frozenset[str]
    stored_s: float

    @property
    def source(self) -> ModelSource:
        return self.manifest.source

    @property
    def is_whole(self) -> bool:
        return self.held == self.manifest.names

    @property
    def is_listed(self) -> bool:
        return self.place == "store" or is_runnable(self)


def most_complete(copies: Iterable[LocalCopy], source: ModelSource) -> LocalCopy | None:
    """Of this revision, or of any if the source names none."""
    matching = (copy for copy in copies if source.revision in (None, copy.source.revision))
    return max(matching, key=lambda copy: len(copy.held) / len(copy.manifest.files), default=None)


def read_model_folder(
    folder: Path, ref: str, place: ModelLocation, revision: str | None = None
) -> LocalCopy:
    """Read a model's folder. With no revision, one is made from its files."""
    try:
        files = sorted(path for path in folder.iterdir() if is_model_file(path.name))
        stats = {path.name: path.stat() for path in files if path.is_file()}
        listing = tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
        source = ModelSource(ref=ref, revision=revision or folder_revision(folder, stats))
        manifest = _manifest(folder, source, listing, named_by_checksum=place == "hugging-face")
    except (OSError, ValueError) as error:
        read_checkpoint(folder)  # raises a more specific error for the usual causes
        cause = f"{folder} cannot be read as a model ({type(error).__name__})."
        fix = "Check that you may read all its files, and that no program is still writing them."
        raise ThunderloomError.of("model", cause, fix) from error
    changed_s = max(stat.st_mtime for stat in stats.values())
    return LocalCopy(manifest, place, folder, manifest.names, changed_s)


def external_models(ref: str | None = None) -> Iterator[LocalCopy]:
    """The models in the Hugging Face cache and in LM Studio: all, or those with one Hub id."""
    for folder, found, place, revision in (*_in_cache(), *_in_lm_studio()):
        if ref in (None, found) and _may_be_text_model(folder):
            with suppress(ThunderloomError):  # an unfinished download, or another format
                yield read_model_folder(folder, found, place, revision)


def is_runnable(copy: LocalCopy) -> bool:
    """Whether it can run here. Other programs also keep image and speech models."""
    config = json.loads(copy.manifest.config)
    if copy.manifest.adapter_config or is_embedding_model(config):
        return True
    with suppress(ThunderloomError):
        return bool(architecture_of(config, copy.source.name))
    return False


def subfolders(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.is_dir())
    except OSError:
        return []


def _in_cache() -> Iterator[tuple[Path, str, ModelLocation, str | None]]:
    """Each cached model's snapshot of main, which is the revision that a bare id means."""
    for model in subfolders(Path(constants.HF_HUB_CACHE)):
        kind, _, name = model.name.partition("--")
        with suppress(OSError, ValueError):
            if kind == "models":
                main = (model / "refs" / "main").read_text().strip()
                yield model / "snapshots" / main, name.replace("--", "/"), "hugging-face", main


def _in_lm_studio() -> Iterator[tuple[Path, str, ModelLocation, str | None]]:
    for home in (Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"):
        root = home / "models"
        with suppress(OSError, ValueError, LookupError, TypeError):
            root = Path(json.loads((home / "settings.json").read_bytes())["downloadsFolder"])
        for publisher in subfolders(root):
            for model in subfolders(publisher):
                yield model, f"{publisher.name}/{model.name}", "lm-studio", None


def _may_be_text_model(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return any((folder / name).exists() for name in ("tokenizer_config.json", ADAPTER_CONFIG))
    return False


@lru_cache(maxsize=128)
def _manifest(
    folder: Path, source: ModelSource, listing: _Listing, named_by_checksum: bool
) -> Manifest:
    read_checkpoint(folder)  # refuses a folder that is damaged or ambiguous
    chosen = list_files(folder)
    wanted, with_headers = set(chosen.names), set(chosen.with_headers)
    files = (
        ModelFile(
            name=name,
            size_bytes=size,
            checksum=_blob_checksum(folder / name) if named_by_checksum else None,
            header=read_header(folder / name) if name in with_headers else None,
        )
        for name, size, _ in listing
        if name in wanted
    )
    return chosen.manifest(source, files)


def _blob_checksum(path: Path) -> str | None:
    """The checksum of a file in the Hugging Face cache, which links to a blob named by it."""
    match = _BLOB.fullmatch(path.readlink().name) if path.is_symlink() else None
    return f"{match.lastgroup}:{match[0]}" if match else None
