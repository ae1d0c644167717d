"""Opens a checkpoint's vision tower lazily, as mlx-vlm builds it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten
from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem
from thunderloom.engine.loading.lm import load_into
from thunderloom.engine.loading.vlm import multimodal_model
from thunderloom.engine.loading.weights import read_files
from thunderloom.engine.vision.families import FAMILIES, Family
from thunderloom.engine.vision.tower import NO_TOWER, VisionTower
from thunderloom.models.spec.architectures import INSTALL_VLM
from thunderloom.models.spec.checkpoint import read_json

_RENAMES = {r"^model\.(language_model\.)?": "", r"^visual\.": "vision_tower."}
_TEXT_SETTINGS = ("mm_tokens_per_image",)  # which mlx-vlm looks for in the wrong place
_PACKING = (".scales", ".biases")


class LazyTower:
    """A tower that is opened while the checkpoint's view exists, and read once the dtype is known.

    One that cannot be opened leaves a model that still takes text, and refuses pictures with why.
    """

    def __init__(self, view: Path, spec: ModelSpec, tokenizer: TokenizerWrapper) -> None:
        self._spec = spec
        self._opened: tuple[Family, Module] | None = None
        cause, fix = f"{spec.name} cannot see pictures.", NO_TOWER.fix
        try:
            self._opened = _open(view, spec, tokenizer) if spec.vision else None
        except ModuleNotFoundError as error:
            cause, fix = f"Pictures need {error.name}, which is not installed.", INSTALL_VLM
        except Exception as error:  # the libraries raise many kinds for a config that they misread
            reason = " ".join(str(error).split())[:300].rstrip(".")
            cause = f"The vision tower of {spec.name} cannot be loaded: {reason}."
            fix = "Use another conversion of the model, or send only text."
        self._problem = NO_TOWER.model_copy(update={"cause": cause, "fix": fix})

    def load(self, float32: bool) -> VisionTower | Problem:
        if not (self._opened and self._spec.vision):
            return self._problem
        family, modules = self._opened
        if float32:
            modules.set_dtype(mx.float32)
        for weight in dict(tree_flatten(modules.parameters())).values():
            mx.eval(weight)
        dtype = mx.float32 if float32 else getattr(mx, self._spec.dtype)
        return VisionTower(family, dtype, self._spec.vision.is_two_way)


def _open(view: Path, spec: ModelSpec, tokenizer: TokenizerWrapper) -> tuple[Family, Module]:
    assert spec.vision
    config, kind = read_json(view / "config.json"), FAMILIES[spec.vision.family]
    text = config["text_config"] | {key: config[key] for key in _TEXT_SETTINGS if key in config}
    model = multimodal_model(config | {"text_config": text, "audio_config": None})
    for name in model.keys() - {*kind.towers}:
        del model[name]
    load_into(model, _tower_weights(model, read_files(view, spec.name)[1]))

    def token_text(key: str, usual: str) -> str:
        text: str = tokenizer.convert_ids_to_tokens(config[key]) if key in config else usual
        if text not in tokenizer.get_added_vocab():
            raise ValueError(f"its tokenizer has no token for {key}")
        return text

    return kind(model, _preprocessor_settings(view), token_text), model


def _tower_weights(model: Any, stored: Mapping[str, mx.array]) -> dict[str, mx.array]:
    """Names may be those of transformers 4 or 5, or of mlx-vlm."""
    wanted = dict(tree_flatten(model.parameters())).keys()
    modules = {name.rpartition(".")[0] for name in wanted}
    weights = {}
    for name, array in stored.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        for each in (name, name.replace("vision_tower.", "vision_tower.vision_model.", 1)):
            if each in wanted or (each.endswith(_PACKING) and each.rpartition(".")[0] in modules):
                weights[each] = array
    for tower in model.values():
        weights = tower.sanitize(weights) if hasattr(tower, "sanitize") else weights
    return weights


def _preprocessor_settings(view: Path) -> dict[str, Any]:
    """transformers 5 saves them inside the processor's."""
    own, outer = view / "preprocessor_config.json", view / "processor_config.json"
    settings = read_json(own) if own.exists() else {}
    settings |= (read_json(outer).get("image_processor") or {}) if outer.exists() else {}
    if not settings:
        raise ValueError(f"it has no {own.name}")
    return {key: value for key, value in settings.items() if value is not None}
