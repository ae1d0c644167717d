"""A config means what transformers takes it to mean, or is refused by the name of the field."""

import json
import math

import mlx.core as mx
import numpy as np
import pytest
from transformers import AutoConfig

from tests.support.architectures import save_model, tiny_config, tiny_model
from tests.support.architectures.pool import FULL, POOL, SLIDING
from tests.support.architectures.weights import describe_folder
from tests.support.checkpoints import TINY_LLAMA
from tests.support.config_schemas import ARCHITECTURES, survey
from tests.support.split_checkpoints import opened
from tests.support.sweeps import sampled
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.config import read_config
from thunderloom.models.spec.config_schema import config_schemas

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 8.0}
TOKENS = mx.array(np.random.default_rng(0).integers(0, 32, (1, 24)))


def values_of(config):
    return read_config(config, "tiny").values


def refusal_of(config):
    with pytest.raises(ThunderloomError) as raised:
        read_config(config, "tiny")
    (problem,) = raised.value.problems
    assert "again" not in problem.fix, "a new download would bring the same config"
    return problem.cause


def without(config, *names):
    return {name: value for name, value in config.items() if name not in names}


@pytest.mark.parametrize(
    ("name", "scaling"),
    [("llama", LLAMA3), ("qwen2", YARN), ("qwen3_moe", YARN), ("gemma3_text", LINEAR)],
)
def test_a_config_that_transformers_saved_again_gives_the_same_logits(name, scaling, tmp_path):
    older = tiny_config(name, rope_theta=70.0, rope_scaling=scaling, max_position_embeddings=64)
    older = without(older, "rope_parameters", "layer_types")
    before = opened(save_model(tmp_path, older))(TOKENS)
    AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert "rope_theta" not in json.loads((tmp_path / "config.json").read_text())

    logits = opened(tmp_path)(TOKENS)
    assert mx.allclose(logits, before, atol=1e-4)
    assert not mx.allclose(logits, tiny_model(older | {"rope_theta": 1e4})(TOKENS), atol=1e-2)


def test_rope_scaling_added_by_hand_wins_over_saved_parameters():
    saved = {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}
    values = values_of(TINY_LLAMA | saved | {"rope_scaling": YARN})
    assert (values["rope_theta"], values["rope_scaling"]) == (5e5, YARN | {"type": "yarn"})


def test_each_layer_type_keeps_its_own_rotary_base():
    rope = {FULL: LINEAR | {"rope_theta": 7e5}, SLIDING: {"rope_theta": 300.0}}
    config = without(tiny_config("gemma3_text"), "rope_theta", "rope_local_base_freq")
    values = values_of(config | {"rope_parameters": rope, "layer_types": [SLIDING, FULL] * 3})
    assert (values["rope_theta"], values["rope_local_base_freq"]) == (7e5, 300.0)
    assert (values["rope_scaling"]["factor"], values["sliding_window_pattern"]) == (8.0, 2)


@pytest.mark.parametrize(
    ("scaling", "context"),
    [
        (LLAMA3 | {"factor": 32.0, "original_max_position_embeddings": 4096}, 8192),
        (YARN | {"original_max_position_embeddings": 8192}, 32768),
    ],
)
@pytest.mark.parametrize("field", ["rope_scaling", "rope_parameters"])
def test_only_scaling_that_extends_the_context_is_counted(field, scaling, context):
    assert read_config(TINY_LLAMA | {field: scaling}, "tiny").dims.max_context == context


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"max_position_embeddings": "131,072"}, "max_position_embeddings is in quotes"),
        ({"num_key_value_heads": "2.0"}, "num_key_value_heads is in quotes"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings is in quotes"),
        ({"rope_scaling": YARN | {"factor": "4.0"}}, "factor is in quotes"),
        ({"rope_parameters": {"rope_theta": "5e5"}}, "rope_theta is in quotes"),
        ({"quantization": {"bits": "4", "group_size": 64}}, "quantization.bits is in quotes"),
        ({"attention_bias": "no"}, "attention_bias is 'no'"),
        ({"hidden_size": 64.5}, "hidden_size is 64.5"),
        ({"hidden_size": True}, "hidden_size is True"),
        ({"vocab_size": -1}, "vocab_size is -1"),
        ({"vocab_size": math.inf}, "vocab_size is inf"),
        ({"rope_theta": math.nan}, "rope_theta is nan"),
        ({"rope_theta": 0, "rope_scaling": LINEAR}, "rope_theta is 0"),
        ({"rms_norm_eps": None}, "rms_norm_eps is None"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000, and the limit"),
        ({"num_key_value_heads": 3}, "num_key_value_heads is 3"),
        ({"rope_scaling": "yarn"}, "rope_scaling is 'yarn'"),
        ({"rope_scaling": {"type": "linear"}}, "lacks factor"),
        ({"layer_types": [FULL]}, "1 layer_types for its 6 layers"),
        ({"text_config": []}, "text_config is []"),
        ({"hidden_size": "x" * 10**6}, "hidden_size is 'xxx"),
    ],
)
def test_a_wrong_value_is_refused_briefly_by_its_name(settings, named):
    cause = refusal_of(TINY_LLAMA | settings)
    assert named in cause
    assert len(cause) < 200


def test_a_missing_size_is_named():
    assert "lacks hidden_size" in refusal_of(without(TINY_LLAMA, "hidden_size"))


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("gemma3_text", {"layer_types": [SLIDING, FULL, FULL] * 2}, "layer_types"),
        ("glm4_moe", {"mlp_layer_types": ["sparse", "dense"] * 3}, "mlp_layer_types"),
        ("llama", {"per_layer_config": {"1": {"head_dim": 8}}}, "per_layer_config"),
        (
            "llama",
            {"layer_types": [SLIDING, FULL] * 3, "rope_parameters": {FULL: YARN, SLIDING: LINEAR}},
            "rope_parameters",
        ),
    ],
)
def test_a_setting_that_the_library_cannot_be_told_is_refused(name, settings, named):
    cause = refusal_of(tiny_config(name) | settings)
    assert named in cause
    assert "cannot apply" in cause


def test_a_number_format_that_cannot_run_is_refused_from_the_config_alone():
    stated = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    assert "NVFP4" in refusal_of(TINY_LLAMA | {"quantization_config": stated})


def test_numbers_are_read_whatever_their_json_type():
    values = values_of(TINY_LLAMA | {"num_key_value_heads": 2.0, "tie_word_embeddings": 1})
    assert repr((values["num_key_value_heads"], values["tie_word_embeddings"])) == "(2, True)"
    tagged = {"time_step_limit": [0.0, {"__float__": "Infinity"}]}
    assert values_of(tiny_config("nemotron_h") | tagged)["time_step_limit"] == [0.0, math.inf]


def test_code_for_transformers_matters_only_if_mlx_lacks_the_architecture():
    code = {"auto_map": {"AutoConfig": "configuration.Config"}}
    kimi = tiny_config("deepseek_v3") | code | {"model_type": "kimi_k2"}
    assert read_config(kimi, "tiny").architecture == "deepseek_v3"
    assert "its own code" in refusal_of(TINY_LLAMA | code | {"model_type": "unheard_of"})


def test_a_text_config_takes_what_stands_beside_it():
    config = tiny_config("qwen3_vl") | {"tie_word_embeddings": True}
    config["text_config"].pop("tie_word_embeddings")
    assert values_of(config)["text_config"]["tie_word_embeddings"] is True


def test_step_reads_its_experts_under_deepseek_s_names():
    experts = {"num_experts": 4, "first_k_dense_replace": 4, "scoring_func": "sigmoid"}
    kinds = {"model_type": "step3p7", "layer_types": [FULL, SLIDING] * 3}
    text = values_of(TINY_LLAMA | experts | kinds)["text_config"]
    assert (text["moe_num_experts"], text["moe_layers_enum"]) == (4, "4,5")
    assert (text["moe_router_activation"], text["rope_theta"]) == ("sigmoid", 10000.0)


def test_ernie_s_experts_reach_the_last_layer_unless_the_config_ends_them():
    config, end = tiny_config("ernie4_5_moe"), "moe_layer_end_index"
    found = [values_of(config | stated)[end] for stated in ({}, {end: -1}, {end: 3})]
    assert found == [None, None, 3]


def test_nemotron_h_s_head_size_is_read_under_its_first_name():
    config = without(tiny_config("nemotron_h"), "head_dim") | {"attention_head_dim": 48}
    assert values_of(config)["head_dim"] == 48


def test_the_published_config_is_left_as_it_is():
    config = tiny_config("qwen3_vl", rope_scaling=YARN)
    before = json.dumps(config)
    read_config(config, "tiny").values["text_config"]["rope_scaling"]["factor"] = 1
    assert json.dumps(config) == before


def test_a_token_does_not_read_a_layer_s_lookup_table(tmp_path):
    small, large = (
        describe_folder(
            save_model(tmp_path / str(rows), tiny_config("qwen4_exp", ngram_vocab_size_base=rows))
        )
        for rows in (50, 2000)
    )
    assert large.weight_bytes > small.weight_bytes + 500_000
    assert large.active_bytes == small.active_bytes
    assert large.active_parameters == small.active_parameters


def test_a_norm_among_the_experts_is_not_taken_for_more_of_them(tmp_path):
    config = tiny_config("muse_spark")
    counts = {
        layer.work.experts.count
        for layer in describe_folder(save_model(tmp_path, config)).layers
        if layer.work.experts
    }
    assert counts == {POOL["num_experts"]}


@pytest.mark.parametrize("model_type", sampled(ARCHITECTURES, ("llama", "gemma4", "deepseek_v4")))
def test_the_table_of_fields_matches_the_installed_libraries(model_type):
    """`python -m tests.support.config_schemas` writes it again."""
    assert config_schemas()[model_type] == survey(model_type)
    assert config_schemas().keys() == ARCHITECTURES.keys()
