"""Pins: layers that edits and the search must leave on their Mac."""

from collections.abc import Mapping
from itertools import groupby

from thunderloom.domain.plan import Plan
from thunderloom_app.state.formatting import layers_title

Pins = Mapping[int, str]  # the Mac of each pinned layer


def pinnable(plan: Plan, replica: int) -> dict[int, str]:
    """The layers outside tensor-parallel groups, each with its Mac."""
    alone = (stage for stage in plan.replicas[replica].stages if len(stage.members) == 1)
    return {layer: stage.nodes[0] for stage in alone for layer in stage.layers}


def pins_kept_by(plan: Plan, pins: Pins) -> dict[int, str]:
    stages = tuple(plan.stages)
    return {
        layer: node
        for layer, node in sorted(pins.items())
        if any(layer in stage.layers and node in stage.nodes for stage in stages)
    }


def pin_violation(plan: Plan, pins: Pins) -> str | None:
    broken = dict(pins.items() - pins_kept_by(plan, pins).items())
    for layers, node in pinned_ranges(broken):
        return f"{layers_title(layers)} must stay on {node}. Remove the pin first."
    return None


def pinned_ranges(pins: Pins) -> list[tuple[range, str]]:
    """The pins as ranges of consecutive layers on one Mac."""
    runs = groupby(enumerate(sorted(pins)), key=lambda item: (item[1] - item[0], pins[item[1]]))
    layers = (([layer for _, layer in run], node) for (_, node), run in runs)
    return [(range(run[0], run[-1] + 1), node) for run, node in layers]
