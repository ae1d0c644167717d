"""Each family, tensor-parallel over real ranks, against the whole model."""

import importlib
import json
from itertools import cycle, product

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten

from tests.support.architectures import (
    NAMES,
    VLM_NAMES,
    resized,
    save_model,
    tiny_config,
    tiny_model,
)
from tests.support.architectures.pool import POOL
from tests.support.architectures.vlm_configs import module_of
from tests.support.architectures.weights import describe_folder
from tests.support.ranks import on_ranks
from tests.support.sweeps import sampled
from tests.support.tensor_cases import compare_with_whole
from thunderloom.domain.plan import Plan
from thunderloom.models.spec.architectures import architecture_table
from thunderloom.models.spec.tensor_parallel import ANY_SHARES, EQUAL_SHARES
from thunderloom.planner.validation import tensor_parallel_problems

FAMILIES = [
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "gemma3", "mixtral"),
    *("gpt_oss", "glm4_moe", "deepseek_v3"),
    *("minimax", "minimax_m3_vl", "kimi_k3", "muse_spark", "deepseek_v41", "mimo_v2_flash"),
    "cohere2",  # its attention and MLP run in parallel, so MLX could swap their all-reduces
]
# Each takes seconds, so `make test` takes those whose layers are least alike.
UNLIKE = ["llama", "qwen3_moe", "qwen3_5", "gpt_oss", "deepseek_v3", "minimax_m3_vl", "cohere2"]
UNLIKE += ["glm5_next", "deepseek_v4"]
EVERY_FAMILY = [*FAMILIES, *(name for name in VLM_NAMES if name in ANY_SHARES)]
# With three members and two KV heads, one of those heads is held twice.
LAYOUTS = {"2:1": ([2, 1], 4), "three": ([1, 1, 1], 2)}
PRECISIONS = {"float32": None, "4-bit": 4}
# More ranks than cores are slow, so few families are usually tried on three.
USUAL = [
    *zip(UNLIKE, cycle(["2:1"]), cycle(PRECISIONS)),
    ("llama", "three", "4-bit"),
    ("minimax", "three", "float32"),  # its key norm must count a doubled head once
]
USUALLY_LISTED = ["longcat_flash", "step3p5"]
CASES_AT_ONCE = 20  # the first of them runs them all, within its own timeout
LARGE_GEMMA = {"num_kv_shared_layers": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
LARGE_GEMMA |= {"hidden_size_per_layer_input": 0}


def config_of(family, kv_heads):
    name = architecture_table().aliases.get(family, family)
    biases = {"attention_bias": True, "mlp_bias": True} if family == "llama" else {}
    sizes = {"num_attention_heads": 8, "num_key_value_heads": kv_heads, "head_dim": 32}
    sizes |= {"linear_num_value_heads": 8, "linear_num_key_heads": kv_heads}
    sizes |= {"swa_num_attention_heads": 16, "swa_num_key_value_heads": 2 * kv_heads}
    sizes |= {"o_groups": 4, "linear_attn_config": POOL["linear_attn_config"] | {"num_heads": 8}}
    if family.startswith("minimax_m3"):
        sizes["index_n_heads"] = kv_heads
    if family in VLM_NAMES:  # or what they replicate would outweigh the experts
        sizes["moe_intermediate_size"] = 192
    if family == "qwen4":  # which has no experts
        sizes["intermediate_size"] = 768
    if family == "glm5_next":  # its config insists
        sizes["num_key_value_heads"] = 8
    if family in ("cohere2", "qwen2", "mixtral"):  # their heads take their size from this
        sizes["hidden_size"] = 256
    return resized(tiny_config(name, **biases), **sizes) | {"model_type": module_of(family)}


def save_mixed(folder, family, scheme):
    """`scheme` gives each module's quantisation, by its path."""
    config = config_of(family, 4)
    model, chosen = tiny_model(config), {}

    def choose(path, module):
        return hasattr(module, "to_quantized") and chosen.setdefault(path, scheme(path))

    nn.quantize(model, class_predicate=choose)
    folder.mkdir()
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(model.parameters())))
    quantisation = {"group_size": 32, "bits": 4, **chosen}
    (folder / "config.json").write_text(json.dumps(config | {"quantization": quantisation}))
    return folder


def mxfp4_experts(path):
    form = {"bits": 4, "mode": "mxfp4"} if "experts" in path else {"bits": 8, "mode": "affine"}
    return {"group_size": 32} | form


def mixed_bits(path):
    bits = {"down_proj": 6, "o_proj": 5, "v_proj": 8}.get(path.rpartition(".")[2], 3)
    return {"group_size": 64 if bits == 5 else 32, "bits": bits, "mode": "affine"}


def save_family(folder, family, layout, precision):
    (shares, kv_heads), bits = LAYOUTS[layout], PRECISIONS[precision]
    save_model(folder, config_of(family, kv_heads), bits=bits)
    return shares, "chain" if bits else "ring"


def save_listed(folder, name):
    save_model(folder, tiny_config(name, **LARGE_GEMMA if name.startswith("gemma4") else {}))
    return [1, 3] if name in ANY_SHARES else [1, 1], "chain"


def save_awkward(folder, case):
    if case == "too few heads":
        sizes = {"num_attention_heads": 2, "num_key_value_heads": 1}
        save_model(folder, resized(tiny_config("qwen3_moe"), **sizes))
        return [1, 1, 1], "ring"
    if case == "narrow expert":
        config = resized(tiny_config("qwen2_moe"), shared_expert_intermediate_size=32)
        save_model(folder, config, bits=4)
        return [1, 1], "ring"
    schemes = {"mxfp4": ("gpt_oss", mxfp4_experts), "mixed": ("qwen3_moe", mixed_bits)}
    save_mixed(folder, *schemes[case])
    return [2, 1], "ring"


def run_cases(items, root):
    """Each test's outcome on every rank. Cases of one size share a ring, which is slow to start."""
    savers, cases = {"family": save_family, "name": save_listed, "case": save_awkward}, {}
    for number, item in enumerate(items):
        parameters, folder = item.callspec.params, root / str(number)
        (kind,) = savers.keys() & parameters.keys()
        cases[item] = [str(folder), *savers[kind](folder, **parameters)]
    found = {}
    for size in {len(shares) for _, shares, _ in cases.values()}:
        batch = {item: case for item, case in cases.items() if len(case[1]) == size}
        found |= zip(batch, on_ranks(size, compare_with_whole, list(batch.values())), strict=True)
    return found


@pytest.fixture(scope="module")
def outcomes():
    return {}


@pytest.fixture
def ranks(outcomes, request, tmp_path):
    if request.node not in outcomes:
        later = request.session.items[request.session.items.index(request.node) :]
        cases = [it for it in later if it.path == request.path and "ranks" in it.fixturenames]
        outcomes |= run_cases(cases[:CASES_AT_ONCE], tmp_path)
    return outcomes[request.node]


def assert_matches(ranks):
    for rank in ranks:
        assert rank["error"] < 2e-4
        assert rank["held"] < 0.9 * rank["whole"]
        assert rank["unplanned cache"] < 0.06


@pytest.mark.parametrize(
    ("family", "layout", "precision"), sampled(product(EVERY_FAMILY, LAYOUTS, PRECISIONS), USUAL)
)
def test_a_family_matches_and_holds_what_was_planned(ranks, family, layout, precision):
    shares, _ = LAYOUTS[layout]
    assert_matches(ranks)
    for rank, share in zip(ranks, shares, strict=True):
        assert rank["held"] == pytest.approx(rank["planned"], rel=0.1)
        assert rank["held"] / rank["whole"] == pytest.approx(share / sum(shares), abs=0.12)


@pytest.mark.parametrize("name", sampled(sorted(ANY_SHARES | EQUAL_SHARES), USUALLY_LISTED))
def test_every_listed_architecture_matches(ranks, name):
    assert_matches(ranks)
    assert all(rank["held"] < 1.1 * rank["planned"] for rank in ranks)


@pytest.mark.parametrize("case", ["mxfp4", "mixed", "too few heads", "narrow expert"])
def test_awkward_checkpoints_match(ranks, case):
    assert_matches(ranks)


def test_what_mlx_lm_can_shard_is_listed():
    passed = (n for n in NAMES if architecture_table().verdicts[n].loads)
    models = {name: importlib.import_module(f"mlx_lm.models.{name}").Model for name in passed}
    shardable = {name for name, model in models.items() if hasattr(model, "shard")}
    assert shardable - ANY_SHARES - EQUAL_SHARES == {
        "prism_hadamard_qwen35",  # inherits a `shard` that would cut through its rotations
    }


def test_equal_shares_must_divide_heads_and_groups(tmp_path):
    config = resized(tiny_config("iquestloopcoder"), num_attention_heads=12, num_key_value_heads=6)
    assert describe_folder(save_model(tmp_path / "a", config)).splitting.equal_parts == 6
    assert describe_folder(save_model(tmp_path / "b", config, bits=4)).splitting.equal_parts == 3


def test_index_heads_that_do_not_follow_kv_heads_refuse_a_tensor_stage(tmp_path):
    config = resized(config_of("minimax_m3_vl", 4), index_n_heads=2)
    spec, plan = describe_folder(save_model(tmp_path, config)), Plan.parse("a+b:0-5")
    (problem,) = tensor_parallel_problems(spec, plan.replicas[0].stages[0])
    assert "does not have one index head for each KV head" in problem.cause
