"""`make catalogue`: records the weight shapes of the catalogue's models that have no family rule.

Each model is built lazily by its own library, so even the largest takes no memory.
"""

import json
import re
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from mlx.utils import tree_flatten

from thunderloom.engine.loading.unloaded import unloaded_model
from thunderloom.models.catalogue import planning_models
from thunderloom.models.planner_inputs.config_only.families import FAMILIES
from thunderloom.models.spec.config import read_config

_LAYER = re.compile(r"(?<=\.layers\.)\d+(?=\.)")


def configs_without_family():
    configs = {entry.name: read_config(entry.config, entry.name) for entry in planning_models()}
    return {name: each for name, each in configs.items() if each.architecture not in FAMILIES}


def built_shapes(config):
    parameters = tree_flatten(unloaded_model(config).parameters())
    return {name: array.shape for name, array in parameters if "vision" not in name}


def _grouped(shapes):
    layers_by_weight = defaultdict(list)
    for name, shape in shapes.items():
        layer = _LAYER.search(name)
        layers_by_weight[_LAYER.sub("{layer}", name, 1), shape].append(
            int(layer[0]) if layer else 0
        )
    groups = defaultdict(dict)
    for (pattern, shape), layers in layers_by_weight.items():
        groups[tuple(layers)][pattern] = shape
    return [{"layers": layers, "shapes": shapes} for layers, shapes in groups.items()]


def _write():
    rows = (
        f"{json.dumps(name)}: [\n  "
        + ",\n  ".join(map(json.dumps, _grouped(built_shapes(config))))
        + "\n]"
        for name, config in configs_without_family().items()
    )
    path = Path(str(files("thunderloom_resources") / "weight_shapes.json"))
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    _write()
