"""Builds a `ModelSpec`, the sizes that the planner needs, from a config and tensor layout. Pure."""

import re
from collections import Counter
from collections.abc import Iterable

from thunderloom.domain.model import AttentionSpec, LayerSpec, ModelSource, ModelSpec, Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.shares import whole_group_heads
from thunderloom.models.spec.architectures import caching_of, splitting_of
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.config import MISREAD, ModelConfig, config_refusal, read_config
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.kv_cache_size import CacheSize, cache_size
from thunderloom.models.spec.layer_work import layer_work
from thunderloom.models.spec.quantisation import quantisation_of
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.tensor_parallel import EXPERTS, mlp_units, with_tensor_parallelism
from thunderloom.models.spec.weights import Tensors, Weights, group_weights, total_bytes

_QUERY = re.compile(r"attn(?:\.\d+)?\.(?:(?:q|q_b|kv_b|o)_proj|embed_q|unembed_out)\.")
_KV = re.compile(r"attn\.[kv]_proj\.")
_MLP = re.compile(r"\.(?:gate_proj|up_proj|gate_up_proj|down_proj|w[123])[._]")
_DELTA = re.compile(r"^linear_attn\.")
_DELTA_FUSED = re.compile(r"^linear_attn\.(?:in_proj_qkv|conv1d)\.")
_FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def describe_checkpoint(source: ModelSource, checkpoint: Checkpoint, on_disk: bool) -> ModelSpec:
    config = read_config(checkpoint.config, source.name)
    try:
        return _describe(source, checkpoint, config, on_disk)
    except MISREAD as error:
        raise config_refusal(source.name, config.architecture, error) from error


def _describe(
    source: ModelSource, checkpoint: Checkpoint, config: ModelConfig, on_disk: bool
) -> ModelSpec:
    architecture, dims = config.architecture, config.dims
    weights = group_weights(checkpoint.tensors, dims)
    _require_layers(source, dims, weights)
    dtype = main_dtype(weights)
    embedding, other = total_bytes(weights.embedding), total_bytes(weights.other)
    if dims.layers_read_embedding:
        embedding, other = 0, other + embedding
    quantisation = quantisation_of(dims)
    count = len(weights.layers)
    layers = []
    for index, tensors in enumerate(weights.layers):
        layer = _layer(tensors, cache_size(dims, index, count, tensors), dtype)
        layer = layer.model_copy(update={"work": layer_work(dims, tensors, quantisation)})
        layers.append(_with_delta_heads(layer, tensors, dims, quantisation))
    return ModelSpec(
        source=source,
        fingerprint=checkpoint.fingerprint,
        on_disk=on_disk,
        architecture=architecture,
        layers=tuple(layers),
        embedding_bytes=embedding,
        head_bytes=total_bytes(weights.head) or embedding,
        tied=not weights.head,
        other_bytes=other,
        float32_growth=_float32_growth(weights),
        hidden_size=dims.hidden_size,
        vocab_size=dims.vocab_size,
        max_context=dims.max_context,
        dtype=dtype,
        quantisation=quantisation,
        has_experts=any(total_bytes(tensors, EXPERTS) for tensors in weights.layers),
        attention=_attention(dims, quantisation),
        splitting=with_tensor_parallelism(
            splitting_of(architecture, config.values, count), dims, weights
        ),
        caching=caching_of(architecture, dims.settings),
    )


def _require_layers(source: ModelSource, dims: ModelDims, weights: Weights) -> None:
    pruned = dims.architecture == "nemotron-nas"  # some of its layers do nothing at all
    if {} in weights.layers and not pruned:
        cause = f"{source.name} has no weights for layer {weights.layers.index({})}."
        raise ThunderloomError.of("model", cause, "Download or copy the model again.")


def _layer(tensors: Tensors, cache: CacheSize, dtype: str) -> LayerSpec:
    return LayerSpec(
        weight_bytes=total_bytes(tensors),
        query_bytes=total_bytes(tensors, _QUERY),
        kv_bytes=total_bytes(tensors, _KV),
        mlp_bytes=total_bytes(tensors, _MLP),
        mlp_units=mlp_units(tensors),
        cache_bytes_per_token=cache.per_token * (4 if dtype == "float32" else 2),
        cache_window=cache.window,
        cache_group=cache.group,
        state_bytes=4 * cache.fixed,  # recurrences run in float32
    )


def _with_delta_heads(
    layer: LayerSpec, tensors: Tensors, dims: ModelDims, quantisation: Quantisation | None
) -> LayerSpec:
    """A gated delta layer is sharded by value and key heads, as attention is by its heads."""
    values, keys = dims.number("linear_num_value_heads"), dims.number("linear_num_key_heads")
    value_size, key_size = (
        dims.number("linear_value_head_dim"),
        dims.number("linear_key_head_dim"),
    )
    fused_bytes = total_bytes(tensors, _DELTA_FUSED)
    if not (fused_bytes and values and keys):
        return layer
    key_rows = 2 * keys * key_size
    kv_bytes = fused_bytes * key_rows // (key_rows + values * value_size)
    heads = AttentionSpec(
        query_heads=values, kv_heads=keys, query_unit=_unit(value_size, quantisation)
    )
    query_bytes = total_bytes(tensors, _DELTA) - kv_bytes
    return layer.model_copy(
        update={"attention": heads, "query_bytes": query_bytes, "kv_bytes": kv_bytes}
    )


def _unit(head_size: int, quantisation: Quantisation | None) -> int:
    return whole_group_heads(head_size, quantisation.group_size if quantisation else 1)


def _attention(dims: ModelDims, quantisation: Quantisation | None) -> AttentionSpec:
    return AttentionSpec(
        query_heads=dims.query_heads,
        kv_heads=dims.query_heads if dims.latent_size else dims.kv_heads,
        query_unit=_unit(dims.value_size, quantisation),
        shared_cache=bool(dims.latent_size),
    )


def main_dtype(tensors: Iterable[TensorInfo]) -> str:
    sizes: Counter[str] = Counter()
    for info in tensors:
        if info.dtype in _FLOATS:
            sizes[_FLOATS[info.dtype]] += info.elements
    return sizes.most_common(1)[0][0] if sizes else "bfloat16"


def _float32_growth(tensors: Iterable[TensorInfo]) -> float:
    sizes = [(info.bytes, info.dtype in ("BF16", "F16")) for info in tensors]
    return sum(size * (1 + widens) for size, widens in sizes) / sum(size for size, _ in sizes)
