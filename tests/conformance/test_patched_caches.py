"""Patched attention holds in batches, from the prefix cache, and in tensor stages."""

import json
from functools import partial

import mlx.core as mx
import numpy as np
import pytest

from tests.conformance.cases import LLAMA_3, longrope, rope
from tests.conformance.compare import write_checkpoint
from tests.conformance.references import load_references
from tests.support.architectures import save_model, tiny_config
from tests.support.architectures.caching import batch, exact, resume
from tests.support.architectures.pipeline import agree, cut, whole_logits
from tests.support.architectures.pool import WINDOW
from tests.support.architectures.stores import Stores, Texts
from tests.support.architectures.weights import describe_folder
from tests.support.ranks import on_ranks
from tests.support.sweeps import sampled
from tests.support.tensor_cases import compare_with_whole
from thunderloom.domain.deployment import Workload
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.patches import arithmetic
from thunderloom.engine.patches.block_sparse import _with_sparse_mask
from thunderloom.models.spec.config import read_config

REFERENCES = load_references()
WINDOWED = ["mistral/scaled", "gemma2", "phi3", "qwen3/window", "qwen3_moe/yarn", "starcoder2"]
NOT_IN_TRANSFORMERS = ["phi3small", "plamo3"]


def with_short_window(name, folder):
    config = json.loads(REFERENCES[name]["config"]) | {"sliding_window": WINDOW}
    return write_checkpoint(folder, REFERENCES[name] | {"config": json.dumps(config)})


def opened(folder):
    model = open_model(folder, folder.name)
    if model.model_type == "phi3small":  # smaller blocks than mlx-lm accepts in a config
        model.args.blocksparse_block_size = model.args.blocksparse_num_local_blocks = 2
        model.args.blocksparse_vert_stride = 3
    return model


@pytest.mark.parametrize(
    "name", sampled(WINDOWED + NOT_IN_TRANSFORMERS, ["mistral/scaled", "plamo3"])
)
def test_logits_do_not_depend_on_chunks_batches_or_the_prefix_cache(name, tmp_path):
    if name in REFERENCES:
        with_short_window(name, tmp_path)
    else:
        save_model(tmp_path, tiny_config(name))
    texts, shards = Texts(opened(tmp_path)), cut(partial(opened, tmp_path), [1])
    assert exact(batch, Stores(shards), texts)
    assert exact(resume, Stores(shards), texts)


@pytest.mark.parametrize("name", NOT_IN_TRANSFORMERS)
def test_mlx_lm_alone_still_depends_on_the_chunks(name, tmp_path, monkeypatch):
    def same_in_chunks():
        model, tokens = opened(tmp_path), mx.arange(8)[None]
        in_chunks = whole_logits(model, mx.split(tokens, [6, 7], axis=1))
        return agree(in_chunks, whole_logits(model, [tokens]))

    save_model(tmp_path, tiny_config(name))
    assert same_in_chunks()
    monkeypatch.setattr(arithmetic, "PATCHES", ())
    assert not same_in_chunks()


def test_a_head_of_phi3small_sees_the_nearest_blocks_and_every_nth():
    class Args:
        num_attention_heads = blocksparse_vert_stride = 3
        blocksparse_block_size = blocksparse_num_local_blocks = 2

    last_of_eleven = mx.ones((1, 11), mx.bool_)
    mask = _with_sparse_mask(Args, lambda _, mask, __: mask, None, last_of_eleven, None)
    seen = [np.flatnonzero(head).tolist() for head in np.array(mask)]
    assert seen == [[4, 5, 8, 9, 10], [2, 3, 8, 9, 10], [0, 1, 6, 7, 8, 9, 10]]


def test_patches_hold_in_a_tensor_stage(tmp_path):
    names = ["mistral/scaled", "gemma2", "ernie4_5_moe"]
    folders = [with_short_window(name, tmp_path / str(at)) for at, name in enumerate(names)]
    results = on_ranks(2, compare_with_whole, [[str(folder), [1, 1], "ring"] for folder in folders])
    assert max(outcome["error"] for by_rank in results for outcome in by_rank) < 1e-4


@pytest.mark.parametrize(
    ("settings", "longest"),
    [(longrope(8), 131072), (rope(1e4, "dynamic", 2048, factor=4.0), 2048), (LLAMA_3, 131072)],
)
def test_the_context_ends_where_cached_keys_would_have_to_be_rotated_anew(settings, longest):
    config = json.loads(REFERENCES["llama"]["config"]) | settings
    assert read_config(config, "model").dims.max_context == longest


def test_longrope_keeps_to_its_short_factors_unless_a_longer_context_is_asked_for(tmp_path):
    spec = describe_folder(write_checkpoint(tmp_path, REFERENCES["phi3/longrope"]))
    assert (Workload.default_for(spec).context_tokens, spec.max_context) == (4096, 131072)
