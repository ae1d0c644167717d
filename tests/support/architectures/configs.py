"""The config.json of a tiny model."""

import copy
import dataclasses
import importlib
import re
from pathlib import Path

import mlx_lm.models

from tests.support.architectures.overrides import OUTER_OVERRIDES, OVERRIDES, TEXT_MODELS
from tests.support.architectures.pool import POOL
from tests.support.architectures.vlm_configs import VLM_NAMES, vlm_config

# Found by reading, since importing a module that lacks a dependency exits the process.
NAMES = sorted(
    (
        path.stem
        for path in Path(mlx_lm.models.__file__).parent.glob("*.py")
        if re.search(r"^class ModelArgs\b", path.read_text(encoding="utf-8"), re.MULTILINE)
    ),
    key=str.lower,
)


def tiny_config(name, **changes):
    """For the architecture of this name. `changes` apply to the text model."""
    if name in VLM_NAMES:
        return copy.deepcopy(vlm_config(name, changes))
    own = OVERRIDES.get(name, {}) | changes
    if name not in TEXT_MODELS:
        return copy.deepcopy(_pooled(f"{name}.ModelArgs") | own | {"model_type": name})
    text_name = TEXT_MODELS[name].partition(".")[0]
    text = _pooled(TEXT_MODELS[name]) | OVERRIDES.get(text_name, {}) | own
    outer = _pooled(f"{name}.ModelArgs") | OUTER_OVERRIDES.get(name, {}) | {"model_type": name}
    return copy.deepcopy(outer | {"text_config": text | {"model_type": text_name}})


def resized(config, **sizes):
    """With those of `sizes` that the config has settings for."""
    changed = {key: sizes.get(key, value) for key, value in config.items()}
    if "text_config" in config:
        changed["text_config"] = resized(config["text_config"], **sizes)
    return changed


def _pooled(args_class):
    module, _, name = args_class.partition(".")
    fields = dataclasses.fields(getattr(importlib.import_module(f"mlx_lm.models.{module}"), name))
    return {field.name: POOL[field.name] for field in fields if field.name in POOL}
