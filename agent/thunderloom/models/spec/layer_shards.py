"""Which of a layer's bytes a tensor stage shards, and by which heads, as `engine/tensor/` does.

Names may be a library's own or those of the original checkpoint. A weight that is not recognised
counts as whole on every member.
"""

import re
from typing import NamedTuple

from thunderloom.domain.model import AttentionSpec, LayerSpec, Quantisation
from thunderloom.domain.shares import whole_group_heads
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.tensor_parallel import mlp_units
from thunderloom.models.spec.weights import Tensors, total_bytes

_BY_QUERY = (
    r"(?:q|q_b|kv_b|o|o_a|o_b|g|g_b|f_b|b|gate|out)_proj|in_proj_[zab]"
    r"|embed_q|unembed_out|wq_b|wo_[ab]|q_conv1d"
)
_ATTENTION = r"attn(?:\.\d+)?\.(?:{})\."
_QUERY = re.compile(_ATTENTION.format(_BY_QUERY))
_KV = re.compile(_ATTENTION.format(r"(?:k|v|index_q)_proj|[kv]_conv1d"))
_FUSED = re.compile(_ATTENTION.format(r"qkvg?_proj|qkv_conv|in_proj_qkv|conv1d"))
_MLP = re.compile(r"^(?!.*attn\.).*\.(?:gate_proj|up_proj|gate_up_proj|down_proj|w[123])[._]")
_INDEX = re.compile(r"attn\.index")


class _Heads(NamedTuple):
    query: int
    kv: int
    value_size: int  # of one query head's output
    kv_rows: int  # of one KV head, in a projection that fuses it with the query heads


def attention_of(dims: ModelDims, quantisation: Quantisation | None) -> AttentionSpec:
    """The heads of the model's usual attention layer."""
    heads, groups = dims.query_heads, dims.number("o_groups")
    if groups:  # DeepSeek V4 is sharded by output group
        unit = _unit(dims.number("o_lora_rank"), quantisation) * heads // groups
    else:
        unit = _unit(dims.value_size, quantisation)
    shared = bool(dims.latent_size or groups)
    kv_heads = heads if shared else dims.kv_heads
    return AttentionSpec(query_heads=heads, kv_heads=kv_heads, query_unit=unit, shared_cache=shared)


def with_shards(
    layer: LayerSpec, tensors: Tensors, dims: ModelDims, quantisation: Quantisation | None
) -> LayerSpec:
    own = (
        _recurrent_heads(tensors, dims) or _window_heads(layer, dims) or _global_heads(layer, dims)
    )
    heads = own or _Heads(
        dims.query_heads, dims.kv_heads, dims.value_size, dims.head_size + dims.value_size
    )
    fused_bytes = total_bytes(tensors, _FUSED)
    fused_rows = max((t.shape[0] for name, t in tensors.items() if _FUSED.search(name)), default=1)
    fused_kv_bytes = min(fused_bytes, fused_bytes * heads.kv * heads.kv_rows // fused_rows)
    attention = own and AttentionSpec(
        query_heads=own.query, kv_heads=own.kv, query_unit=_unit(own.value_size, quantisation)
    )
    shards = {
        "attention": attention,
        "query_bytes": total_bytes(tensors, _QUERY) + fused_bytes - fused_kv_bytes,
        "kv_bytes": total_bytes(tensors, _KV) + fused_kv_bytes,
        "mlp_bytes": total_bytes(tensors, _MLP),
        "mlp_units": mlp_units(tensors, dims),
    }
    return layer.model_copy(update=shards)


def index_values(tensors: Tensors, dims: ModelDims, values_per_token: int) -> int:
    """How many of a token's cached values are a sparse index's, beside sharded keys and values."""
    if attention_of(dims, None).shared_cache or not any(map(_INDEX.search, tensors)):
        return 0
    return max(0, values_per_token - dims.kv_heads * (dims.head_size + dims.value_size))


def _recurrent_heads(tensors: Tensors, dims: ModelDims) -> _Heads | None:
    """A delta layer is sharded by value and key heads, as attention is by query and KV heads."""
    if not any(name.endswith("attn.A_log") for name in tensors):
        return None
    values, keys = dims.number("linear_num_value_heads"), dims.number("linear_num_key_heads")
    if values and keys:
        key_rows = 2 * dims.number("linear_key_head_dim")
        return _Heads(values, keys, dims.number("linear_value_head_dim"), key_rows)
    kimi = dims.settings.get("linear_attn_config") or {}
    heads = kimi.get("num_heads") or dims.number("linear_num_heads")
    size = kimi.get("head_dim") or dims.number("linear_head_dim")
    return _Heads(heads, heads, size, 2 * size) if heads and size else None


def _window_heads(layer: LayerSpec, dims: ModelDims) -> _Heads | None:
    """MiMo and Step give their sliding-window layers heads of their own."""
    other = dims.settings.get("attention_other_setting") or {}
    query = dims.number("swa_num_attention_heads") or other.get("num_attention_heads")
    kv = dims.number("swa_num_key_value_heads") or other.get("num_attention_groups")
    if layer.cache_window is None or not (query and kv):
        return None
    key_size = dims.number("swa_head_dim") or dims.head_size
    value_size = dims.number("swa_v_head_dim") or dims.value_size
    return _Heads(query, kv, value_size, key_size + value_size)


def _global_heads(layer: LayerSpec, dims: ModelDims) -> _Heads | None:
    """Gemma 4's full-attention layers have larger heads, and may have fewer for keys."""
    size = dims.number("global_head_dim")
    if layer.cache_window is not None or not size:
        return None
    fewer = dims.settings.get("attention_k_eq_v") and dims.number("num_global_key_value_heads")
    return _Heads(dims.query_heads, fewer or dims.kv_heads, size, 2 * size)


def _unit(head_size: int, quantisation: Quantisation | None) -> int:
    return whole_group_heads(head_size, quantisation.group_size if quantisation else 1)
