"""The architectures whose weights follow from their configs, and how each differs from Llama.

The tests compare every one with the checkpoint that mlx-lm makes of the same config.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Family:
    norms: int = 2  # of the hidden state, in each layer
    head_norms: Literal["none", "each", "all"] = "none"  # of queries and keys
    biases: str = ""  # the attention projections, of q, k, v and o, that always have one
    tied: bool = False  # the default for tie_word_embeddings
    fused: bool = False  # one projection for queries, keys and values, and one for gate and up
    gated: bool = False  # the query projection also makes a gate for attention's output
    fused_delta: bool = False  # a gated delta layer has two input projections, and not four
    sinks: bool = False
    expert_biases: bool = False
    score_bias: bool = False  # the router's bias for load balancing
    expands_latent: bool = False


_LLAMA = Family()
_QWEN2 = Family(biases="qkv", tied=True)
_QWEN3 = Family(head_norms="each")
_QWEN3_5 = replace(_QWEN3, gated=True)
_GEMMA3 = Family(norms=4, head_norms="each", tied=True)
_DEEPSEEK = Family(score_bias=True)

FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("llama", "mistral3", "ministral3", "mixtral", "granite"), _LLAMA),
    **dict.fromkeys(("qwen2", "qwen2_vl"), _QWEN2),
    **dict.fromkeys(("qwen3", "qwen3_moe", "qwen3_vl", "qwen3_vl_moe"), _QWEN3),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), _QWEN3_5),
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA3),
    **dict.fromkeys(("deepseek_v3", "deepseek_v32", "glm4_moe_lite", "glm_moe_dsa"), _DEEPSEEK),
    "kimi_k25": _DEEPSEEK,
    "deepseek_v2": Family(expands_latent=True),
    "gemma": Family(tied=True),
    "gemma2": Family(norms=4, tied=True),
    "glm4_moe": _DEEPSEEK,
    "gpt_oss": Family(biases="qkvo", sinks=True, expert_biases=True),
    "minimax": Family(head_norms="all", score_bias=True),
    "olmo2": Family(head_norms="all"),
    "phi3": Family(fused=True),
    "qwen2_moe": Family(biases="qkv"),
    "qwen3_next": replace(_QWEN3_5, fused_delta=True),
    "smollm3": Family(tied=True),
}
