"""Builds the text model of an mlx-vlm architecture, with the interface of a model of mlx-lm.

mlx-vlm is optional and slow to import, so it is imported only once a model needs it.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import make_prompt_cache

from thunderloom.engine.loading.lm import load_into, stored_head, with_head
from thunderloom.engine.patches.vlm.deepseek_v4 import with_original_names
from thunderloom.engine.patches.vlm.deepseek_v41 import (
    keep_tables_plain,
    read_token_map,
    use_dummy_token_map,
)
from thunderloom.engine.patches.vlm.forward import run_statelessly
from thunderloom.engine.patches.vlm.imports import import_vlm_utils
from thunderloom.engine.patches.vlm.registry import patch_language_model
from thunderloom.models.spec.config import ModelConfig

_PARTS = ["text", "vision", "perceiver", "projector", "audio"]  # each may have its own config


class TextModel(Module):
    """The weights keep the names that they have in mlx-vlm's checkpoints."""

    def __init__(self, language_model: Any) -> None:
        Module.__init__(self)
        patch_language_model(language_model)
        self.language_model = language_model
        self.eval()

    def __call__(self, tokens: mx.array, cache: list[Any] | None = None) -> mx.array:
        """Without a cache it makes one, since some models mask causally only through theirs."""
        return run_statelessly(self.language_model, tokens, cache or self.make_cache())

    @property
    def layers(self) -> Any:
        return self.language_model.layers

    def make_cache(self) -> list[Any]:
        caches: list[Any] = make_prompt_cache(self.language_model)
        return caches


def build_vlm(config: ModelConfig, weights: dict[str, mx.array], view: Path) -> TextModel:
    """Raises ValueError if a text model's weight is missing, unexpected or of the wrong shape."""
    whole = multimodal_model(config.values)
    keep_tables_plain(whole)
    read_token_map(whole.language_model, view)
    if config.architecture == "deepseek_v4":
        weights = with_original_names(weights)
    head = stored_head(weights)
    parts = [whole, whole.language_model] if hasattr(whole.config, "text_config") else [whole]
    for part in parts:
        if hasattr(part, "sanitize"):
            weights = part.sanitize(weights)
    towers = whole.keys() - {"language_model"}
    weights = {name: each for name, each in weights.items() if name.split(".")[0] not in towers}
    model = TextModel(whole.language_model)
    load_into(model, with_head(model, weights, head))
    return model


def unloaded_vlm(values: Mapping[str, Any]) -> TextModel:
    """The text model of a config, with lazy random weights."""
    language_model = multimodal_model(values).language_model
    use_dummy_token_map(language_model)
    return TextModel(language_model)


def multimodal_model(values: Mapping[str, Any]) -> Any:
    """mlx-vlm's own model, unpatched. Its towers are lazy, and so take no memory.

    It is given no folder, from which it would map lookup tables that this Mac may not store.
    """
    utils = import_vlm_utils()
    config = {"text_config": values.get("llm_config", {}), "vision_config": {}, "audio_config": {}}
    config = copy.deepcopy(config | dict(values) | {"model_path": None})
    module, _ = utils.get_model_and_args(config)
    arguments = module.ModelConfig.from_dict(config)
    return module.Model(utils.update_module_configs(arguments, module, config, _PARTS))
