"""Measures, from a config alone, each component's time in a decode step and a prefill chunk."""

from collections.abc import Callable
from dataclasses import dataclass

from thunderloom.domain.deployment import Workload
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import ProfileTimings
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB, MB, format_bytes
from thunderloom.engine.device import DeviceRequirements, choose_device, use_device
from thunderloom.engine.profiling.dummy_weights import dummy_weight_model
from thunderloom.engine.profiling.embedding_and_head import EmbeddingAndHead
from thunderloom.engine.profiling.sampled_layers import LayerKind, layer_kinds
from thunderloom.engine.profiling.step_benchmark import StepBenchmark
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.memory_model.chunk_limits import PREFILL_CHUNK_TOKENS
from thunderloom.planner.memory_model.footprint import working_bytes
from thunderloom.protocol.profiling import ProfilerInput, ProfilerOutput

_HEAD_MATRICES = 5  # the head may be as large as this many of a layer's matrices
_LEAST_MATRIX_WEIGHTS = 1 << 18
_CACHE_COPIES = 4  # in float32, before and after a step


@dataclass(frozen=True)
class _Limits:
    matrix_weights: int
    sample_bytes: int  # several times the largest cache of such a processor
    context_tokens: int

    def within(self, free_bytes: int) -> "_Limits":
        """Smaller samples, if these would not fit. The processor's caches then flatter it."""
        fitting_weights = max(_LEAST_MATRIX_WEIGHTS, free_bytes // (16 * _HEAD_MATRICES))
        sample_bytes = max(1, min(self.sample_bytes, free_bytes // 3))
        return _Limits(min(self.matrix_weights, fitting_weights), sample_bytes, self.context_tokens)


_WITH_BLAS = _Limits(matrix_weights=8 << 20, sample_bytes=192 * MB, context_tokens=2048)
# Only unquantised float32 uses BLAS. Everything else is compute-bound, so caches cannot skew it.
_WITHOUT_BLAS = _Limits(matrix_weights=1 << 20, sample_bytes=8 * MB, context_tokens=512)
_ON_GPU = _Limits(matrix_weights=64 << 20, sample_bytes=GB, context_tokens=16_384)


def profile(job: ProfilerInput, report: Callable[[ProfilerOutput], None]) -> ProfileTimings:
    order, spec = job.order, job.order.spec
    requirements = DeviceRequirements(
        spec.dtype, spec.quantisation, spec.has_experts, order.float32_fits
    )
    device = choose_device(job.device, requirements).device
    use_device(device)
    dtype, limits = requirements.dtype_on(device), _ON_GPU
    if device == "cpu":
        limits = _WITH_BLAS if dtype == "float32" and not spec.quantisation else _WITHOUT_BLAS

    tuning = Tuning(chunk_tokens=PREFILL_CHUNK_TOKENS, batch_limit=1)
    timed = Workload(context_tokens=min(order.context_tokens, limits.context_tokens), tuning=tuning)
    spare_bytes = working_bytes(spec, timed)
    limits = limits.within(job.free_bytes - spare_bytes)
    report(ProfilerOutput(doing="Making layers", fraction=0.3))
    model = dummy_weight_model(spec, order.config, dtype)
    kinds = layer_kinds(model, spec, limits.matrix_weights, limits.sample_bytes)
    ends = EmbeddingAndHead(spec, dtype, _HEAD_MATRICES * limits.matrix_weights)
    sampled = (spec.layers[s.index % spec.layer_count] for kind in kinds for s in kind.samples)
    cache_bytes = sum(CacheBytes.of(spec, layer, timed).budget for layer in sampled)
    _fill(kinds, ends.bytes + spare_bytes + _CACHE_COPIES * cache_bytes, job.free_bytes)
    bench = StepBenchmark(model, kinds, ends, order.context_tokens, limits.context_tokens)

    report(ProfilerOutput(doing="Timing a decode step", fraction=0.45))
    decode = bench.decode()
    report(ProfilerOutput(doing="Timing a prefill chunk", fraction=0.75))
    prefill = bench.prefill()
    return ProfileTimings(
        device=device,
        dtype=dtype,
        context_tokens=order.context_tokens,
        decode=decode.breakdown,
        prefill=prefill.breakdown,
        weights_ms=decode.weights_ms,
        cache_ms=decode.cache_ms,
        crowding=decode.crowding,
        scaled=tuple(bench.scaled()),
    )


def _fill(kinds: list[LayerKind], other_bytes: int, free_bytes: int) -> None:
    samples = [sample for kind in kinds for sample in kind.samples]
    needed_bytes = other_bytes + sum(sample.bytes for sample in samples)
    if needed_bytes > free_bytes:
        needed, free = format_bytes(needed_bytes), format_bytes(free_bytes)
        cause = f"The profile needs {needed} of memory, and {free} is free."
        raise ThunderloomError.of("memory", cause, "Stop a model, or raise the memory limit.")
    for sample in samples:
        sample.fill()
