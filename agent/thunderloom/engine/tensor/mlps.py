"""Slices a dense MLP, or routed and shared experts, along their intermediate dimension."""

from functools import partial
from typing import Any

from thunderloom.domain.shares import divide
from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor import slicing
from thunderloom.engine.tensor.placement import Partial, Replicate, convert_output
from thunderloom.engine.tensor.slicing import Portion, Sharding

_ALIGNMENTS = (64, 8, 1)  # unquantised kernels are quickest on aligned sizes
_UNITS_PER_MEMBER = 16  # coarser units than this would miss the shares by too much


def slice_mlps(block: Any, sharding: Sharding) -> bool:
    """Return False if the block stays whole: it has no MLP, or its heaviest is too narrow."""
    mlps = [module for module in block.modules() if "down_proj" in module]
    mlps.sort(key=lambda mlp: mlp["down_proj"]["weight"].size, reverse=True)
    divisions = [_divide(mlp["down_proj"], sharding) for mlp in mlps]
    if not mlps or divisions[0] is None:
        return False
    for mlp, spans in zip(mlps, divisions, strict=True):
        if spans is None:  # too narrow to divide, so only the first member's output counts
            intercept(mlp, partial(convert_output, Replicate(), Partial(), sharding.tp_group))
            continue
        portion = Portion.of(spans, sharding.tp_group.rank)
        if "gate_up_proj" in mlp:
            slicing.slice_fused(mlp["gate_up_proj"], [(spans[-1].stop, portion)] * 2)
        else:
            slicing.slice_outputs(mlp["gate_proj"], portion)
            slicing.slice_outputs(mlp["up_proj"], portion)
        slicing.slice_inputs(mlp["down_proj"], portion, sharding.tp_group)
    return True


def _divide(down: Any, sharding: Sharding) -> list[range] | None:
    size, unit = slicing.input_size(down), sharding.input_unit(down)
    if unit == 1:
        enough = _UNITS_PER_MEMBER * len(sharding.shares)
        unit = next((n for n in _ALIGNMENTS if size // n >= enough), 1)
    return divide(size, unit, sharding.shares, sharding.layer_index)
