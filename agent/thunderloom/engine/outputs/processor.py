"""The output processor: follows each request from submission to its last token.

It samples from each step's logits and reports the results. A request that fails ends no other.
"""

import traceback
from dataclasses import dataclass
from time import perf_counter

import mlx.core as mx

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Prefill
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.inputs.threads import ProcessedInput
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.outputs.reporter import Reporter, StepSpan
from thunderloom.engine.sampling.batch import Place, SampledBatch, Wanted, row_of
from thunderloom.engine.sampling.beam_search import BeamSearch
from thunderloom.engine.sampling.sampler import Draw
from thunderloom.engine.sampling.strategy import DecodeResult, SequentialSampling
from thunderloom.engine.schedule.scheduler import Scheduler
from thunderloom.engine.schedule.state import RequestState, ScheduledRequest, SchedulerOutput
from thunderloom.protocol import worker


@dataclass
class SampledRows:
    """A step's lazy samples."""

    logits: mx.array  # only of the columns that are sampled from
    batch: SampledBatch | None
    beams: dict[int, list[mx.array]]  # by row

    @property
    def arrays(self) -> list[object]:
        return [self.logits, *(self.batch.arrays if self.batch else ()), *self.beams.values()]


@dataclass
class _ActiveRequest:
    strategy: SequentialSampling | BeamSearch
    state: RequestState
    prompt_tokens: int
    cached_tokens: int = 0
    generated: int = 0
    last_sample_s: float | None = None  # None until it leaves the queue
    timings: tuple[RankTiming, ...] = ()  # of steps that are not yet in a metrics sample


class OutputProcessor:
    def __init__(self, scheduler: Scheduler, reporter: Reporter) -> None:
        self._scheduler = scheduler
        self._reporter = reporter
        self._active: dict[str, _ActiveRequest] = {}
        scheduler.on_start = self._on_start

    def add_input(self, processed: ProcessedInput) -> None:
        command = processed.command
        try:
            outcome = processed.outcome.result()
            if isinstance(outcome, int):
                progress = Prefill(done_tokens=0, prompt_tokens=outcome, cached_tokens=0)
                self._reporter.emit(command.key, progress)
            else:
                self._add_request(command, outcome)
        except Exception as error:
            self._fail(command.key, error)

    def cancel(self, request_id: str) -> None:
        self._end(request_id)

    def draw_at(self, state: RequestState, position: int) -> Draw:
        active = self._active[state.request_id]
        assert isinstance(active.strategy, SequentialSampling), "a beam search has no drafts"
        return active.strategy.draw_at(position - active.prompt_tokens)

    def sample(self, scheduler_output: SchedulerOutput, logits: mx.array) -> SampledRows:
        """Sample lazily, so that it is evaluated together with the forward pass.

        Where a token's logits are changed by the one before it, only the first is sampled here.
        """
        columns = scheduler_output.logit_columns
        logits = logits[:, columns[0] :] if columns[0] else logits
        wanted: dict[Place, Wanted] = {}
        beams = {}
        for row, scheduled in enumerate(scheduler_output.scheduled_requests):
            if scheduled.is_current:
                try:
                    strategy = self._active[scheduled.request.request_id].strategy
                    if isinstance(strategy, BeamSearch):
                        beams[row] = strategy.sample(row_of(logits, (row, 0)))
                        continue
                    wanted[row, 0] = strategy.wanted(logits, (row, 0))
                    for column in range(1, len(columns) if strategy.is_plain else 0):
                        wanted[row, column] = Wanted(strategy.draw(column), None, strategy.logprobs)
                except Exception as error:
                    self._fail(scheduled.request.request_id, error)
        return SampledRows(logits, SampledBatch(logits, wanted) if wanted else None, beams)

    def process_step(
        self,
        scheduler_output: SchedulerOutput,
        sampled: SampledRows | None,
        timings: tuple[RankTiming, ...],
    ) -> None:
        now_s = perf_counter()  # the same for every row, so that their samples share their timings
        for row, scheduled in enumerate(scheduler_output.scheduled_requests):
            if not scheduled.is_current:  # cancelled, or an earlier draft token was rejected
                continue
            request_id = scheduled.request.request_id
            active = self._active[request_id]
            active.timings += timings
            before = active.generated
            if sampled:
                try:
                    self._process_row(active, scheduled, row, sampled)
                except Exception as error:
                    self._fail(request_id, error)
            elif before:
                continue  # a recompute counts towards the next token's latency, not the prefill's
            else:
                self._report_prefill(active, scheduled.length_after)
            self._report_sample(active, len(scheduler_output.step.tokens[0]), before, now_s)

    def _add_request(self, command: worker.Submit, request: ProcessedRequest) -> None:
        key, resume, scope = command.key, command.resume, command.request.prefix_scope
        prompt, is_incremental = request.prompt.tokens, request.sampling.num_beams == 1
        strategy = SequentialSampling(request, resume) if is_incremental else BeamSearch(request)
        tokens = [*prompt, *resume.sequences[-1]]
        max_length = len(prompt) + request.max_tokens
        state = self._scheduler.add_request(
            key, tokens, max_length, is_incremental, request.prompt.pictures, scope
        )
        messages, disk = command.request.messages, self._scheduler.kv_manager.disk
        state.system_tokens = request.system_tokens
        state.starts_turn = bool(messages) and messages[-1].role == "user"
        state.disk_group = disk.group_of(command.request) if disk else ""
        active = self._active[key] = _ActiveRequest(strategy, state, len(prompt))
        if generated := sum(map(len, resume.sequences)):
            active.generated = generated
            active.last_sample_s = perf_counter() - resume.since_last_token_ms / 1000

    def _process_row(
        self, active: _ActiveRequest, scheduled: ScheduledRequest, row: int, sampled: SampledRows
    ) -> None:
        """Verify draft tokens. Each token is sampled as without them, so no output changes."""
        strategy, logits, batch = active.strategy, sampled.logits, sampled.batch
        if isinstance(strategy, BeamSearch):
            self._process_token(active, strategy.advance(sampled.beams[row]))
            return
        for column in range(logits.shape[1]):
            if not scheduled.is_current:
                break
            place = row, column
            if batch is None or place not in batch:
                batch = SampledBatch(logits, {place: strategy.wanted(logits, place)})
            self._process_token(active, strategy.advance(batch[place]))

    def _process_token(self, active: _ActiveRequest, result: DecodeResult) -> None:
        state = active.state
        active.generated += 1
        self._reporter.emit(state.request_id, *result.parts)
        if result.token is not None:
            self._scheduler.append_token(state, result.token)
        if result.restart is not None:
            self._scheduler.release(state, result.restart)
        elif result.is_last:
            self._end(state.request_id)

    def _on_start(self, state: RequestState) -> None:
        active = self._active[state.request_id]
        if active.last_sample_s is None:
            active.last_sample_s, active.cached_tokens = perf_counter(), state.num_cached_tokens
            self._report_prefill(active, state.num_cached_tokens)

    def _end(self, request_id: str, *last: worker.ReplyPart) -> None:
        if active := self._active.pop(request_id, None):
            self._scheduler.release(active.state)
        self._reporter.emit(request_id, *last)

    def _fail(self, request_id: str, error: Exception) -> None:
        """End only this request. For errors in work that touches neither the ring nor a cache."""
        if not isinstance(error, ThunderloomError):
            traceback.print_exception(error)
            error = ThunderloomError.unexpected(error)
        self._end(request_id, worker.Rejected(problem=error.problems[0]))

    def _report_prefill(self, active: _ActiveRequest, done_tokens: int) -> None:
        progress = Prefill(
            done_tokens=done_tokens,
            prompt_tokens=active.prompt_tokens,
            cached_tokens=active.cached_tokens,
        )
        self._reporter.emit(active.state.request_id, progress)

    def _report_sample(
        self, active: _ActiveRequest, tokens: int, before: int, now_s: float
    ) -> None:
        latency_ms = (now_s - (active.last_sample_s or now_s)) * 1000
        request_id = active.state.request_id.rpartition("#")[0]  # without its attempt
        generated = range(before, active.generated)
        self._reporter.add_span(StepSpan(request_id, tokens, generated, latency_ms, active.timings))
        if before and tokens == len(generated) == len(self._active) == 1:
            self._reporter.speed_meter.add(
                active.prompt_tokens + before, latency_ms, active.timings
            )
        active.last_sample_s, active.timings = now_s, ()
