"""The memory that an embedding model needs on its Mac."""

from thunderloom.domain.embedding import ATTENTION_ROWS, EmbeddingSpec
from thunderloom.domain.node import Node
from thunderloom.domain.units import MB
from thunderloom.planner.memory_model.footprint import RUNTIME_BYTES, Footprint

SPARE_BUFFER_BYTES = 64 * MB  # the limit for MLX's buffer cache

_LEAST_BATCH_TOKENS = 2048
_LIBRARY_BYTES = 96 * MB  # transformers and mlx-vlm
_TOKENIZER_BYTES_PER_TOKEN = 1536
_VECTORS_PER_TOKEN = 8  # of the hidden size and of the MLP's, that a layer keeps alive
_MASK_BYTES = {"modernbert": 16}  # for each pair of tokens, where the model builds whole masks


def batch_tokens(spec: EmbeddingSpec) -> int:
    """The most tokens in one batch, padding included."""
    return max(spec.max_tokens, _LEAST_BATCH_TOKENS)


def embedding_footprint(spec: EmbeddingSpec, node: Node) -> Footprint:
    """A CPU computes in float32."""
    device = node.hardware.device if node.hardware else None
    is_cpu = node.settings.device == "cpu" or device is None or device.device == "cpu"
    weight_bytes = round(spec.weight_bytes * (spec.float32_growth if is_cpu else 1))
    activations = 4 * _VECTORS_PER_TOKEN * (spec.dimensions + spec.intermediate_size // 2)
    scores = 2 * 4 * spec.heads * min(ATTENTION_ROWS, spec.max_tokens)
    masks = _MASK_BYTES.get(spec.architecture, 0) * spec.max_tokens
    fixed = RUNTIME_BYTES + _LIBRARY_BYTES + spec.vocab_size * _TOKENIZER_BYTES_PER_TOKEN
    batch = batch_tokens(spec) * (activations + scores + masks)
    return Footprint(weight_bytes, 0, fixed + batch + SPARE_BUFFER_BYTES)
