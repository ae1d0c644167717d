"""The architectures that come from mlx-vlm, and what each needs beyond the pool."""

import dataclasses
import importlib

from tests.support.architectures.overrides import OVERRIDES
from tests.support.architectures.pool import FULL, LAYERS, LINEAR, POOL, ROPE, SLIDING
from thunderloom.models.spec.architectures import VARIANTS

_DENSE_FIRST = [0] + [1] * (LAYERS - 1)
_HYPER_CONNECTIONS = {"hc_mult": 2, "hc_sinkhorn_iters": 2}
# With few heads, an indexer gives many tokens a score of exactly 0, and any of them may be chosen.
_NO_TIES = {"index_n_heads": 16, "indexer_n_heads": 16}
_QWEN4 = {
    "layer_types": [LINEAR, LINEAR, FULL] * 2,
    "hc_count": 2,
    "hc_lowrank": 32,
    "ple_layer_ids": [2],
    "ple_embed_dim": 128,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "split_ngram_parts": 4,
    "eos_token_id": 1,
    "indexer_head_dim": 32,
    "indexer_kv_heads": 1,
    "indexer_budget": 4,
    "indexer_compress_ratio": 2,
    "rope_parameters": ROPE | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5},
}

VLM_OVERRIDES = {
    **{name: {} for name in ("k2_horizon", "kolibri1", "lfm3", "xing4_0")},
    "cohere2_moe": {"expert_selection_fn": "sigmoid"},
    "deepseek_v4": _HYPER_CONNECTIONS
    | {
        "head_dim": 32,
        "num_key_value_heads": 1,
        "o_groups": 2,
        "o_lora_rank": 32,
        "compress_ratios": [0, 4, 128, 4, 128, 0],
        "num_hash_layers": 2,
        "index_topk": 2,
        "scoring_func": "sqrtsoftplus",
    },
    "deepseek_v41_engram": OVERRIDES["deepseek_v41"]
    | {
        "num_key_value_heads": 1,
        "scoring_func": "sqrtsoftplus",
        "engram_layer_ids": [1, 4],
        "engram_num_embeddings": [300, 400],
        "engram_vocab_size": 50,
        "engram_max_ngram_size": 3,
        "engram_n_heads": 2,
        "engram_head_dim": 32,
        "engram_compressed_vocab_size": 80,
    },
    "flint": {"no_rope_layer_indices": [2, 5]},
    "glm5_next": _HYPER_CONNECTIONS
    | {
        "num_key_value_heads": 4,
        "qk_rope_head_dim": 0,
        "head_dim": 0,
        "layer_types": [LINEAR, "deepseek_sparse_attention"] * 3,
        "indexer_types": ["full"] * 5 + ["shared"],
        "index_kpool": 4,
    },
    "glm_moe_dsa_shared": {
        "num_key_value_heads": 4,
        "rope_parameters": ROPE,
        "indexer_types": ["full", "full", "shared", "full", "shared", "full"],
    },
    "mimo_v2": {
        "hybrid_layer_pattern": [0, 1, 1] * 2,
        "moe_layer_freq": _DENSE_FIRST,
        "n_shared_experts": None,
        "swa_num_key_value_heads": 4,
        "swa_head_dim": 16,
        "swa_v_head_dim": 32,
    },
    "minicpm5_moe": {"use_gated_attention": True},
    "minimax_m3": {
        "moe_layer_freq": _DENSE_FIRST,
        "layer_types": [FULL, "minimax_m3_sparse", "minimax_m3_sparse"] * 2,
        "index_n_heads": 2,
        "index_block_size": 2,
        "index_topk_blocks": 2,
    },
    "omoikane": {
        "gdn_config": {"num_heads": 2, "head_dim_k": 32, "head_dim_v": 64},
        "mla_config": {"num_heads": 4, "kv_lora_rank": 64, "qk_rope_head_dim": 32},
    },
    **dict.fromkeys(("qwen4", "qwen4_exp", "qwen4_moe"), _QWEN4),
    "step3p7": {
        "layer_types": [FULL, SLIDING, SLIDING] * 2,
        "moe_layers_enum": "1,2,3,4,5",
        "use_head_wise_attn_gate": True,
        "attention_other_setting": {"num_attention_heads": 8, "num_attention_groups": 4},
    },
}
VLM_NAMES = sorted(VLM_OVERRIDES)

_MODULES = {variant: module for module, (variant, _) in VARIANTS.items()}
_FLAT = {"mimo_v2"}  # published without `text_config`, though mlx-vlm has a class for one


def module_of(name):
    return _MODULES.get(name, name)


def vlm_config(name, changes):
    model_type = module_of(name)
    module = importlib.import_module(f"mlx_vlm.models.{model_type}")
    outer = {field.name for field in dataclasses.fields(module.ModelConfig)}
    text_class = module.TextConfig if "text_config" in outer else module.ModelConfig
    pool = POOL | _NO_TIES
    text = {
        each.name: pool[each.name] for each in dataclasses.fields(text_class) if each.name in pool
    }
    text |= VLM_OVERRIDES[name] | changes
    if "text_config" not in outer or name in _FLAT:
        return text | {"model_type": model_type}
    text_type = getattr(text_class, "model_type", f"{model_type}_text")
    return {"model_type": model_type, "text_config": {"model_type": text_type} | text}
