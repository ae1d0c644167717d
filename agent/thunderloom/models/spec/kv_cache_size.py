"""The size of one layer's KV cache and recurrent state, in values for one sequence.

Sizes come mostly from the layer's weights, which show its type and widths whatever the config calls
them. Where they are unclear, the result is an overestimate.
"""

import re
from dataclasses import dataclass
from math import ceil, gcd, prod

from thunderloom.domain.model import cache_group
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.sliding_windows import sliding_window
from thunderloom.models.spec.weights import Tensors
from thunderloom.planner.memory_model.cache_bytes import KEPT_STATES

_RECURRENT = re.compile(r"A_log$|conv(?:_?1d)?\.weight$|g_norm\.")
_CONVOLUTION = re.compile(r"(?<!ple\.)conv(?:_?1d)?\.weight$|conv_[kv]$")
_UNBOUNDED_WINDOW = 1 << 24  # for compressed entries, which cannot be cut into blocks
_CHUNK_TOKENS = 256  # a window also holds the last chunk, until the next token is decoded
_INDEXED_RATIO = 4
_TOKEN_ID = 4  # an int64, in 16-bit values


@dataclass(frozen=True)
class CacheSize:
    per_token: int = 0
    window: int | None = None  # the sliding window, in tokens
    fixed: int = 0  # values that do not grow with the sequence
    group: int | None = None  # the quantisation group size, if the cache can be quantised


def cache_size(dims: ModelDims, layer: int, layer_count: int, tensors: Tensors) -> CacheSize:
    if layer >= layer_count - dims.kv_shared_layers:
        return CacheSize()
    if dims.architecture in ("deepseek_v41", "deepseek_v41_engram"):
        return _deepseek_v41(dims, layer)
    if dims.architecture == "deepseek_v4":
        return _deepseek_v4(dims, layer)
    sizes = (info.elements for name, info in tensors.items() if _CONVOLUTION.search(name))
    fixed = sum(sizes) + ngram_state(dims, tensors)
    if any(map(_RECURRENT.search, tensors)):
        fixed += _recurrent_state(dims, tensors)
        if dims.architecture != "falcon_h1":  # which has attention as well as a recurrence
            return CacheSize(fixed=fixed)
    if dims.architecture in ("nemotron_h", "nemotron-nas") and not _rows(tensors, "k_proj"):
        return CacheSize()
    per_token = _keys_and_values(dims, layer, tensors) + _index_keys(dims, tensors)
    if dims.architecture == "iquestloopcoder":  # its second pass also has a window
        fixed += per_token * dims.number("loop_window_size")
    if dims.architecture == "baichuan_m1":  # its convolution keeps the last key and value
        fixed += per_token
    caches = 2 if dims.architecture.startswith(("longcat", "iquestloopcoder")) else dims.passes
    group = cache_group(gcd(per_token, *_vector_sizes(dims)))
    return CacheSize(caches * per_token, sliding_window(dims, layer), fixed, group)


def ngram_state(dims: ModelDims, tensors: Tensors) -> int:
    """The inputs that Qwen4's dilated convolution over n-gram embeddings keeps."""
    kernels = (info.shape for name, info in tensors.items() if name.endswith("ple.conv1d.weight"))
    dilation = dims.number("ngram_size")
    return sum(channels * (prod(taps) - 1) * dilation for channels, *taps in kernels)


def _vector_sizes(dims: ModelDims) -> list[int]:
    """The sizes of all cached key and value vectors. A missing setting gives 0."""
    names = ("index_head_dim", "global_head_dim", "swa_head_dim", "swa_v_head_dim")
    rank, rope = dims.number("kv_lora_rank"), dims.number("qk_rope_head_dim")
    if dims.latent_size:
        return [rank, rope, dims.number("index_head_dim")]
    key_size = dims.number("qk_nope_head_dim") + rope if rank else dims.head_size
    if heads := dims.number("num_swa_attention_heads"):
        key_size = gcd(key_size, dims.hidden_size // heads)
    return [key_size, dims.value_size, *map(dims.number, names)]


def _keys_and_values(dims: ModelDims, layer: int, tensors: Tensors) -> int:
    if dims.latent_size:
        return dims.latent_size
    if dims.number("kv_lora_rank"):
        key_size = dims.number("qk_nope_head_dim") + dims.number("qk_rope_head_dim")
        return dims.query_heads * (key_size + dims.value_size)
    if dims.architecture == "mimo_v2" and sliding_window(dims, layer):  # its q, k and v are fused
        sizes = dims.number("swa_head_dim", "head_dim"), dims.number("swa_v_head_dim", "v_head_dim")
        return dims.number("swa_num_key_value_heads", "num_key_value_heads") * sum(sizes)
    if keys := _rows(tensors, "k_proj"):
        return keys + (_rows(tensors, "v_proj") or keys)
    if dims.architecture == "openelm":
        return 2 * int(dims.settings["num_kv_heads"][layer]) * dims.head_size
    if dims.architecture == "baichuan_m1" and sliding_window(dims, layer):
        heads = dims.number("num_swa_attention_heads") or dims.query_heads
        kv_heads = dims.number("num_swa_key_value_heads") or dims.kv_heads
        return 2 * kv_heads * (dims.hidden_size // heads)
    return dims.kv_heads * (dims.head_size + dims.value_size)


def _index_keys(dims: ModelDims, tensors: Tensors) -> int:
    """Sparse attention caches an index key per token. DeepSeek's also caches a zero value."""
    keys = _rows(tensors, "indexer.wk")
    if dims.architecture == "glm5_next" and keys:
        # It keeps a key for each group of tokens, which saved states copy, and a flag per token.
        return ceil((1 + KEPT_STATES) * keys / (dims.number("index_kpool") or 1)) + 1
    if dims.architecture == "glm_moe_dsa_shared":
        return keys
    if _rows(tensors, "index_qk_proj"):
        return dims.number("indexer_head_dim")
    return 2 * keys + _rows(tensors, "index_k_proj")


def _recurrent_state(dims: ModelDims, tensors: Tensors) -> int:
    """The size of a recurrent layer's state: usually a matrix per head, none for a convolution."""
    if heads := dims.number("linear_num_value_heads"):
        return heads * dims.number("linear_key_head_dim") * dims.number("linear_value_head_dim")
    if linear := dims.settings.get("linear_attn_config"):
        return int(linear["num_heads"] * linear["head_dim"] ** 2)
    if heads := dims.number("linear_num_heads"):
        return heads * dims.number("linear_head_dim") ** 2
    if dims.architecture.startswith("bailing"):
        return dims.query_heads * dims.head_size**2
    if dims.architecture == "rwkv7":  # and the last input of each half of the layer
        return dims.hidden_size * (dims.head_size + 2)
    decay = next((info for name, info in tensors.items() if name.endswith("A_log")), None)
    if decay is None:
        return dims.hidden_size if dims.architecture == "recurrent_gemma" else 0
    if len(decay.shape) > 1:  # the first Mamba has a decay rate for each value of its state
        return decay.elements
    head_size = dims.number("mamba_d_head", "mamba_head_dim") or dims.head_size
    state_size = dims.number("mamba_d_state", "ssm_state_size", "state_size") or 128
    return decay.elements * head_size * state_size


def _deepseek_v4(dims: ModelDims, layer: int) -> CacheSize:
    """A window on each layer, and on most an entry for each group of tokens."""
    window, size = dims.number("sliding_window"), dims.head_size
    ratio = dims.settings["compress_ratios"][layer]
    if not ratio:
        return CacheSize(size, window)
    is_indexed = ratio == _INDEXED_RATIO  # its groups overlap, so it buffers three times as much
    entry = size + dims.number("index_head_dim") * is_indexed
    buffers = (6 if is_indexed else 2) * ratio * entry
    fixed = (window + _CHUNK_TOKENS) * size + buffers
    return CacheSize(ceil(entry / ratio), _UNBOUNDED_WINDOW, fixed)


def _deepseek_v41(dims: ModelDims, layer: int) -> CacheSize:
    """A window on each layer, and on some an entry for each group of tokens."""
    window = dims.number("sliding_window") * dims.head_size
    per_token = _TOKEN_ID * (layer in (dims.settings.get("engram_layer_ids") or ()))
    if layer in dims.settings.get("kv_source_layer_ids", ()):
        entry = dims.head_size + dims.number("index_head_dim")
        per_token += ceil(entry / dims.settings["compress_ratios"][layer])
    return CacheSize(per_token, _UNBOUNDED_WINDOW if per_token else None, window)


def _rows(tensors: Tensors, module: str) -> int:
    """A projection's output width, or 0. Quantisation keeps the width, unless it packs bytes."""
    named = (info for name, info in tensors.items() if name.endswith(f".{module}.weight"))
    return next((info.shape[0] for info in named if info.dtype != "U8"), 0)
