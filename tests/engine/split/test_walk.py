"""Every architecture of mlx-lm and from mlx-vlm, split and whole."""

import mlx.core as mx
import pytest
from mlx_lm.models.cache import make_prompt_cache

from tests.support.architectures import tiny_config
from tests.support.architectures.report import MOST_WANTED, reports
from tests.support.architectures.walk import (
    ALL_NAMES,
    RUNNABLE,
    UNLIKE,
    as_recorded,
    examine,
    walk,
    wrong_cuts,
)
from tests.support.architectures.weights import opener
from tests.support.sweeps import sampled
from thunderloom.engine.split.layer_output import LayerOutput
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.models.spec.architectures import architecture_table


@pytest.mark.parametrize("name", sampled(ALL_NAMES, {*UNLIKE, *MOST_WANTED.values()}))
def test_no_allowed_cut_changes_the_logits(name):
    assert walk(name).wrong_cuts == ()
    assert walk(name) == as_recorded(name), "run `make architectures`"


@pytest.mark.parametrize(
    "name", sampled(RUNNABLE, ["llama", "gemma3", "gemma4_text", "deepseek_v3", "nemotron_h"])
)
def test_stages_of_several_layers_give_the_whole_models_logits(name):
    assert examine(name, tiny_config(name)).wrong_cuts == ()


def test_at_least_110_architectures_pass():
    assert sum(each.status == "passed" for each in architecture_table().verdicts.values()) >= 110


def test_the_table_and_the_page_are_current():
    for path, text in reports({name: as_recorded(name) for name in ALL_NAMES}).items():
        assert path.read_text(encoding="utf-8") == text, "run `make architectures`"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama", {"layer_types": None, "tie_word_embeddings": True}),
        ("gemma4_text", {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}),
        ("hunyuan", {"cla_share_factor": 3}),
        ("kimi_k3", {"attn_res_block_size": None}),
        ("nemotron_h", {"hybrid_override_pattern": "E*MM-"}),
    ],
)
def test_settings_that_change_what_layers_share_split_too(name, changes):
    assert examine(name, tiny_config(name, **changes)).verdict.status == "passed"


@pytest.mark.parametrize("text_model", ["llama", "mistral4"])
def test_mistral3_splits_whichever_text_model_it_wraps(text_model):
    config = {"model_type": "mistral3", "text_config": tiny_config(text_model)}
    assert examine("mistral3", config).verdict.status == "passed"


@pytest.mark.parametrize("name", ["bailing_moe_linear", "mistral4"])
def test_the_comparison_notices_foreign_caches_left_empty(name, monkeypatch):
    new_cache = ModelShard.new_cache

    def leave_empty(shard):
        cache, fresh = new_cache(shard), make_prompt_cache(shard.model)
        for slot in shard._foreign_slots:
            cache.slots[slot] = fresh[slot]
        return cache

    monkeypatch.setattr(ModelShard, "new_cache", leave_empty)
    assert wrong_cuts(opener(tiny_config(name)), [(3, 4)]) == [(3, 4)]


@pytest.mark.parametrize("name", ["rwkv7", "hunyuan", "kimi_k3", "deepseek_v41"])
def test_the_comparison_notices_shared_state_that_is_lost(name, monkeypatch):
    pack = LayerOutput.pack

    def hidden_state_only(layer_output, result):
        hidden, *shared = pack(layer_output, result)
        return [hidden, *map(mx.zeros_like, shared)]

    monkeypatch.setattr(LayerOutput, "pack", hidden_state_only)
    assert wrong_cuts(opener(tiny_config(name)), [(1,)]) == [(1,)]
