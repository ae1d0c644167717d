"""Embedding models, which turn a text into one vector. Each runs whole, on one Mac."""

from array import array
from base64 import b64decode
from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSource, Quantisation

MAX_INPUTS = 2048  # of one request, as in OpenAI's API
MAX_INPUT_TOKENS = 8192  # whatever the model allows. It also bounds a padded batch.
ATTENTION_ROWS = 256  # queries that attend at once, which bounds the memory for their scores

Pooling = Literal["cls", "mean", "max", "lasttoken"]


class EmbeddingSpec(Frozen):
    source: ModelSource
    architecture: str
    pooling: Pooling
    max_tokens: int
    prompt: str = ""  # that the model's files put before every text
    lower_case: bool = False
    dimensions: int
    heads: int
    intermediate_size: int
    vocab_size: int
    parameters: int
    weight_bytes: int
    float32_growth: float = 1.0
    dtype: str
    quantisation: Quantisation | None = None

    @property
    def name(self) -> str:
        return self.source.name


class EmbeddingWorker(Frozen):
    """An embedding model in a Mac's memory. `Node.reserved_bytes` has it under its `id`."""

    id: str
    spec: EmbeddingSpec
    is_ready: bool = False
    pid: int | None = None

    @property
    def model(self) -> str:
        return self.spec.source.ref


class EmbedRequest(Frozen):
    model: str  # a stored model's Hub id or folder
    texts: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_INPUTS)]
    truncate: bool = False  # otherwise a text that is too long is refused
    max_tokens: Annotated[int, Field(ge=1)] | None = None  # for a text, if below the model's
    dimensions: Annotated[int, Field(ge=1)] | None = None  # keep only the first so many
    keep_alive_s: float | None = None  # as in `LoadRequest`


class Embeddings(Frozen):
    """Unit vectors for consecutive texts, each as little-endian float32 in base64."""

    vectors: tuple[str, ...]
    tokens: int
    load_ms: float = 0.0  # that they waited for the model


def decode_vector(encoded: str) -> list[float]:
    return array("f", b64decode(encoded)).tolist()  # every Mac is little-endian
