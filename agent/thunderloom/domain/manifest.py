"""The files of one revision of a model: enough to describe it, and to fetch any part of it.

A manifest comes from the Hub or from a peer, so each name is checked before it is used as a path.
"""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSource

MAX_FILES = 4096
LOCAL_REVISION = "local-"  # the revision's prefix for files that are not from the Hub

_WANTED = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.safetensors")  # no code
_PLAIN_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,199}")
_REVISION = re.compile(r"\w[\w-]{0,79}", re.ASCII)


def is_model_file(name: str) -> bool:
    """Whether this names a file that a model may need, directly in the model's folder."""
    return bool(_PLAIN_NAME.fullmatch(name)) and any(fnmatchcase(name, kind) for kind in _WANTED)


def _model_file(name: str) -> str:
    if not is_model_file(name):
        raise ValueError("not the name of a file in a model's own folder")
    return name


FileName = Annotated[str, AfterValidator(_model_file)]
# The Hub publishes SHA-256 for large files, and for small ones Git's hash.
Checksum = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|git:[0-9a-f]{40})$")]


class ModelFile(Frozen):
    name: FileName
    size_bytes: Annotated[int, Field(ge=0, lt=1 << 50)]
    checksum: Checksum | None = None  # None: the Mac that sends the file computes it
    header: str | None = None  # a safetensors file's header, exactly as stored


class Manifest(Frozen):
    version: Literal[1] = 1
    source: ModelSource
    config: str  # as text, since a config may hold NaN or Infinity
    adapter_config: str | None = None  # likewise, if the files include an adapter
    files: Annotated[tuple[ModelFile, ...], Field(min_length=1, max_length=MAX_FILES)]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(file.name for file in self.files)

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    def file(self, name: str) -> ModelFile | None:
        return next((file for file in self.files if file.name == name), None)

    @model_validator(mode="after")
    def _has_revision(self) -> Self:
        if not _REVISION.fullmatch(self.source.revision or ""):
            raise ValueError("the revision is not a plain word")
        return self


def is_on_hub(source: ModelSource) -> bool:
    return not source.is_folder and not (source.revision or "").startswith(LOCAL_REVISION)
