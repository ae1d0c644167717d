"""The profiler on tiny models, and on the shape of one with a trillion parameters."""

from dataclasses import replace

import mlx.core as mx
import pytest

from tests.support.architectures.configs import tiny_config
from tests.support.checkpoints import write_checkpoint
from tests.support.specs import make_node
from tests.support.sweeps import sampled
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import ProfileTimings, StepBreakdown
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB, MB
from thunderloom.engine.profiling import profiler, step_benchmark, stopwatch
from thunderloom.models.planner_inputs.config_only.describe import describe_with_config
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.prediction.node_rates import NodeRates
from thunderloom.planner.prediction.profiled_speed import speed_from_profile
from thunderloom.protocol.profiling import NodeProfileRequest, ProfilerInput

EVERY_LAYER = {"embedding", "qkv", "attention", "output", "activation", "residual", "logits"}
DENSE = EVERY_LAYER | {"gate_up", "down"}


@pytest.fixture(autouse=True)
def _one_round(monkeypatch):
    monkeypatch.setattr(stopwatch, "_MAX_ROUNDS", 1)
    monkeypatch.setattr(step_benchmark, "_LONGEST_CHUNK_MS", 0)


def profile(model, context_tokens=32, free_bytes=8 * GB):
    spec, config = describe_with_config(str(model), None)
    order = NodeProfileRequest(
        node="a",
        spec=spec,
        config=config,
        context_tokens=context_tokens,
        float32_fits=True,
        again=False,
    )
    job = ProfilerInput(order=order, device="cpu", free_bytes=free_bytes)
    return spec, profiler.profile(job, lambda _: None)


@pytest.mark.parametrize(
    ("family", "components"),
    [
        ("llama", DENSE | {"rms_norm", "rope"}),
        ("phi", DENSE | {"layer_norm", "partial_rope"}),
        ("mixtral", EVERY_LAYER | {"rms_norm", "rope", "experts"}),
        ("mamba", {"embedding", "rms_norm", "activation", "residual", "logits"}),
    ],
)
def test_a_profile_has_just_the_components_of_its_model(tmp_path, family, components):
    _, timings = profile(write_checkpoint(tmp_path / family, tiny_config(family)))
    assert timings.decode.component_ms.keys() - {"other"} == components
    assert timings.prefill.component_ms.keys() - {"other"} == components - {"logits"}
    assert sum(timings.decode.shares.values()) == pytest.approx(1)


def profile_in_little_memory(monkeypatch, model):
    monkeypatch.setattr(profiler, "_WITHOUT_BLAS", profiler._Limits(1 << 17, MB, context_tokens=16))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    found = profile(model, context_tokens=100_000)
    assert mx.get_peak_memory() - before < 256 * MB
    return found


@pytest.mark.parametrize(
    "model",
    sampled(
        ["glm-5.3-flash", "qwen3.8-flash-next", "deepseek-v4-flash", "deepseek-v4.1-flash"],
        usual=["glm-5.3-flash", "qwen3.8-flash-next"],
    ),
)
def test_lookup_tables_and_early_evaluation_in_mlx_vlm_take_little_memory(monkeypatch, model):
    spec, _ = profile_in_little_memory(monkeypatch, model)
    assert spec.weight_bytes > 50 * GB


def test_a_trillion_parameters_are_scaled_up_from_little_memory(monkeypatch):
    spec, timings = profile_in_little_memory(monkeypatch, "kimi-k2")
    assert spec.parameters > 1e12
    assert {"experts", "partial_rope", "gate_up"} <= timings.decode.component_ms.keys()
    for part in ("2 of 61 layers", "8 experts", "of the vocabulary", "a context of 16"):
        assert part in timings.caveat


def test_the_predictor_gives_back_the_profiled_speeds():
    spec, _ = describe_with_config("llama-8b", None)
    timings = ProfileTimings(
        device="metal",
        dtype="bfloat16",
        context_tokens=256,
        decode=StepBreakdown(tokens=1, component_ms={"down": 14, "logits": 2, "attention": 4}),
        prefill=StepBreakdown(tokens=256, component_ms={"down": 400}),
        weights_ms=16,
        cache_ms=1,
    )
    status = Status(
        nodes=(make_node("a", speeds={spec.fingerprint: speed_from_profile(spec, timings)}),)
    )
    workload = Workload(tuning=Tuning(chunk_tokens=256))
    predicted = Predictor(spec, status, workload, 256).predict(Plan.parse("a:0-31"))
    assert predicted.decode_tokens_per_second == pytest.approx(1000 / 20, rel=0.01)
    assert predicted.first_token_ms == pytest.approx(400 + 2, rel=0.01)


def test_members_of_a_stage_slow_each_other_only_on_one_computer():
    alone = NodeRates(1, 1, 1, 1, "profiles", machine="one", crowding=1.5)
    elsewhere = replace(alone, machine="other")
    assert alone.among([alone, elsewhere]) == alone
    assert alone.among([alone, alone]).weight_byte_ms == 1.5


def test_it_refuses_before_it_takes_memory_that_is_not_free():
    with pytest.raises(ThunderloomError, match=r"needs \d+ MB of memory, and 100 MB is free"):
        profile("llama-8b", free_bytes=100 * MB)
