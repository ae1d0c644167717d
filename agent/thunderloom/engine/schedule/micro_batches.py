"""Keeps the decoding requests in about `depth` micro-batches of similar size.

Changing a micro-batch copies its KV cache, so one that is near enough is left alone.
"""

from collections.abc import Sequence
from math import ceil

from thunderloom.engine.schedule.kv_cache_manager import KVCacheManager
from thunderloom.engine.schedule.state import Fraction, MicroBatch, RequestState

_OVERSIZE = 1.25
_FREE_PADDING_TOKENS = 256  # per row; beyond that, padding may at most double a batch


def regroup(kv_manager: KVCacheManager, ready: Sequence[MicroBatch], depth: int) -> MicroBatch:
    """Return the micro-batch to run next: the first of `ready`, perhaps split or merged."""
    decoding = [batch for batch in kv_manager.batches if not batch.requests[0].is_prefilling]
    even = ceil(sum(len(batch.requests) for batch in decoding) / depth)
    most = even if len(decoding) < depth else ceil(_OVERSIZE * even)
    first, *others = ready
    if len(first.requests) > most:
        by_length = sorted(first.requests, key=lambda request: len(request.tokens))
        return kv_manager.split(first, [by_length[:even], by_length[even:]])[0]
    group, rows = [first], first.requests
    for other in others if kv_manager.capabilities.batches and _can_merge(first) else ():
        if len(decoding) - len(group) < depth:
            break
        joined = [*rows, *other.requests]
        held = other.kv_fraction + sum(batch.kv_fraction for batch in group)
        limit = most if other.requests[1:] else even  # a newcomer can wait for a smaller batch
        if len(joined) <= limit and _can_merge(other) and _pads_little(kv_manager, joined, held):
            group, rows = [*group, other], joined
    return kv_manager.merge(group) if group[1:] else first


def _can_merge(batch: MicroBatch) -> bool:
    return all(
        request.is_incremental and request.num_unscheduled == 1 for request in batch.requests
    )


def _pads_little(
    kv_manager: KVCacheManager, requests: Sequence[RequestState], held: Fraction
) -> bool:
    lengths = [len(request.tokens) for request in requests]
    allowed = 2 * sum(lengths) + _FREE_PADDING_TOKENS * len(requests)
    padded = kv_manager.kv_fraction_of(requests, max(lengths))
    return max(lengths) * len(requests) <= allowed and kv_manager.fits(padded - held)
