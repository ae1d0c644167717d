"""Turns jobs into vectors: it tokenizes their texts, and batches those of similar length."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import mlx.core as mx
import numpy as np
from transformers import AutoTokenizer

from thunderloom.domain.embedding import Embeddings, EmbeddingSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.device import DeviceRequirements, choose_device, use_device
from thunderloom.engine.embedding.model import EmbeddingModel
from thunderloom.planner.memory_model.embedding import SPARE_BUFFER_BYTES, batch_tokens
from thunderloom.protocol.embedding import EmbeddingConfig, EmbedJob, JobDone

_CHARACTERS_PER_TOKEN = 8  # more than prose has, so one pass usually shows that a text is too long
_MAX_CHARACTERS_PER_TOKEN = 128  # tokenizing takes about a hundred bytes for each character
_CUT_MARGIN_TOKENS = 32  # the last tokens before a cut can differ from those of the whole text
_MAX_PADDING = 0.2  # of a batch


class Embedder:
    def __init__(self, spec: EmbeddingSpec, model: EmbeddingModel, tokenizer: Any) -> None:
        self._spec = spec
        self._model = model
        self._tokenizer = tokenizer

    @classmethod
    def load(cls, config: EmbeddingConfig) -> Self:
        spec, folder = config.spec, Path(config.folder)
        requirements = DeviceRequirements(spec.dtype, spec.quantisation, cpu_float32=True)
        choice = choose_device(config.device, requirements)
        use_device(choice.device, wired=False)
        mx.set_cache_limit(SPARE_BUFFER_BYTES)
        model = EmbeddingModel(folder, spec, choice.dtype or spec.dtype)
        return cls(spec, model, AutoTokenizer.from_pretrained(folder, trust_remote_code=False))

    def run(self, jobs: Sequence[EmbedJob], on_batch: Callable[[], None]) -> Iterator[JobDone]:
        """A job that is refused does not affect the others."""
        rows: list[list[int]] = []
        accepted: list[tuple[EmbedJob, slice]] = []
        for job in jobs:
            try:
                own = [self._tokenize(job, index) for index in range(len(job.texts))]
            except ThunderloomError as error:
                yield JobDone(number=job.number, outcome=error.problems[0])
            else:
                accepted.append((job, slice(len(rows), len(rows) + len(own))))
                rows += own
        vectors = np.empty((len(rows), self._spec.dimensions), np.float32)
        for batch in batches([len(row) for row in rows], batch_tokens(self._spec)):
            vectors[batch] = self._model.pooled([rows[index] for index in batch])
            on_batch()
        if not np.isfinite(vectors).all():
            cause = f"{self._spec.name} overflowed in {self._spec.dtype}."
            raise ThunderloomError.of("model", cause, "Use a float32 or bfloat16 copy of it.")
        for job, span in accepted:
            encoded = _unit_vectors(vectors[span, : job.dimensions])
            tokens = sum(map(len, rows[span]))
            yield JobDone(number=job.number, outcome=Embeddings(vectors=encoded, tokens=tokens))

    def _tokenize(self, job: EmbedJob, index: int) -> list[int]:
        """Only the start of a huge text is read."""
        spec, field = self._spec, f"texts.{job.first_index + index}"
        text = spec.prompt + job.texts[index]
        limit = min(spec.max_tokens, job.max_tokens or spec.max_tokens)
        text = text.lower() if spec.lower_case else text
        for per_token in (_CHARACTERS_PER_TOKEN, _MAX_CHARACTERS_PER_TOKEN):
            start = text[: per_token * (limit + _CUT_MARGIN_TOKENS)]
            ids: list[int] = self._tokenizer(start, verbose=False).input_ids
            if len(start) == len(text) or len(ids) > limit + _CUT_MARGIN_TOKENS:
                break
        is_whole = len(start) == len(text)
        if job.truncate and len(ids) > limit:  # the tokenizer keeps its end marker
            ids = self._tokenizer(start, truncation=True, max_length=limit).input_ids
        elif not job.truncate and (len(ids) > limit or not is_whole):
            length = f"{len(ids)} tokens" if is_whole else f"{len(text):,} characters"
            cause = f"{spec.name}'s maximum context length is {limit} tokens, and it has {length}."
            raise ThunderloomError.in_field(field, cause, "Split the text.", "too_long")
        if not ids:
            raise ThunderloomError.in_field(field, "It has no tokens.", "Leave it out.")
        return ids


def batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """The indices of each batch, longest texts first. A batch is padded to its first text."""
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padded = (len(batch) + 1) * lengths[batch[0]] if batch else 0
        if padded > max_tokens or tokens + lengths[index] < (1 - _MAX_PADDING) * padded:
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += lengths[index]
    if batch:
        yield batch


def _unit_vectors(vectors: np.ndarray) -> tuple[str, ...]:
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return tuple(b64encode(row.astype("<f4").tobytes()).decode() for row in units)
