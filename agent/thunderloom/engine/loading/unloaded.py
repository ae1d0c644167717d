"""A model built from its config alone. Its random weights are lazy, and so take no memory."""

from typing import Any

from mlx_lm.utils import _decode_tagged_floats, _get_classes

from thunderloom.engine.loading.vlm import unloaded_vlm
from thunderloom.models.spec.architectures import library_of
from thunderloom.models.spec.config import ModelConfig


def unloaded_model(config: ModelConfig) -> Any:
    if library_of(config.architecture) == "mlx-vlm":
        return unloaded_vlm(config.values)
    values = _decode_tagged_floats(config.values)
    model_class, arguments = _get_classes(values)
    return model_class(arguments.from_dict(values))
