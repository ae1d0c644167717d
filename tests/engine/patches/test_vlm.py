"""Each patch to mlx-vlm, beside the fault that it mends. Once a fault is gone, so is its patch."""

from importlib import import_module

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten

from tests.support.architectures import caching, save_model, tiny_config, tiny_model
from tests.support.architectures.pipeline import Pipeline, agree, cut, whole_logits
from tests.support.architectures.pool import VOCABULARY
from tests.support.architectures.stores import Stores, Texts
from tests.support.architectures.weights import opener
from tests.support.split_checkpoints import opened
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading import vlm
from thunderloom.engine.patches.vlm import (
    deepseek_v4,
    deepseek_v41,
    glm5_next,
    indexed_cache,
    qwen4_exp,
    registry,
    selections,
)
from thunderloom.engine.split.layer_output import arrays_in

TOKENS = mx.random.randint(0, VOCABULARY, (1, 22), key=mx.random.key(0))
WHOLE, IN_STEPS = [TOKENS], mx.split(TOKENS, [7, 8, 9, 13, 20, 21], axis=1)


@pytest.fixture
def without(monkeypatch):
    """Models that are built after the call lack this patch."""

    def remove(patch):
        for package, patches in registry._PATCHES.items():
            kept = tuple(each for each in patches if each is not patch)
            monkeypatch.setitem(registry._PATCHES, package, kept)

    return remove


def logits(name, steps, **changes):
    return whole_logits(tiny_model(tiny_config(name, **changes)), steps)


def cache_after_a_prompt(name):
    model = tiny_model(tiny_config(name))
    cache = model.make_cache()
    model(TOKENS, cache)
    return cache


def test_deepseek_v4_in_steps_gives_the_library_s_logits_for_one_step(without):
    patched = logits("deepseek_v4", IN_STEPS)
    without(deepseek_v4.overlap_across_steps)
    whole = logits("deepseek_v4", WHOLE)
    assert agree(patched, whole)
    assert not agree(logits("deepseek_v4", IN_STEPS), whole, tolerance=0.05)


def test_deepseek_v4_scores_every_entry_of_a_long_sequence(without):
    few_blocks = {"index_block": 2, "index_keep": 1}
    exact = logits("deepseek_v4", IN_STEPS)
    assert agree(logits("deepseek_v4", IN_STEPS, **few_blocks), exact)
    without(deepseek_v4.select_exactly)
    assert not agree(logits("deepseek_v4", IN_STEPS, **few_blocks), exact)


@pytest.mark.parametrize("saved", ["model.hc_head.hc_fn", "model.layers.0.attn.norm.weight"])
def test_deepseek_v4_takes_the_names_that_transformers_saves(saved):
    whole = vlm.multimodal_model(tiny_config("deepseek_v4"))
    known, weights = dict(tree_flatten(whole.parameters())), {saved: mx.ones(1)}
    assert whole.sanitize(deepseek_v4.with_original_names(weights)).keys() < known.keys()
    assert not whole.sanitize(weights).keys() & known.keys()


def test_deepseek_v41_gives_the_library_s_logits_from_a_cache_for_each_layer(without):
    patched = logits("deepseek_v41_engram", IN_STEPS)
    without(deepseek_v41.give_layers_their_own_state)
    assert agree(patched, logits("deepseek_v41_engram", IN_STEPS))
    assert len(cache_after_a_prompt("deepseek_v41_engram")) == 1


def test_deepseek_v41_never_runs_without_its_engrams(without, tmp_path, monkeypatch):
    folder = save_model(tmp_path, tiny_config("deepseek_v41_engram"))
    (folder / "engram_token_map.json").unlink()
    with pytest.raises(ThunderloomError, match=r"need tokenizer\.json"):
        opened(folder)
    without(deepseek_v41.give_layers_their_own_state)
    monkeypatch.setattr(vlm, "read_token_map", lambda *_: None)
    assert not agree(whole_logits(opened(folder), WHOLE), logits("deepseek_v41_engram", WHOLE))


def test_a_quantised_engram_table_evaluates_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise RuntimeError("evaluated")

    folder = save_model(tmp_path, tiny_config("deepseek_v41_engram"), bits=4)
    ours = opened(folder).layers[1].engram.embed
    theirs = import_module("mlx_vlm.models.deepseek_v41.engram").QuantizedEngramEmbedding(96, 64)
    monkeypatch.setattr(mx, "eval", refuse)
    assert ours(TOKENS).shape == (*TOKENS.shape, 32)
    with pytest.raises(RuntimeError, match="evaluated"):
        theirs(TOKENS)


def test_glm5_next_caches_only_the_latent(without):
    def cached_bytes():
        return sum(array.nbytes for array in arrays_in(cache_after_a_prompt("glm5_next")))

    patched, size = logits("glm5_next", IN_STEPS), cached_bytes()
    without(glm5_next.drop_projected_cache)
    assert agree(patched, logits("glm5_next", IN_STEPS))
    assert cached_bytes() > 2 * size


def test_a_selection_that_no_later_layer_reads_does_not_cross_a_cut(without):
    def sent():
        first, _ = cut(opener(tiny_config("glm5_next")), [2])
        return len(first.forward(TOKENS, [], first.new_cache()))

    assert sent() == 1
    without(selections.drop_unread_selections)
    assert sent() == 2


@pytest.mark.parametrize("name", ["minimax_m3", "qwen4_exp"])
def test_index_keys_are_kept_in_an_ordinary_cache(name, without):
    patched = logits(name, IN_STEPS)
    without(indexed_cache.separate_index_keys)
    assert agree(patched, logits(name, IN_STEPS))
    assert any(hasattr(cache, "index_keys") for cache in cache_after_a_prompt(name))


def test_qwen4_decodes_through_its_layers(without):
    def decode():
        return Pipeline(cut(opener(tiny_config("qwen4_exp")), [3])).step(TOKENS[:, :1])

    patched = decode()
    without(qwen4_exp.decode_through_layers)
    assert agree(patched, logits("qwen4_exp", [TOKENS[:, :1]]))
    with pytest.raises(ValueError, match="calls each layer once"):
        decode()


@pytest.mark.parametrize("patch", [qwen4_exp.mask_padded_rows, qwen4_exp.start_history_from_zeros])
def test_qwen4_batches_rows_of_unequal_length(patch, without):
    def is_exact():
        open_model = opener(tiny_config("qwen4_exp"))
        return caching.exact(caching.batch, Stores(cut(open_model, [])), Texts(open_model()))

    assert is_exact()
    without(patch)
    assert not is_exact()


def test_a_step_takes_no_positions_from_another_sequence_and_evaluates_nothing(monkeypatch):
    model, evaluations = tiny_model(tiny_config("qwen4_exp")), []
    monkeypatch.setattr(mx, "async_eval", lambda *_: evaluations.append(None))

    def alternate(run):
        cache = model.make_cache()
        run(TOKENS[:, :20], cache)
        model.language_model._rope_deltas = None  # as in a worker that was handed the cache
        return run(TOKENS[:, 20:], cache)

    expected = whole_logits(model, WHOLE)[:, 20:]
    assert agree(alternate(model), expected)
    assert not evaluations
    library = alternate(lambda tokens, cache: model.language_model(tokens, cache=cache).logits)
    assert not agree(library, expected)
    assert evaluations
