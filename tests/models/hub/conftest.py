import pytest
from huggingface_hub import constants

from tests.support.fake_hub import serving_hub
from tests.support.hub_client import REF, WEIGHTS
from thunderloom.models.hub import retries


@pytest.fixture
def hub(monkeypatch):
    with serving_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(retries, "_PAUSES_S", (0, 0, 0))
        hub.models[REF] = {
            "config.json": b"{}",
            "README.md": b"",
            "onnx/config.json": b"{}",
            "model.safetensors": WEIGHTS,
        }
        yield hub
