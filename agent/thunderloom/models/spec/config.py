"""The one reading of a model's config.json, for the planner and the engine alike. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thunderloom.models.spec.architectures import architecture_of
from thunderloom.models.spec.dimensions import ModelDims


@dataclass(frozen=True)
class ModelConfig:
    architecture: str  # the name of the library's module
    values: dict[str, Any]  # what the library is given in place of config.json
    dims: ModelDims


def read_config(published: Mapping[str, Any], model_name: str) -> ModelConfig:
    """Raises if the model cannot run as its config describes it."""
    architecture = architecture_of(published, model_name)
    return ModelConfig(architecture, dict(published), ModelDims(architecture, published))
