"""Makes a published config tiny, keeping its heads and its rotary, window and format settings."""

import re

LAYERS = 8  # enough to reach each kind of layer in the hybrid models
VOCABULARY = 288
END_TOKEN = 256


def _each(limit, names):
    return dict.fromkeys(names.split(), limit)


# Widths are whole FP8 blocks. A smaller value is kept, since 0 and 1 often switch a feature off.
_LIMITS = {
    **_each(VOCABULARY, "vocab_size vocab_size_per_layer_input"),
    **_each(LAYERS, "num_hidden_layers max_window_layers"),
    **_each(128, "hidden_size routed_expert_hidden_size moe_latent_size share_expert_dim"),
    **_each(128, "q_lora_rank kv_lora_rank o_lora_rank"),
    **_each(8, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_each(4, "num_attention_heads swa_num_attention_heads num_heads index_n_heads"),
    **_each(4, "linear_num_value_heads mamba_num_heads attn_res_block_size"),
    **_each(2, "num_key_value_heads swa_num_key_value_heads num_global_key_value_heads"),
    **_each(2, "num_attention_groups n_heads_in_group linear_num_key_heads n_groups o_groups"),
    **_each(2, "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts"),
    **_each(2, "moe_top_k n_group sparse_num_index_heads"),
    **_each(1, "topk_group"),
    **_each(32, "linear_key_head_dim linear_value_head_dim ssm_state_size"),
}
_MLP_WIDTH = re.compile("intermediate_size")
_LAYER_NUMBERS = ("full_attn_layers", "kda_layers")  # counted from 1
_UNTOUCHED = re.compile(r"^quantization|^rope_(?:scaling|parameters)|(?:vision|audio)_config")
_NOT_READ = ("transformers_version", "_name_or_path")


def shrunk(config):
    text = config.get("text_config") or config
    return _shrunk(config, text.get("num_hidden_layers") or len(text["layers_block_type"]))


def _shrunk(settings, layers):
    tiny = {
        name: _value(name, value, layers)
        for name, value in settings.items()
        if name not in _NOT_READ
    }
    heads = settings.get("num_attention_heads")
    if heads and settings.get("num_key_value_heads") == heads:
        tiny["num_key_value_heads"] = tiny["num_attention_heads"]
    return tiny


def _value(name, value, layers):
    if value is None or _UNTOUCHED.search(name):
        return value
    if isinstance(value, dict):
        return _shrunk(value, layers)
    if name.endswith("token_id"):
        return END_TOKEN
    if name in _LAYER_NUMBERS:
        return [layer for layer in value if layer <= LAYERS]
    if isinstance(value, list) and len(value) >= layers:
        return [_value(name, each, layers) for each in value[:LAYERS]]
    if name == "hybrid_override_pattern":
        return value[:LAYERS]
    if type(value) is int:
        return min(value, 128 if _MLP_WIDTH.search(name) else _LIMITS.get(name, value))
    return value
