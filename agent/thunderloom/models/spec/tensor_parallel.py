"""Which architectures support tensor parallelism. Tests compare sharded and unsharded output."""

import re
from math import gcd

from thunderloom.domain.model import SplitRules
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.weights import Tensors, Weights

EXPERTS = re.compile(r"(?<!shared_)experts\.|switch_")  # routed experts, not shared ones

_ACTIVATION_BLOCK = 32  # DeepSeek V4.1 rounds its activations in blocks, which cannot be cut

# Sharded in any proportions, by `engine/tensor/layers.py`.
ANY_SHARES = frozenset(
    {
        "cohere2",
        "deepseek_v2",
        "deepseek_v3",
        "deepseek_v32",
        "deepseek_v4",
        "deepseek_v41",
        "deepseek_v41_engram",
        "dots1",
        "ernie4_5",
        "ernie4_5_moe",
        "exaone_moe",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "gemma4",
        "gemma4_text",
        "glm4_moe",
        "glm4_moe_lite",
        "glm5_next",
        "glm_moe_dsa",
        "glm_moe_dsa_shared",
        "gpt_oss",
        "granite",
        "kimi_k25",
        "kimi_k3",
        "kimi_vl",
        "llama",
        "mimo_v2",
        "mimo_v2_flash",
        "minimax",
        "minimax_m3",
        "minimax_m3_vl",
        "ministral3",
        "mistral3",
        "mistral4",
        "mixtral",
        "muse_spark",
        "pixtral",
        "qwen2",
        "qwen2_moe",
        "qwen2_vl",
        "qwen3",
        "qwen3_5",
        "qwen3_5_moe",
        "qwen3_moe",
        "qwen3_vl",
        "qwen3_vl_moe",
        "qwen4",
        "qwen4_exp",
        "qwen4_moe",
        "seed_oss",
        "smollm3",
        "solar_open",
        "step3p5",
        "step3p7",
    }
)

# Sharded only equally, by mlx-lm's own `shard`.
EQUAL_SHARES = frozenset({"iquestloopcoder", "longcat_flash", "longcat_flash_ngram"})


def with_tensor_parallelism(splitting: SplitRules, dims: ModelDims, weights: Weights) -> SplitRules:
    if not _index_follows_kv_heads(dims, weights):
        reason = "Its sparse attention does not have one index head for each KV head."
        return splitting.model_copy(update={"shares_reason": reason})
    if dims.architecture.startswith("gemma4") and dims.kv_shared_layers:
        reason = "Its last layers read the KV cache of earlier ones."
        return splitting.model_copy(update={"shares_reason": reason})
    if dims.architecture in ANY_SHARES:
        return splitting.model_copy(update={"shares": "any"})
    if dims.architecture in EQUAL_SHARES:
        parts = _equal_parts(dims, weights)
        return splitting.model_copy(update={"shares": "equal", "equal_parts": parts})
    return splitting


def input_units(tensors: Tensors, projection: str) -> dict[str, int]:
    """For each projection of this name, how many pieces its inputs can be cut into."""
    units = {}
    for kind in ("weight", "scales"):  # if quantised, the scales count its groups
        for name, info in tensors.items():
            if name.endswith(f".{projection}.{kind}"):
                units[name.removesuffix(f".{kind}")] = info.shape[-1]
    return units


def mlp_units(tensors: Tensors, dims: ModelDims) -> int | None:
    """How many members can share the layer's heaviest MLP; None if there is no known limit."""
    units = input_units(tensors, "down_proj") | input_units(tensors, "w2")
    if not units:
        return None
    heaviest = max(units, key=lambda name: (bool(EXPERTS.search(name)), units[name]))
    if dims.architecture == "deepseek_v41_engram" and f"{heaviest}.scales" not in tensors:
        return max(1, units[heaviest] // _ACTIVATION_BLOCK)
    return units[heaviest]


def _index_follows_kv_heads(dims: ModelDims, weights: Weights) -> bool:
    """MiniMax M3's index heads are sharded with its KV heads, so there must be one for each."""
    return all(
        info.shape[0] == dims.kv_heads * tensors[keys].shape[0]
        for tensors in weights.layers
        for name, info in tensors.items()
        if name.endswith(".index_q_proj.weight")
        and (keys := name.replace("index_q", "index_k")) in tensors
    )


def _equal_parts(dims: ModelDims, weights: Weights) -> int:
    inputs = (
        units
        for tensors in weights.layers
        for projection in ("o_proj", "down_proj")
        for units in input_units(tensors, projection).values()
    )
    return gcd(dims.query_heads, 0 if dims.latent_size else dims.kv_heads, *inputs)
