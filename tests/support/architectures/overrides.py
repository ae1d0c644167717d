"""What an architecture needs beyond the pool, to build at all or to have every kind of layer."""

from tests.support.architectures.pool import FULL, LAYERS, LINEAR, ROPE, SLIDING, WINDOW

_NO_GROUPS = {"num_key_value_heads": 4}
_ROPE_BY_KIND = {"rope_parameters": {FULL: ROPE, SLIDING: ROPE}}
_SCALED_BY_POSITION = {
    "rope_parameters": ROPE | {"llama_4_scaling_beta": 0.5, "original_max_position_embeddings": 4}
}
_CONVOLUTIONS = {"layer_types": ["conv", "conv", FULL] * 2}
_SHARED_KV = {
    "num_hidden_layers": 8,
    "num_kv_shared_layers": 2,
    "layer_types": [SLIDING, FULL] * 4,
}
_PUZZLE_BLOCKS = [
    {"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 1.5}},
    {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.5}},
    {"attention": {"n_heads_in_group": 4}, "ffn": {"no_op": True}},
    {"attention": {"no_op": True}, "ffn": {"no_op": True}},
    {"attention": {"replace_with_linear": True}, "ffn": {"replace_with_linear": True}},
    {"attention": {"n_heads_in_group": 1}, "ffn": {"ffn_mult": 1.5}},
]

OVERRIDES = {
    "afm7": {"num_kv_reuse_layers": 2, "hidden_dim_scale_factor": 1.5},
    "apertus": {"post_norm": False},
    "baichuan_m1": {
        "sliding_window_layers": [1, 3, 5],
        "conv_window": 2,
        "num_swa_attention_heads": 8,
        "num_swa_key_value_heads": 8,
    },
    "bailing_moe_linear": _NO_GROUPS,
    "bailing_moe_v3": {"head_dim": 32},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 1000.0},
        "ffn_config": {"ffn_hidden_size": 96, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2": _NO_GROUPS
    | {"topk_method": "greedy", "rope_scaling": {"type": "yarn", "factor": 4}},
    "deepseek_v3": _NO_GROUPS,
    "deepseek_v41": {
        "num_hidden_layers": 8,
        "head_dim": 32,
        "o_groups": 2,
        "o_lora_rank": 32,
        "hc_mult": 2,
        "hc_sinkhorn_iters": 2,
        "compress_ratios": [0, 2, 2, 0, 1, 1, 1, 0],
        "kv_source_layer_ids": [1, 4],
        "index_source_layer_ids": [1, 4, 6],
        "candidate_source_layer_id": 4,
        "candidate_topk_blocks": 3,
        "candidate_block_size": 2,
    },
    "exaone4": {"sliding_window_pattern": "LLG"},
    "exaone_moe": {"is_moe_layer": [False] + [True] * (LAYERS - 1)},
    "gear": {"layer_types": [SLIDING, "conv_mixer", FULL] * 2},
    "gemma3n": _SHARED_KV
    | {
        "activation_sparsity_pattern": [0.5] * 2 + [0.0] * 6,
        "altup_num_inputs": 2,
        "altup_coef_clip": 120.0,
        "altup_correct_scale": True,
        "altup_active_idx": 0,
        "laurel_rank": 32,
    },
    "gemma4_text": _SHARED_KV
    | {"global_head_dim": 32, "enable_moe_block": True, "use_double_wide_mlp": True},
    "glm_moe_dsa": {"rope_parameters": ROPE},
    "gpt2": _NO_GROUPS,
    "gpt_bigcode": {"num_key_value_heads": 1},
    "gpt_neox": _NO_GROUPS,
    "gpt_oss": {"layer_types": [SLIDING, FULL] * 3},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "attention"] * 2},
    "hunyuan": {
        "use_mixed_mlp_moe": True,
        "use_cla": True,
        "cla_share_factor": 2,
        "rope_scaling": {"type": "dynamic", "factor": 1.0, "alpha": 2.0},
    },
    "jamba": {
        "attn_layer_offset": 1,
        "attn_layer_period": 3,
        "expert_layer_offset": 1,
        "expert_layer_period": 2,
    },
    "kimi_k3": {"attn_res_block_size": 2},
    "laguna": _ROPE_BY_KIND,
    "lfm2": _CONVOLUTIONS
    | {"block_multiple_of": 32, "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": False},
    "lfm2_moe": _CONVOLUTIONS,
    "llama4": {"interleave_moe_layer_step": 2, "num_experts_per_tok": 1, "floor_scale": 4},
    "llama4_text": {"no_rope_layers": [1, 1, 0] * 2},
    "longcat_flash": {"attention_method": "MLA"},
    "longcat_flash_ngram": {"ngram_vocab_size_ratio": 2, "emb_neighbor_num": 3, "emb_split_num": 1},
    # With the usual values here and in muse_spark, random weights magnify float32's rounding.
    "mamba2": {"head_dim": 32, "intermediate_size": 128, "layer_norm_epsilon": 0.01},
    "mellum": _ROPE_BY_KIND,
    "mimo_v2_flash": {
        "hybrid_layer_pattern": [0, 1, 1] * 2,
        "moe_layer_freq": [0] + [1] * (LAYERS - 1),
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
        "swa_num_key_value_heads": 4,
        "swa_head_dim": 16,
        "swa_v_head_dim": 32,
    },
    "minicpm3": _NO_GROUPS | {"rope_scaling": {"original_max_position_embeddings": 512}},
    "minimax_m3_vl": {
        "moe_layer_freq": [0] + [1] * (LAYERS - 1),
        "layer_types": [FULL, "sparse_attention", "sparse_attention"] * 2,
        "index_n_heads": 2,
        "index_block_size": 2,
        "index_topk_blocks": 2,
    },
    "ministral3": _SCALED_BY_POSITION,
    "mistral4": _SCALED_BY_POSITION | _NO_GROUPS,
    "muse_spark": {
        "num_shared_experts": 0,
        "post_norm_eps": 1e-5,
        "qk_scale_factor": 1.5,
        "rope_parameters": ROPE,
        "layer_rope_theta": [1000.0, 1000.0, 0] * 2,
    },
    "nemotron": {"hidden_act": "relu2"},
    "nemotron-nas": {"block_configs": _PUZZLE_BLOCKS},
    "nemotron_h": {"hybrid_override_pattern": "M*-ME*", "layer_types": None},
    "olmo_hybrid": {"layer_types": [LINEAR, LINEAR, FULL] * 2},
    "openelm": {
        "ffn_dim_divisor": 32,
        "num_query_heads": [2, 2, 4, 4, 6, 6],
        "num_kv_heads": [1, 1, 2, 2, 3, 3],
        "ffn_multipliers": [0.5, 0.5, 1.0, 1.0, 1.5, 1.5],
    },
    "phi3small": {"dense_attention_every_n_layers": 2, "gegelu_limit": 20.0, "vocab_size": 100352},
    "plamo": {"n_shared_head": 2},
    "plamo2": {"hidden_size_per_head": 32},
    "plamo3": {"window_size": WINDOW},
    "prism_hadamard_qwen35": {"hidden_size": 128},
    "qwen3_5": {"num_experts": 0},
    "qwen3_5_moe": {"num_experts": 4},
    "recurrent_gemma": {
        "num_key_value_heads": 1,
        "block_types": ["recurrent", "recurrent", "attention"],
    },
    "spark2_5": _ROPE_BY_KIND,
    "step3p5": {
        "attention_other_setting": {"num_attention_heads": 8, "num_attention_groups": 4},
    },
}

# Vision checkpoints keep their text model's config in `text_config`: whose, and by which class.
TEXT_MODELS = {
    "gemma3": "gemma3_text.ModelArgs",
    "gemma3n": "gemma3n.TextConfig",
    "gemma4": "gemma4_text.ModelArgs",
    "kimi_k25": "deepseek_v3.ModelArgs",
    "kimi_k3": "kimi_k3.TextArgs",
    "kimi_vl": "deepseek_v3.ModelArgs",
    "lfm2-vl": "lfm2.ModelArgs",
    "llama4": "llama4.TextArgs",
    "minimax_m3_vl": "minimax_m3_vl.TextArgs",
    "mistral3": "ministral3.ModelArgs",
    "muse_spark": "muse_spark.TextArgs",
    "pixtral": "llama.ModelArgs",
    "prism_hadamard_qwen35": "qwen3_5.TextModelArgs",
    "qwen2_vl": "qwen2.ModelArgs",
    "qwen3_5": "qwen3_5.TextModelArgs",
    "qwen3_5_moe": "qwen3_5.TextModelArgs",
    "qwen3_vl": "qwen3.ModelArgs",
    "qwen3_vl_moe": "qwen3_moe.ModelArgs",
}

# Beside `text_config`, not inside it.
OUTER_OVERRIDES = {
    "prism_hadamard_qwen35": {
        "tensor_namespace": "mlx-vlm-qwen3_5",
        "quantization": {"bits": 2, "group_size": 128, "mode": "affine"},
        "modules": [
            {"path": f"model.layers.{i}.mlp.up_proj", "embedding": False}
            | {"dtype": "float16", "block": 0}
            for i in range(LAYERS)
        ],
    },
}
