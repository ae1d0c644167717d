"""The memory that a plan needs on each node: weights, KV cache and working memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.picture import KEPT_PIXELS
from thunderloom.domain.plan import Plan, Replica, Stage
from thunderloom.domain.shares import apportion, divide_heads
from thunderloom.domain.tuning import DRAFTER_BACKLOG_TOKENS, MAX_DRAFTED_SEQUENCES
from thunderloom.domain.units import MB
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.memory_model.chunk_limits import largest_chunk_tokens, most_scores

RUNTIME_BYTES = 160 * MB  # Python, MLX and mlx-lm

# The leader tokenizes a prompt in one piece only up to this many characters per token of context.
USUAL_CHARACTERS_PER_TOKEN = 5
_TOKENIZING_BYTES_PER_CHARACTER = 128
_TOKENIZER_BYTES_PER_TOKEN = 1024
PREPROCESSED_PICTURES = 2  # the leader keeps this many ready for its vision tower
_PREPROCESSED_BYTES_PER_PIXEL = 24  # three float32 channels, of two frames for Qwen
_SPARE_BYTES = 128 * MB
_ACTIVATIONS_PER_TOKEN = 32  # float32 vectors of the hidden size that a layer keeps alive


@dataclass(frozen=True)
class Footprint:
    weight_bytes: int = 0
    kv_bytes: int = 0
    working_bytes: int = 0
    draft: "Footprint | None" = None  # the draft model's part of the above

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.kv_bytes + self.working_bytes

    def __add__(self, other: "Footprint") -> "Footprint":
        """Stages on one node run in turn, so they share their working memory."""
        return Footprint(
            self.weight_bytes + other.weight_bytes,
            self.kv_bytes + other.kv_bytes,
            max(self.working_bytes, other.working_bytes),
        )

    def with_draft(self, draft: "Footprint") -> "Footprint":
        """Add a draft model. Its cache counts as working memory, outside the KV budget."""
        weight_bytes = self.weight_bytes + draft.weight_bytes
        return Footprint(weight_bytes, self.kv_bytes, self.working_bytes + draft.kv_bytes, draft)

    def widened(self, spec: ModelSpec) -> "Footprint":
        """This footprint when the node computes in float32."""
        if (draft := self.draft) and spec.draft:
            weight_bytes = self.weight_bytes - draft.weight_bytes
            own = Footprint(weight_bytes, self.kv_bytes, self.working_bytes - draft.kv_bytes)
            return own.widened(spec).with_draft(draft.widened(spec.draft))
        kv_growth = 1 if spec.dtype == "float32" else 2
        weight_bytes = round(self.weight_bytes * spec.float32_growth)
        return Footprint(weight_bytes, self.kv_bytes * kv_growth, self.working_bytes)


def footprints(spec: ModelSpec, plan: Plan, workload: Workload) -> dict[str, Footprint]:
    """Each node's footprint, by name. Layers that the model does not have are ignored."""
    totals: dict[str, Footprint] = {}
    for stage in plan.stages:
        for node, share in zip(stage.nodes, _stage_footprints(spec, stage, workload), strict=True):
            totals[node] = totals.get(node, Footprint()) + share
    for leader, replica in {replica.leader: replica for replica in plan.replicas}.items():
        own, vision = totals[leader], vision_footprint(spec)
        working = own.working_bytes + input_bytes(spec, workload) + vision.working_bytes
        totals[leader] = Footprint(own.weight_bytes + vision.weight_bytes, own.kv_bytes, working)
        if spec.draft:
            totals[leader] = totals[leader].with_draft(draft_footprint(spec, workload, replica))
    return totals


def draft_footprint(
    spec: ModelSpec, workload: Workload, replica: Replica | None = None
) -> Footprint:
    """A draft model's weights and cache on the leader. Without a replica, the most on any."""
    draft = spec.draft
    if draft is None:
        return Footprint()
    if draft.drafter is None:
        alone = Workload(context_tokens=workload.context_tokens)
        cache = sum(CacheBytes.of(draft, layer, alone).budget for layer in draft.layers)
        return Footprint(draft.weight_bytes, cache)
    # A drafter's caches are no longer than the model's, and it borrows the embedding and the head.
    tokens = workload.concurrency * workload.context_tokens
    cache = tokens * sum(layer.cache_bytes_per_token for layer in draft.layers)
    waiting = min(tokens, MAX_DRAFTED_SEQUENCES * DRAFTER_BACKLOG_TOKENS)
    hidden = 2 * (waiting + largest_chunk_tokens(spec, workload)) * draft.drafter.tap_width
    borrowed = embedding_head_bytes(spec, 0, spec.layer_count - 1)
    if replica and len((last := max(replica.stages, key=lambda s: s.last)).members) == 1:
        borrowed -= embedding_head_bytes(spec, last.first, last.last)
    return Footprint(draft.weight_bytes + borrowed, cache + hidden)


def vision_footprint(spec: ModelSpec) -> Footprint:
    """A leader's vision tower and the pictures that wait for it. Zero for a text model."""
    if spec.vision is None:
        return Footprint()
    pixels = PREPROCESSED_PICTURES * KEPT_PIXELS * _PREPROCESSED_BYTES_PER_PIXEL
    return Footprint(spec.vision.weight_bytes, 0, spec.vision.working_bytes + pixels)


def cache_fraction(spec: ModelSpec, stage: Stage, member: int, layer: int) -> float:
    """How much of a layer's cache this member of its stage holds."""
    return layer_shards(spec, stage.shares, layer)[member][1]


def embedding_head_bytes(spec: ModelSpec, first: int, last: int) -> int:
    """The bytes of the embedding and the output head that a stage of these layers needs."""
    embeds, has_head = first == 0, last >= spec.layer_count - 1
    head = has_head and not (embeds and spec.tied)
    return embeds * spec.embedding_bytes + head * spec.head_bytes


def input_bytes(spec: ModelSpec, workload: Workload) -> int:
    """A leader's memory for its tokenizer, and for tokenizing a full context."""
    characters = workload.context_tokens * USUAL_CHARACTERS_PER_TOKEN
    tokenizer = spec.vocab_size * _TOKENIZER_BYTES_PER_TOKEN
    return tokenizer + characters * _TOKENIZING_BYTES_PER_CHARACTER


def working_bytes(spec: ModelSpec, workload: Workload) -> int:
    step = _step_bytes(spec, workload)
    return RUNTIME_BYTES + step + min(step, _SPARE_BYTES)


def spare_buffer_bytes(spec: ModelSpec, workload: Workload) -> int:
    """The limit for MLX's buffer cache. The next step reuses most of a large step's buffers."""
    step = _step_bytes(spec, workload)
    return min(step, _SPARE_BYTES + step // 2)


def largest_embedding_head_bytes(spec: ModelSpec, first: int, last: int) -> int:
    return max(
        (first == 0) * spec.embedding_bytes, (last >= spec.layer_count - 1) * spec.head_bytes
    )


def embedding_head_fraction(spec: ModelSpec, shares: tuple[int, ...], member: int) -> float:
    """A member's part of the embedding and head. mlx-lm's equal sharding leaves them whole."""
    return shares[member] / sum(shares) if spec.splitting.shares == "any" else 1


def layer_shards(spec: ModelSpec, shares: tuple[int, ...], index: int) -> list[tuple[float, float]]:
    """For each member of a stage, its weight bytes and its fraction of one layer's KV cache."""
    layer = spec.layers[index]
    if len(shares) == 1:
        return [(layer.weight_bytes, 1)]
    whole = layer.attention or spec.attention
    heads = _head_fractions(whole.query_heads, whole.kv_heads, whole.query_unit, shares, index)
    units = apportion(layer.mlp_units, shares, index) if layer.mlp_units else shares
    mlps = [count / sum(units) for count in units] if units else [1] * len(shares)
    copied = layer.weight_bytes - layer.mlp_bytes - layer.query_bytes - layer.kv_bytes
    unsharded = max(
        layer.index_bytes_per_token / max(1, layer.cache_bytes_per_token),
        layer.ngram_state_bytes / max(1, layer.state_bytes),
    )
    return [
        (
            copied + layer.mlp_bytes * mlp + layer.query_bytes * query + layer.kv_bytes * kv,
            1 if whole.shared_cache else kv + (1 - kv) * unsharded,
        )
        for mlp, (query, kv) in zip(mlps, heads, strict=True)
    ]


def _step_bytes(spec: ModelSpec, workload: Workload) -> int:
    """A step's peak temporary memory. Automatic prefill chunks shrink to stay within it."""
    activations = largest_chunk_tokens(spec, workload) * _ACTIVATIONS_PER_TOKEN * spec.hidden_size
    scores = most_scores(spec, workload) * spec.attention.query_heads
    return 4 * (activations + scores + workload.tuning.batch_limit * spec.vocab_size)


def _stage_footprints(spec: ModelSpec, stage: Stage, workload: Workload) -> Iterator[Footprint]:
    shares, layers = stage.shares, spec.layers[stage.first : stage.last + 1]
    ends, working = (
        embedding_head_bytes(spec, stage.first, stage.last),
        working_bytes(spec, workload),
    )
    largest_layer = max((layer.weight_bytes for layer in layers), default=0)
    largest_tensor = largest_embedding_head_bytes(spec, stage.first, stage.last)
    parts = [layer_shards(spec, shares, index) for index, _ in enumerate(layers, stage.first)]
    budgets = [CacheBytes.of(spec, layer, workload).budget for layer in layers]
    for member in range(len(shares)):
        own_layers = sum(part[member][0] for part in parts)
        weights = (
            spec.other_bytes + ends * embedding_head_fraction(spec, shares, member) + own_layers
        )
        cache = sum(budget * part[member][1] for budget, part in zip(budgets, parts, strict=True))
        # A tensor is loaded whole before it is sharded. The embedding and the head load first, so
        # they can borrow the memory that the layers will use.
        unsharded = max(largest_layer, round(largest_tensor - own_layers)) if len(shares) > 1 else 0
        yield Footprint(round(weights), ceil(cache), max(working, RUNTIME_BYTES + unsharded))


@lru_cache(maxsize=8192)
def _head_fractions(
    query_heads: int, kv_heads: int, query_unit: int, shares: tuple[int, ...], layer: int
) -> tuple[tuple[float, float], ...]:
    """Each member's fraction of the query heads and of the KV heads."""
    members = divide_heads(query_heads, kv_heads, query_unit, shares, layer)
    if members is None:
        return ((1, 1),) * len(shares)
    return tuple((len(own.query) / query_heads, len(own.kv) / kv_heads) for own in members)
