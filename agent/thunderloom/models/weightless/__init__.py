"""Config-only models: a `ModelSpec` without the weights, for planning and profiling."""

from thunderloom.models.weightless.describing import describe_for_planning, describe_variant
from thunderloom.models.weightless.storage import BITS

__all__ = ["BITS", "describe_for_planning", "describe_variant"]
