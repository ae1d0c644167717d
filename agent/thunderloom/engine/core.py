"""The engine core, which runs on the leader: it takes commands, schedules steps and samples.

`loop/leader.py` drives it, and carries each step round the ring.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import mlx.core as mx

from thunderloom.domain.ring import Ring
from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.compression.comparison import ComparisonQueue
from thunderloom.engine.disk_cache.index import DiskIndex
from thunderloom.engine.inputs.threads import InputThreads, ProcessedInput
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loop.frame import Lap, Move, RankTiming, Restore, Tensor
from thunderloom.engine.loop.step import Step
from thunderloom.engine.loop.step_timeout import (
    MIN_TIMEOUT_S,
    UNMEASURED_TIMEOUT_S,
    StepTimeout,
    unmeasured_timeout_s,
)
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.outputs.processor import OutputProcessor, SampledRows
from thunderloom.engine.outputs.reporter import Reporter
from thunderloom.engine.schedule.chunk_sizer import ChunkSizer
from thunderloom.engine.schedule.kv_cache_manager import CacheCapabilities, KVCacheManager
from thunderloom.engine.schedule.scheduler import Scheduler
from thunderloom.engine.schedule.speculation import ProposerConfig, SpeculationPolicy
from thunderloom.engine.schedule.state import SchedulerOutput
from thunderloom.engine.speculative.drafter_proposer import DrafterProposer
from thunderloom.engine.vision.encoder import PictureEncoder
from thunderloom.engine.vision.tower import VisionTower
from thunderloom.planner.memory_model.kv_budget import kv_costs
from thunderloom.planner.prediction.chunk_costs import ChunkCosts
from thunderloom.protocol import worker
from thunderloom.protocol.worker import Assignment


@dataclass
class _PendingStep:
    scheduler_output: SchedulerOutput
    is_comparison: bool = False
    allowed_s: float = 0.0
    planning_ms: float = 0.0  # mostly spent in the draft model
    outputs: list[mx.array] | None = None  # the leader's lazy outputs, then its logits
    sampled: SampledRows | None = None
    taps: Sequence[mx.array] = ()


class EngineCore:
    def __init__(
        self,
        pipe: AgentPipe,
        ring: Ring,
        runner: ModelRunner,
        scheduler: Scheduler,
        inputs: InputThreads,
        output_processor: OutputProcessor,
        comparisons: ComparisonQueue,
        reporter: Reporter,
        tower: VisionTower | None = None,
        drafter: DrafterProposer | None = None,
    ) -> None:
        self._drafter = drafter
        self._pictures = tower and PictureEncoder(tower, self._before_encoding)
        self._pipe = pipe
        self._runner = runner
        self._scheduler = scheduler
        self._inputs = inputs
        self._output_processor = output_processor
        self._comparisons = comparisons
        self._reporter = reporter
        self._runs_ahead = len(ring.nodes) == len(ring.laps) == 1
        self._in_flight: deque[_PendingStep] = deque()
        self._ahead: _PendingStep | None = None  # started early by `_run_ahead`
        self._comparison_is_next = False
        self._step_timeout = StepTimeout()
        self._move: worker.Move | None = None

    def next_step(self) -> Step | None:
        self._pipe.heartbeat(UNMEASURED_TIMEOUT_S)
        while self.wait(0):
            pass
        pending, self._ahead = self._ahead or self._next_pending(), None
        if pending:
            if not self._in_flight:
                self._reporter.begin_work()
            pending.allowed_s = self._step_timeout.allow_s(pending.scheduler_output.step)
            self._in_flight.append(pending)
        self._heartbeat()
        return pending.scheduler_output.step if pending else None

    def take_order(self) -> Move | Restore | None:
        move, self._move = self._move, None
        if move is None:
            if restore := self._scheduler.kv_manager.next_restore():
                self._pipe.heartbeat(unmeasured_timeout_s(len(restore.keys)))
            return restore
        assignment = self._pipe.config.assignment
        self._scheduler.kv_manager.costs = kv_costs(
            assignment.spec, move.replica, assignment.workload
        ).tightest()
        self._reporter.forget_speeds()
        return Move(move.replica)

    def finish_restore(self, order: Restore, segments: int) -> None:
        self._scheduler.finish_restore(order.cache, segments)

    def prebuild(self, lap: Lap) -> None:
        self._runner.prebuild(lap)

    def run_lap(self, lap: Lap) -> tuple[Tensor, ...]:
        return self._runner.run(lap)

    def run_last_lap(self, lap: Lap) -> None:
        pending = self._in_flight[0]
        if (arrays := pending.outputs) is None:
            arrays, pending.taps = self._runner.build(lap), self._runner.taps(lap)
        pending.outputs = [arrays[0].astype(mx.float32)] if lap.step.needs_logits else []
        if pending.outputs and not pending.is_comparison:
            pending.sampled = self._output_processor.sample(
                pending.scheduler_output, pending.outputs[0]
            )
        to_evaluate = pending.sampled.arrays if pending.sampled else pending.outputs
        if self._runs_ahead and self._run_ahead(pending, to_evaluate):
            mx.eval(to_evaluate)
        else:
            self._runner.evaluate(to_evaluate)

    def account(self, timings: tuple[RankTiming, ...]) -> tuple[RankTiming, ...]:
        return self._runner.account(timings)

    def complete_step(self, timings: tuple[RankTiming, ...]) -> None:
        pending = self._in_flight.popleft()
        scheduler_output = pending.scheduler_output
        logits = pending.outputs[0] if pending.outputs else None
        cost = self._reporter.end_step(timings)
        self._step_timeout.observe(scheduler_output.step, cost.total_ms / 1000)
        self._heartbeat()
        if pending.is_comparison:
            self._comparisons.process_step(scheduler_output.step, logits, cost.link_bytes)
        else:
            self._scheduler.record_step(
                scheduler_output, cost.slowest_stage_ms, cost.total_ms + pending.planning_ms
            )
            if self._drafter and pending.taps:
                self._drafter.add_step(scheduler_output, pending.taps)
            self._output_processor.process_step(scheduler_output, pending.sampled, timings)
            self._scheduler.finish_step(scheduler_output)

    def publish(self) -> None:
        has_prefill = any(
            not pending.scheduler_output.step.needs_logits for pending in self._in_flight
        )
        self._reporter.publish(
            self._scheduler, is_idle=not self._in_flight, may_be_slow=has_prefill
        )

    def wait(self, timeout_s: float | None) -> bool:
        if timeout_s is None:
            self._pipe.heartbeat(None)
        command = self._pipe.next_command(timeout_s)
        if command:
            self._pipe.heartbeat(UNMEASURED_TIMEOUT_S)
        match command:
            case None:
                return False
            case worker.Submit():
                self._inputs.add(command)
            case ProcessedInput() if self._inputs.claim(command):
                self._output_processor.add_input(command)
            case worker.Move():
                self._move = command
            case worker.Compare():
                self._comparisons.add(command)
            case worker.Abort(request_id=request_id):
                self._inputs.cancel(request_id)
                self._output_processor.cancel(request_id)
                self._comparisons.cancel(request_id)
        return True

    def wake_followers(self, park: int) -> None:
        self._pipe.send(worker.WakeFollowers(park=park))

    def _heartbeat(self) -> None:
        self._pipe.heartbeat(MIN_TIMEOUT_S + sum(pending.allowed_s for pending in self._in_flight))

    def _schedule(self) -> SchedulerOutput | None:
        if self._move:
            return self._scheduler.schedule_before_move(vacate=not self._move.carries_caches)
        return self._scheduler.schedule()

    def _next_pending(self) -> _PendingStep | None:
        """A compression comparison alternates with requests, and finishes before a move."""
        self._comparison_is_next = not self._comparison_is_next
        step = self._comparisons.next_step() if self._comparison_is_next else None
        started_s = perf_counter()
        if step is None and (scheduler_output := self._schedule()):
            planning_ms = (perf_counter() - started_s) * 1000
            return _PendingStep(self._with_pictures(scheduler_output), planning_ms=planning_ms)
        step = step or self._comparisons.next_step()
        return _PendingStep(SchedulerOutput(step), is_comparison=True) if step else None

    def _with_pictures(self, output: SchedulerOutput) -> SchedulerOutput:
        return self._pictures.with_pictures(output) if self._pictures else output

    def _before_encoding(self, tokens: int) -> None:
        self._reporter.publish(self._scheduler, is_idle=False, may_be_slow=True)
        self._pipe.heartbeat(unmeasured_timeout_s(tokens))

    def _run_ahead(self, pending: _PendingStep, to_evaluate: object) -> bool:
        """Build the next step while this one runs, on tokens that are still lazy.

        Building a large model's graph takes milliseconds, during which the device would be idle.
        """
        batch = pending.sampled and pending.sampled.batch
        following = batch and self._scheduler.schedule_ahead(pending.scheduler_output)
        if not batch or not following:
            return False
        following = self._with_pictures(following)
        self._runner.evaluate_async(to_evaluate)
        tokens = batch.tokens[:, None]
        lap = Lap(following.step)
        outputs = self._runner.build(lap, tokens)
        self._ahead = _PendingStep(following, outputs=outputs, taps=self._runner.taps(lap))
        self._runner.evaluate_async(self._ahead.outputs)
        return True


def build_engine_core(
    pipe: AgentPipe,
    ring: Ring,
    runner: ModelRunner,
    tokenizer_info: TokenizerInfo,
    proposers: Sequence[ProposerConfig],
    dtype: str = "float32",
) -> EngineCore:
    assignment = pipe.config.assignment
    scheduler = _build_scheduler(assignment, len(ring.groups), runner, proposers)
    reporter, context_tokens = Reporter(pipe, ring), assignment.workload.context_tokens
    kv_manager, is_exact = (
        scheduler.kv_manager,
        assignment.workload.tuning.compression.kind == "none",
    )
    if runner.writer and kv_manager.capabilities.resumes and is_exact:
        kv_manager.disk = DiskIndex(runner.writer.folder, assignment, dtype)
    output_processor = OutputProcessor(scheduler, reporter)
    inputs = InputThreads(
        tokenizer_info, context_tokens, pipe.post, kv_manager.capabilities.has_state
    )
    comparisons = ComparisonQueue(tokenizer_info, context_tokens, reporter)
    tower = tokenizer_info.tower if isinstance(tokenizer_info.tower, VisionTower) else None
    drafters = (c.proposer for c in proposers if isinstance(c.proposer, DrafterProposer))
    if drafter := next(drafters, None):
        drafter.draw_at = output_processor.draw_at
    return EngineCore(
        pipe,
        ring,
        runner,
        scheduler,
        inputs,
        output_processor,
        comparisons,
        reporter,
        tower,
        drafter,
    )


def _build_scheduler(
    assignment: Assignment, stages: int, runner: ModelRunner, proposers: Sequence[ProposerConfig]
) -> Scheduler:
    tuning, caching = assignment.workload.tuning, assignment.spec.caching
    retracts = runner.retracts and caching.batches and caching.resumes
    capabilities = CacheCapabilities(
        runner.rewind_limit, caching.batches, caching.resumes, retracts
    )
    kv_manager = KVCacheManager(
        kv_costs(assignment.spec, assignment.replica, assignment.workload).tightest(),
        capabilities,
        tuning.block_tokens,
    )
    chunk_costs = ChunkCosts(assignment.spec, assignment.workload)
    chunk_sizer = ChunkSizer(tuning.chunk_tokens, stages, chunk_costs)
    speculation = SpeculationPolicy(*proposers) if proposers else None
    return Scheduler(tuning, stages, kv_manager, chunk_sizer, speculation)
