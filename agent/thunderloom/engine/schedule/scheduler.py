"""The scheduler, which decides each step.

Steps reach every stage in the order scheduled. So prefill chunks can be pipelined, and a cache can
be changed or closed, without waiting for earlier steps to return.
"""

from collections.abc import Callable, Sequence
from itertools import count

from thunderloom.domain.tuning import (
    DRAFTER_PROMPT_TOKENS,
    MAX_DRAFT_TOKENS,
    MAX_DRAFTED_SEQUENCES,
    Tuning,
)
from thunderloom.engine.disk_cache.index import SEGMENT_TOKENS
from thunderloom.engine.loop.step import UNCOMPRESSED, Step
from thunderloom.engine.schedule.admission import STATE_TAIL_TOKENS, Admission
from thunderloom.engine.schedule.chunk_sizer import ChunkSizer
from thunderloom.engine.schedule.kv_cache_manager import KVCacheManager
from thunderloom.engine.schedule.micro_batches import regroup
from thunderloom.engine.schedule.prefill import PrefillPolicy
from thunderloom.engine.schedule.speculation import SpeculationPolicy
from thunderloom.engine.schedule.state import (
    MicroBatch,
    RequestState,
    ScheduledRequest,
    SchedulerOutput,
)
from thunderloom.engine.vision.spans import PictureSpan


class Scheduler:
    """Decode has priority. Prefill is interleaved: it gets a turn after each round of decodes."""

    def __init__(
        self,
        tuning: Tuning,
        stages: int,
        kv_manager: KVCacheManager,
        chunk_sizer: ChunkSizer,
        speculation: SpeculationPolicy | None,
    ) -> None:
        self.depth = tuning.depth or stages
        self.admission = Admission(kv_manager, tuning.batch_limit)
        self.kv_manager, self.chunk_sizer, self.speculation = kv_manager, chunk_sizer, speculation
        # Called as each request leaves the queue.
        self.on_start: Callable[[RequestState], None] = lambda request: None
        self._prefill = PrefillPolicy(kv_manager, chunk_sizer)
        self._pipeline_schedule = tuning.schedule
        self._compression = tuning.compression if stages > 1 else UNCOMPRESSED
        self._arrivals = count()
        self._in_flight = 0
        self._draining = self._is_restoring = False
        self._round_steps = 0  # decode steps since prefill's last turn began

    def add_request(
        self,
        request_id: str,
        prompt: Sequence[int],
        max_length: int,
        is_incremental: bool,
        pictures: Sequence[PictureSpan] = (),
        scope: str = "",
    ) -> RequestState:
        request = RequestState(
            request_id,
            next(self._arrivals),
            list(prompt),
            max_length,
            is_incremental,
            pictures,
            scope,
        )
        self.admission.enqueue(request)
        return request

    def append_token(self, request: RequestState, token: int) -> None:
        """Add a sampled token. If it differs from the draft, later steps in flight go stale."""
        batch = self._batch_of(request) if self.speculation else None
        if batch and self.speculation and request.is_incremental:
            self.speculation.observe_token(request, token, len(batch.requests))
        request.tokens.append(token)
        if not batch or not request.draft_tokens:
            request.mark = None
        elif request.draft_tokens[0] == token:
            del request.draft_tokens[0]
        else:
            request.version += 1
            if not batch.is_verifying:
                self.kv_manager.rewind(batch, len(request.tokens) - 1)

    def finish_step(self, output: SchedulerOutput) -> None:
        """Call once the step's tokens have been appended."""
        for batch in self.kv_manager.batches if output.is_recorded else ():
            if batch.cache == output.step.cache:
                self.kv_manager.retract(batch)

    def release(self, request: RequestState, restart: Sequence[int] | None = None) -> None:
        """Finish a request, or requeue it with `restart` tokens, reusing their cached prefix."""
        self.admission.release(request, restart)
        if self.speculation:
            self.speculation.forget(request)

    def schedule(self) -> SchedulerOutput | None:
        if self._in_flight >= self.depth or (self._draining and self._in_flight):
            return None
        for request in self.admission.admit():
            if request.restore_ends:
                self._is_restoring = True
            else:
                self.on_start(request)
        if self._is_restoring:
            if any(request.restore_ends for request in self.kv_manager.requests):
                return self.schedule_before_move(vacate=False)
            self._is_restoring = False
        output = self._choose()
        if output is None and (operations := self.kv_manager.take_operations()):
            output = SchedulerOutput(Step(operations))
        self._in_flight += output is not None
        wave_is_full = output is None or self._in_flight == self.depth
        self._draining = self._pipeline_schedule == "fill-drain" and wave_is_full
        return output

    def finish_restore(self, cache: int, segments: int) -> None:
        """The cache now holds this many segments from disk, or if none then what it held."""
        (request,) = next(
            batch for batch in self.kv_manager.batches if batch.cache == cache
        ).requests
        disk, wanted, request.restore_ends = request.disk, request.restore_ends[-1], ()
        assert disk
        if segments:
            request.num_scheduled = request.num_cached_tokens = segments * SEGMENT_TOKENS
        if segments < wanted:  # another Mac lacks a part, which is written again
            disk.saved = min(disk.saved, request.num_scheduled // SEGMENT_TOKENS)
            disk.states = {count for count in disk.states if count <= segments}
        self.admission.plan_chunks(request)
        self.admission.mark_changed()
        self.on_start(request)

    def schedule_before_move(self, vacate: bool) -> SchedulerOutput | None:
        """Before a move or a restore, until every KV store matches the manager's record."""
        if self._in_flight:
            return None
        if vacate:
            self.admission.vacate()
        operations = self.kv_manager.take_operations()
        self._in_flight += bool(operations)
        return SchedulerOutput(Step(operations)) if operations else None

    def schedule_ahead(self, output: SchedulerOutput) -> SchedulerOutput | None:
        """Schedule the same rows' next decode step, before this step's tokens are known.

        Its tokens are placeholders. Return None unless those rows are all that there is to run.
        """
        kv_manager = self.kv_manager
        if (
            not self.admission.is_settled
            or len(kv_manager.batches) != 1
            or len(output.logit_columns) != 1
        ):
            return None
        batch = kv_manager.batches[0]
        goes_on = all(
            r.is_incremental and not r.num_unscheduled and r.num_scheduled + 2 <= r.max_length
            for r in batch.requests
        )
        may_draft = self._may_draft(batch)
        if (
            may_draft
            or not goes_on
            or not all(scheduled.is_current for scheduled in output.scheduled_requests)
        ):
            return None
        growth = kv_manager.kv_fraction_of(batch.requests, batch.longest + 1) - batch.kv_fraction
        if not kv_manager.fits(growth):
            return None
        self._in_flight += 1
        return self._make_output(batch, [(0,)] * len(batch.requests), num_logits=1)

    def record_step(
        self, output: SchedulerOutput, slowest_stage_ms: float, total_ms: float
    ) -> None:
        self._in_flight -= 1
        requests = [scheduled.request for scheduled in output.scheduled_requests]
        width = len(output.step.tokens[0]) if requests else 0
        if not width or (width == 1 and output.step.operations):
            return  # its time is mostly that of copying a cache
        if len(requests) == 1 and not output.num_draft_tokens:
            position = output.scheduled_requests[0].length_after - width
            self.chunk_sizer.observe(width, position, slowest_stage_ms)
        if self.speculation and (output.num_draft_tokens or (width == 1 and output.logit_columns)):
            self.speculation.observe(requests, output.num_draft_tokens, total_ms)

    def _batch_of(self, request: RequestState) -> MicroBatch | None:
        return next((batch for batch in self.kv_manager.batches if request in batch.requests), None)

    def _choose(self) -> SchedulerOutput | None:
        kv_manager = self.kv_manager
        for batch in kv_manager.batches:
            kv_manager.recount(batch)
        if not self.admission.preempt_to_fit():
            return None
        prefilling = [batch for batch in kv_manager.batches if batch.requests[0].is_prefilling]
        ready = [batch for batch in kv_manager.batches if batch.is_ready]
        decoding = len(kv_manager.batches) - len(prefilling)
        fills_gaps = self._pipeline_schedule == "zero-bubble"
        if prefilling and self._round_steps >= decoding:
            self._prefill.begin_turn(len(prefilling))
            self._round_steps = 0
        if prefilling and (self._prefill.has_turn or (fills_gaps and not ready)):
            return self._schedule_prefill(
                prefilling, decoding_rows=len(kv_manager.requests) - len(prefilling)
            )
        if ready:
            self._round_steps += 1
            return self._schedule_decode(regroup(kv_manager, ready, self.depth))
        return self._schedule_more_drafts() if fills_gaps else None

    def _schedule_prefill(
        self, prefilling: Sequence[MicroBatch], decoding_rows: int
    ) -> SchedulerOutput:
        batches, width = self._prefill.choose(prefilling, decoding_rows)
        batch = self.kv_manager.merge(batches) if batches[1:] else batches[0]
        rows = [
            request.tokens[request.num_scheduled : request.num_scheduled + width]
            for request in batch.requests
        ]
        output = self._make_output(batch, rows, num_logits=0)
        if batches[1:]:
            batches = self.kv_manager.split(batch, [[request] for request in batch.requests])
        is_alone = len(self.kv_manager.batches) == 1 and not self.admission.waiting
        for prefilled in batches:
            if self._prefill.finish_chunk(prefilled, is_alone):
                self.admission.mark_changed()
        return output

    def _schedule_decode(self, batch: MicroBatch) -> SchedulerOutput:
        rows = [request.tokens[request.num_scheduled :] for request in batch.requests]
        # Each rejection after a mark adds to the recompute, until a draftless step catches up.
        drafts = self._propose(batch) if len(rows[0]) < STATE_TAIL_TOKENS else []
        for row, draft_tokens in zip(rows, drafts, strict=False):
            row += draft_tokens
        count = len(drafts[0]) if drafts else 0
        output = self._make_output(batch, rows, num_logits=1 + count, num_draft_tokens=count)
        if not batch.requests[1:] and not batch.requests[0].is_prompt_cached:
            self.kv_manager.cache_prompt(batch)
        return output

    def _schedule_more_drafts(self) -> SchedulerOutput | None:
        for batch in self.kv_manager.batches:
            goes_on = batch.requests[0].draft_tokens and not batch.is_verifying
            if goes_on and (drafts := self._propose(batch)):
                count = len(drafts[0])
                return self._make_output(batch, drafts, num_logits=count, num_draft_tokens=count)
        return None

    def _may_draft(self, batch: MicroBatch) -> bool:
        requests = batch.requests
        is_able = self.kv_manager.capabilities.retracts or not requests[1:]
        if not (self.speculation and is_able and requests[0].is_incremental):
            return False
        return self.speculation.may_draft(requests)

    def _propose(self, batch: MicroBatch) -> list[list[int]]:
        """Return a row of draft tokens for each request, or none, and prepare to take them back."""
        if not (self.speculation and self._may_draft(batch)):
            return []
        kv_manager, requests = self.kv_manager, batch.requests
        can, in_flight = kv_manager.capabilities, len(requests[0].draft_tokens)
        most = max(len(request.tokens) for request in requests) + in_flight + MAX_DRAFT_TOKENS
        trims = not requests[1:] and most < can.rewind_limit
        if not trims and (in_flight or not (can.retracts or can.resumes)):
            return []
        growth = kv_manager.kv_fraction_of(requests, most) - batch.kv_fraction
        if not kv_manager.fits(growth, states=0 if trims else len(requests) * can.has_state):
            return []
        room = min(r.max_length - 1 - len(r.tokens) - in_flight for r in requests)
        if drafts := self.speculation.propose(requests, max_count=room):
            if not trims:
                (kv_manager.record if can.retracts else kv_manager.mark)(batch)
            for request, draft_tokens in zip(requests, drafts, strict=True):
                request.draft_tokens += draft_tokens
        return drafts

    def _needs_taps(self, batch: MicroBatch) -> bool:
        """Call once the step is counted as scheduled."""
        return (
            self.speculation is not None
            and self.speculation.has_drafter
            and len(batch.requests) <= MAX_DRAFTED_SEQUENCES
            and any(r.num_unscheduled < DRAFTER_PROMPT_TOKENS for r in batch.requests)
        )

    def _make_output(
        self,
        batch: MicroBatch,
        rows: Sequence[Sequence[int]],
        num_logits: int,
        num_draft_tokens: int = 0,
    ) -> SchedulerOutput:
        kv_manager, width = self.kv_manager, len(rows[0])
        for request in batch.requests:
            request.num_scheduled += width
        kv_manager.batches.remove(batch)
        kv_manager.batches.append(kv_manager.recount(batch))
        tokens = tuple(map(tuple, rows))
        step = Step(
            kv_manager.take_operations(),
            batch.cache,
            tokens,
            num_logits > 0,
            self._compression,
            self._needs_taps(batch),
        )
        scheduled_requests = tuple(
            ScheduledRequest(request, request.version, request.num_scheduled)
            for request in batch.requests
        )
        return SchedulerOutput(
            step,
            scheduled_requests,
            range(width - num_logits, width),
            num_draft_tokens,
            batch.is_verifying,
        )
