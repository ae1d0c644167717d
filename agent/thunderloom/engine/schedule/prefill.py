"""Chunked prefill: which prompts form the next chunk, and how many chunks run between decodes."""

from collections.abc import Sequence

from thunderloom.engine.schedule.chunk_sizer import ChunkSizer
from thunderloom.engine.schedule.kv_cache_manager import KVCacheManager
from thunderloom.engine.schedule.state import MicroBatch
from thunderloom.engine.vision.spans import uncut

_MAX_CHUNKS_PER_TURN = 4
_SHORT_TOKENS = 512  # batching prefills copies their caches twice


class PrefillPolicy:
    def __init__(self, kv_manager: KVCacheManager, chunk_sizer: ChunkSizer) -> None:
        self._kv_manager = kv_manager
        self._chunk_sizer = chunk_sizer
        self._shortest_next = False
        self._chunks_left = 0.0

    @property
    def has_turn(self) -> bool:
        return self._chunks_left > 0.25

    def begin_turn(self, num_prompts: int) -> None:
        """Allow one chunk for each prompt, up to a limit."""
        self._chunks_left = min(_MAX_CHUNKS_PER_TURN, num_prompts)

    def choose(
        self, prefilling: Sequence[MicroBatch], decoding_rows: int
    ) -> tuple[list[MicroBatch], int]:
        """Return the requests in the next chunk, and the number of tokens from each.

        The oldest prompt and the one nearest its end alternate, so that neither kind starves.
        """
        shortest, self._shortest_next = self._shortest_next, not self._shortest_next
        first = min(
            prefilling,
            key=lambda b: (shortest * b.requests[0].num_unscheduled, b.requests[0].arrival),
        )
        (request,) = first.requests
        uncached = sum(
            len(b.requests[0].tokens) - b.requests[0].num_cached_tokens for b in prefilling
        )
        size = self._chunk_sizer.size(
            uncached, request.num_scheduled, others_decode=decoding_rows > 0
        )
        width = min(size, _tokens_to_chunk_end(first))
        width = uncut(request.num_scheduled + width, request.pictures) - request.num_scheduled
        others = [
            batch
            for batch in prefilling
            if batch is not first
            and _tokens_to_chunk_end(batch) >= width
            and not (_has_pictures_left(first) or _has_pictures_left(batch))
        ]
        batches = [first, *self._batch_with(first, others, size // width - 1)]
        self._chunks_left -= width * len(batches) / size
        return batches, width

    def finish_chunk(self, batch: MicroBatch, is_alone: bool) -> bool:
        """At a required chunk end, save the state or cache the prompt. True if prefill is done."""
        kv_manager, (request,) = self._kv_manager, batch.requests
        kv_manager.save(batch)
        if _tokens_to_chunk_end(batch):
            return False
        del request.chunk_ends[0]
        if request.num_scheduled in request.state_ends and kv_manager.fits(states=1):
            kv_manager.keep_state(batch)
        # Alone, the copy waits until after the first token.
        if not request.chunk_ends and not is_alone:
            kv_manager.cache_prompt(batch)
        return not request.chunk_ends

    def _batch_with(
        self, first: MicroBatch, others: Sequence[MicroBatch], max_count: int
    ) -> list[MicroBatch]:
        """A step reads every weight whatever its size, so short prompts are batched into one."""
        kv_manager = self._kv_manager
        if (
            not kv_manager.capabilities.batches
            or kv_manager.capabilities.has_state
            or first.longest > _SHORT_TOKENS
        ):
            return []
        chosen = [batch for batch in others if batch.longest <= _SHORT_TOKENS][:max_count]
        together = [first, *chosen]
        padded = kv_manager.kv_fraction_of(
            [b.requests[0] for b in together], max(b.longest for b in together)
        )
        return (
            chosen if kv_manager.fits(padded - sum(batch.kv_fraction for batch in together)) else []
        )


def _has_pictures_left(batch: MicroBatch) -> bool:
    return batch.requests[0].num_scheduled < batch.requests[0].pictures_end


def _tokens_to_chunk_end(batch: MicroBatch) -> int:
    (request,) = batch.requests
    return request.chunk_ends[0] - request.num_scheduled
