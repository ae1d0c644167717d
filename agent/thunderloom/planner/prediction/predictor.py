"""Predicts time to first token, decode speed and throughput for any plan of one model."""

from collections.abc import Sequence
from math import ceil, isfinite

from thunderloom.domain.deployment import Workload
from thunderloom.domain.history import PlanMeasurement
from thunderloom.domain.metrics import DecodeTiming
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Replica, Stage
from thunderloom.domain.ring import Ring
from thunderloom.domain.speed import Basis, DraftedSpeed, Prediction
from thunderloom.domain.status import Status
from thunderloom.planner.history import current_measurements
from thunderloom.planner.prediction.calibration import Calibration
from thunderloom.planner.prediction.chunk_costs import ChunkCosts
from thunderloom.planner.prediction.drafts import (
    MIN_GAIN,
    USUAL_ACCEPTANCE,
    draft_counts,
    expected_tokens,
)
from thunderloom.planner.prediction.link_costs import LinkCosts
from thunderloom.planner.prediction.node_rates import rates_of
from thunderloom.planner.prediction.op_counts import StepShape
from thunderloom.planner.prediction.ring_time import RingTime, time_ring
from thunderloom.planner.prediction.stage_costs import StageCosts

_REPLY_ROOM_TOKENS = 128  # of KV cache, which the scheduler reserves for each running sequence
_TRIAL_CHUNK_TOKENS = 128
_SHORT_TOKENS = 1024  # up to this context, a measured decode rate is taken as it is


class Predictor:
    """The cost model for one model on one cluster. Decode is at a context of `prompt_tokens`."""

    def __init__(
        self, spec: ModelSpec, status: Status, workload: Workload, prompt_tokens: int = 1024
    ) -> None:
        self._spec, self._workload, self._tuning = spec, workload, workload.tuning
        self._prompt_tokens = max(1, min(prompt_tokens, workload.context_tokens))
        rates = {node.name: rate for node in status.nodes if (rate := rates_of(node, spec))}
        self._calibration = Calibration()
        measurements = current_measurements(spec, status)
        self._rates = rates
        for ring, pace, running in _measured_replicas(spec, status, measurements):
            link_costs = LinkCosts(spec, status, running.tuning.compression)
            self._calibration.learn(ring, pace, StageCosts(spec, running, self._rates), link_costs)
            factors = self._calibration.compute
            self._rates = {node: rate.slowed(factors.get(node, 1)) for node, rate in rates.items()}
        self._acceptance = _measured_acceptance(spec, status)
        self.measurements = {m.plan: m for m in measurements if m.workload.tuning == self._tuning}
        self._stage_costs = StageCosts(spec, workload, self._rates)
        self._chunk_costs = ChunkCosts(spec, workload)
        self._link_costs = LinkCosts(spec, status, self._tuning.compression)
        self._fast_sync_link_costs = LinkCosts(
            spec, status, self._tuning.compression, assume_fast_sync=True
        )
        longest = min(self._prompt_tokens + _REPLY_ROOM_TOKENS, workload.context_tokens)
        self._streams = min(
            self._stage_costs.sequences_in_budget(longest), self._tuning.batch_limit
        )

    def knows_speed(self, node: str) -> bool:
        return node in self._rates

    def predict(self, plan: Plan) -> Prediction | None:
        """None if a node's speed or a link is unknown. Latencies are the slowest replica's."""
        modelled, measured = self._modelled(plan), self.measurements.get(plan)
        return self._as_measured(measured, modelled) if measured else modelled

    def stage_ms(self, stage: Stage, rows: int = 1) -> float:
        """A stage's decode step, with its output head and all-reduces. Infinite if unknown."""
        return self._stage_ms(stage, StepShape(rows, 1, self._prompt_tokens))

    def hop_ms(self, source: str, target: str, rows: int = 1, carries_hidden: bool = True) -> float:
        """The hop from one stage's last node to the next one's first. Infinite without a link."""
        extra_ms = self._calibration.hop_ms.get(frozenset((source, target)), 0.0)
        return max(0.0, self._link_costs.hop_ms(source, target, rows * carries_hidden) + extra_ms)

    def batch_rows(self, groups: int) -> int:
        """Sequences in each micro-batch, when a pipeline of `groups` groups is fully loaded."""
        return ceil(self._streams / self._batches(groups)) if self._spec.caching.batches else 1

    def throughput(self, ring_time: RingTime, groups: int) -> float:
        """Tokens a second at full load, given the ring time of one micro-batch."""
        batches = self._batches(groups)
        tokens = min(self._streams, batches * self.batch_rows(groups))
        return 1e3 * tokens / ring_time.cycle_ms(batches, self._tuning)

    def _as_measured(
        self, measured: PlanMeasurement, modelled: Prediction | None
    ) -> Prediction | None:
        """The measured speeds. The model carries them over to or from a long context."""
        decode, prefill = measured.decode_tokens_per_second, measured.prefill
        if modelled and max(measured.context_tokens, self._prompt_tokens) > _SHORT_TOKENS:
            rings = filter(None, map(self._ring, measured.plan.replicas))
            then = StepShape(1, 1, measured.context_tokens)
            then_ms = max(self._ring_time(ring, then).total_ms for ring in rings)
            decode *= then_ms * modelled.decode_tokens_per_second / 1e3
        if modelled:
            speeds = {"decode_tokens_per_second": decode, "hopeful_decode_tokens_per_second": None}
            return modelled.model_copy(update=speeds | {"basis": "measured"})
        if prefill is None:
            return None
        total = measured.throughput.tokens_per_second if measured.throughput else 0.0
        return Prediction(
            first_token_ms=1e3 * self._prompt_tokens / prefill.tokens_per_second,
            prefill_tokens_per_second=prefill.tokens_per_second,
            decode_tokens_per_second=decode,
            throughput_tokens_per_second=max(total, decode * len(measured.plan.replicas)),
            basis="measured",
        )

    def _modelled(self, plan: Plan) -> Prediction | None:
        rings = [ring for replica in plan.replicas if (ring := self._ring(replica))]
        step = StepShape(1, 1, self._prompt_tokens)
        decodes_ms = [self._ring_time(ring, step).total_ms for ring in rings]
        if len(rings) < len(plan.replicas) or not isfinite(sum(decodes_ms)):
            return None
        decode_ms, first_token_ms = max(decodes_ms), max(map(self._first_token_ms, rings))
        fast_sync_ms = max(
            ms - self._fast_sync_saving_ms(r) for r, ms in zip(rings, decodes_ms, strict=True)
        )
        return Prediction(
            first_token_ms=first_token_ms,
            prefill_tokens_per_second=1e3 * self._prompt_tokens / first_token_ms,
            decode_tokens_per_second=1e3 / decode_ms,
            hopeful_decode_tokens_per_second=1e3 / fast_sync_ms
            if fast_sync_ms < decode_ms
            else None,
            drafted=self._drafted(rings[decodes_ms.index(decode_ms)], decode_ms),
            throughput_tokens_per_second=sum(map(self._throughput, rings)),
            basis=self._basis(plan.nodes),
        )

    def _ring(self, replica: Replica) -> Ring | None:
        """None unless the replica holds every layer once, in an order that can run."""
        starts = [0, *(stage.last + 1 for stage in replica.stages)]
        is_whole = starts == [*(stage.first for stage in replica.stages), self._spec.layer_count]
        return Ring.of(replica) if is_whole else None

    def _stage_ms(self, stage: Stage, step: StepShape, with_logits: bool = True) -> float:
        total_ms = self._stage_costs.compute_ms(stage, step, with_logits)
        if len(stage.members) > 1:
            total_ms += self._stage_costs.collectives_ms(stage, step, self._link_costs, with_logits)
            # The measured all-reduce delay is latency, so it does not grow with the step's size.
            if factor := self._calibration.all_reduces.get(frozenset(stage.nodes)):
                total_ms += (factor - 1) * self._stage_costs.collectives_ms(
                    stage, StepShape(1, 1, 0), self._link_costs
                )
        return total_ms

    def _ring_time(self, ring: Ring, step: StepShape, with_logits: bool = True) -> RingTime:
        return time_ring(
            ring,
            lambda stage: self._stage_ms(stage, step, with_logits),
            lambda source, target, full: self.hop_ms(source, target, step.rows * step.tokens, full),
        )

    def _drafted(self, ring: Ring, plain_ms: float) -> DraftedSpeed | None:
        """A step verifies the drafts, after the leader alone has made them."""
        draft, rate = self._spec.draft, self._acceptance
        if draft is None or draft.drafter is None:
            return None
        drafter, rate = draft.drafter, USUAL_ACCEPTANCE if rate is None else rate
        last = self._spec.layer_count - 1
        stage = Stage.on(ring.leader, last, last)

        def token_ms(count: int) -> float:
            passes, width = (count, 1) if drafter.kind == "mtp" else (1, count + 1)
            step = StepShape(1, width, self._prompt_tokens)
            layer_ms = self._stage_costs.compute_ms(stage, step, with_logits=False)
            head_ms = self._stage_costs.compute_ms(stage, step) - layer_ms
            layers = draft.layers[0].active_bytes / max(1, self._spec.layers[last].active_bytes)
            verify_ms = self._ring_time(ring, StepShape(1, count + 1, self._prompt_tokens)).total_ms
            return (verify_ms + passes * (layers * layer_ms + head_ms)) / expected_tokens(
                rate, count
            )

        best_ms = min(map(token_ms, draft_counts(drafter)))
        if best_ms * MIN_GAIN > plain_ms:
            return None
        return DraftedSpeed(
            decode_tokens_per_second=1e3 / best_ms,
            acceptance=rate,
            is_measured=self._acceptance is not None,
        )

    def _first_token_ms(self, ring: Ring) -> float:
        """Prefill is modelled as equal chunks, each costing as much as the middle one."""
        count = ceil(self._prompt_tokens / self._chunk_tokens(ring))
        tokens = ceil(self._prompt_tokens / count)
        chunk = self._ring_time(
            ring, StepShape(1, tokens, tokens * (count - 1) / 2), with_logits=False
        )
        return chunk.pipelined_ms(
            count, self._depth(len(ring.groups)), self._tuning
        ) + self._head_ms(ring)

    def _chunk_tokens(self, ring: Ring) -> int:
        if self._tuning.chunk_tokens:
            return self._tuning.chunk_tokens
        middle = self._prompt_tokens // 2
        step_ms = self._ring_time(ring, StepShape(1, 1, middle)).bottleneck_ms
        trial_ms = self._ring_time(
            ring, StepShape(1, _TRIAL_CHUNK_TOKENS, middle), False
        ).bottleneck_ms
        costs = self._chunk_costs
        token_ms = costs.token_ms(_TRIAL_CHUNK_TOKENS, middle, trial_ms, step_ms)
        best = costs.best_tokens(self._prompt_tokens, middle, len(ring.groups), step_ms, token_ms)
        return costs.fitting_tokens(best, middle)

    def _head_ms(self, ring: Ring) -> float:
        stage, step = ring.laps[-1][-1], StepShape(1, 1, self._prompt_tokens)
        return self._stage_ms(stage, step) - self._stage_ms(stage, step, False) if stage else 0.0

    def _throughput(self, ring: Ring) -> float:
        step = StepShape(self.batch_rows(len(ring.groups)), 1, self._prompt_tokens)
        return self.throughput(self._ring_time(ring, step), len(ring.groups))

    def _batches(self, groups: int) -> int:
        """Micro-batches in flight. Fewer than the depth would leave stages idle."""
        return min(self._depth(groups), self._streams)

    def _depth(self, groups: int) -> int:
        return min(self._tuning.depth or groups, groups)

    def _fast_sync_saving_ms(self, ring: Ring) -> float:
        """The time that fast synchronisation would save in all-reduces not yet measured."""
        step, collectives_ms = StepShape(1, 1, 0), self._stage_costs.collectives_ms
        return sum(
            collectives_ms(stage, step, self._link_costs)
            - collectives_ms(stage, step, self._fast_sync_link_costs)
            for lap in ring.laps
            for stage in lap
            if stage and frozenset(stage.nodes) not in self._calibration.all_reduces
        )

    def _basis(self, nodes: tuple[str, ...]) -> Basis:
        rest = {self._rates[node].basis for node in nodes if node not in self._calibration.compute}
        return "presets" if "presets" in rest else "profiles" if rest else "running"


def _measured_acceptance(spec: ModelSpec, status: Status) -> float | None:
    running = status.deployment_of(spec.source.ref)
    if running is None or spec.draft is None or spec.draft.source not in running.sources:
        return None
    rates = (tally.drafter_acceptance for tally in running.tallies)
    return next((rate for rate in rates if rate is not None), None)


def _measured_replicas(
    spec: ModelSpec, status: Status, measurements: Sequence[PlanMeasurement]
) -> list[tuple[Ring, DecodeTiming, Workload]]:
    """Replicas with a tensor stage come last, so that their members' own speeds are known."""
    runs = [(item.plan, item.paces, item.workload) for item in measurements]
    running = status.deployment_of(spec.source.ref)
    if running and running.state == "ready" and all(m.plan != running.plan for m in measurements):
        paces = tuple(stats.pace for stats in running.tallies if stats.pace)
        runs.append((running.plan, paces, running.workload))
    found = [
        (ring, pace, workload)
        for plan, paces, workload in runs
        for ring in filter(None, map(Ring.of, plan.replicas))
        for pace in paces
        if pace.fingerprint == spec.fingerprint and ring.leader in pace.compute_ms
    ]
    return sorted(found, key=lambda item: len(item[0].groups) < len(item[0].nodes))
