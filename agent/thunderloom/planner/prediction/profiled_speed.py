"""Derives a node's rates from a profile, so that the cost model reproduces the measured times."""

from dataclasses import replace

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Stage
from thunderloom.domain.profile import ProfileTimings
from thunderloom.domain.speed import NodeSpeed
from thunderloom.planner.prediction.node_rates import NodeRates, cache_read_factor
from thunderloom.planner.prediction.op_counts import StepShape
from thunderloom.planner.prediction.stage_costs import StageCosts

_ZERO_COST = NodeRates(0, 0, 0, 0, "profiles")
_NODE = "profiled"


def speed_from_profile(spec: ModelSpec, timings: ProfileTimings) -> NodeSpeed:
    whole = Stage.on(_NODE, 0, spec.layer_count - 1)

    def cost(step: StepShape, rates: NodeRates) -> float:
        return StageCosts(spec, Workload(), {_NODE: rates}).compute_ms(
            whole, step, step.tokens == 1
        )

    context, tokens = timings.context_tokens, timings.prefill.tokens
    decode, chunk = StepShape(1, 1, context), StepShape(1, tokens, context - tokens)
    weight_bytes = cost(decode, replace(_ZERO_COST, weight_byte_ms=1))
    cache_bytes = cost(decode, replace(_ZERO_COST, cache_byte_ms=1))
    if timings.cache_ms and cache_bytes:
        weight_byte_ms = timings.weights_ms / weight_bytes
        cache_byte_ms = timings.cache_ms / cache_bytes
    else:  # no attention, or too little to time
        weight_byte_ms = cache_byte_ms = timings.weights_ms / (weight_bytes + cache_bytes)
    fixed_ms = timings.decode.total_ms - weight_bytes * weight_byte_ms - cache_bytes * cache_byte_ms

    # A profile holds few experts, so its prefill chunk reads about as many weights as decode does.
    memory_bound_ms = (
        timings.decode.total_ms - timings.decode.component_ms["logits"] - timings.cache_ms
    )
    arithmetic_ms = max(timings.prefill.total_ms - memory_bound_ms, timings.prefill.total_ms / 4)
    return NodeSpeed(
        weight_bytes_per_s=1e3 / weight_byte_ms,
        cache_bytes_per_s=1e3 / cache_byte_ms / cache_read_factor(spec),
        flops_per_s=1e3 * cost(chunk, replace(_ZERO_COST, flop_ms=1)) / arithmetic_ms,
        layer_ms=max(0.0, fixed_ms) / spec.layer_count,
        crowding=timings.crowding,
    )
