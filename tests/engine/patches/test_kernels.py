"""Portable forms of Metal kernels against transformers, and the choice between the two forms."""

import inspect
import json
from types import SimpleNamespace

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx_lm import kernels as metal_kernels
from mlx_lm.models import bitlinear_layers, muse_spark

from tests.support.architectures import save_model, tiny_config
from tests.support.architectures.pipeline import agree, cut, split_logits, whole_logits
from thunderloom.domain.node import DeviceChoice
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.patches import kernels, portable_kernels
from thunderloom.engine.patches.kernels import use_portable_kernels, with_kernel_fallback

TOKENS = mx.array([[7, 30, 2, 91, 55, 18, 64, 3, 77, 40]])
MUSE_TEXT = {
    "vocab_size": 96,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "head_dim": 16,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "sliding_window": 5,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.5,
    "moe_hidden_size": 32,
    "moe_intermediate_size": 32,
    "output_multiplier": 0.5,
    "rms_norm_eps": 1e-5,
    "post_norm_eps": 1e-8,
    "final_logit_softcapping": 20.0,
    "layer_types": ["sliding_attention", "full_attention"],
    "layer_rope_theta": [1000.0, 0],
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
}
MUSE_LAYER = {  # as transformers names them
    **{f"self_attn.{name}_proj.weight": (64, 64) for name in ("q", "gate", "o")},
    **{f"self_attn.{name}_proj.weight": (32, 64) for name in "kv"},
    **{f"{at}_layernorm.weight": (64,) for at in ("input", "pre_feedforward", "post_feedforward")},
    **{f"post_{block}_residual_gate.gate": (64,) for block in ("attention", "feedforward")},
    "mlp.gate.weight": (8, 64),
    "mlp.gate.e_score_correction_bias": (8,),
    "mlp.pre_expert_proj.weight": (32, 64),
    "mlp.pre_expert_norm.weight": (32,),
    "mlp.experts.gate_up_proj": (8, 64, 32),
    "mlp.experts.down_proj": (8, 32, 32),
    "mlp.experts.post_expert_norm.weight": (32,),
    "mlp.post_expert_proj.weight": (64, 32),
}
# Token 0's logit at each position, from transformers 5.27.1 in float32 on `save_muse`'s weights.
MUSE_LOGITS = [
    0.12963,
    0.03272,
    0.88926,
    0.08352,
    -0.2033,
    -0.22754,
    -0.28763,
    -0.55055,
    0.46506,
    -0.34995,
]


def save_muse(folder):
    shapes = {
        f"layers.{index}.{name}": shape for index in (0, 1) for name, shape in MUSE_LAYER.items()
    }
    shapes |= {"embed_tokens.weight": (96, 64), "norm.weight": (64,)}
    shapes = {f"model.language_model.{name}": shape for name, shape in shapes.items()}
    random = np.random.default_rng(0)
    weights = {  # in 64ths, since mlx-lm rounds the norms' gains to bfloat16
        name: mx.array(random.integers(-16, 17, shape) / 64, mx.float32)
        for name, shape in (shapes | {"lm_head.weight": (96, 64)}).items()
    }
    weights["model.language_model.norm.weight"] += 1
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    config = {"model_type": "muse_spark", "text_config": MUSE_TEXT}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def open_muse(tmp_path_factory):
    folder = save_muse(tmp_path_factory.mktemp("muse"))

    def open_in_float32():
        model = open_model(folder, "muse")
        model.set_dtype(mx.float32)
        return model

    return open_in_float32


def test_muse_spark_gives_the_logits_of_transformers(open_muse):
    logits = whole_logits(open_muse(), [TOKENS[:, :2], TOKENS[:, 2:9], TOKENS[:, 9:]])
    assert logits[0, :, 0] == pytest.approx(MUSE_LOGITS, abs=1e-4)


def test_a_stage_of_muse_spark_needs_no_weight_of_the_next(open_muse):
    assert agree(split_logits(cut(open_muse, [1])), whole_logits(open_muse()))


def test_muse_sparks_head_can_be_quantised(tmp_path):
    save_model(tmp_path, tiny_config("muse_spark"), bits=8)
    quantised = open_model(tmp_path, "muse")
    assert isinstance(quantised.lm_head, nn.QuantizedLinear)
    logits = quantised(TOKENS)
    hidden = quantised.model.language_model(TOKENS).astype(mx.float32)
    expected = nn.QuantizedLinear.__call__(quantised.lm_head, hidden) * 0.5
    assert mx.allclose(logits, 30 * mx.tanh(expected / 30), atol=0.02)


def test_mlx_lm_still_reads_the_next_layers_norm_and_rounds_the_heads_input():
    model = muse_spark.Model(muse_spark.ModelArgs("muse_spark", MUSE_TEXT))
    use_portable_kernels(model)
    assert model.model.language_model(TOKENS).dtype == mx.bfloat16
    first, second = model.layers
    _, next_input = first(mx.ones((1, 1, 64)), next_norm=second.input_layernorm)
    assert next_input is not None


@pytest.mark.parametrize("inverted", [False, True])
def test_bitnets_product_unpacks_weights_as_transformers_packs_them(inverted):
    ternary = [[-1, 0, -1], [0, -1, 0], [-1, 0, -1], [0, 1, 1]]
    ternary += [[0, 0, 0], [1, 1, 0], [-1, 1, 0], [1, -1, 1]]
    layer = bitlinear_layers.BitLinear(3, 8, bias=False, invert_weight_scales=inverted)
    layer.weight = mx.array([[16, 149, 80], [165, 40, 153]], mx.uint8)  # by `pack_weights`
    layer.weight_scale = mx.array([4.0])
    use_portable_kernels(layer)
    assert (layer(mx.eye(3)).T / (0.25 if inverted else 4)).tolist() == ternary


def test_a_tie_between_experts_goes_to_the_lower_index_as_in_the_kernel():
    settings = {"top_k": 3, "multiplier": 1.0, "score_eps": 0.0, "route_scale": 1.0}
    logits = mx.array([[0.0, 1.0, 0.0, 1.0, 0.0]])
    experts, _ = portable_kernels.expert_routing(logits, mx.zeros(5), **settings)
    assert (experts.tolist(), experts.dtype) == ([[1, 3, 0]], mx.uint32)


def test_both_forms_give_the_shapes_and_types_that_a_trace_records(monkeypatch, tmp_path):
    """Each Metal kernel is replaced by zeros of the shapes and types that mlx-lm asks it for."""
    launched = set()

    def stand_in(name):
        def launch(*, output_shapes, output_dtypes, **_):
            launched.add(name)
            return list(map(mx.zeros, output_shapes, output_dtypes))

        return launch

    for function in metal_kernels.__all__:
        names = getattr(metal_kernels, function).__globals__
        for name in [name for name in names if name.endswith("_kernel")]:
            monkeypatch.setitem(names, name, stand_in(name))
    model = open_model(save_model(tmp_path, tiny_config("muse_spark"), mx.bfloat16), "muse")
    calls = []
    for function in metal_kernels.__all__:
        monkeypatch.setattr(muse_spark, function, recorded(getattr(muse_spark, function), calls))

    model(TOKENS)
    assert not launched
    portable_calls, calls[:] = calls.copy(), []
    monkeypatch.setattr(kernels, "on_metal", lambda: True)
    model(TOKENS)
    assert len(launched) == 8
    assert calls == portable_calls


def recorded(function, calls):
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        arrays = [result] if isinstance(result, mx.array) else result
        calls.append([(array.shape, array.dtype) for array in arrays if array is not None])
        return result

    return call


def test_a_mac_that_computes_on_its_cpu_launches_no_kernel_of_mlx_vlm(monkeypatch):
    from mlx_vlm.models import rope_utils
    from mlx_vlm.models.qwen3_5 import language

    heads, positions = mx.ones((2, 2, 1, 64), mx.bfloat16), mx.ones((3, 2, 1), mx.int32)
    rotary = language.Qwen3_5RotaryEmbedding(16, mrope_section=[4, 2, 2])
    expected = rotary.apply_rotary(heads, heads, positions)
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    monkeypatch.setattr(rope_utils, "_HAS_METAL", True)
    rotary = language.Qwen3_5RotaryEmbedding(16, mrope_section=[4, 2, 2])
    attention = dict.__new__(language.Qwen3_5Attention)
    use_portable_kernels(SimpleNamespace(modules=lambda: [rotary, attention]))
    assert all(map(mx.array_equal, rotary.apply_rotary(heads, heads, positions), expected))
    assert language._qwen3_5_ragged_decode_attention(heads, heads, heads, [0, 0], 1.0) is None
    for patched in (rope_utils, language._qwen3_5_ragged_decode_attention):
        assert "default_device" not in inspect.getsource(patched), "mlx-vlm now checks the device"


def test_mlx_lms_kernels_still_fail_on_a_cpu():
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)metal|gpu"):
        mx.eval(metal_kernels.pre_norm(mx.ones((1, 32)), nn.RMSNorm(32), dtype=mx.float32))
    layer = bitlinear_layers.BitLinear(4, 4)
    use_portable_kernels(layer)
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)metal|gpu"):
        mx.eval(layer.execute_matmul_kernel.__wrapped__(layer, mx.ones((1, 4)), layer.weight))


def test_the_fallback_gives_its_reason_except_on_metal(open_muse):
    reason = (
        "Muse Spark's norms, rotations and routing run as plain MLX operations on CUDA, "
        "which is slower, since their kernels need Metal."
    )
    passed_over = DeviceChoice(device="cuda", fallback="Metal is not available.")
    found = with_kernel_fallback(passed_over, open_muse())
    assert found.fallback == f"Metal is not available. {reason}"
    assert with_kernel_fallback(DeviceChoice(device="metal"), open_muse()).fallback is None
    assert with_kernel_fallback(DeviceChoice(device="cpu"), nn.Linear(1, 1)).fallback is None
