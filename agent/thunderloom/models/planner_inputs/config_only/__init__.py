"""Config-only models: a `ModelSpec` without the weights, for planning and profiling."""

from thunderloom.models.planner_inputs.config_only.describe import (
    describe_for_planning,
    describe_variant,
)
from thunderloom.models.planner_inputs.config_only.weight_format import BITS

__all__ = ["BITS", "describe_for_planning", "describe_variant"]
