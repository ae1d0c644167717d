"""A stored `lm_head.weight` is the head, whatever the config says about tying."""

import json

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_flatten

from tests.support.architectures import tiny_config, tiny_model
from tests.support.architectures.walk import RUNNABLE
from tests.support.architectures.weights import describe_folder
from tests.support.number_formats import save_tensors
from tests.support.split_checkpoints import opened
from tests.support.sweeps import sampled
from thunderloom.models.spec.config import read_config

TOKENS = mx.array([[5, 17, 60]])
# mlx-lm cannot tie the first two. It scales Falcon's head as it loads, and masks fixed ids of Phi.
FAMILIES = sorted(set(RUNNABLE) - {"baichuan_m1", "qwen3_vl_moe", "falcon_h1", "phi3small"})


@pytest.mark.parametrize("family", sampled(FAMILIES, ["llama", "qwen3_5", "gemma2", "minicpm"]))
def test_a_head_with_its_rows_reversed_reverses_the_logits_of_a_tied_model(tmp_path, family):
    config = tiny_config(family, tie_word_embeddings=True) | {"tie_word_embeddings": True}
    weights = dict(tree_flatten(tiny_model(read_config(config, "tiny").values).parameters()))
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_tensors(tmp_path / "model.safetensors", weights)
    before = describe_folder(tmp_path)
    if not before.tied:
        return  # the architecture always has a head of its own
    tied = np.array(opened(tmp_path)(TOKENS))
    tables = (name for name in weights if weights[name].shape == (96, before.hidden_size))
    table = min((name for name in tables if "emb" in name or "wte" in name), key=len)
    prefix = "language_model." if table.startswith("language_model.") else ""
    head = "output" if family in ("internlm2", "llama4_text") else "lm_head"
    weights[f"{prefix}{head}.weight"] = weights[table][::-1]
    save_tensors(tmp_path / "model.safetensors", weights)

    np.testing.assert_allclose(opened(tmp_path)(TOKENS), tied[..., ::-1], atol=1e-4)
    after = describe_folder(tmp_path)
    assert (after.tied, after.weight_bytes) == (False, before.weight_bytes + weights[table].nbytes)
