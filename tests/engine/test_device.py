import mlx.core as mx
import pytest

from thunderloom.domain.model import Quantisation
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.device import DeviceRequirements, choose_device, why_unusable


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
