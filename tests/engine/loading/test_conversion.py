"""Checkpoints in other libraries' number formats, against the same values stored as floats."""

import json

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_flatten

from tests.support.architectures import tiny_config, tiny_model
from tests.support.architectures.weights import describe_folder
from tests.support.number_formats import save_in_format, save_tensors
from tests.support.split_checkpoints import opened
from tests.support.sweeps import sampled
from thunderloom.domain.plan import Plan, Stage
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.spec.from_manifest import needed_files

TOKENS = mx.array([[5, 17, 60, 3, 91, 44, 8]])


def compressed(layout, ignore=(), **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    settings = {"format": layout, "config_groups": groups, "ignore": list(ignore)}
    return {"quant_method": "compressed-tensors", **settings}


FP8 = {"quant_method": "fp8", "fmt": "e4m3"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": True}
INT4 = {"type": "int", "num_bits": 4, "group_size": 32}
KIMI = ("re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*")
FORMATS = {
    "fp8": FP8 | {"weight_block_size": [128, 128]},
    "fp8-cut-blocks": FP8 | {"weight_block_size": [24, 40]},
    "fp8-ue8m0": FP8 | {"weight_block_size": [128, 128], "scale_fmt": "ue8m0"},
    "fp8-mistral": FP8 | {"weight_block_size": None},
    "fp8-modelopt": {"quant_algo": "FP8", "producer": {"name": "modelopt"}},
    "fp8-channel": compressed("float-quantized", type="float", num_bits=8, strategy="channel"),
    "mxfp8": {"quant_method": "mxfp8"},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"},
    "gptq": GPTQ,
    "gptq-8": GPTQ | {"bits": 8, "sym": False, "group_size": -1},
    "gptq-act-order": GPTQ | {"desc_act": True, "sym": False},
    "gptq-v2": GPTQ | {"checkpoint_format": "gptq_v2", "sym": False},
    "gptqmodel": GPTQ | {"sym": False, "meta": {"quantizer": ["gptqmodel:2.2.0"]}},
    "int4": compressed("pack-quantized", **INT4),
    "int4-asymmetric": compressed("pack-quantized", **INT4, symmetric=False),
    "int4-act-order": compressed("pack-quantized", **INT4, actorder="group"),
    "int4-small-groups": compressed("pack-quantized", **INT4 | {"group_size": 16}),
    "int8": compressed("int-quantized", type="int", num_bits=8, symmetric=False),
    "kimi-int4": compressed("pack-quantized", KIMI, **INT4),
    "kimi-mxfp4": compressed("mxfp4-pack-quantized", KIMI, **INT4 | {"type": "float"}),
    "mxfp4-everywhere": compressed("mxfp4-pack-quantized", **INT4 | {"type": "float"}),
    "gpt-oss": {"quant_method": "mxfp4"},
}
CASES = [
    *(("qwen3", name) for name in FORMATS if not name.startswith(("kimi", "gpt-oss"))),
    *(("qwen3_moe", name) for name in ("fp8", "awq", "gptq")),
    *(("deepseek_v3", name) for name in ("fp8", "int4", "mxfp4-everywhere")),
    *((family, "fp8") for family in ("minimax", "glm4_moe", "qwen3_5_moe", "glm5_next", "mimo_v2")),
    ("mixtral", "gptq"),
    ("kimi_k25", "kimi-int4"),
    ("kimi_k3", "kimi-mxfp4"),
    ("gpt_oss", "gpt-oss"),
    ("deepseek_v4", "fp8-ue8m0"),
]
EACH_RUN = [
    *(("qwen3", name) for name in ("fp8-cut-blocks", "fp8-modelopt", "fp8-channel", "mxfp8")),
    *(("qwen3", name) for name in ("gptq-act-order", "gptqmodel", "int4-asymmetric", "int8")),
    ("qwen3_moe", "awq"),
    ("kimi_k3", "kimi-mxfp4"),
    ("gpt_oss", "gpt-oss"),
]


def held_bytes(module):
    return sum(array.nbytes for _, array in tree_flatten(module.parameters()))


def save_both(folder, family, number_format, dtype=mx.float32):
    config = tiny_config(family) | ({"expert_dtype": "fp4"} if family == "deepseek_v4" else {})
    weights = dict(tree_flatten(tiny_model(config, dtype).parameters()))
    if family in ("deepseek_v4", "mimo_v2"):
        weights = {name.removeprefix("language_model."): each for name, each in weights.items()}
    stated = config | {"quantization_config": FORMATS[number_format]}
    save_in_format(folder / "exact", config, save_in_format(folder / "stored", stated, weights))
    return folder / "stored", folder / "exact"


@pytest.mark.parametrize(("family", "number_format"), sampled(CASES, EACH_RUN))
def test_a_checkpoint_gives_the_logits_of_its_values_in_the_planned_memory(
    tmp_path, family, number_format
):
    stored, exact = save_both(tmp_path, family, number_format)
    model, spec = opened(stored), describe_folder(stored)
    assert (stored / "model.safetensors").stat().st_size < describe_folder(exact).weight_bytes
    np.testing.assert_allclose(model(TOKENS), opened(exact)(TOKENS), atol=2e-4)
    assert [layer.weight_bytes for layer in spec.layers] == list(map(held_bytes, model.layers))
    assert spec.weight_bytes == held_bytes(model)


@pytest.mark.parametrize(("number_format", "share"), [("fp8", 1), ("gptq", 5 / 16)])
def test_fp8_is_widened_to_16_bits_and_integers_stay_packed(tmp_path, number_format, share):
    stored, exact = save_both(tmp_path, "qwen3", number_format, mx.bfloat16)
    held = held_bytes(opened(stored).layers[0])
    assert held == describe_folder(stored).layers[0].weight_bytes
    assert held == pytest.approx(share * describe_folder(exact).layers[0].weight_bytes, rel=0.02)


def test_a_node_gets_the_file_with_its_scales_and_no_other_layer_s(tmp_path):
    stored, _ = save_both(tmp_path, "qwen3", "gptq")
    tensors, files = mx.load(str(stored / "model.safetensors")), {}
    for name, array in tensors.items():
        kind = "scales" if name.endswith(".scales") else "rest"
        half = "first" if name < "model.layers.3" else "second"
        files.setdefault(f"model-{half}-{kind}.safetensors", {})[name] = array
    for file, own in files.items():
        save_tensors(stored / file, own)
    (stored / "model.safetensors").unlink()
    manifest = read_model_folder(stored, str(stored), "folder").manifest
    (replica,) = Plan.of(Stage.on("a", 0, 2), Stage.on("b", 3, 5)).replicas
    needed = needed_files(manifest, replica, "a")
    assert needed & files.keys() == {file for file in files if "first" in file}


def test_of_two_copies_of_a_tensor_the_index_names_the_one_that_loads(tmp_path):
    _, folder = save_both(tmp_path, "qwen3", "fp8")
    right = np.array(opened(folder)(TOKENS))
    tensors, name = mx.load(str(folder / "model.safetensors")), "model.norm.weight"
    save_tensors(folder / "model-a.safetensors", {name: tensors[name]})
    save_tensors(folder / "model-b.safetensors", tensors | {name: -tensors[name]})
    index = dict.fromkeys(tensors, "model-b.safetensors") | {name: "model-a.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    np.testing.assert_array_equal(opened(folder)(TOKENS), right)
