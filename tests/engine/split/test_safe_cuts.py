"""Cuts that shared state forbids, in models laid out as the real ones are."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlx_lm.models import deepseek_v41

from tests.support.architectures import tiny_config, tiny_model
from tests.support.architectures.pool import FULL, SLIDING
from tests.support.architectures.walk import allowed_cuts, wrong_cuts
from tests.support.architectures.weights import opener
from tests.support.sweeps import sampled
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.models.spec.architectures import splitting_of


def gemma(layers, shared, **changes):
    kinds = ([SLIDING] * 4 + [FULL]) * (layers // 5)
    sizes = {"num_hidden_layers": layers, "num_kv_shared_layers": shared}
    return sizes | {"layer_types": kinds, "activation_sparsity_pattern": [0.0] * layers} | changes


@pytest.mark.parametrize(
    ("name", "changes", "last_cut"),
    [
        pytest.param("gemma3n", gemma(30, 10), 18, marks=pytest.mark.sweep),
        pytest.param("gemma4", gemma(35, 20), 13, marks=pytest.mark.sweep),
        pytest.param(
            "gemma4_text",
            gemma(15, 4, layer_types=None, sliding_window_pattern=4),
            7,
            marks=pytest.mark.sweep,
        ),
        ("afm7", {"num_layers": 12, "num_kv_reuse_layers": 5}, 6),
    ],
)
def test_a_deep_model_can_be_cut_up_to_its_first_shared_cache(name, changes, last_cut):
    config = tiny_config(name, **changes)
    open_model = opener(config)
    count = len(open_model().layers)
    assert allowed_cuts(splitting_of(name, config, count), count) == list(range(1, last_cut + 1))
    assert wrong_cuts(open_model, [(last_cut - 1, last_cut)]) == []


@pytest.mark.parametrize(
    "name", sampled(["afm7", "deepseek_v41", "gemma3n", "gemma4_text"], ["afm7", "gemma4_text"])
)
def test_every_forbidden_cut_really_breaks_the_model(name):
    config = tiny_config(name)
    open_model = opener(config)
    splitting = splitting_of(name, config, len(open_model().layers))

    def breaks(cut):
        try:
            return bool(wrong_cuts(open_model, [(cut,)]))
        except (AttributeError, ValueError):
            return True

    assert "KV cache" in splitting.cut_reason
    assert all(map(breaks, splitting.forbidden_cuts))


@given(st.data())
def test_deepseek_v41_is_cut_only_where_mlx_lm_finds_nothing_crossing(data):
    ratios = data.draw(st.lists(st.integers(0, 2), min_size=2, max_size=12))
    compressing = [layer for layer, ratio in enumerate(ratios) if ratio]
    sources, indexers = (
        [layer for layer in compressing if data.draw(st.booleans())] for _ in range(2)
    )
    config = {
        "model_type": "deepseek_v41",
        "num_hidden_layers": len(ratios),
        "compress_ratios": ratios,
        "kv_source_layer_ids": sources,
        "index_source_layer_ids": indexers,
        "candidate_source_layer_id": data.draw(st.sampled_from([-1, *indexers])),
    }
    args = deepseek_v41.ModelArgs.from_dict(config)
    crossed = {cut for cut in range(1, len(ratios)) if deepseek_v41._crossing(args, cut)}
    assert splitting_of("deepseek_v41", config, len(ratios)).forbidden_cuts == crossed


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("iquestloopcoder", {}),
        ("nanbeige", {"num_loops": 2}),
        ("nanbeige", {"loop_loss_weights": [0.5]}),
    ],
)
def test_a_model_that_loops_over_its_layers_runs_only_whole(name, changes):
    config = tiny_config(name, **changes)
    splitting = splitting_of(name, config, 6)
    assert allowed_cuts(splitting, 6) == []
    assert "more than once" in splitting.cut_reason
    assert wrong_cuts(opener(config), [()]) == []
    with pytest.raises(ValueError, match="each layer once"):
        ModelShard(tiny_model(config), range(3))
