"""Sizes from a config alone, against real headers and known totals."""

import json

import mlx.core as mx
import pytest

from tests.support.architectures import save_model, tiny_config
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.catalogue import find_planning_model
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.models.planner_inputs.config_only.families import FAMILIES


def config_only(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def both(tmp_path, config, bits=None):
    real = save_model(tmp_path / "real", config | {"torch_dtype": "bfloat16"}, mx.bfloat16, bits)
    alone = config_only(tmp_path / "alone", json.loads((real / "config.json").read_text()))
    return describe_for_planning(str(real)), describe_for_planning(alone)


def sizes(spec):
    layers = [layer.model_dump(exclude={"work": {"kernels"}}) for layer in spec.layers]
    return layers, spec.weight_bytes, spec.attention, spec.splitting


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_gives_the_sizes_in_the_real_headers(tmp_path, family):
    # mlx-lm builds Gemma 3 with a head, and drops that only for a checkpoint that lacks one.
    tied = {"tie_word_embeddings": False} if family.startswith("gemma3") else {}
    real, alone = both(tmp_path, tiny_config(family, **tied))
    assert sizes(alone) == sizes(real)
    assert (real.on_disk, alone.on_disk) == (True, False)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "deepseek_v3", "gpt_oss", "qwen3_5"])
def test_quantised_sizes_differ_only_by_the_routers(tmp_path, family):
    real, alone = both(tmp_path, tiny_config(family), bits=4)
    assert alone.weight_bytes == pytest.approx(real.weight_bytes, rel=0.02)
    assert (alone.parameters, alone.active_parameters) == (real.parameters, real.active_parameters)


@pytest.mark.parametrize(
    ("bits", "each"),
    [("32", 32), ("16", 16), ("FP8", 8.25), ("6-bit", 6.5), ("2", 2.5), (None, 4.5)],
)
def test_bits_set_the_size(bits, each):
    spec = describe_for_planning("Llama 7B", bits)
    assert 8 * spec.weight_bytes / spec.parameters == pytest.approx(each, rel=0.001)


def test_a_release_with_only_its_experts_in_4_bits_is_counted_so(tmp_path):
    folder = config_only(tmp_path, find_planning_model("gpt-oss-120b").config)
    released, converted = (describe_for_planning(folder, bits) for bits in ("4", "8"))
    assert released.head_bytes == 2 * released.vocab_size * released.hidden_size
    assert converted.head_bytes < 0.6 * released.head_bytes


def test_modules_keep_their_own_bits(tmp_path):
    quantisation = {"bits": 4, "group_size": 32, "model.embed_tokens": False}
    quantisation["lm_head"] = {"bits": 8, "group_size": 32}
    config = tiny_config("llama", tie_word_embeddings=False, quantization=quantisation)
    spec = describe_for_planning(config_only(tmp_path, config))
    assert spec.head_bytes / spec.embedding_bytes == 9 / 16


def test_real_weights_of_any_architecture_can_be_sized_in_other_bits(tmp_path):
    folder = str(save_model(tmp_path, tiny_config("starcoder2")))
    stored, halved = describe_for_planning(folder), describe_for_planning(folder, "16")
    assert halved.weight_bytes == stored.weight_bytes / 2
    assert halved.fingerprint != stored.fingerprint


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (tiny_config("mamba"), "mamba model, whose size its config does not give"),
        ({"intermediate_size": None}, "intermediate_size is missing"),
        ({"hidden_size": "64"}, "in quotes"),
        ({"num_hidden_layers": 10**9}, "the limit is"),
        ({"quantization": {"bits": 0, "group_size": 0}}, "from 2 to 8 bits"),
        ({"quantization": 4}, "quantization is 4, and should be an object"),
    ],
)
def test_a_config_that_gives_no_size_is_refused(tmp_path, changes, words):
    with pytest.raises(ThunderloomError, match=words):
        describe_for_planning(config_only(tmp_path, tiny_config("llama") | changes))


def test_mistaken_names_and_bits_list_the_choices(tmp_path):
    with pytest.raises(ThunderloomError, match="kimi-k2"):
        describe_for_planning("kimmy")
    with pytest.raises(ThunderloomError, match="fp8"):
        describe_for_planning("kimi-k2", "7")
    with pytest.raises(ThunderloomError, match=r"config\.json cannot be read"):
        describe_for_planning(str(tmp_path))
