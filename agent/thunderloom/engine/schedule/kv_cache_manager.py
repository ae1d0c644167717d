"""The KV cache manager: the leader's record of every stage's KV store, and the operations on them.

Running requests and the prefix cache share one budget, and sizes are fractions of it. The prefix
cache fills what running requests leave free, and is evicted for them.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from thunderloom.engine.disk_cache.index import SEGMENT_TOKENS, DiskIndex
from thunderloom.engine.loop import step
from thunderloom.engine.loop.frame import Restore
from thunderloom.engine.schedule.prefix_cache import PrefixCache, PrefixMatch
from thunderloom.engine.schedule.state import Fraction, MicroBatch, RequestState
from thunderloom.engine.vision.spans import uncut
from thunderloom.planner.memory_model.cache_bytes import KEPT_STATES

_WHOLE_BUDGET = 1 + 1e-9
_WORTH_READING_TOKENS = 128  # a restore pauses every other request


class BudgetCosts(Protocol):
    """Sizes as fractions of the KV budget."""

    @property
    def block(self) -> Fraction: ...

    @property
    def state(self) -> Fraction: ...

    @property
    def sequence(self) -> Callable[[int], Fraction]: ...


@dataclass(frozen=True)
class CacheCapabilities:
    """What this model's caches can do."""

    rewind_limit: int = sys.maxsize  # a sequence can be trimmed while it is shorter
    batches: bool = True
    resumes: bool = True
    retracts: bool = False  # each row can lose its own number of a step's last tokens

    @property
    def has_state(self) -> bool:
        return self.rewind_limit < sys.maxsize


class KVCacheManager:
    def __init__(
        self, costs: BudgetCosts, capabilities: CacheCapabilities, block_tokens: int
    ) -> None:
        self.batches: list[MicroBatch] = []  # least recently served first
        self.capabilities = capabilities
        self.costs = costs
        self.disk: DiskIndex | None = None
        self._block_tokens = block_tokens
        self._prefix_cache = PrefixCache(block_tokens, capabilities.has_state)
        self._numbers = count()
        self._operations: list[step.Operation] = []

    @property
    def requests(self) -> list[RequestState]:
        return [request for batch in self.batches for request in batch.requests]

    @property
    def verifying(self) -> set[RequestState]:
        return {request for b in self.batches if b.is_verifying for request in b.requests}

    @property
    def running_fraction(self) -> float:
        return _fullest(sum(batch.kv_fraction for batch in self.batches))

    @property
    def cached_fraction(self) -> float:
        return _fullest(self._cached)

    @property
    def _cached(self) -> Fraction:
        kept = self._prefix_cache
        return kept.block_count * self.costs.block + kept.state_count * self.costs.state

    def kv_fraction_of(self, requests: Sequence[RequestState], longest: int) -> Fraction:
        """Rows are padded to the longest."""
        states = sum(len(request.states) + (request.mark is not None) for request in requests)
        return len(requests) * self.costs.sequence(longest) + states * self.costs.state

    def fits(self, kv_fraction: Fraction = 0.0, states: int = 0) -> bool:
        """Whether running requests could grow by this much and stay within the budget."""
        running = sum(batch.kv_fraction for batch in self.batches)
        return _fullest(running + kv_fraction + states * self.costs.state) <= _WHOLE_BUDGET

    def recount(self, batch: MicroBatch) -> MicroBatch:
        batch.kv_fraction = self.kv_fraction_of(batch.requests, batch.longest)
        return batch

    def take_operations(self) -> tuple[step.Operation, ...]:
        """Evict to fit, and return the queued operations. Only their end result need fit."""
        while not self.fits(self._cached) and self._prefix_cache.evict_oldest():
            self._keep_if_claimed()
        evictions = self._prefix_cache.take_evictions()
        operations, self._operations = self._operations, []
        return (*operations, evictions) if evictions else tuple(operations)

    def forget_prefixes(self) -> None:
        while self._prefix_cache.evict_oldest():
            pass

    def find(self, request: RequestState) -> PrefixMatch:
        """Look up the prefix cache. The last token is left out, since its logits are needed."""
        return self._prefix_cache.find(request.prefix_key[:-1])

    def open(self, request: RequestState, match: PrefixMatch) -> None:
        request.num_scheduled = request.num_cached_tokens = match.length
        request.claims = dict(match.anchors)
        request.anchors = set(request.claims.values())
        if match.state is not None:
            request.claims[match.state] = match.length
        cache = self._add([request]).cache
        self._operations.append(
            step.Open(cache=cache, length=match.length, blocks=match.blocks, state=match.state)
        )

    def find_on_disk(self, request: RequestState) -> None:
        """Call once it is open. If the disk may hold more of its prompt, it awaits a restore."""
        key = request.prefix_key[:-1] if self.disk and request.is_incremental else []
        request.disk = disk = (
            self.disk.find(request.disk_group, request.scope, key) if self.disk else None
        )
        if disk:
            counts = disk.states if self.capabilities.has_state else range(1, disk.saved + 1)
            request.restore_ends = [
                count
                for count in sorted(counts)
                if (length := count * SEGMENT_TOKENS)
                >= request.num_scheduled + _WORTH_READING_TOKENS
                and uncut(length, request.pictures) == length
            ]

    def next_restore(self) -> Restore | None:
        for batch in self.batches:
            request = batch.requests[0]
            if (ends := tuple(request.restore_ends)) and request.disk:
                return Restore(
                    cache=batch.cache,
                    group=request.disk.group,
                    keys=request.disk.keys[: ends[-1]],
                    first=request.num_scheduled // SEGMENT_TOKENS,
                    ends=ends,
                )
        return None

    def save(self, batch: MicroBatch) -> None:
        """Write to disk the segments that are new there, and the state if one is due here."""
        (request,) = batch.requests
        if (disk := request.disk) is None:
            return
        count, rest = divmod(min(request.num_scheduled, len(request.tokens)), SEGMENT_TOKENS)
        with_state = not rest and request.num_scheduled in request.disk_ends
        count = min(count, len(disk.keys))
        if count and (count > disk.saved or with_state or not disk.is_marked_used):
            self._operations.append(
                step.Save(
                    cache=batch.cache,
                    group=disk.group,
                    keys=disk.keys[:count],
                    first=min(disk.saved, count),
                    with_state=with_state,
                )
            )
            disk.saved, disk.is_marked_used = max(disk.saved, count), True

    def keep_state(self, batch: MicroBatch) -> None:
        (request,) = batch.requests
        if (
            self.capabilities.has_state
            and self.capabilities.resumes
            and request.num_scheduled not in request.states
        ):
            request.states[request.num_scheduled] = state = next(self._numbers)
            self._operations.append(step.KeepState(cache=batch.cache, state=state))
            self.recount(batch)

    def cache_prompt(self, batch: MicroBatch) -> None:
        """Add a running request's prompt to the prefix cache, if a copy fits in the budget."""
        batch.requests[0].is_prompt_cached = True
        self.save(batch)
        if self.fits(self.costs.block * (batch.longest // self._block_tokens + 1)):
            self._cache_prefix(batch)

    def mark(self, batch: MicroBatch) -> None:
        batch.requests[0].mark = batch.requests[0].num_scheduled
        self._operations.append(step.Mark(cache=batch.cache))

    def rewind(self, batch: MicroBatch, length: int) -> None:
        """Rewind to `length`, or to the mark before it."""
        (request,) = batch.requests
        request.num_scheduled, request.mark = length if request.mark is None else request.mark, None
        request.draft_tokens.clear()
        self._operations.append(step.Rewind(cache=batch.cache, length=request.num_scheduled))

    def record(self, batch: MicroBatch) -> None:
        batch.is_verifying = True
        for request in batch.requests if self.capabilities.has_state else ():
            request.mark = request.num_scheduled  # the state before the step is kept meanwhile
        self._operations.append(step.Record(cache=batch.cache))

    def retract(self, batch: MicroBatch) -> None:
        """Take back the draft tokens that the recorded step has not accepted."""
        counts = tuple(len(request.draft_tokens) for request in batch.requests)
        for request, rejected in zip(batch.requests, counts, strict=True):
            request.num_scheduled, request.mark = request.num_scheduled - rejected, None
            request.draft_tokens.clear()
        batch.is_verifying = False
        self._operations.append(step.Retract(cache=batch.cache, counts=counts))

    def merge(self, batches: Sequence[MicroBatch]) -> MicroBatch:
        self.batches = [batch for batch in self.batches if batch not in batches]
        merged = self._add([request for batch in batches for request in batch.requests])
        caches = tuple(batch.cache for batch in batches)
        self._operations.append(step.Merge(caches=caches, into=merged.cache))
        return merged

    def split(self, batch: MicroBatch, groups: Sequence[list[RequestState]]) -> list[MicroBatch]:
        """The parts keep the batch's place in the order."""
        parts = [
            self.recount(MicroBatch(next(self._numbers), requests))
            for requests in groups
            if requests
        ]
        place = self.batches.index(batch)
        self.batches[place : place + 1] = parts
        rows = {part.cache: tuple(map(batch.requests.index, part.requests)) for part in parts}
        self._operations.append(step.Split(cache=batch.cache, into=rows))
        return parts

    def close(self, leaving: Collection[RequestState]) -> None:
        """Free these requests' caches, after adding their tokens to the prefix cache."""
        for batch in list(self.batches):
            alone = [[request] for request in batch.requests if request in leaving]
            staying = [request for request in batch.requests if request not in leaving]
            if alone:
                parts = self.split(batch, [*alone, staying]) if batch.requests[1:] else [batch]
                for part in parts[: len(alone)]:
                    self._close(part)

    def _close(self, batch: MicroBatch) -> None:
        (request,) = batch.requests
        if request.draft_tokens:
            self.rewind(batch, len(request.tokens))
        if 0 < request.num_scheduled <= len(request.tokens):
            self.keep_state(batch)
        self._cache_prefix(batch)
        request.restore_ends = ()
        self.batches.remove(batch)
        self._operations.append(step.Close(cache=batch.cache))
        request.num_scheduled, request.mark, request.chunk_ends = 0, None, []

    def _cache_prefix(self, batch: MicroBatch) -> None:
        (request,) = batch.requests
        if self.capabilities.resumes:
            stop = min(request.num_scheduled, len(request.tokens))
            start, blocks = self._prefix_cache.keep(
                request.prefix_key[:stop], request.states, request.anchors
            )
            request.claims |= {number: at for at, number in request.states.items()}
            request.states = {}
            self.recount(batch)
            if blocks:
                keep = step.KeepBlocks(cache=batch.cache, start=start, stop=stop, blocks=blocks)
                self._operations.append(keep)

    def _keep_if_claimed(self) -> None:
        """A long sequence may evict its own prefix, and without its states that is of no use."""
        for batch in self.batches if self.capabilities.has_state and self.fits(states=1) else ():
            for request in batch.requests:
                unheld = [n for n, at in request.claims.items() if at not in request.states]
                has_room = len(request.states) < KEPT_STATES - 1
                if has_room and (number := self._prefix_cache.take_back(unheld)) is not None:
                    request.states[request.claims.pop(number)] = number
                    self.recount(batch)
                    return

    def _add(self, requests: list[RequestState]) -> MicroBatch:
        self.batches.append(self.recount(MicroBatch(next(self._numbers), requests)))
        return self.batches[-1]


def _fullest(fraction: Fraction) -> float:
    return fraction if isinstance(fraction, float | int) else float(fraction.max())
