"""The sizes read from a checkpoint's headers, against what mlx-lm really holds."""

import json
from itertools import pairwise

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten
from mlx_lm.models.cache import KVCache, make_prompt_cache
from mlx_lm.utils import load_model

from tests.support.architectures import NAMES, resized, save_model, tiny_config, tiny_model
from tests.support.architectures.pipeline import cut
from tests.support.architectures.pool import FULL, SLIDING
from tests.support.architectures.walk import RUNNABLE, UNLIKE, allowed_cuts
from tests.support.architectures.weights import describe_folder, opener
from tests.support.sweeps import sampled
from thunderloom.domain.deployment import Workload
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.memory_model.chunk_limits import PREFILL_CHUNK_TOKENS

# All different, so that a formula cannot be right by coincidence.
WIDTHS = {
    "kv_lora_rank": 48,
    "v_head_dim": 24,
    "index_head_dim": 40,
    "linear_value_head_dim": 64,
    "mamba_d_state": 96,
    "ssm_state_size": 96,
}
OWN_WIDTHS = {
    "deepseek_v41_engram": {"index_head_dim": 64},  # which it rounds in blocks of 32
    "glm5_next": {"kv_lora_rank": 512},  # as published: much wider than its index keys
}


def size(module):
    return sum(array.nbytes for _, array in tree_flatten(module.parameters()))


def assert_sizes_match(folder):
    spec, (model, _) = describe_folder(folder), load_model(folder, lazy=True)
    assert [layer.weight_bytes for layer in spec.layers] == list(map(size, model.layers))
    assert spec.weight_bytes == size(model)
    return spec


def rewrite(folder, change, **settings):
    """Give a saved model other tensors, as `change` makes them of its own, and more settings."""
    weights = change(mx.load(str(folder / "model.safetensors")))
    mx.eval(weights)
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


def unstack_experts(weights):
    unstacked = {name: array for name, array in weights.items() if "switch_mlp" not in name}
    for name in weights.keys() - unstacked.keys():
        for index, expert in enumerate(weights[name]):
            unstacked[name.replace("switch_mlp", f"experts.{index}")] = expert
    return unstacked


@pytest.mark.parametrize("name", [name for name in NAMES if name != "olmo"])
def test_weights_are_counted_exactly(name, tmp_path):
    spec = assert_sizes_match(save_model(tmp_path, tiny_config(name)))
    table = 4 * spec.vocab_size * spec.hidden_size
    if name in ("gemma3n", "gemma4", "gemma4_text", "talkie"):  # every stage reads the embedding
        assert (spec.embedding_bytes, spec.other_bytes >= table) == (0, True)
    else:
        assert min(spec.embedding_bytes, spec.head_bytes) >= table > 0
        assert spec.other_bytes < table / 4


@pytest.mark.parametrize("name", sampled(RUNNABLE, UNLIKE))
def test_each_stage_s_cache_is_about_what_the_planner_counts(name, tmp_path):
    config = resized(tiny_config(name), **WIDTHS | OWN_WIDTHS.get(name, {}))
    spec = describe_folder(save_model(tmp_path, config))
    cuts = allowed_cuts(spec.splitting, spec.layer_count)
    tuning = Tuning(chunk_tokens=PREFILL_CHUNK_TOKENS)
    workload = Workload(context_tokens=2 * PREFILL_CHUNK_TOKENS, tuning=tuning)
    chunk = mx.zeros((1, PREFILL_CHUNK_TOKENS), mx.int32)
    dummies = 24 * workload.context_tokens
    received = [[], []]
    ranges = pairwise([0, *cuts, spec.layer_count])
    for part, (start, stop) in zip(cut(opener(config), cuts), ranges, strict=True):
        cache = part.new_cache()
        received = [part.forward(chunk, arrays, cache) for arrays in received]  # never evaluated
        real = sum(array.nbytes for array in cache.arrays())
        layers = [CacheBytes.of(spec, layer, workload) for layer in spec.layers[start:stop]]
        counted = sum(layer.sequence(workload.context_tokens) for layer in layers)
        assert real - dummies <= counted, (start, real, counted)
        assert counted <= 1.6 * real, (start, real, counted)


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss", "gemma3"])
def test_quantised_weights_are_counted_exactly_and_the_cache_stays_16_bit(name, tmp_path):
    spec = assert_sizes_match(save_model(tmp_path, tiny_config(name), mx.bfloat16, bits=4))
    assert (spec.dtype, spec.quantisation.bits) == ("bfloat16", 4)
    assert spec.layers[0].cache_bytes_per_token == 2 * 2 * 16 * 2


@pytest.mark.parametrize("name", ["qwen3_moe", "glm4_moe"])
def test_experts_stored_one_by_one_count_as_stacked_ones(name, tmp_path):
    stacked = describe_folder(save_model(tmp_path, tiny_config(name)))
    assert assert_sizes_match(rewrite(tmp_path, unstack_experts)).layers == stacked.layers


@pytest.mark.parametrize(
    ("name", "unused"),
    [
        ("glm4_moe", "model.layers.6.eh_proj.weight"),
        ("mimo", "model.mtp_layers.0.input_proj.weight"),
        ("qwen3_5", "mtp.layers.0.mlp.gate.weight"),
        ("llama", "model.layers.0.self_attn.rotary_emb.inv_freq"),
        ("gemma3", "vision_tower.vision_model.encoder.layers.0.mlp.fc1.weight"),
        ("gemma4", "embed_audio.embedding_projection.weight"),
        ("mistral3", "multi_modal_projector.linear_1.weight"),
        ("qwen2_vl", "visual.blocks.0.attn.qkv.weight"),
    ],
)
def test_what_mlx_lm_drops_is_not_counted(name, unused, tmp_path):
    save_model(tmp_path, tiny_config(name))
    assert_sizes_match(rewrite(tmp_path, lambda weights: weights | {unused: mx.ones((8, 8))}))


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("qwen3_5", "language_model.model.", "model.language_model."),
        ("gemma4", "language_model.model.", "model.language_model."),
        ("qwen2_vl", "language_model.", ""),
    ],
)
def test_original_prefixes_change_nothing(name, ours, theirs, tmp_path):
    save_model(tmp_path, tiny_config(name))
    rewrite(tmp_path, lambda weights: {k.replace(ours, theirs): v for k, v in weights.items()})
    assert_sizes_match(tmp_path)


@pytest.mark.parametrize("name", ["qwen2", "smollm3"])
def test_a_window_that_mlx_lm_does_not_apply_to_the_cache_saves_nothing(name, tmp_path):
    config = tiny_config(name, sliding_window=5, layer_types=[SLIDING, FULL] * 3)
    assert {type(cache) for cache in make_prompt_cache(tiny_model(config))} == {KVCache}
    spec = describe_folder(save_model(tmp_path, config))
    assert {layer.cache_window for layer in spec.layers} == {None}


def test_a_sparse_gemma3_config_gets_the_defaults_of_transformers(tmp_path):
    text = {"model_type": "gemma3_text", "hidden_size": 64, "intermediate_size": 32}
    config = {"model_type": "gemma3", "text_config": text | {"num_hidden_layers": 6}}
    spec = describe_folder(save_model(tmp_path, config | {"vocab_size": 96}))
    attention = tiny_model(config | {"vocab_size": 96}).layers[0].self_attn
    assert spec.attention.query_heads == attention.n_heads
    assert spec.attention.kv_heads == attention.n_kv_heads
    assert [layer.cache_window for layer in spec.layers] == [4096] * 5 + [None]


def test_longcat_counts_whole_layers(tmp_path):
    assert_sizes_match(save_model(tmp_path, tiny_config("longcat_flash", num_hidden_layers=12)))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("llama", {"num_hidden_layers": 7, "layer_types": None}, "no weights for layer 6"),
        ("llama", {"num_hidden_layers": 7}, "6 layer_types for its 7 layers"),
        ("llama", {"num_hidden_layers": 10**9}, "the limit is 1024"),
        ("llama", {"text_config": "llama"}, "does not describe a llama model"),
        ("gemma4_text", {"num_kv_shared_layers": 8}, "does not describe a gemma4_text model"),
    ],
)
def test_a_config_that_does_not_fit_its_weights_is_refused(name, settings, cause, tmp_path):
    rewrite(save_model(tmp_path, tiny_config(name)), dict, **settings)
    with pytest.raises(ThunderloomError, match=cause):
        describe_folder(tmp_path)
