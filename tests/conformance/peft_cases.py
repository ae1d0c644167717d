"""The adapters that are compared with PEFT. Both environments import this."""

import json
from pathlib import Path

from safetensors.numpy import save_file

from tests.conformance.references import draw_weights

PEFT_STORE = Path(__file__).with_name("peft_references.json.xz")

_ALL = {"target_modules": "all-linear"}
_QUERY = {"target_modules": ["q_proj"]}
_EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]

# By name: the base, which is one of `cases.CASES`, and the arguments of `LoraConfig`.
PEFT_CASES = {
    "all linear": ("llama", _ALL),
    "patterns": (
        "qwen3",
        _ALL | {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"up_proj": 3}},
    ),
    "some layers": ("qwen2", _QUERY | {"layers_to_transform": [1, 3]}),
    "dora": ("llama/biases", _ALL | {"use_dora": True}),
    "biases": ("llama/biases", _QUERY | {"bias": "all"}),
    "vocabulary": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied embedding": ("gemma2", {"target_modules": ["embed_tokens", "q_proj"]}),
    "tied head": ("gemma2", {"target_modules": ["lm_head"]}),
    "saved modules": ("llama", _QUERY | {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "saved tied embedding": ("gemma2", _QUERY | {"modules_to_save": ["embed_tokens"]}),
    "fused projections": ("phi3", _ALL),
    "transposed weights": ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
    "gated delta": ("qwen3_next", {"target_modules": ["in_proj_qkvz", "out_proj"]}),
    "latent attention": ("deepseek_v3", {"target_modules": ["q_b_proj", "kv_a_proj_with_mqa"]}),
    "experts": ("qwen3_moe", _QUERY | {"target_parameters": _EXPERTS}),
    "one expert parameter": ("mixtral", _QUERY | {"target_parameters": _EXPERTS[1:]}),
    "interleaved experts": ("gpt_oss", _QUERY | {"target_parameters": _EXPERTS}),
}


def write_adapter(folder, recorded):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(recorded["config"]))
    tensors = {
        name: 0.3 * tensor if ".lora_B" in name else tensor
        for name, tensor in draw_weights(recorded["shapes"], {}).items()
    }
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    return folder
