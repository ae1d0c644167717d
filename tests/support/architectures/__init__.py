"""A tiny, seeded model of every architecture in mlx-lm (`NAMES`) and from mlx-vlm."""

from tests.support.architectures.configs import NAMES, resized, tiny_config
from tests.support.architectures.vlm_configs import VLM_NAMES
from tests.support.architectures.weights import save_model, tiny_model

__all__ = ["NAMES", "VLM_NAMES", "resized", "save_model", "tiny_config", "tiny_model"]
