"""The models that are compared. Rotary settings are those of published configs, by name.

Windows are shrunk, so that a short prompt passes them. The `long` cases keep their real sizes.
Muse Spark rounds to bfloat16 inside, so tests/engine/patches/test_kernels.py compares it instead.
"""

from dataclasses import dataclass, field

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True)
class Case:
    model_type: str
    settings: dict  # of the text model
    outer: dict = field(default_factory=dict)  # of the config that wraps it
    length: int = 80


def rope(theta, kind="default", longest=None, original=None, **more):
    parameters = {"rope_theta": float(theta), "rope_type": kind, **more}
    if original:
        parameters[ORIGINAL] = original
    return {"rope_parameters": parameters} | (
        {"max_position_embeddings": longest} if longest else {}
    )


def by_layer(full, sliding):
    return {"rope_parameters": {FULL: full["rope_parameters"], SLIDING: sliding["rope_parameters"]}}


def longrope(pairs, original=4096, **more):
    short, long = ([1.0 + step * pair for pair in range(pairs)] for step in (0.1, 3.0))
    return rope(1e4, "longrope", 131072, original, short_factor=short, long_factor=long, **more)


BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
BOTH_SCALES = {"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32.0, "beta_slow": 1.0}
LLAMA_3 = rope(5e5, "llama3", 131072, 8192, factor=8.0, **BANDS)
SCOUT = rope(5e5, "llama3", 10485760, 8192, factor=16.0, **BANDS | {"high_freq_factor": 1.0})
QWEN_YARN = rope(1e6, "yarn", 131072, 32768, factor=4.0)
DEEPSEEK = rope(1e4, "yarn", 163840, 4096, factor=40.0, **BOTH_SCALES)
DEEPSEEK_2 = rope(1e4, "yarn", 163840, 4096, factor=40.0, mscale=0.707, mscale_all_dim=0.707)
KIMI = rope(5e4, "yarn", 131072, 4096, factor=32.0, **BOTH_SCALES | {"beta_fast": 1.0})
OLMO_3 = rope(5e5, "yarn", 65536, 8192, factor=8.0, attention_factor=1.2079441541679836)
QWEN_35 = rope(1e7, partial_rotary_factor=0.5, mrope_section=[2, 1, 1], mrope_interleaved=True)
QWEN_VL = rope(5e6, mrope_section=[4, 2, 2], mrope_interleaved=True)
# These scale queries by position past the original length, so that is shrunk too.
MINISTRAL = rope(1e6, "yarn", 512, 32, factor=16.0, llama_4_scaling_beta=0.1, **BOTH_SCALES)
LINEAR_ROPE = rope(1e6, "linear", factor=8.0)

WINDOW = {"sliding_window": 24}
MIXED = WINDOW | {"layer_types": [SLIDING, SLIDING, FULL, SLIDING]}
QWEN_WINDOW = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
UNTIED = {"tie_word_embeddings": False}
LATENT = {"num_key_value_heads": 4}
HYBRID = {"layer_types": [LINEAR, LINEAR, LINEAR, FULL]}
GEMMA_3 = MIXED | by_layer(LINEAR_ROPE, rope(1e4)) | {"query_pre_attn_scalar": 24}
GEMMA_4 = WINDOW | {
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "logits_scaling": 2.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.3,
}
LLAMA_4 = SCOUT | {"attention_chunk_size": 24, "floor_scale": 16, "num_experts_per_tok": 1}
MINIMAX_M3 = rope(5e6, partial_rotary_factor=0.5) | {
    "rotary_dim": 8,
    "index_n_heads": 2,
    "index_head_dim": 16,
    "index_block_size": 8,
    "index_topk_blocks": 3,
    "layer_types": [FULL, "minimax_m3_sparse", "minimax_m3_sparse", "minimax_m3_sparse"],
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
}
QWEN_4 = QWEN_35 | {
    "hc_lowrank": 16,
    "ple_layer_ids": [2],
    "ple_embed_dim": 64,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 2,
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
}

# By `model_type`, and after a slash what sets the case apart.
_SETTINGS = {
    "afmoe": MIXED | {"mup_enabled": True, "route_scale": 2.5},
    "apertus": {},
    "bailing_hybrid": LATENT | {"layer_group_size": 2},
    "cohere": {"use_qk_norm": True},
    "cohere2": WINDOW | rope(5e4),
    "cohere2_moe": MIXED | rope(5e4),
    "cohere2_moe/dense_first": WINDOW
    | {"first_k_dense_replace": 1, "num_shared_experts": 2, "rms_norm_eps": 1e-6}
    | {"expert_selection_fn": "sigmoid", "norm_topk_prob": False},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 2.0, "rope_theta": 5e5},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 32, "moe_top_k": 2},
        **rope(5e5),
    },
    "deepseek_v2": LATENT | DEEPSEEK_2 | {"topk_method": "group_limited_greedy"},
    "deepseek_v2/greedy": LATENT | DEEPSEEK_2 | {"routed_scaling_factor": 2.0},
    "deepseek_v3": LATENT | DEEPSEEK,
    "deepseek_v3/kimi": LATENT | KIMI | {"n_group": 1},
    "deepseek_v3/halves": LATENT | DEEPSEEK | {"rope_interleave": False},
    "deepseek_v32": LATENT | DEEPSEEK,
    "deepseek_v4": WINDOW
    | DEEPSEEK
    | {
        "num_key_value_heads": 1,
        "head_dim": 32,
        "o_groups": 2,
        "o_lora_rank": 16,
        "index_topk": 6,
        "compress_ratios": [0, 4, 128, 4],
    },
    "dots1": WINDOW | {"max_window_layers": 2, "n_shared_experts": 1, "norm_topk_prob": True},
    "ernie4_5": {},
    "ernie4_5_moe": {"moe_layer_end_index": 3},
    "exaone4": WINDOW | LLAMA_3,
    "exaone_moe": WINDOW | rope(1e6),
    "falcon_h1": {
        "lm_head_multiplier": 0.5,
        "embedding_multiplier": 3.0,
        "key_multiplier": 0.7,
        "mlp_multipliers": [0.8, 1.2],
        "ssm_multipliers": [0.6, 0.8, 1.2, 1.4, 0.9],
        "attention_in_multiplier": 0.8,
        "attention_out_multiplier": 0.9,
        "ssm_in_multiplier": 1.2,
        "ssm_out_multiplier": 0.7,
    },
    "falcon_h1/grouped_norm": {"mamba_rms_norm": True, "mamba_n_groups": 2},
    "falcon_mamba": {"intermediate_size": 128},
    "flint": MIXED,
    "gemma": {},
    "gemma2": WINDOW | {"query_pre_attn_scalar": 24, "attn_logit_softcapping": 2.0},
    "gemma3": GEMMA_3,
    "gemma3_text": GEMMA_3,
    "gemma3_text/capped": GEMMA_3 | {"final_logit_softcapping": 2.0},
    "gemma4": GEMMA_4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4_text": GEMMA_4
    | {
        "enable_moe_block": True,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
    },
    "glm": {},
    "glm4": {},
    "glm4_moe": rope(1e6, partial_rotary_factor=0.5) | {"use_qk_norm": True},
    "glm4_moe_lite": LATENT | rope(1e6),
    "glm5_next": LATENT | {"qk_rope_head_dim": 0, "index_kpool": 4, "head_dim": 0},
    "glm_moe_dsa": LATENT | rope(1e6),
    "glm_moe_dsa/shared_indexers": LATENT
    | rope(8e6)
    | {"indexer_types": ["full", "shared", "full", "shared"]},
    "gpt2": {},
    "gpt_bigcode": {"num_key_value_heads": 1, "n_inner": 96},
    "gpt2/exact_gelu": {"activation_function": "gelu"},
    "gpt_neox": {"intermediate_size": 256},
    "gpt_oss": WINDOW | {"head_dim": 64},
    "gptj": {"rotary_dim": 8},
    "granite": GRANITE,
    "granitemoe": GRANITE,
    "granitemoehybrid": GRANITE | HYBRID | {"position_embedding_type": "rope"},
    "helium": {},
    "hunyuan_v1_dense": rope(1e4, "dynamic", alpha=1000.0, factor=1.0),
    "hunyuan_v1_moe": rope(1e4, "dynamic", alpha=1000.0, factor=1.0),
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "kimi_k25": LATENT | KIMI | UNTIED,
    "kimi_linear": LATENT | HYBRID | {"q_lora_rank": None},
    "kolibri1": MIXED,
    "laguna": MIXED
    | by_layer(rope(5e5, "yarn", None, 4096, factor=32.0, partial_rotary_factor=0.5), rope(1e4)),
    "lfm2": {"layer_types": ["conv", FULL, "conv", FULL], "block_multiple_of": 16},
    "lfm2_moe": {"layer_types": ["conv", FULL, "conv", FULL]},
    "lfm3": WINDOW | {"layer_types": ["conv", SLIDING, FULL, "conv"]},
    "llama": LLAMA_3,
    "llama/biases": LINEAR_ROPE | {"attention_bias": True, "mlp_bias": True},
    "llama/dynamic": rope(1e4, "dynamic", 80, factor=4.0),
    "llama/longrope": longrope(8),
    "llama/yarn": rope(1e4, "yarn", 32768, 2048, factor=16.0, attention_factor=0.9),
    "llama/relu": {"hidden_act": "relu"},
    "llama4": LLAMA_4,
    "longcat_flash": LATENT | {"num_layers": 2, "zero_expert_num": 4},
    "mamba": {"intermediate_size": 128},
    "mamba2": {},
    "mellum": MIXED | by_layer(OLMO_3, rope(1e4)),
    "mimo_v2_flash": WINDOW | {"head_dim": 24},
    "minicpm3": LATENT | longrope(8) | {"dim_model_base": 32},
    "minicpm5_moe": {},
    "minimax_m2": rope(5e6, partial_rotary_factor=0.5),
    "minimax_m3_vl": MINIMAX_M3,
    "ministral": MIXED,
    "ministral/all_sliding": WINDOW,
    "ministral3": MINISTRAL,
    "mistral": WINDOW,
    "mistral3": rope(1e9) | WINDOW,
    "mistral4": LATENT | MINISTRAL | {"head_dim": 32},
    "mixtral": WINDOW,
    "muse_glimmer": WINDOW,
    "nanochat": {"num_key_value_heads": 4},
    "nemotron": {},
    "nemotron_h": {"use_mamba_kernels": False, "routed_scaling_factor": 2.5},
    "olmo2": rope(5e5),
    "olmo3": MIXED | by_layer(OLMO_3, rope(5e5)),
    "olmo_hybrid": {"linear_num_key_heads": 4},
    "olmoe": {},
    "olmoe/clipped": {"clip_qkv": 0.5},
    "phi": {},
    "phi3": WINDOW,
    "phi3/longrope": longrope(6, partial_rotary_factor=0.75),
    "phi3/long_factors": longrope(6, 64, partial_rotary_factor=0.75) | {ORIGINAL: 64},
    "phimoe": WINDOW
    | longrope(8, short_mscale=1.24, long_mscale=1.24)
    | {"attention_bias": True, "lm_head_bias": True},
    "qwen2": QWEN_YARN,
    "qwen2/window": QWEN_WINDOW,
    "qwen2_5_vl": rope(1e6, mrope_section=[2, 3, 3]),
    "qwen2_moe": QWEN_WINDOW,
    "qwen2_moe/linear": LINEAR_ROPE,
    "qwen2_vl": rope(1e6, mrope_section=[2, 3, 3]),
    "qwen3": rope(1e6),
    "qwen3/window": QWEN_WINDOW | QWEN_YARN,
    "qwen3_5": QWEN_35,
    "qwen3_5_moe": QWEN_35,
    "qwen3_moe": rope(1e7) | {"norm_topk_prob": True, "head_dim": 16},
    "qwen3_moe/yarn": QWEN_YARN | QWEN_WINDOW | {"head_dim": 16},
    "qwen3_next": rope(1e7, partial_rotary_factor=0.25),
    "qwen3_vl": QWEN_VL,
    "qwen3_vl_moe": QWEN_VL | UNTIED,
    **dict.fromkeys(("qwen4", "qwen4_exp", "qwen4_moe"), QWEN_4),
    "recurrent_gemma": {"attention_window_size": 24, "num_key_value_heads": 1},
    "seed_oss": rope(1e7),
    "smollm3": QWEN_YARN,
    "smollm3/window": QWEN_WINDOW,
    "solar_open": rope(1e6, "yarn", 131072, 65536, factor=2.0),
    "stablelm": {"use_qkv_bias": True, "qk_layernorm": True, "use_parallel_residual": True},
    "starcoder2": WINDOW | rope(1e5),
    "step3p7": MIXED | {"mlp_layer_types": ["dense", "sparse", "sparse", "sparse"]},
    "youtu": LATENT,
}

# Owners add YaRN to a config for longer contexts, whatever the model was published with.
_SCALED = """
    apertus cohere cohere2 dots1 ernie4_5 ernie4_5_moe exaone_moe falcon_h1 gemma gemma2 glm glm4
    glm4_moe glm4_moe_lite gpt_neox granite granitemoe granitemoehybrid helium lfm2 lfm2_moe
    minimax_m2 mistral mixtral nemotron olmo2 olmoe phi qwen2_moe qwen3_next seed_oss stablelm
    starcoder2
"""


def _with_yarn(settings):
    yarn = settings.get("rope_parameters", {}) | QWEN_YARN["rope_parameters"] | {ORIGINAL: 64}
    return settings | {"rope_parameters": yarn, "max_position_embeddings": 256}


_SETTINGS |= {f"{name}/scaled": _with_yarn(_SETTINGS[name]) for name in _SCALED.split()}

_OUTER = {
    "kimi_k25": {"projection_hidden_size": 32} | UNTIED,
    "llama4": {
        "vision_config": {
            "vision_output_dim": 32,
            "projector_input_dim": 32,
            "projector_output_dim": 32,
        }
    },
    "minimax_m3_vl": {"projector_hidden_size": 32},
    "muse_glimmer": {"projector_hidden_size": 32, "out_hidden_size": 128},
}

CASES = {
    name: Case(model_type, settings, _OUTER.get(model_type, {}))
    for name, settings in _SETTINGS.items()
    for model_type in [name.partition("/")[0]]
}

_TWO_LAYERS = {"num_hidden_layers": 2}
CASES |= {
    "deepseek_v3/long": Case("deepseek_v3", _TWO_LAYERS | LATENT | DEEPSEEK, length=4200),
    "gemma2/long": Case("gemma2", _TWO_LAYERS | {"query_pre_attn_scalar": 16}, length=4200),
    "gpt_oss/long": Case("gpt_oss", _TWO_LAYERS, length=4200),
    "mistral/long": Case("mistral", _TWO_LAYERS, length=4200),
}

# What the refusal must name.
REFUSED = {
    "bailing_hybrid": "lacks num_experts_per_tok",
    "gemma3_text/capped": "final_logit_softcapping set to 2.0",
    "hunyuan_v1_moe": "'hunyuan_v1_moe' model",
    "llama/relu": 'hidden_act set to "relu"',
    "nanochat": "rms_norm_eps set to 1e-06",
    "nemotron/scaled": 'rope_type set to "yarn"',
    "olmoe/clipped": "clip_qkv set to 0.5",
    "qwen2_moe/scaled": 'rope_type set to "yarn"',
    "youtu": "'youtu' model",
}
