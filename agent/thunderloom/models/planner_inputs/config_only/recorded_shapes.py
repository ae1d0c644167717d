"""The weight shapes of the catalogue's models whose architecture has no rule in `families.py`.

`make catalogue` records them from the libraries' own model classes, which an agent may not import.
"""

from functools import cache
from importlib.resources import files

from pydantic import TypeAdapter

from thunderloom.domain.base import Frozen
from thunderloom.models.catalogue import find_variant
from thunderloom.models.planner_inputs.config_only.weight_shapes import WeightShapes


class ShapeGroup(Frozen):
    """Weights that several layers have alike. `{layer}` in a name stands for each of `layers`."""

    layers: tuple[int, ...] = (0,)
    shapes: WeightShapes


RECORDED_SHAPES = TypeAdapter(dict[str, tuple[ShapeGroup, ...]])  # by the catalogue's name


def recorded_shapes(ref: str) -> WeightShapes:
    """By a catalogue name or one of its variants' ids. Empty if none are recorded."""
    listed = find_variant(ref)
    name = listed[0].name if listed else ref
    return {
        pattern.format(layer=layer): shape
        for group in _table().get(name, ())
        for layer in group.layers
        for pattern, shape in group.shapes.items()
    }


@cache
def _table() -> dict[str, tuple[ShapeGroup, ...]]:
    text = files("thunderloom_resources").joinpath("weight_shapes.json").read_bytes()
    return RECORDED_SHAPES.validate_json(text)
