"""Builds a `ModelSpec`, the sizes that the planner needs, from a config and tensor layout. Pure."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from thunderloom.domain.model import LayerSpec, ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.adapters.describe import with_adapter
from thunderloom.models.spec.architectures import caching_of, splitting_of
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.config import MISREAD, ModelConfig, config_refusal, read_config
from thunderloom.models.spec.conversions import plan_loading
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.drafters import (
    describe_drafter,
    is_drafter,
    own_head_tensors,
    with_own_head,
)
from thunderloom.models.spec.kv_cache_size import CacheSize, cache_size, ngram_state
from thunderloom.models.spec.layer_shards import attention_of, index_values, with_shards
from thunderloom.models.spec.layer_work import layer_work
from thunderloom.models.spec.quantisation import quantisation_of
from thunderloom.models.spec.rotary import rotary_short_context
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.sentence_transformers import is_embedding_model
from thunderloom.models.spec.tensor_parallel import EXPERTS, with_tensor_parallelism
from thunderloom.models.spec.vision import describe_vision
from thunderloom.models.spec.weights import Tensors, Weights, group_weights, total_bytes

_FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def describe_checkpoint(source: ModelSource, checkpoint: Checkpoint, on_disk: bool) -> ModelSpec:
    if is_drafter(checkpoint.config):
        return _describe_drafter(source, checkpoint, on_disk)
    if is_embedding_model(checkpoint.config):
        cause = f"{source.name} is an embedding model, so it has no plan and writes no replies."
        fix = "Ask for its embeddings through the API, with on-demand loading switched on."
        raise ThunderloomError.of("embedding", cause, fix)
    config = read_config(checkpoint.config, source.name)
    try:
        spec = _describe(source, checkpoint, config, on_disk)
        if head := own_head_tensors(checkpoint.tensors, config.dims):
            with suppress(ThunderloomError):  # a head in a format that cannot be run is left out
                loaded = plan_loading(source.name, head, config.dims).loaded
                spec = with_own_head(spec, loaded, config.dims)
    except MISREAD as error:
        raise config_refusal(source.name, config.architecture, error) from error
    return with_adapter(spec, checkpoint.tensors, checkpoint.adapter)


def _describe_drafter(source: ModelSource, checkpoint: Checkpoint, on_disk: bool) -> ModelSpec:
    config, tensors = checkpoint.config, checkpoint.tensors
    dtype = main_dtype(tensors.values())
    try:
        return describe_drafter(source, config, tensors, checkpoint.fingerprint, dtype, on_disk)
    except MISREAD as error:
        raise config_refusal(source.name, "drafter", error) from error


def _describe(
    source: ModelSource, checkpoint: Checkpoint, config: ModelConfig, on_disk: bool
) -> ModelSpec:
    architecture, dims = config.architecture, config.dims
    weights = group_weights(checkpoint.tensors, dims, source.name)
    dtype = main_dtype(weights)
    embedding, other = total_bytes(weights.embedding), total_bytes(weights.other)
    if dims.layers_read_embedding:
        embedding, other = 0, other + embedding
    quantisation = quantisation_of(dims)
    count = len(weights.layers)
    layers = []
    for index, tensors in enumerate(weights.layers):
        layer = _layer(tensors, dims, cache_size(dims, index, count, tensors), dtype)
        layer = layer.model_copy(update={"work": layer_work(dims, tensors, quantisation)})
        layers.append(with_shards(layer, tensors, dims, quantisation))
    return ModelSpec(
        source=source,
        fingerprint=checkpoint.fingerprint,
        on_disk=on_disk,
        architecture=architecture,
        layers=tuple(layers),
        embedding_bytes=embedding,
        head_bytes=_head_bytes(dims, weights) or embedding,
        tied=not weights.head,
        other_bytes=other,
        float32_growth=float32_growth(weights),
        hidden_size=dims.hidden_size,
        vocab_size=dims.vocab_size,
        max_context=dims.max_context,
        short_context=rotary_short_context(dims.settings),
        dtype=dtype,
        quantisation=quantisation,
        has_experts=any(total_bytes(tensors, EXPERTS) for tensors in weights.layers),
        attention=attention_of(dims, quantisation),
        splitting=with_tensor_parallelism(
            splitting_of(architecture, config.values, count), dims, weights
        ),
        caching=caching_of(architecture, dims.settings),
        vision=describe_vision(checkpoint.config, checkpoint.tensors),
    )


def _head_bytes(dims: ModelDims, weights: Weights) -> int:
    if dims.architecture == "deepseek_v41_engram":  # mlx-vlm widens its head to float32
        return 4 * dims.vocab_size * dims.hidden_size
    return total_bytes(weights.head)


def _layer(tensors: Tensors, dims: ModelDims, cache: CacheSize, dtype: str) -> LayerSpec:
    value_bytes = 4 if dtype == "float32" else 2
    return LayerSpec(
        weight_bytes=total_bytes(tensors),
        cache_bytes_per_token=cache.per_token * value_bytes,
        index_bytes_per_token=index_values(tensors, dims, cache.per_token) * value_bytes,
        cache_window=cache.window,
        cache_group=cache.group,
        state_bytes=4 * cache.fixed,  # recurrences run in float32
        ngram_state_bytes=4 * ngram_state(dims, tensors),
    )


def main_dtype(tensors: Iterable[TensorInfo]) -> str:
    sizes: Counter[str] = Counter()
    for info in tensors:
        if info.dtype in _FLOATS:
            sizes[_FLOATS[info.dtype]] += info.elements
    return sizes.most_common(1)[0][0] if sizes else "bfloat16"


def float32_growth(tensors: Iterable[TensorInfo]) -> float:
    sizes = [(info.bytes, info.dtype in ("BF16", "F16")) for info in tensors]
    return sum(size * (1 + widens) for size, widens in sizes) / sum(size for size, _ in sizes)
