import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import mlx.core as mx
import pytest
from mlx_lm.utils import load_model

from tests.support.specs import make_spec
from thunderloom.domain.model import Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.device import DeviceRequirements, choose_device, use_device, why_unusable
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import shard_stage
from thunderloom.engine.worker import describe_failure


@pytest.mark.parametrize(
    "needs",
    [
        DeviceRequirements("float16"),
        DeviceRequirements("bfloat16", experts=True, cpu_float32=True),
        DeviceRequirements(
            "bfloat16", Quantisation(bits=4, group_size=32, mode="mxfp4"), experts=True
        ),
        DeviceRequirements("bfloat16", Quantisation(bits=3, group_size=64)),
        DeviceRequirements("bfloat16", Quantisation(bits=4, group_size=32, mode="mxfp4")),
    ],
)
def test_the_cpu_passes_the_device_test(needs):
    assert why_unusable("cpu", needs) is None


def test_the_device_test_catches_an_error_and_a_wrong_result(monkeypatch):
    assert "failed a test run in bfloat16" in why_unusable("cpu", DeviceRequirements(experts=True))
    norm = mx.fast.rms_norm
    monkeypatch.setattr(mx.fast, "rms_norm", lambda x, *a: norm(x, *a) * (x.dtype != mx.float16))
    assert why_unusable("cpu", DeviceRequirements("float16")) == "gave wrong results in float16"


def test_devices_are_tried_in_order_and_each_reason_is_kept():
    reasons = {"metal": "is not available", "cuda": "gave wrong results"}
    sampled = choose_device("auto", DeviceRequirements(), lambda device, _: reasons.get(device))
    assert (sampled.device, sampled.fallback) == (
        "cpu",
        "Metal is not available. CUDA gave wrong results.",
    )
    best = choose_device("auto", DeviceRequirements(), lambda *_: None)
    assert (best.device, best.fallback) == ("metal", None)
    with pytest.raises(ThunderloomError, match="CUDA gave wrong results"):
        choose_device("cuda", DeviceRequirements(), lambda device, _: reasons.get(device))


def test_the_variable_keeps_mlx_off_a_gpu_that_is_there(monkeypatch):
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    monkeypatch.setenv("THUNDERLOOM_CPU_ONLY", "1")
    sampled = choose_device("auto", DeviceRequirements())
    assert sampled.device == "cpu"
    assert sampled.fallback.startswith("Metal is switched off by THUNDERLOOM_CPU_ONLY.")


@pytest.mark.parametrize(("status", "compiles"), [(0, True), (2, False)])
def test_a_mac_without_developer_tools_never_runs_the_compiler(monkeypatch, status, compiles):
    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=status))
    monkeypatch.setattr(mx, "disable_compile", lambda: calls.append("disabled"))
    use_device("cpu")
    assert (not calls) is compiles


@pytest.mark.parametrize(
    ("message", "is_memory"),
    [
        ("[malloc] Unable to allocate 4096 bytes.", True),
        ("[metal::malloc] Attempting to allocate 17179869184 bytes", True),
        ("[METAL] Command buffer execution failed: Insufficient Memory (00000008)", True),
        ("Received 1 parameters not in model: layers.0.memory.weight", False),
    ],
)
def test_only_a_failed_allocation_is_explained_as_memory(message, is_memory):
    cause = describe_failure(RuntimeError(message), SimpleNamespace(node="a")).problem.cause
    assert (cause == "a ran out of memory.") is is_memory


def test_the_gpu_never_waits_for_the_disk(tiny_model, monkeypatch):
    """Weights are sliced and cast on the CPU, and the embedding and the head are read first."""
    spec, devices = make_spec(), ["gpu"]

    @contextmanager
    def on_stream(stream):
        devices.append(stream.device.type.name)
        yield
        devices.pop()

    monkeypatch.setattr(mx, "stream", on_stream)
    casts = []

    def modules_of(first, last):
        model = load_model(tiny_model, lazy=True)[0]
        model.set_dtype = lambda _: casts.append(devices[-1])
        stage = SimpleNamespace(first=first, last=last, layers=range(2))
        shard = shard_stage(ModelShard(model, stage.layers), stage, spec, None, float32=True)
        return [type(module).__name__ for module in shard.modules[:-2]]

    assert modules_of(0, 1) == ["Embedding"]
    assert modules_of(1, 2) == []
    assert len(modules_of(1, spec.layer_count - 1)) == 1
    assert set(casts) == {"cpu"}
