"""Opens an embedding model with mlx-vlm, and runs it on a padded batch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_vlm.embedding_loader import EMBEDDING_MODEL_REMAPPING
from mlx_vlm.encoder_loader import load_encoder_model
from mlx_vlm.models.pooling import pool_by_config

from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.engine.patches.encoders import bounded_attention, use_exact_gelu, with_rope_bases


class EmbeddingModel:
    def __init__(self, folder: Path, spec: EmbeddingSpec, dtype: str) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self._spec = spec
        self._pad_id = config.get("pad_token_id") or 0
        self._model: Any = load_encoder_model(
            folder,
            model_remapping=EMBEDDING_MODEL_REMAPPING,
            config=with_rope_bases(config, spec.name),
            lazy=True,
        )
        use_exact_gelu(self._model)
        self._model.set_dtype(getattr(mx, dtype))
        for layer in self._model.layers:  # one at a time, so that two copies are never held whole
            mx.eval(layer.parameters())
        mx.eval(self._model.parameters())

    def pooled(self, rows: Sequence[Sequence[int]]) -> np.ndarray:
        """One float32 vector for each row of token ids. It is not normalised."""
        ids = np.full((len(rows), max(map(len, rows))), self._pad_id, np.int32)
        is_text = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)], is_text[index, : len(row)] = row, 1
        tokens, mask = mx.array(ids), mx.array(is_text)
        with bounded_attention():
            if self._spec.architecture == "qwen3":  # causal, so no text sees the padding after it
                hidden = self._model.model(tokens)
            else:
                hidden = self._model(tokens, attention_mask=mask).last_hidden_state
        pooling = {"pooling_mode": self._spec.pooling}
        return np.array(pool_by_config(hidden.astype(mx.float32), mask, pooling))
