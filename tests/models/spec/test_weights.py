"""What is refused from the config and the headers alone."""

from math import prod

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.weights import group_weights

UP = "model.layers.1.mlp.up_proj"
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def tensor(dtype="BF16", shape=(256, 256)):
    return TensorInfo(dtype, shape, 2 * prod(shape))


def grouped(changes=None, architecture="llama", **settings):
    """A tensor that `changes` maps to None is removed."""
    modules = ("self_attn.q_proj", "mlp.up_proj", "mlp.experts.0.w1", "mlp.experts.1.w1")
    names = [f"model.layers.{index}.{module}" for index in range(3) for module in modules]
    names += ["model.embed_tokens", "model.norm", "lm_head"]
    stored = {f"{name}.weight": tensor() for name in names} | (changes or {})
    dims = ModelDims(architecture, {"num_hidden_layers": 3, **settings})
    return group_weights({name: info for name, info in stored.items() if info}, dims, "Tiny")


def refusal(*arguments, **settings):
    with pytest.raises(ThunderloomError) as caught:
        grouped(*arguments, **settings)
    assert "again" not in str(caught.value)
    return str(caught.value)


def compressed(layout, bits=4, **more):
    groups = {"group_0": {"weights": {"num_bits": bits}}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups, **more}


@pytest.mark.parametrize(
    ("released", "words"),
    [
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "ModelOpt's NVFP4"),
        (FP8 | {"quantized_layers": {"experts": {"quant_algo": "NVFP4"}}}, "NVFP4"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "hqq"}, "hqq"),
        (FP8 | {"fmt": "e5m2"}, "FP8 E5M2"),
        ({"quant_method": "gptq", "bits": 3}, "3-bit GPTQ"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "GPTQ in its marlin layout"),
        ({"quant_method": "awq", "version": "gemv"}, "AWQ in its gemv layout"),
        (compressed("nvfp4-pack-quantized"), "compressed-tensors in its nvfp4"),
        (compressed("pack-quantized", bits=5), "compressed-tensors of 5 bits"),
        (compressed("pack-quantized", transform_config={"config_groups": {"R1": {}}}), "transform"),
    ],
)
def test_a_format_that_cannot_run_is_named_from_the_config(released, words):
    assert words in refusal(quantization_config=released)


def test_a_conversion_to_mlx_may_keep_the_original_s_settings():
    settings = {"quantization": {"bits": 4}, "quantization_config": {"quant_algo": "NVFP4"}}
    assert grouped(**settings) == grouped()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"{UP}.weight_scale_2": tensor("F32", ())}, "NVFP4"),
        ({f"{UP}.weight.absmax": tensor("F32")}, "bitsandbytes"),
        ({f"{UP}.qweight": tensor("I32")}, "GPTQ or AWQ with no quant_method"),
        ({f"{UP}.weight": tensor("F8_E5M2")}, "FP8 F8_E5M2"),
        ({f"{UP}.weight": tensor("F8_E4M3")}, f"lacks the weight {UP}.weight_scale_inv"),
        (
            {f"{UP}.weight": tensor("F8_E4M3"), f"{UP}.weight_scale_inv": tensor("F32", (3, 2))},
            "has the shape [3, 2]",
        ),
        ({f"{UP}.weight": tensor("U32")}, f"lacks the weight {UP}.scales"),
        ({f"{UP}.weight": None}, "lacks the weight mlp.up_proj.weight in layer 1"),
        ({f"{UP}.bias": tensor()}, "unexpected weight mlp.up_proj.bias in layer 1"),
        ({"model.layers.2.mlp.experts.0.w1.weight": None}, "mlp.experts.0.w1.weight of layer 2"),
        ({"model.layers.3.mlp.up_proj.weight": tensor()}, "states only 3 layers"),
        ({"model.norm.weight": None}, "lacks the weight model.norm.weight"),
        ({"lm_head.weight": None}, "lacks the weight lm_head.weight"),
        ({"score.weight": tensor()}, "unexpected weight score.weight"),
    ],
)
def test_a_fault_in_the_tensors_is_named_from_the_headers(changes, words):
    assert words in refusal(changes, tie_word_embeddings=False)


def test_multi_token_prediction_layers_and_towers_are_not_surplus():
    extra = ("model.layers.3.mlp.up_proj.weight", "vision_tower.layers.9.fc1.weight")
    assert grouped(dict.fromkeys(extra, tensor()), num_nextn_predict_layers=1) == grouped()
