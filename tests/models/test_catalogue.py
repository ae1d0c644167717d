"""The dimensions that ship with the app, against what is published of the same models."""

import pytest

from tests.support.catalogue_shapes import built_shapes, configs_without_family
from thunderloom.models.catalogue import catalogue, find_variant, matches_query, planning_models
from thunderloom.models.planner_inputs.config_only import describe_for_planning, describe_variant
from thunderloom.models.planner_inputs.config_only.recorded_shapes import recorded_shapes
from thunderloom.models.references import resolve_reference

# Billions of parameters, in all and for one token, as the makers give them.
KNOWN = {
    "gemma-3-4b": (3.88, 3.88),  # without its vision tower
    "qwen3-4b": (4.0, 4.0),
    "llama-2-7b": (6.74, 6.74),
    "llama-3.1-8b": (8.03, None),
    "qwen2.5-32b": (32.5, None),
    "mixtral-8x7b": (46.7, 12.9),
    "llama-3.1-70b": (70.6, None),
    "gpt-oss-120b": (116.8, 5.1),
    "qwen3-235b-a22b": (235, 22),
    "llama-3.1-405b": (405, None),
    "deepseek-v3": (671, 37),
    "deepseek-v3.2": (671, 37),
    "kimi-k2": (1026, 32),
    "kimi-k2.5": (1026, 32),
    "deepseek-v4-flash": (284, 13),
    "glm-5.2": (744, 40),
    "kimi-k3": (2800, 104),
}
# The sizes of these repositories, as exo's model cards give them.
PUBLISHED_BYTES = {
    "GLM-4.7-4bit": 198_556_925_568,
    "MiniMax-M2.5-4bit": 128_666_664_960,
    "Kimi-K2.5": 662_498_705_408,
    "MiniMax-M2.7-4bit": 128_682_598_717,
    "MiniMax-M3-4bit": 241_501_635_293,
    "DeepSeek-V4-Flash": 155_095_760_030,
    "DeepSeek-V4-Pro": 849_681_803_879,
    "GLM-5.2-4bit": 418_320_895_488,
}
# How much larger a download is than the weights that are loaded from it.
DOWNLOAD_EXCESS_BYTES = {
    # Vision and audio towers, and MTP heads
    **dict.fromkeys(("gemma-3-4b", "gemma-3-12b", "gemma-3-27b"), 840e6),
    "deepseek-v4.1-flash": 3.8e9,
    "gemma-4-26b-a4b": 1.4e9,
    "gemma-4-31b": 1.1e9,
    "glm-5.3-flash": 4.7e9,
    "minimax-m3": 1.7e9,
    "muse-spark": 41e9,
    # MLX adds a bias to each group of their symmetric 4-bit experts.
    **dict.fromkeys(("kimi-k2.6", "kimi-k2.7-code"), -63e9),
}
# Layers that share an indexer, or keys and values, cannot be parted.
LAYERS_PER_CUT = {"glm-5.2": 4, "glm-5.3": 4, "deepseek-v4.1-flash": 8}


@pytest.mark.parametrize("name", KNOWN)
def test_built_in_models_have_their_known_parameter_counts(name):
    spec, (total, active) = describe_for_planning(name), KNOWN[name]
    assert spec.parameters / 1e9 == pytest.approx(total, rel=0.01)
    assert active is None or spec.active_parameters / 1e9 == pytest.approx(active, rel=0.025)


@pytest.mark.parametrize("name", PUBLISHED_BYTES)
def test_a_quantisation_has_its_published_size(name):
    spec = describe_variant(*find_variant(f"mlx-community/{name}"))
    assert spec.weight_bytes == pytest.approx(PUBLISHED_BYTES[name], rel=0.01)


def test_every_entry_gives_its_stated_size_and_can_be_split():
    for entry in catalogue():
        variant = entry.variants[-1]
        spec = describe_variant(entry, variant)
        download_bytes = spec.weight_bytes + DOWNLOAD_EXCESS_BYTES.get(entry.name, 0)
        assert download_bytes == pytest.approx(variant.about_bytes, rel=0.005), entry.name
        cuts = spec.layer_count - 1 - len(spec.splitting.forbidden_cuts)
        assert cuts >= spec.layer_count / LAYERS_PER_CUT.get(entry.name, 2), entry.name


def test_the_recorded_weight_shapes_are_those_that_the_libraries_build():
    """If not, run `make catalogue`."""
    for name, config in configs_without_family().items():
        assert recorded_shapes(name) == built_shapes(config), name


def test_smollm2_is_described_as_its_real_weights_are(smollm, smollm_folder):
    listed = describe_variant(*find_variant(smollm))
    real = describe_for_planning(str(smollm_folder))
    assert (listed.layers, listed.weight_bytes) == (real.layers, real.weight_bytes)


def test_names_and_repositories_are_distinct():
    names = [name for entry in planning_models() for name in (entry.name, *entry.aliases)]
    names += [variant.ref for entry in catalogue() for variant in entry.variants]
    assert len(names) == len(set(names))


def test_a_name_stands_for_its_first_quantisation():
    assert resolve_reference("llama-3.3-70b") == "mlx-community/Llama-3.3-70B-Instruct-4bit"


def test_a_filter_ignores_case_order_and_punctuation():
    assert matches_query("8BIT qwen3.5", "Qwen3.5 9B", "8-bit")
    assert not matches_query("qwen 70b", "Qwen3.5 9B", "8-bit")


def test_a_size_in_a_query_matches_only_that_size():
    names = "Qwen3-8B-4bit", "Qwen3-0.8B-4bit", "Qwen3-4B-8bit"
    assert [name for name in names if matches_query("qwen3 8B", name)] == ["Qwen3-8B-4bit"]
