"""Settings that change a model's arithmetic, and that neither the library nor a patch applies."""

import json
from collections.abc import Iterator

from thunderloom.models.spec.config_checks import UnsupportedSettingError
from thunderloom.models.spec.config_schema import ConfigSchema
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.rotary import rotaries

_ROPE_KINDS = ("default", "dynamic", "linear", "llama3", "longrope", "proportional", "yarn")
_VENDOR_ROPE_KINDS = ("deepseek_yarn", "telechat3-yarn")
_FEWER_ROPE_KINDS = {
    **dict.fromkeys(("internlm2", "internlm3"), ("default", "dynamic", "linear")),
    **dict.fromkeys(("nemotron", "qwen2_moe"), ("default", "linear")),
    "lfm3": ("default",),
    "phi3": ("default", "linear", "longrope"),
}

_SILU = ("silu", "swish")
_TANH_GELU = ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")
_ANY_GELU = (*_TANH_GELU, "gelu")
_Values = dict[str, tuple[object, ...]]

_CAUSAL: _Values = {"use_bidirectional_attention": (False, "vision")}
_GEMMA = _CAUSAL | {"hidden_activation": _TANH_GELU}
_GPT: _Values = {
    "activation_function": _ANY_GELU,
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}

# The values that each architecture runs with, whatever its config says.
_FIXED: dict[str, _Values] = {
    "apertus": {"hidden_act": ("xielu",)},
    "bitnet": {"hidden_act": ("relu2",)},
    "deepseek_v2": {"norm_topk_prob": (False,)},
    "falcon_h1": dict.fromkeys(  # its multipliers are folded into weights, and not into biases
        ("attention_bias", "mamba_proj_bias", "mlp_bias", "projectors_bias"), (False,)
    ),
    "flint": {"decoder_sparse_step": (1,), "norm_topk_prob": (True,)},
    "gemma": _CAUSAL | {"hidden_act": _ANY_GELU},
    **dict.fromkeys(("gemma2", "gemma3n", "gemma4", "gemma4_text", "recurrent_gemma"), _GEMMA),
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA | {"final_logit_softcapping": ()}),
    **dict.fromkeys(("gpt2", "gpt_bigcode", "gptj"), _GPT),
    "gpt_neox": {"hidden_act": _ANY_GELU},
    "gpt_oss": {"swiglu_alpha": (1.702,), "swiglu_limit": (7,)},
    "laguna": {"moe_apply_router_weight_on_input": (False,)},
    "lfm3": {"attention_bias": (False,), "use_attention_gate": (True,)},
    "minimax_m3_vl": {"hidden_act": (*_SILU, "swigluoai")},
    "nanochat": {
        "hidden_act": ("relu2",),
        "final_logit_softcapping": (15,),
        "rms_norm_eps": (1e-5,),
    },
    "nemotron_h": {"mamba_hidden_act": _SILU, "mlp_hidden_act": ("relu2",)},
    "olmoe": {"clip_qkv": ()},
    "phi": {"hidden_act": _ANY_GELU, "qk_layernorm": (False,)},
    "qwen2_moe": {
        "norm_topk_prob": (False,),
        "decoder_sparse_step": (1,),
        "mlp_only_layers": ([],),
    },
    "starcoder2": {"hidden_act": _ANY_GELU},
}


def require_supported_settings(dims: ModelDims, schema: ConfigSchema) -> None:
    """Raises with the name of the first setting that would be ignored."""
    for name, value in _unsupported(dims, schema):
        raise UnsupportedSettingError(f"{name} set to {json.dumps(value):.60}")


def _unsupported(dims: ModelDims, schema: ConfigSchema) -> Iterator[tuple[str, object]]:
    kinds = _FEWER_ROPE_KINDS.get(dims.architecture, _ROPE_KINDS + _VENDOR_ROPE_KINDS)
    for rotary in rotaries(dims.settings).values():
        if rotary.kind not in kinds:
            yield "rope_scaling's rope_type", rotary.kind
    usual: _Values = {"hidden_act": _SILU} if "hidden_act" in schema.unread else {}
    for name, values in (usual | _FIXED.get(dims.architecture, {})).items():
        if (value := dims.settings.get(name)) not in (None, *values):
            yield name, value
