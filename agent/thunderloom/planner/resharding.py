"""Resharding: whether running workers can change cuts or shares, and which KV heads then move."""

from collections.abc import Iterator
from typing import NamedTuple

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Replica, Stage
from thunderloom.domain.ring import Ring
from thunderloom.domain.shares import divide_heads
from thunderloom.planner.memory_model.footprint import Footprint


class CacheLocation(NamedTuple):
    """The rank and lap that hold a range of one layer's KV heads."""

    rank: int
    lap: int
    heads: range


class HeadTransfer(NamedTuple):
    source: CacheLocation
    target: CacheLocation
    heads: range


def can_reshard(old: Replica, new: Replica) -> bool:
    """Whether the workers can stay. An MLX group is fixed, so each stage must keep its nodes."""
    return [stage.nodes for stage in old.stages] == [stage.nodes for stage in new.stages]


def can_transfer_kv(spec: ModelSpec, replica: Replica) -> bool:
    """Whether KV caches can move too. In a tensor stage, they must divide by KV head."""
    headless = any(each.state_bytes or each.index_bytes_per_token for each in spec.layers)
    by_head = spec.splitting.shares == "any" and not headless
    is_pipeline = all(len(stage.members) == 1 for stage in replica.stages)
    return spec.caching.resumes and (is_pipeline or by_head)


def reshard_peak_bytes(old: Footprint, new: Footprint) -> int:
    """Peak memory while resharding. Old weights are freed first, and new ones are loaded last."""
    staying = min(old.weight_bytes, new.weight_bytes)
    return max(new.total_bytes, staying + old.kv_bytes + new.kv_bytes + new.working_bytes)


def head_transfers(spec: ModelSpec, old: Ring, new: Ring, layer: int) -> Iterator[HeadTransfer]:
    """One layer's KV transfers, in head order and local if possible. Every rank gets the same."""
    sources = _locations(spec, old, layer)
    for target in _locations(spec, new, layer):
        head = target.heads.start
        while head < target.heads.stop:
            holders = (source for source in sources if head in source.heads)
            source = min(holders, key=lambda place: (target.rank - place.rank) % len(old.nodes))
            heads = range(head, min(source.heads.stop, target.heads.stop))
            yield HeadTransfer(source, target, heads)
            head = heads.stop


def _locations(spec: ModelSpec, ring: Ring, layer: int) -> list[CacheLocation]:
    return [
        CacheLocation(ring.nodes.index(node), lap, heads)
        for lap, stages in enumerate(ring.laps)
        for stage in stages
        if stage and layer in stage.layers
        for node, heads in zip(stage.nodes, _kv_heads(spec, stage, layer), strict=True)
    ]


def _kv_heads(spec: ModelSpec, stage: Stage, layer: int) -> list[range]:
    whole = spec.layers[layer].attention or spec.attention
    parts = None
    if len(stage.members) > 1 and not spec.attention.shared_cache:
        counts = whole.query_heads, whole.kv_heads, whole.query_unit
        parts = divide_heads(*counts, stage.shares, layer)
    return [own.kv for own in parts] if parts else [range(whole.kv_heads)] * len(stage.members)
